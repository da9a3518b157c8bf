"""A Deployment's new pod that waits for the GPUs of its old ones, which wait for it; and what surge does about that."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from gpuquota.api.duration import exact_duration
from gpuquota.budget.admission import admit
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.charges import Charge, Holders, claim_cost, total
from gpuquota.budget.refusals import BudgetRefusal
from gpuquota.budget.status_limits import caps_among
from gpuquota.budget.surge import SurgePhase, stored_surge, surge_ends
from gpuquota.explain.causes import Blockage, Cause, CauseReason
from gpuquota.explain.family import Relative
from gpuquota.explain.inquiry import Inquiry
from gpuquota.fleet.dra.fit import Outcome
from gpuquota.model.meta import Meta
from gpuquota.model.records import Quota
from gpuquota.services.advice import TAKE_BACK, describe_surge, stuck_update, surge_setting
from gpuquota.services.rollouts import Revision, Rollout, rollout_of

_BY_A_BUDGET = (CauseReason.OVER_BUDGET, CauseReason.TEAM_BUDGET_SPENT)
# What an old pod's end can cure.
_FULL = (
    *_BY_A_BUDGET,
    CauseReason.OVER_LIMIT,
    CauseReason.ALL_ALLOCATED,
    CauseReason.FRAGMENTED,
    Outcome.COUNTERS_EXHAUSTED,
    Outcome.CAPACITY_EXHAUSTED,
)
_ONE_AT_A_TIME = {"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}}
_LET_ONE_GO = (
    "To let an old pod go first, with one replica fewer meanwhile, set maxSurge: 0 and maxUnavailable: 1 in its "
    "strategy (in Git, if it is kept there). Then ask again: its ReplicaSet may need waking."
)


def with_rollout(blockage: Blockage, inquiry: Inquiry) -> Blockage:
    full = list(filter(_is_full, blockage.causes))
    update = _Update.of(blockage.objects[0], inquiry) if full else None
    if update is None or not update.fits_at_full_size():
        return _with_surge_notes(blockage, inquiry)
    budgets = update.budgets_in_its_way() if all(each.reason in _BY_A_BUDGET for each in full) else []
    problems = [problem for quota, rollout in budgets if (problem := _no_surge(quota, rollout, inquiry.now))]
    if budgets and not problems:
        cause = _awaiting_surge(budgets[0][0], update.revision, inquiry.now)
    elif update.old_pods:
        cause = update.blocked(problems)
    else:
        return _with_surge_notes(blockage, inquiry)
    others = (replace(each, fix="") if each in full else each for each in blockage.causes)
    return replace(blockage, causes=(cause, *others))


class _Update:
    """The newest revision of a Deployment that lets no old pod go before a new one is ready."""

    def __init__(self, revision: Revision, old_pods: Sequence[str], inquiry: Inquiry) -> None:
        self.revision, self.old_pods, self._inquiry = revision, old_pods, inquiry
        namespace = revision.deployment.namespace
        self._holders = Holders(inquiry.devices, inquiry.now)
        pods = [
            each
            for each in inquiry.devices.pods
            if each.meta.namespace == namespace and each.is_charged(inquiry.now)
        ]
        self._rollouts = [
            (quota, rollout)
            for quota in inquiry.quotas
            if (rollout := rollout_of(revision, quota, pods, self._holders.charges(namespace)))
        ]

    @classmethod
    def of(cls, meta: Meta, inquiry: Inquiry) -> "_Update | None":
        relations = inquiry.relations
        new = relations.named(meta.namespace, meta.owner) if meta.kind == "Pod" else relations.member(meta)
        parent = relations.owner(new) if new and new.meta.kind == "ReplicaSet" else None
        if not (new and parent and (deployment := parent.workload) and deployment.must_surge):
            return None
        # An old revision is refused too, when it replaces a pod.
        if new.workload and new.workload.revision < deployment.revision:
            return None
        older = [each for each in relations.children(parent.meta) if each is not new]
        pods = [
            each.meta.ref
            for other in older
            for each in relations.children(other.meta)
            if _holds_a_device(each)
        ]
        replica_set = new.workload or replace(deployment, meta=new.meta)
        inside = (each for each in inquiry.snapshot.claim_templates if each.meta.namespace == meta.namespace)
        templates = {each.meta.name: each for each in inside}
        claims = (templates.get(each.template or "") for each in replica_set.templates[0][1].claims)
        claimed, uids = (
            total(map(claim_cost, filter(None, claims))),
            frozenset(each.meta.uid for each in older),
        )
        return cls(Revision(replica_set, parent.meta, deployment.replicas or 0, claimed, uids), pods, inquiry)

    def _charge(self, rollout: Rollout, pods: int) -> Charge:
        amounts = {key: count * pods for key, count in rollout.each.items()}
        return Charge(rollout.meta, amounts, self.revision.replica_set.templates[0][1])

    def fits_at_full_size(self) -> bool:
        """If it does not, no strategy and no surge lets it finish."""
        return all(
            admit(
                replace(
                    quota,
                    enforced=quota.hard,
                    used=dict.fromkeys(quota.hard, Fraction(0)) | dict(rollout.others),
                ),
                self._charge(rollout, self.revision.replicas),
            ).admitted
            for quota, rollout in self._rollouts
        )

    def budgets_in_its_way(self) -> list[tuple[Quota, Rollout]]:
        """None at all if a cap is in its way too, since surge passes no cap."""
        found = []
        for quota, rollout in self._rollouts:
            charge, _ = self._inquiry.admission.models.as_admitted(self._charge(rollout, 1))
            if any(self._refuses(each, charge) for each in self._inquiry.quotas if each.model):
                return []
            if self._refuses(quota, charge):
                after = total([quota.used, rollout.each])
                if caps_among(
                    quota, [key for key in rollout.each if after[key] > quota.hard.get(key, after[key])]
                ):
                    return []
                found.append((quota, rollout))
        return found

    @staticmethod
    def _refuses(quota: Quota, charge: Charge) -> bool:
        return any(isinstance(each, BudgetRefusal) for each in admit(quota, charge).refusals)

    def blocked(self, no_surge: Sequence[str]) -> Cause:
        deployment, old = self.revision.deployment, self.old_pods
        who = f"old pod, {old[0]}, holds" if len(old) == 1 else f"{len(old)} old pods hold"
        message = (
            f"The update of {deployment.ref} waits for itself. Its own {who} the GPUs until a new pod is ready, "
            "and no new pod can start without them."
        )
        command = _kubectl(deployment, "patch") + " -p " + shlex.quote(json.dumps(_ONE_AT_A_TIME))
        return Cause(
            CauseReason.ROLLOUT_BLOCKED, message, " ".join((*no_surge, _LET_ONE_GO)), command=command
        )


def _no_surge(quota: Quota, rollout: Rollout, now: float) -> str:
    """What must be set or waited for before the update gets surge. Empty if nothing."""
    rules, record = stored_rules(quota), stored_surge(quota)
    size = rules.budget.weights.cost(rollout.each).gpus if rules.budget else Fraction(0)
    if rules.surge is None or (rules.surge.gpus < size and not surge_ends(quota, now)):
        return (
            f"To keep every replica up, where a node has the GPUs for one more, have {surge_setting(size)} set in "
            f"policy {quota.policy}."
        )
    if record and record.uid == rollout.meta.uid and record.has_run_out(rules.surge.seconds, now):
        lasts = exact_duration(rules.surge.seconds)
        return f"It has used all {lasts} of the surge, and gets no more unless surge.for is raised."
    is_resting = record and record.phase is SurgePhase.RESTING and record.uid != rollout.meta.uid
    return describe_surge(quota, now) if is_resting or stuck_update(quota, now) else ""


def _awaiting_surge(quota: Quota, revision: Revision, now: float) -> Cause:
    record, message = stored_surge(quota), describe_surge(quota, now)
    if record and surge_ends(quota, now) and record.phase is SurgePhase.RUNNING:
        is_its_own = record.uid == revision.replica_set.meta.uid
        fix = (
            "Wait: its next pod starts when an old one has stopped."
            if is_its_own
            else "Wait: its turn follows."
        )
    else:
        message = (
            message or f"The update of {revision.deployment.ref} can have the surge of policy {quota.policy}."
        )
        fix = (
            "Ask again in a few seconds. One update has the surge at a time, also in a team. If it lasts, check the "
            "operator with `gpuquota status`."
        )
    return Cause(CauseReason.AWAITING_SURGE, message, fix)


def _with_surge_notes(blockage: Blockage, inquiry: Inquiry) -> Blockage:
    """For anything else that a budget refuses, while use is above it."""
    return replace(blockage, causes=tuple(_noted(each, inquiry) for each in blockage.causes))


def _noted(cause: Cause, inquiry: Inquiry) -> Cause:
    for quota in inquiry.quotas if cause.reason in _BY_A_BUDGET else ():
        if stuck := stuck_update(quota, inquiry.now):
            cause = replace(
                cause,
                message=f"{cause.message} {describe_surge(quota, inquiry.now)}",
                fix=f"{cause.fix} {TAKE_BACK}",
                command=_kubectl(Meta("Deployment", stuck, quota.meta.namespace), "rollout", "undo"),
            )
        elif surge_ends(quota, inquiry.now):
            cause = replace(cause, message=f"{cause.message} {describe_surge(quota, inquiry.now)}")
    return cause


def _kubectl(deployment: Meta, *verb: str) -> str:
    where = ("-n", deployment.namespace) if deployment.namespace else ()
    return shlex.join(["kubectl", *verb, f"deployment/{deployment.name}", *where])


def _is_full(cause: Cause) -> bool:
    is_too_large = (
        cause.reason == CauseReason.OVER_LIMIT and cause.would_fit is not None and not cause.holders
    )
    return cause.reason in _FULL and not is_too_large


def _holds_a_device(member: Relative) -> bool:
    pod = member.pod
    return bool(pod and pod.node and not pod.has_finished and pod.meta.deleted_at is None)
