"""A namespace's GPU pods, grouped by the workload that would have to be stopped."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpuquota.budget.charges import Charge, ChargeRules, total
from gpuquota.budget.desired_quota import Rendered
from gpuquota.model.card_parts import PARTS_KEY
from gpuquota.model.devices import Claim
from gpuquota.model.meta import Owner
from gpuquota.model.pods import Pod
from gpuquota.model.share import Share
from gpuquota.reclaim import stops

# By the uid of a pod's own owner: the owners from that one to the top. Empty where one of them is gone.
OwnerChains = Mapping[str, Sequence[Owner]]


@dataclass(frozen=True, slots=True, eq=False)
class GpuWorkload:
    namespace: str
    top: Owner  # a pod that has no owner stands for itself
    pods: tuple[Pod, ...]
    held: tuple[Charge, ...]  # its pods, and the claims that they use
    own: tuple[Charge, ...]  # of those, what goes when it is stopped
    family: frozenset[str] = frozenset()  # the uids of its owners
    why_left_alone: str = ""  # as far as its pods and claims tell
    was_left_alone: bool = False  # its GPUReclaim says so, for a cause that may be in the workload itself
    is_surge: bool = False  # one pod of a rolling update whose surge has run out; it is evicted by itself

    @property
    def uid(self) -> str:
        return self.top.uid

    @property
    def left_alone(self) -> bool:
        return bool(self.why_left_alone) or self.was_left_alone

    @property
    def rank(self) -> tuple[bool, int, float, str]:
        """What a surge left behind comes first, then the lowest priority, and then the newest."""
        priority = max(pod.spec.scheduling.priority for pod in self.pods)
        return not self.is_surge, priority, -min(pod.meta.created or 0 for pod in self.pods), self.top.name


@dataclass(frozen=True, slots=True)
class NamespaceUse:
    """Without what is on its way out, so that nothing is stopped for GPUs that are about to be free."""

    workloads: Sequence[GpuWorkload]
    charges: Sequence[Charge]
    leaving: Collection[str] = ()  # the uids of the pods that are left out


def cost(charges: Iterable[Charge], quota: Rendered) -> Share:
    """What one of a policy's quotas counts of them."""
    return quota.budget.weights.cost(total(each.amounts for each in charges if each.is_in(quota.selector)))


def as_owner(pod: Pod) -> Owner:
    return Owner(pod.meta.kind, pod.meta.name, pod.meta.uid, "v1")


def claim_names(pod: Pod) -> set[str]:
    named = (*(each.claim for each in pod.spec.claims), *(made for _, made in pod.made_claims))
    return set(filter(None, named))


def namespace_use(
    pods: Iterable[Pod],
    claims: Collection[Claim],
    rules: ChargeRules,
    gpu_keys: Container[str],
    chains: OwnerChains,
    stopped: Container[str],
    now: float,
) -> NamespaceUse:
    """`stopped` has the uids of the workloads and pods that were stopped, whose pods may not know it yet."""
    groups: dict[Owner, list[Pod]] = defaultdict(list)
    leaving = []
    for pod in pods:
        chain = chains[pod.meta.owner.uid] if pod.meta.owner else [as_owner(pod)]
        is_leaving = pod.meta.deleted_at is not None or pod.meta.uid in stopped
        if pod.is_charged(now) and chain and not is_leaving and chain[-1].uid not in stopped:
            groups[chain[-1]].append(pod)
        else:
            leaving.append(pod.meta.uid)
    staying = {pod.meta.uid: pod for group in groups.values() for pod in group}
    kept = {
        claim.meta.name: claim
        for claim in claims
        if claim.meta.deleted_at is None and (not _pod_of(claim) or _pod_of(claim) in staying)
    }
    charges = {
        (each.meta.kind, each.meta.name): each for each in rules.charges(staying.values(), kept.values())
    }
    made: dict[str, set[str]] = defaultdict(set)
    for claim in kept.values():
        made[_pod_of(claim)].add(claim.meta.name)

    def claims_of(pod: Pod) -> list[Claim]:
        return [kept[name] for name in sorted(claim_names(pod) | made[pod.meta.uid]) if name in kept]

    def charge(holder: Pod | Claim) -> Charge:
        return charges[holder.meta.kind, holder.meta.name]

    def holds_a_gpu(pod: Pod) -> bool:
        keys = (key for each in (charge(pod), *map(charge, claims_of(pod))) for key in each.amounts)
        return bool(pod.spec.bypasses) or any(key in gpu_keys or key == PARTS_KEY for key in keys)

    workloads = []
    for top, group in groups.items():
        if not (members := tuple(sorted(filter(holds_a_gpu, group), key=lambda pod: pod.meta.name))):
            continue
        used = {claim.meta.name: claim for pod in members for claim in claims_of(pod)}.values()
        chained = [chains[pod.meta.owner.uid] for pod in members if pod.meta.owner]
        namespace = members[0].meta.namespace
        workloads.append(
            GpuWorkload(
                namespace,
                top,
                members,
                (*map(charge, members), *map(charge, used)),
                (*map(charge, members), *map(charge, filter(_pod_of, used))),
                frozenset(owner.uid for chain in chained for owner in chain),
                stops.left_alone(namespace, chained[0] if chained else (), [pod.meta for pod in group], used),
            )
        )
    return NamespaceUse(workloads, list(charges.values()), leaving)


def _pod_of(claim: Claim) -> str:
    """The uid of the pod that it is deleted with, if any."""
    owner = claim.meta.owner
    return owner.uid if owner and owner.kind == "Pod" else ""
