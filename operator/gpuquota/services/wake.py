"""A controller that was refused waits twice as long each time, up to 1,000 s. Freed GPUs do not wake it; a change does."""

import shlex
from collections.abc import Iterable

from gpuquota.budget.admission import admit
from gpuquota.budget.annotations import quota_at
from gpuquota.budget.charges import Charge
from gpuquota.budget.places import without_lapsed_places
from gpuquota.model.meta import Meta
from gpuquota.model.names import GROUP
from gpuquota.model.pods import Workload
from gpuquota.model.records import Quota

RETRY_ANNOTATION = f"{GROUP}/retry"  # whole seconds since 1970; only its change matters
BACKS_OFF = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet")
_QUICK_RETRY = 2.0  # a controller that has only just been refused tries again by itself


def should_wake(maker: Workload, refused_at: float, quotas: Iterable[Quota], now: float) -> bool:
    """For one that was last refused for its GPUs, or woken, at `refused_at`. `quotas` are its namespace's."""
    if maker.meta.kind not in BACKS_OFF or not maker.missing_pods or now - refused_at < _QUICK_RETRY:
        return False
    charge = Charge.of_pod(maker.meta, maker.templates[0][1])
    return all(admit(without_lapsed_places(quota_at(each, now), now), charge).admitted for each in quotas)


def wake_command(maker: Meta, now: float) -> str:
    words = ["kubectl", "annotate", f"{maker.kind.lower()}/{maker.name}"]
    words += ("-n", maker.namespace) if maker.namespace else ()
    return shlex.join([*words, f"{RETRY_ANNOTATION}={int(now)}", "--overwrite"])
