"""Divides one model's cap in a namespace between its pods and its claims, which no single quota can count.

One side's allowance is raised only right after a write to the other, which names the version that it was decided
from. So that write has seen every charge, and any raise of the other side that is still on its way fails.
"""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from math import floor
from typing import NamedTuple

from gpuquota.budget.amounts import ZERO, Units, fits, lower
from gpuquota.budget.annotations import NO_EPOCH, counted, quota_at, stored_rules
from gpuquota.budget.desired_quota import Rendered, is_current, stored_allowance
from gpuquota.budget.places import kept
from gpuquota.budget.schedule import ALWAYS_IN_FORCE
from gpuquota.model.parts import PartKind
from gpuquota.model.records import Quota
from gpuquota.model.share import DIMENSIONS, NOTHING, Share, largest


class Side(NamedTuple):
    allowance: Share = NOTHING
    use: Share | None = None  # None: not counted yet

    @property
    def held(self) -> Share:
        return largest([self.allowance, self.use or NOTHING])


def split(
    cap: Share, sides: Mapping[PartKind, Side], favoured: PartKind, is_waiting: bool
) -> dict[PartKind, Share]:
    """The allowances to reach. Each side keeps what it uses, and gets half of the rest in whole GPUs.

    The favoured side gets the odd one, or all of the rest if it has been refused.
    """
    other: PartKind = "claims" if favoured == "model" else "model"
    mine, theirs = sides[favoured].use, sides[other].use
    if mine is None or theirs is None:
        return {name: _least(side.allowance, cap) for name, side in sides.items()}
    free = _less(cap, mine + theirs)
    half = Fraction(0 if is_waiting else floor(min(free.compute, free.memory) / 2))
    # Above the cap, neither may start anything until the two together are below it.
    given = _least(theirs + Share.of(half), _less(cap, mine))
    return {other: given, favoured: _less(cap, largest([given, theirs]))}


def may_rise_to(cap: Share, other: Side) -> Share:
    """The most that one side can be given, by what the other is stored as holding."""
    return NOTHING if other.use is None else _less(cap, other.held)


def _less(a: Share, b: Share) -> Share:
    return Share(*(max(getattr(a, each) - getattr(b, each), Fraction(0)) for each in DIMENSIONS))


def _least(a: Share, b: Share) -> Share:
    return Share(*(min(getattr(a, each), getattr(b, each)) for each in DIMENSIONS))


class CapSide(NamedTuple):
    rendered: Rendered
    quota: Quota | None

    @property
    def is_current(self) -> bool:
        return self.quota is not None and is_current(self.rendered, self.quota)

    def allowance(self, now: float) -> Units:
        return stored_allowance(self.rendered, quota_at(self.quota, now)) if self.quota else ZERO

    def holding(self, allowance: Units) -> Side:
        weights, quota = self.rendered.budget.weights, self.quota
        is_counted = quota and weights.keys <= quota.used.keys() and self.is_current
        if not (quota and is_counted):
            return Side(weights.in_gpus(allowance))
        # What is kept for a replacement stays on this side, as if it were still in use.
        use = weights.cost(counted(quota)) + weights.cost(kept(quota, ALWAYS_IN_FORCE))
        return Side(weights.in_gpus(allowance), use)

    def annotations(self, allowance: Units, writer: str | None) -> dict[str, str]:
        """A writer's epoch changes the quota's version even if nothing else does, and says that it has had its share."""
        epoch = stored_rules(self.quota).epoch if self.quota else NO_EPOCH
        return self.rendered.annotations_for(allowance, epoch=(epoch[0] + 1, writer) if writer else epoch)


def split_writes(
    sides: Mapping[PartKind, CapSide],
    cap: Share,
    favoured: PartKind,
    is_waiting: bool,
    writer: str,
    now: float,
) -> Iterator[tuple[Rendered, dict[str, str]]]:
    """The next step: at most one write to each side, in order. The second depends on the first having succeeded."""
    allowances = {name: side.allowance(now) for name, side in sides.items()}
    holdings = {name: side.holding(allowances[name]) for name, side in sides.items()}
    targets = {
        name: sides[name].rendered.budget.weights.in_units(each)
        for name, each in split(cap, holdings, favoured, is_waiting).items()
    }
    staying = {name: lower(allowances[name], targets[name]) for name in sides}
    is_counted = all(each.use for each in holdings.values())
    if rising := next((name for name in sides if not fits(targets[name], allowances[name])), None):
        other: PartKind = "claims" if rising == "model" else "model"
        most = may_rise_to(cap, sides[other].holding(staying[other]))
        raised = lower(targets[rising], sides[rising].rendered.budget.weights.in_units(most))
        yield sides[other].rendered, sides[other].annotations(staying[other], writer)
        yield sides[rising].rendered, sides[rising].annotations(raised, writer)
        return
    for name, side in sides.items():
        is_new = is_counted and side.quota is not None and stored_rules(side.quota).epoch == NO_EPOCH
        if is_new or staying[name] != allowances[name] or not side.is_current:
            yield side.rendered, side.annotations(staying[name], writer if is_counted else None)
