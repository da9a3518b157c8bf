"""Which managed quotas keep their managedFields.

Kubernetes rebuilds them at every charge, and a pod on a capped model is charged twice. It stops once they are
cleared. But they are the budget guard's clock, so a quota that is strict or has a schedule must have them.
"""

from gpuquota.model import names
from gpuquota.model.meta import Json
from gpuquota.model.records import Quota

_CLOCK_READERS = (names.STRICT_ANNOTATION, names.SCHEDULE_ANNOTATION)
CLEARED: Json = {"managedFields": [{}]}
# With any entry there, Kubernetes records each write again.
_RESTARTED: Json = {
    "managedFields": [
        {
            "manager": "gpuquota",
            "operation": "Update",
            "apiVersion": "v1",
            "fieldsType": "FieldsV1",
            "fieldsV1": {"f:spec": {}},
        }
    ]
}


def does_without(metadata: Json) -> bool:
    """`metadata` is that of a managed quota's manifest."""
    has_models = any(each in metadata["labels"] for each in (names.MODELS_LABEL, names.MODEL_LABEL))
    return has_models and not any(each in metadata["annotations"] for each in _CLOCK_READERS)


def managed_fields_patch(metadata: Json, old: Quota) -> Json:
    """What to add to the metadata in a merge patch."""
    if does_without(metadata):
        return CLEARED
    return {} if old.has_managed_fields else _RESTARTED


def lacks_its_clock(quota: Quota) -> bool:
    """The budget guard does not act on a quota that only warns."""
    is_read = not quota.warn_only and any(each in quota.annotations for each in _CLOCK_READERS)
    return is_read and not quota.has_managed_fields
