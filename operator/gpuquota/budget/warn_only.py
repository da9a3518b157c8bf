"""How a quota is stored while its policy only warns, and how it is read back.

Its keys count use and limit nothing, and its rules are in annotations that no refusing guard reads, whatever
that guard's version. Inside gpuquota it is the quota that Deny would give, with `warn_only` set, so the
same code plans it, shares its budget and says what it would refuse.
"""

from collections.abc import Iterable
from dataclasses import replace

from gpuquota.budget.lifted import limits_text, parse_limits
from gpuquota.model import names
from gpuquota.model.meta import Json
from gpuquota.model.records import Quota

_PREFIX = f"{names.GROUP}/"
_WARN_PREFIX = f"{_PREFIX}warn."
_HARD = f"{_WARN_PREFIX}hard"  # "<key>=<limit>,..."


def warn_annotation(name: str) -> str:
    return _WARN_PREFIX + name.removeprefix(_PREFIX)


def limiting_nothing(manifest: Json) -> Json:
    """The manifest of a managed quota, as it is stored under Warn."""
    metadata, hard = manifest["metadata"], manifest["spec"]["hard"]
    annotations = {warn_annotation(name): text for name, text in metadata["annotations"].items()}
    annotations[_HARD] = limits_text(hard)
    labels = metadata["labels"] | {names.ENFORCEMENT_LABEL: names.WARN}
    return manifest | {
        "metadata": metadata | {"labels": labels, "annotations": annotations},
        "spec": manifest["spec"] | {"hard": dict.fromkeys(hard, str(names.LIFTED))},
    }


def read_back(stored: Quota) -> Quota:
    """Undoes `limiting_nothing`. A quota that someone has edited is left as it is, and so gets repaired."""
    if stored.labels.get(names.ENFORCEMENT_LABEL) != names.WARN:
        return stored
    limits = parse_limits(stored.annotations.get(_HARD, ""))
    recount = {key: limit for key, limit in stored.hard.items() if key == names.RECOUNT_KEY}
    if (
        not limits
        or stored.hard != dict.fromkeys(limits, names.LIFTED) | recount
        or not all(name.startswith(_WARN_PREFIX) for name in stored.annotations)
    ):
        return stored
    hard = {**limits, **recount}
    annotations = {
        _PREFIX + name.removeprefix(_WARN_PREFIX): text
        for name, text in stored.annotations.items()
        if name != _HARD
    }
    # Until Kubernetes has copied the lifted keys, the limits from before still refuse.
    enforced = hard if stored.enforced == stored.hard else None
    return replace(stored, hard=hard, enforced=enforced, annotations=annotations, warn_only=True)


def stored_annotation_names(quota: Quota) -> Iterable[str]:
    return (*map(warn_annotation, quota.annotations), _HARD) if quota.warn_only else quota.annotations


def if_enforced(quota: Quota) -> Quota:
    """To ask what a quota would refuse once its policy is switched to Deny."""
    return replace(quota, enforced=quota.hard, warn_only=False) if quota.warn_only else quota
