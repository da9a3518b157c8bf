"""GPUs that are kept for a workload: its own, or those that it cannot have."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from gpuquota.budget.annotations import stored_team_hint
from gpuquota.budget.places import Purpose
from gpuquota.explain.causes import Blockage, Cause, CauseReason, Explanation
from gpuquota.explain.inquiry import Inquiry
from gpuquota.model.meta import Meta
from gpuquota.model.quantity import format_gpus
from gpuquota.model.wording import some
from gpuquota.services.places import LONGEST_PLACE_SECONDS, PLACE_SECONDS
from gpuquota.services.summary import PlaceSummary, summarise

_FULL = (
    CauseReason.OVER_BUDGET,
    CauseReason.OVER_LIMIT,
    CauseReason.TEAM_BUDGET_SPENT,
    CauseReason.AWAITING_ALLOWANCE,
)
_LAPSES = (
    f"A place that is not taken lapses after {PLACE_SECONDS // 60} minutes, "
    f"or {LONGEST_PLACE_SECONDS // 60} if its controller is waiting."
)


def with_places(found: Explanation, inquiry: Inquiry) -> Explanation:
    teams = {each.part for each in inquiry.quotas if stored_team_hint(each)}
    quotas = (
        each
        for each in inquiry.snapshot.quotas
        if each.meta.namespace == found.about.namespace or each.part in teams
    )
    if not (places := list(summarise(quotas, inquiry.now))):
        return found
    remark = "" if found.blockages else _own_remark(_own(places, [found.about]))
    return replace(
        found,
        blockages=tuple(
            replace(each, causes=tuple(_causes(each, found.about, places))) for each in found.blockages
        ),
        summary=f"{found.summary}. {remark.removesuffix('.')}" if remark else found.summary,
    )


def _own(places: Sequence[PlaceSummary], objects: Sequence[Meta]) -> list[PlaceSummary]:
    return [
        each
        for each in places
        if any(meta.namespace == each.quota.meta.namespace and each.place.is_for(meta) for meta in objects)
    ]


def _causes(blockage: Blockage, about: Meta, places: Sequence[PlaceSummary]) -> Iterator[Cause]:
    own = _own(places, [about, blockage.objects[0]])
    others = [each for each in places if each not in own and each.gpus > each.stopping]
    is_full = any(each.reason in _FULL for each in blockage.causes)
    if (remark := _own_remark(own)) and is_full and any(each.stopping for each in own):
        yield Cause(CauseReason.AWAITING_OLD_POD, remark, "Wait: nothing else can take them.")
        yield from (replace(each, fix="") if each.reason in _FULL else each for each in blockage.causes)
        return
    for each in blockage.causes:
        is_about_it = remark and each.reason == CauseReason.AWAITING_RETRY
        yield replace(each, message=f"{each.message} {remark}") if is_about_it else each
    # A model's quota repeats a place of the main one.
    by_holder = {(each.quota.meta.namespace, each.place.holder): each for each in reversed(others)}
    if is_full and by_holder:
        named = some([_describe(by_holder[each], about.namespace) for each in sorted(by_holder)])
        yield Cause(CauseReason.KEPT_FOR_ANOTHER, f"GPUs are kept for another workload: {named}.", _LAPSES)


def _describe(summary: PlaceSummary, namespace: str) -> str:
    inside = summary.quota.meta.namespace
    holder = summary.place.holder + ("" if inside == namespace else f" in {inside}")
    if summary.place.purpose is Purpose.SURGE:
        return f"all that are free while {holder} rolls out beyond the budget"
    return f"{format_gpus(summary.gpus - summary.stopping)} for a replacement pod of {holder}"


def _own_remark(own: Sequence[PlaceSummary]) -> str:
    kept = [each for each in own if each.place.purpose is Purpose.KEPT]
    if not (gpus := max((each.gpus for each in kept), default=Fraction(0))):
        return ""
    when = ", once its old pods have stopped" if any(each.stopping for each in kept) else ""
    return f"{format_gpus(gpus)} {'GPU is' if gpus == 1 else 'GPUs are'} kept for its replacement pods{when}."
