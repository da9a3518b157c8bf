"""Oversubscribed: the policies promise more than the fleet has."""

from collections.abc import Collection, Iterator, Sequence

from gpuquota.audit.fixes import comment
from gpuquota.fleet.inventory import Inventory
from gpuquota.fleet.size import measure_fleet, remembered_size
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.names import REPORT_NAME, SILENCE_ANNOTATION
from gpuquota.model.quantity import format_gpus
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.promises import Promise, Subscription, promises_of, subscription

_IF_IT_SCALES = f"If an autoscaler can add that many, annotate the policy with {SILENCE_ANNOTATION}: {Code.OVERSUBSCRIBED}."


def oversubscription(
    snapshot: Snapshot, inventory: Inventory, drivers: Collection[str], now: float
) -> Iterator[Finding]:
    """The snapshot must hold all nodes."""
    if promises := list(promises_of(snapshot)):
        before = next(
            (remembered_size(each.status) for each in snapshot.reports if each.meta.name == REPORT_NAME), None
        )
        fleet = measure_fleet(snapshot.nodes, snapshot.slices, inventory, drivers, before, now)
        yield from subscription_findings(promises, subscription(promises, fleet))


def subscription_findings(promises: Sequence[Promise], totals: Subscription) -> Iterator[Finding]:
    fleet = totals.fleet
    if (verdict := totals.verdict) and totals.guaranteed > fleet.most:
        severity = Severity.WARNING if verdict.status == "False" else Severity.INFO
        fix = comment(f"Lower guaranteedGPUs, or add GPUs. {_IF_IT_SCALES}")
        for promise in (each for each in promises if each.guarantees and each.namespaces):
            yield Finding(Code.OVERSUBSCRIBED, severity, promise.policy, "guarantees", verdict.message, fix)
    if totals.budgets > fleet.most > 0:
        largest = max(promises, key=lambda each: (subscription([each], fleet).budgets, each.policy.name))
        now = "" if fleet.most == fleet.gpus else f" at its largest (it has {format_gpus(fleet.gpus)} now)"
        message = (
            f"The budgets of all policies add up to {format_gpus(totals.budgets)} GPUs, "
            f"{format_gpus(totals.budgets / fleet.most)} times the fleet's {format_gpus(fleet.most)}{now}. "
            "A pod within its budget may have to wait for a GPU."
        )
        fix = comment("That is usual where teams are not all busy at once. Otherwise lower the budgets.")
        yield Finding(Code.OVERSUBSCRIBED, Severity.INFO, largest.policy, "budgets", message, fix)
