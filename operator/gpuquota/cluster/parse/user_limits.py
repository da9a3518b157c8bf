"""A GPUUserLimit, with the metadata that the guards read."""

from dataclasses import dataclass, field

from gpuquota.cluster.parse.fields import Raw, section
from gpuquota.model.meta import Json, Meta
from gpuquota.model.names import ENFORCEMENT_LABEL, WARN
from gpuquota.model.records import Document


@dataclass(frozen=True, slots=True)
class StoredUserLimit(Document):
    warn_only: bool = False
    annotations: Json = field(default_factory=dict)


def parse_user_limit(meta: Meta, raw: Raw) -> StoredUserLimit:
    warn_only = section(raw, "metadata", "labels").get(ENFORCEMENT_LABEL) == WARN
    annotations = dict(section(raw, "metadata", "annotations"))
    return StoredUserLimit(meta, spec=section(raw, "spec"), warn_only=warn_only, annotations=annotations)
