"""Which of a namespace's ReplicaSets may be a rolling update that the budget holds up, and what each needs.

An Event only says where to look. What counts is read from the Deployment, its ReplicaSets and the pods.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from gpuquota.budget.charges import Charge, KeyAmounts, total
from gpuquota.budget.places import holder_of
from gpuquota.budget.refusals import BudgetRefusal, KeyRefusal, parse_refusal
from gpuquota.model.meta import Meta, Owner
from gpuquota.model.names import QUOTA_PREFIX
from gpuquota.model.parts import model_part
from gpuquota.model.pods import Pod, Workload
from gpuquota.model.records import Event, Quota


@dataclass(frozen=True, slots=True)
class Revision:
    """The newest ReplicaSet of a Deployment whose strategy lets it add pods beside the old ones."""

    replica_set: Workload
    deployment: Meta
    replicas: int  # the Deployment's
    claimed: KeyAmounts  # by one pod, through its claim templates
    older: frozenset[str]  # the uids of the Deployment's other ReplicaSets that have pods


@dataclass(frozen=True, slots=True)
class Rollout:
    """A revision as one quota counts it."""

    revision: Revision
    each: KeyAmounts  # for one new pod, with its claims
    others: KeyAmounts  # all that is not the Deployment's
    admitted: int  # new pods that have been charged in full
    unclaimed: tuple[str, ...]  # the names of new pods that still lack a claim

    @property
    def meta(self) -> Meta:
        return self.revision.replica_set.meta

    @property
    def is_waiting(self) -> bool:
        return bool(self.revision.replica_set.missing_pods or self.unclaimed)


def refused_replica_sets(events: Iterable[Event], pods: Iterable[Pod]) -> list[Owner]:
    """Those whose latest refusal was by a budget, the most recent first. A claim's is told of its pod."""
    owners = {pod.meta.uid: pod.meta.owner for pod in pods}
    latest: dict[Owner, Event] = {}
    for event in sorted(events, key=lambda each: (each.last_seen or 0, each.meta.created or 0), reverse=True):
        about = owners.get(event.about.uid) if event.about.kind == "Pod" else event.about
        if about and about.kind == "ReplicaSet":
            latest.setdefault(about, event)
    return [about for about, event in latest.items() if _is_by_a_budget(event.message)]


def _is_by_a_budget(message: str) -> bool:
    match parse_refusal(message):
        case BudgetRefusal(model_part=None):
            return True
        case KeyRefusal(quota=name):
            return name.startswith(QUOTA_PREFIX) and not model_part(name.removeprefix(QUOTA_PREFIX))
    return False


def sibling_revisions(replica_set: Owner, pods: Iterable[Pod]) -> set[Owner]:
    """The other ReplicaSets that have pods and, by their names, the same Deployment."""
    deployment = holder_of(Meta(replica_set.kind, replica_set.name))
    owners = (pod.meta.owner for pod in pods if deployment and holder_of(pod.meta) == deployment)
    return {each for each in owners if each and each.uid != replica_set.uid}


def rollout_of(
    revision: Revision, quota: Quota, pods: Collection[Pod], charges: Sequence[Charge]
) -> Rollout | None:
    """`pods` and `charges` are all that the namespace is charged for. None once no old pod is left to end."""
    meta, template = revision.replica_set.meta, revision.replica_set.templates[0][1]
    old = {pod.meta.uid for pod in pods if pod.meta.owner and pod.meta.owner.uid in revision.older}
    new = [pod for pod in pods if pod.meta.owner and pod.meta.owner.uid == meta.uid]
    one = Charge.of_pod(meta, template)
    if not old or not one.is_in(quota.all_scopes):
        return None
    own = old | {pod.meta.uid for pod in new}
    live = [pod for pod in new if pod.meta.deleted_at is None]
    unclaimed = sorted(pod.meta.name for pod in live if _lacks_a_claim(pod))
    return Rollout(
        revision,
        total([one.amounts, {} if quota.all_scopes else revision.claimed]),
        total(each.amounts for each in charges if each.is_in(quota.all_scopes) and _pod_of(each) not in own),
        len(live) - len(unclaimed),
        tuple(unclaimed),
    )


def _pod_of(charge: Charge) -> str:
    owner = charge.meta.owner
    return owner.uid if owner and charge.spec is None else charge.meta.uid


def _lacks_a_claim(pod: Pod) -> bool:
    """One from a template, or one that the scheduler makes for a resource name."""
    wanted = sum(claim.template is not None for claim in pod.spec.claims)
    return not pod.node and (len(pod.made_claims) < wanted or parse_refusal(pod.unschedulable) is not None)
