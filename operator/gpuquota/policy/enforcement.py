"""Whether a quota is enforced, judged from the cluster itself. A policy's status may be an old word."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuquota.api.conditions import Truth, Verdict, stored_conditions
from gpuquota.api.status import Reason
from gpuquota.model.records import Document, Quota
from gpuquota.policy.status import WARN_ONLY

QUOTA_MISSING = "QuotaMissing"
_IN_FORCE = Verdict("True", Reason.ENFORCED, "The quota is synced and the guards are in place.")
_UNSEEN = Verdict("Unknown", Reason.NOT_CHECKED, "the operator has not seen this spec yet. Is it running?")
_TRUTHS: Mapping[object, Truth] = {"True": "True", "False": "False"}


@dataclass(frozen=True, slots=True)
class Evidence:
    """What was found of gpuquota's own parts. Files give none."""

    guards_read: bool = False
    guard_problem: Verdict | None = None
    # The problem may only be that the cluster runs another version than this command.
    may_be_skew: bool = False
    unguarded: Mapping[str, Verdict] = field(default_factory=dict)  # namespaces that a guard leaves out
    operator_runs: bool | None = None
    lease_renewed: float | None = None


def operators_word(policy: Document) -> Verdict:
    condition = stored_conditions(policy.status).get("Enforced", {})
    if not condition or condition.get("observedGeneration") != policy.generation:
        return _UNSEEN
    status = _TRUTHS.get(condition.get("status"), "Unknown")
    return Verdict(status, str(condition.get("reason")), str(condition.get("message")))


def judge(quota: Quota, policy: Document | None, evidence: Evidence) -> Verdict:
    word = operators_word(policy) if policy else None
    current = word if evidence.operator_runs is not False else None
    if not quota.synced:
        return Verdict("False", Reason.QUOTA_NOT_SYNCED, "Kubernetes has not synced the quota yet.")
    if quota.warn_only:
        return WARN_ONLY
    if not evidence.guards_read:
        return current or Verdict("Unknown", Reason.NOT_CHECKED, "The guards were not read.")
    if problem := evidence.guard_problem:
        return current if evidence.may_be_skew and evidence.operator_runs and current else problem
    if left_out := evidence.unguarded.get(quota.meta.namespace):
        return left_out
    # The API server enforces the last quota that was written, which may not be what the spec now says.
    return current or (word if word == _UNSEEN else None) or _IN_FORCE
