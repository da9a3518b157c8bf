"""A quota's keys that are not GPUs, and that refuse a GPU pod all the same: CPU, memory, storage and pods."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

from gpuquota.budget.admission import enforced_limits
from gpuquota.budget.scopes import matches_scopes
from gpuquota.explain.causes import Cause, CauseReason
from gpuquota.explain.limit_ranges import in_units, pod_limits
from gpuquota.model.pods import QOS_RESOURCES, PodSpec
from gpuquota.model.records import Quota

_POD_COUNTS = ("pods", "count/pods")


def other_key_causes(spec: PodSpec, quotas: Iterable[Quota]) -> Iterator[Cause]:
    """`spec` has its defaults."""
    sides = {"requests": spec.requests, "limits": pod_limits(spec)}
    for quota in (each for each in quotas if matches_scopes(spec, each.all_scopes)):
        for key, most in sorted(enforced_limits(quota).items()):
            side, name = ("limits", key[7:]) if key.startswith("limits.") else ("requests", key)
            name = name.removeprefix("requests.")
            if key not in _POD_COUNTS and ("/" in name or (side == "limits" and "hugepages" in name)):
                continue
            wanted = Fraction(1) if key in _POD_COUNTS else sides[side].get(name, Fraction(0))
            used = quota.used.get(key, Fraction(0))
            if silent := _without(spec, side, name):
                yield Cause(
                    CauseReason.OTHER_REFUSAL,
                    f"{quota.meta.ref} has {key}, so every container must set it, and {silent}.",
                    f"Set resources.{side}.{name} there, or have a LimitRange give a default.",
                )
            elif wanted and used + wanted > most:
                asks, allows, held = (in_units(name, each) for each in (wanted, most, used))
                yield Cause(
                    CauseReason.OTHER_REFUSAL,
                    f"It counts {asks} towards {key}; {quota.meta.ref} allows {allows}, with {held} in use.",
                    "Ask for less, free some, or have the limit raised.",
                )


def _without(spec: PodSpec, side: str, name: str) -> str:
    """Kubernetes asks this only of CPU and memory, and not of a pod that is sized as a whole."""
    if name not in QOS_RESOURCES or spec.whole_pod:
        return ""
    names = [each.name for each in spec.containers if each.role != "bare" and name not in getattr(each, side)]
    return f"{', '.join(names)} do{'es' * (len(names) == 1)} not" if names else ""
