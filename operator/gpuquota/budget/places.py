"""GPUs that only one workload may take, for a time. guards/cel/places.cel has the same rules.

A kept place is a part of the budget, and waits for the replacement of a pod. A surge place lies beyond the budget.
Each is a line on the quota: "<until> <purpose> <holder> <amounts> <stopping> <each>", with "-" for no amounts.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache

from gpuquota.budget.charges import Charge
from gpuquota.budget.lifted import limits_text, parse_limits
from gpuquota.model.meta import Meta, format_time, parse_time
from gpuquota.model.names import REPORT_PREFIX
from gpuquota.model.records import Quota

PLACES_REPORT = f"{REPORT_PREFIX}places"
# The operator's own count of the quota's use, written with the places: "<key>=<count>,...".
COUNTED_REPORT = f"{REPORT_PREFIX}counted"

WholeCounts = Mapping[str, int]  # by quota key

_LINE = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ) (kept|surge) (\w+/\S+) (\S+) (\S+) (\S+)")
# The letters of a pod-template-hash, which follows a Deployment's name in that of its ReplicaSet.
_REVISION = re.compile(r"(.+)-[bcdfghjklmnpqrstvwxz2456789]{1,10}")
_GENERATED, _ORDINAL = re.compile(r"(.+)-[a-z0-9]{5}"), re.compile(r"(.+)-[0-9]+")
_LONGEST_PREFIX, _LONGEST_GENERATED = 58, 63


class Purpose(StrEnum):
    KEPT = "kept"
    SURGE = "surge"


@dataclass(frozen=True, slots=True)
class Place:
    purpose: Purpose
    holder: str  # such as Deployment/web
    until: int  # by the API server's clock
    amounts: WholeCounts = field(default_factory=dict)
    stopping: WholeCounts = field(default_factory=dict)  # still charged, and kept once its pods have gone
    each: WholeCounts = field(default_factory=dict)  # the most that one replacement asks for

    @property
    def text(self) -> str:
        counts = map(counts_text, (self.amounts, self.stopping, self.each))
        return " ".join((format_time(self.until), self.purpose, self.holder, *counts))

    def is_for(self, meta: Meta) -> bool:
        """Of a pod, a claim, or the workload that would make them."""
        if meta.kind == "ResourceClaim" and meta.owner and meta.owner.kind == "Pod":
            return self._is_for_the_claims_of(meta.owner.name)
        maker = meta.owner if meta.kind in ("Pod", "ResourceClaim") else meta
        return maker is not None and self.holder in _holders(maker.kind, maker.name)

    def _is_for_the_claims_of(self, pod: str) -> bool:
        """A guard sees only the pod's name, which anyone can choose. So a surge must name the very pod."""
        if self.purpose is Purpose.SURGE:
            return self.holder == f"Pod/{pod}"
        if len(pod) == _LONGEST_GENERATED and self.holder.startswith("Deployment/"):
            prefix, own = pod[:_LONGEST_PREFIX], self.holder.partition("/")[2] + "-"
            return prefix.startswith(own) or own.startswith(prefix)
        makers = (("ReplicaSet", _GENERATED.fullmatch(pod)), ("StatefulSet", _ORDINAL.fullmatch(pod)))
        return any(self.holder in _holders(kind, match[1]) for kind, match in makers if match)


def _holders(kind: str, name: str) -> list[str]:
    revision = _REVISION.fullmatch(name) if kind == "ReplicaSet" else None
    return [f"{kind}/{name}", *([f"Deployment/{revision[1]}"] if revision else [])]


def holder_of(meta: Meta) -> str | None:
    """The Deployment or StatefulSet of a pod or a ReplicaSet, by their names; or that workload itself."""
    maker = meta.owner if meta.kind == "Pod" else meta
    holder = _holders(maker.kind, maker.name)[-1] if maker else ""
    return holder if holder.startswith(("Deployment/", "StatefulSet/")) else None


def counts_text(counts: WholeCounts) -> str:
    return limits_text(dict(sorted(counts.items()))) or "-"


def parse_counts(text: str) -> dict[str, int]:
    return {key: int(count) for key, count in parse_limits(text).items()}


def places_text(places: Iterable[Place]) -> str | None:
    return "\n".join(each.text for each in places) or None


def stored_places(quota: Quota) -> tuple[Place, ...]:
    """With those that have lapsed."""
    text = quota.reports.get(PLACES_REPORT)
    return _parse(text) if text else ()


@lru_cache(maxsize=256)
def _parse(text: str) -> tuple[Place, ...]:
    """Empty if the text is not what gpuquota writes."""
    lines = [_LINE.fullmatch(line) for line in text.split("\n")]
    try:
        return tuple(
            Place(
                Purpose(each[2]),
                each[3],
                int(parse_time(each[1]) or 0),
                *map(parse_counts, each.group(4, 5, 6)),
            )
            for each in lines
            if each and all(lines)
        )
    except ValueError:
        return ()


def live_places(quota: Quota, now: float, purpose: Purpose) -> list[Place]:
    return [each for each in stored_places(quota) if each.purpose is purpose and each.until > now]


def without_lapsed_places(quota: Quota, now: float) -> Quota:
    live = [each for each in stored_places(quota) if each.until > now]
    if len(live) == len(stored_places(quota)):
        return quota
    return replace(quota, reports={**quota.reports, PLACES_REPORT: places_text(live) or ""})


def added(counts: Iterable[WholeCounts]) -> dict[str, int]:
    sums: dict[str, int] = {}
    for each in counts:
        for key, count in each.items():
            sums[key] = sums.get(key, 0) + count
    return {key: count for key, count in sums.items() if count > 0}


def operators_count(quota: Quota) -> dict[str, int]:
    return parse_counts(quota.reports.get(COUNTED_REPORT, ""))


def kept(quota: Quota, now: float, request: Charge | None = None) -> dict[str, int]:
    """What is not in use, and is withheld from that request, or from one that has no place."""
    if not (places := live_places(quota, now, Purpose.KEPT)):
        return {}
    counted = operators_count(quota)
    if request and (own := [each for each in places if each.is_for(request.meta)]):
        # Where there are more places than free GPUs, their holders would otherwise wait for each other.
        is_untaken = all(used <= counted.get(key, 0) for key, used in quota.used.items())
        asked = ((key, count) for key, count in request.amounts.items() if key in quota.used)
        if is_untaken and all(count <= own[0].amounts.get(key, 0) for key, count in asked):
            return {}
        return added(each.amounts for each in places if each not in own)
    # Only Kubernetes lowers use below the operator's count, and then it is likely that a pod has stopped.
    stopped = {
        key: min(max(counted.get(key, 0) - int(quota.used.get(key, 0)), 0), count)
        for key, count in added(each.stopping for each in places).items()
    }
    return added([stopped, *(each.amounts for each in places)])


def surging(quota: Quota, now: float) -> dict[str, int]:
    """By how much the budget is raised, for the holder of any surge place."""
    return added(each.amounts for each in live_places(quota, now, Purpose.SURGE))
