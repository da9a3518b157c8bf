"""One charge for a device that pods ask for by a class's resource name, on Kubernetes 1.34.

That version charges the pod to the name's key, and the claim that the scheduler makes for it to the class's key,
where other claims are too. Neither key sees everything, and their sum counts a served pod twice. So the pods that
have no claim yet are added to the class's count. guards/cel/aliases.cel has the same rule.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from gpuquota.budget.charges import claim_cost, pod_cost
from gpuquota.budget.weights import KeyCounts
from gpuquota.model.devices import Claim
from gpuquota.model.names import SERVED_REPORT
from gpuquota.model.pods import Pod
from gpuquota.model.records import Quota


class Alias(NamedTuple):
    name_key: str
    class_keys: tuple[str, ...]  # the heaviest first


def as_claimed(aliases: Sequence[Alias], request: KeyCounts) -> KeyCounts:
    """A request, with the claim that the scheduler would make for it."""
    return _add(aliases, request, [request.get(each.name_key, 0) for each in aliases])


def with_unserved(aliases: Sequence[Alias], quota: Quota) -> KeyCounts:
    """The quota's use, with the claims that the scheduler has yet to make."""
    return _add(aliases, quota.used, [_unserved(each, quota) for each in aliases])


def _add(aliases: Sequence[Alias], counts: KeyCounts, more: Sequence[Fraction | int]) -> KeyCounts:
    if not any(more):
        return counts
    added = {each.class_keys[0]: count for each, count in zip(aliases, more, strict=True)}
    return {**counts, **{key: counts.get(key, 0) + count for key, count in added.items()}}


def _unserved(alias: Alias, quota: Quota) -> Fraction | int:
    named, claimed = (
        quota.used.get(alias.name_key, 0),
        sum(quota.used.get(key, 0) for key in alias.class_keys),
    )
    recorded = dict(re.findall(r"([^=,]+)=([0-9]{1,18})", quota.reports.get(SERVED_REPORT, "")))
    # With no record, the claims are all the scheduler's, unless there are more than it could have made.
    served = int(recorded.get(alias.name_key, 0 if claimed > named else claimed))
    return named - min(served, named, claimed)


def served_report(aliases: Sequence[Alias], pods: Iterable[Pod], claims: Iterable[Claim]) -> str | None:
    """How many devices both keys count, for each name whose class has other claims too. Of one namespace."""
    asked = {pod.meta.uid: pod_cost(pod.spec) for pod in pods if not pod.has_finished}
    costs = [(claim, claim_cost(claim)) for claim in claims]
    terms = []
    for name_key, class_keys in aliases:
        by_pod: Counter[str] = Counter()
        for claim, cost in costs:
            owner = claim.meta.owner.uid if claim.for_a_name and claim.meta.owner else ""
            by_pod[owner] += int(sum(cost.get(key, 0) for key in class_keys))
        served = sum(min(count, int(asked.get(uid, {}).get(name_key, 0))) for uid, count in by_pod.items())
        if by_pod.total() > served:
            terms.append(f"{name_key}={served}")
    return ",".join(terms) or None
