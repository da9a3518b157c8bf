"""GPUs that are held, and that Kubernetes leaves out of a quota's status.used.

A model's quota does not match the pods and claims that are older than its cap. And no quota counts a pod that was
deleted with a grace period that overflows, although it runs on. The operator records both on the quota, as
"<key>=<count>,...", and the guards add them to the use.
"""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from math import ceil

from gpuquota.budget.charges import KeyAmounts, pod_cost, total
from gpuquota.budget.lifted import limits_text, parse_limits
from gpuquota.budget.scopes import matches_scopes
from gpuquota.budget.weights import KeyCounts
from gpuquota.model.devices import Claim
from gpuquota.model.names import LIFTED, UNCOUNTED_REPORT
from gpuquota.model.pods import Pod
from gpuquota.model.records import Quota


def stored_uncounted(quota: Quota) -> Mapping[str, Fraction]:
    text = quota.reports.get(UNCOUNTED_REPORT)
    return parse_limits(text) if text else {}


def with_uncounted(used: KeyCounts, quota: Quota) -> KeyCounts:
    more = stored_uncounted(quota)
    return {key: count + more.get(key, 0) for key, count in used.items()} if more else used


def uncounted_text(quota: Quota, amounts: Iterable[KeyAmounts]) -> str | None:
    """No count is above LIFTED, which fills any budget and keeps the guards' sums within 64 bits."""
    counts = {
        key: min(ceil(count), LIFTED) for key, count in sorted(total(amounts).items()) if key in quota.hard
    }
    return limits_text(counts) or None


def never_stopping(quota: Quota, holders: Iterable[Pod | Claim]) -> Iterator[KeyAmounts]:
    pods = (
        each for each in holders if isinstance(each, Pod) and each.grace_overflowed and not each.has_finished
    )
    return (pod_cost(each.spec) for each in pods if matches_scopes(each.spec, quota.all_scopes))
