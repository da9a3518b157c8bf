"""A trial's results: on each quota, where they outlive the operator, and summed up for a policy's status."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import lru_cache
from heapq import nsmallest
from typing import Any

from gpuquota.api.trial import TrialRecord, TrialStatus
from gpuquota.budget.admission import admit
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.charges import Charge
from gpuquota.budget.refusals import BudgetRefusal, KeyRefusal, Refusal, TeamState
from gpuquota.budget.warn_only import if_enforced
from gpuquota.gpu_models.admission import ModelFault, ModelRefusal, closed_classes, pod_fault
from gpuquota.model.meta import parse_time
from gpuquota.model.names import TRIAL_REPORT, key_subject
from gpuquota.model.quantity import format_gpus
from gpuquota.model.records import Document, Quota
from gpuquota.model.share import stored_amount

_MOST_RECORDS = 100
_WORKLOADS_IN_STATUS = 5
_MODEL_FAULTS = {
    ModelFault.NODE_NAME: "It sets nodeName, which would put it on any GPU model.",
    ModelFault.NOT_ALLOWED: "The GPU model {} is not allowed.",
    ModelFault.UNNAMED: "It is not kept to one GPU model.",
    ModelFault.NO_TWIN: "Its PriorityClass has no twin, by which to count its GPU model.",
    ModelFault.WRONG_CLASS: "It lacks the PriorityClass by which its GPU model is counted.",
    ModelFault.OPEN_CLASS: "The class {} could select a GPU model that is capped or not allowed.",
}

TrialRefusal = Refusal | ModelRefusal


def record_text(record: TrialRecord) -> str:
    return record.model_dump_json(by_alias=True, exclude_none=True)


def stored_trial(quota: Quota) -> TrialRecord | None:
    """A record that cannot be read comes back as one that `is_lost`."""
    text = quota.reports.get(TRIAL_REPORT) if quota.warn_only else None
    return _parse(text, quota.meta.namespace, quota.model) if text else None


@lru_cache(maxsize=8192)
def _parse(text: str, namespace: str, model: str | None) -> TrialRecord:
    try:
        return _checked(TrialRecord.model_validate_json(text)).model_copy(update={"namespace": namespace})
    except ValueError:
        return lost_record(namespace, model)


def stored_team_trials(policy: Document) -> list[TrialRecord]:
    """The CRD vouches for the shape, and not for what the strings say."""
    found: Any = policy.status.get("trial")
    try:
        teams = TrialStatus.model_validate(found or {}).teams or []
    except ValueError:
        return [lost_record(None, None)]
    return [_team_record(each) for each in teams]


def _team_record(record: TrialRecord) -> TrialRecord:
    try:
        return _checked(record)
    except ValueError:
        return lost_record(None, record.model)


def _checked(record: TrialRecord) -> TrialRecord:
    stored_amount(record.peak), stored_amount(record.smallest_budget)
    parse_time(record.since), parse_time(record.observed_at)
    return record


def lost_record(namespace: str | None, model: str | None) -> TrialRecord:
    return TrialRecord(namespace=namespace, model=model, since="", observed_at="", earlier_unknown=True)


def is_lost(record: TrialRecord) -> bool:
    """Its figures say nothing. A trial that resumes from it starts again, and says so."""
    return not record.since


def seconds_over(record: TrialRecord, now: float) -> int:
    """For as long as an operator runs, a record that says `over` is still true."""
    return record.seconds_over + record.over * int(max(now - (parse_time(record.observed_at) or now), 0))


def is_affected(record: TrialRecord) -> bool:
    return bool(record.over or record.seconds_over or record.workloads)


def trial_status(quotas: Iterable[Quota], teams: Sequence[TrialRecord]) -> TrialStatus:
    """`quotas` are those that keep a record."""

    def worst_first(each: TrialRecord) -> tuple[object, ...]:
        return not is_affected(each), -Fraction(each.peak), each.namespace, each.model or ""

    def shortened(each: TrialRecord) -> TrialRecord:
        if each.workloads is None or len(each.workloads) <= _WORKLOADS_IN_STATUS:
            return each
        return each.model_copy(
            update={"workloads": each.workloads[:_WORKLOADS_IN_STATUS], "more_workloads": True}
        )

    every = [stored_trial(each) or lost_record(each.meta.namespace, each.model) for each in quotas]
    affected = {each.namespace for each in every if is_affected(each)}
    unknown = {each.namespace for each in every if each.earlier_unknown} - affected
    records = (each for each in every if not is_lost(each))
    return TrialStatus(
        affected_namespaces=len(affected) if affected or not unknown else None,
        unknown_namespaces=len(unknown) or None,
        teams=list(teams) or None,
        namespaces=[shortened(each) for each in nsmallest(_MOST_RECORDS, records, key=worst_first)] or None,
    )


def refusals_if_enforced(quota: Quota, request: Charge) -> list[TrialRefusal]:
    quota = if_enforced(quota)
    found: list[TrialRefusal] = list(admit(quota, request).refusals)
    table, policy = stored_rules(quota).models, quota.policy or ""
    if table and request.is_in(quota.all_scopes):
        if request.spec:
            found += [
                ModelRefusal(policy, *fault) for fault in filter(None, [pod_fault(table, request.spec)])
            ]
        else:
            classes = [key_subject(key) for key in request.amounts if key in quota.hard]
            found += [
                ModelRefusal(policy, ModelFault.OPEN_CLASS, each) for each in closed_classes(table, classes)
            ]
    return found


def telling_refusal(refusals: Iterable[TrialRefusal]) -> TrialRefusal:
    """A full key most often only restates the budget."""
    return min(refusals, key=lambda each: isinstance(each, KeyRefusal))


def in_words(refusal: TrialRefusal) -> tuple[str, str]:
    """A reason in one word, and a sentence."""
    if isinstance(refusal, ModelRefusal):
        reason = "ModelNotAllowed" if refusal.fault == ModelFault.NOT_ALLOWED else "ModelNotNamed"
        return reason, _MODEL_FAULTS[refusal.fault].format(refusal.subject)
    if isinstance(refusal, BudgetRefusal):
        asked, used, limit = map(format_gpus, (refusal.requested, refusal.used, refusal.limit))
        figures = f"In GPUs, it asked for {asked}, with {used} in use and a limit of {limit}."
        if refusal.hours_spent:
            return "HoursSpent", f"The GPU-hours are spent. {figures}"
        if refusal.team == TeamState.SPENT:
            return "TeamBudgetSpent", f"The team's budget is spent. {figures}"
        return "OverBudget", figures
    if isinstance(refusal, KeyRefusal):
        key, count = min(refusal.requested.items())
        figures = f"with {refusal.used[key]} in use and a limit of {refusal.limited[key]}"
        return "OverLimit", f"It asked for {count} {key_subject(key)}, {figures}."
    return "NoKey", f"{refusal.subject} has no key in the quota."
