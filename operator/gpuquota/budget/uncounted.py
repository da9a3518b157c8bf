"""GPUs that are held, and that Kubernetes leaves out of a quota's status.used.

A model's quota does not match the pods and claims that are older than its cap. And no quota counts a pod that was
deleted with a grace period that overflows, although it runs on. Nor does one count the part of a card that a pod takes
by annotation. The operator records them all on the quota, as "<key>=<count>,...", and the guards add them to the use.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from math import ceil

from gpuquota.budget.charges import KeyAmounts, part_cost, pod_cost, total
from gpuquota.budget.lifted import limits_text, parse_limits
from gpuquota.budget.scopes import matches_scopes
from gpuquota.budget.weights import KeyCounts
from gpuquota.fleet.card_memory import on_card
from gpuquota.model.card_parts import MILLION, PARTS_KEY, WHOLE_KEY
from gpuquota.model.devices import Claim
from gpuquota.model.names import LIFTED, UNCOUNTED_REPORT
from gpuquota.model.pods import Pod
from gpuquota.model.records import Quota


def stored_uncounted(quota: Quota) -> Mapping[str, Fraction]:
    text = quota.reports.get(UNCOUNTED_REPORT)
    return parse_limits(text) if text else {}


def with_uncounted(used: KeyCounts, quota: Quota) -> KeyCounts:
    """Where `used` has parts of cards, they were counted from the same pods as the record's."""
    if not (more := stored_uncounted(quota)):
        return used
    parts = {PARTS_KEY: max(more[PARTS_KEY], used.get(PARTS_KEY, 0))} if PARTS_KEY in more else {}
    return {key: count + more.get(key, 0) for key, count in used.items()} | parts


def uncounted_text(quota: Quota, amounts: Iterable[KeyAmounts]) -> str | None:
    """No count is above LIFTED, which fills any budget and keeps the guards' sums within 64 bits."""
    counts = {
        key: min(ceil(count), LIFTED * MILLION if key == PARTS_KEY else LIFTED)
        for key, count in sorted(total(amounts).items())
        if (WHOLE_KEY if key == PARTS_KEY else key) in quota.hard
    }
    return limits_text(counts) or None


def parts_of_cards(
    quota: Quota, holders: Iterable[Pod | Claim], card_mebibytes: int | None, now: float
) -> Iterator[KeyAmounts]:
    pods = (
        each for each in holders if isinstance(each, Pod) and each.spec.card_part and each.is_charged(now)
    )
    specs = (each.spec for each in pods if not quota.model and matches_scopes(each.spec, quota.all_scopes))
    return (part_cost(on_card(each, card_mebibytes)) for each in specs)


def never_stopping(quota: Quota, holders: Iterable[Pod | Claim]) -> Iterator[KeyAmounts]:
    pods = (
        each for each in holders if isinstance(each, Pod) and each.grace_overflowed and not each.has_finished
    )
    specs = (each.spec for each in pods if matches_scopes(each.spec, quota.all_scopes))
    return (pod_cost(replace(each, card_part=None)) for each in specs)
