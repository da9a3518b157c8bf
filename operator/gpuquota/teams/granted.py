"""A grant to one namespace of a team comes on top of what that namespace held when the grant began.

Use alone cannot tell a grant that is still free from one that has been taken up. So the earlier use is noted,
on the namespace's quota, where the next leader finds it.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from gpuquota.budget.amounts import beyond, higher, lower, plus
from gpuquota.budget.limits import PolicyLimits
from gpuquota.budget.weights import Weights
from gpuquota.model.names import GRANTED_REPORT
from gpuquota.model.records import Quota
from gpuquota.model.share import NOTHING, Share
from gpuquota.teams.totals import AMOUNT
from gpuquota.teams.transfers import Holding

_REPORT = re.compile(rf"{AMOUNT} {AMOUNT} {AMOUNT}")  # the GPUs granted; the compute and memory held before


class OnTop(NamedTuple):
    gpus: Fraction
    before: Share

    @property
    def text(self) -> str:
        return f"{self.gpus} {self.before.compute} {self.before.memory}"


def stored_grants(quotas: Iterable[Quota]) -> dict[str, OnTop]:
    """By namespace."""
    return {
        each.meta.namespace: OnTop(Fraction(found[1]), Share.of(found[2], found[3]))
        for each in quotas
        if (found := _REPORT.fullmatch(each.reports.get(GRANTED_REPORT, "")))
    }


def on_top(
    limits: PolicyLimits, weights: Weights, holdings: Sequence[Holding], known: Mapping[str, OnTop]
) -> dict[str, OnTop]:
    """The grants under `limits`, by namespace. Those that are not `known` begin now."""
    if not limits.granted:
        return {}
    holds = {
        each.namespace: plus(each.use, each.kept) if each.kept else each.use for each in holdings if each.use
    }
    total, found = reduce(plus, holds.values(), weights.in_units(NOTHING)), {}
    for name, gpus in limits.granted.items():
        earlier = known.get(name)
        if name in holds and (earlier is None or gpus > earlier.gpus):
            earlier = earlier or OnTop(Fraction(0), NOTHING)
            held = beyond(holds[name], weights.in_units(Share.of(earlier.gpus)))
            # If the grant began while no operator ran, some of the use may be the grant's already.
            left = beyond(weights.in_units(Share.of((limits.team or 0) - gpus)), beyond(total, holds[name]))
            before = higher(weights.in_units(earlier.before), lower(held, left))
            found[name] = OnTop(gpus, weights.in_gpus(before))
        elif earlier:
            found[name] = OnTop(min(gpus, earlier.gpus), earlier.before)
    return found
