"""Which workloads bring a policy back within its budgets: no more than are needed, and none in a guarantee."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from gpuquota.budget.desired_quota import Rendered
from gpuquota.model.quantity import format_gpus
from gpuquota.model.share import NOTHING, Share
from gpuquota.reclaim.workloads import GpuWorkload, NamespaceUse, as_owner, cost

QuotasByNamespace = Mapping[str, Rendered]  # by namespace: what the main quota, or a model's, should be now


@dataclass(frozen=True, slots=True)
class UserLimit:
    user: str
    gpus: Fraction
    pods: Mapping[str, Share]  # what each of the user's pods holds, by uid


@dataclass(frozen=True, slots=True, eq=False)
class PassedLimit:
    """One limit that is passed."""

    subject: str  # who holds too much
    held: Share
    limit: Fraction
    frees: Mapping[GpuWorkload, Share]
    model: str | None = None

    @property
    def evidence(self) -> str:
        what = f"GPUs of model {self.model}" if self.model else "GPUs"
        return (
            f"{self.subject} holds {format_gpus(self.held.gpus)} {what}, and may hold {format_gpus(self.limit)}. "
            "The lowest priority goes first, and then the newest."
        )


def excesses(
    quotas: QuotasByNamespace, use: Mapping[str, NamespaceUse], surge: Mapping[str, Share]
) -> Iterator[PassedLimit]:
    """Each namespace's, and then the team's. `surge` is what a rolling update may hold beyond the budget."""
    held = {name: cost(each.charges, quotas[name]) - surge.get(name, NOTHING) for name, each in use.items()}

    def excess(
        subject: str, names: Collection[str], limit: Fraction | None, model: str | None
    ) -> Iterator[PassedLimit]:
        if limit is not None and (amount := sum((held[name] for name in names), NOTHING)).gpus > limit:
            frees = {each: cost(each.own, quotas[name]) for name in names for each in use[name].workloads}
            yield PassedLimit(subject, amount, limit, frees, model)

    for name in use:
        yield from excess("The namespace", [name], quotas[name].limits.of(name).ceiling, quotas[name].model)
    if quota := next(iter(quotas.values()), None):
        yield from excess("The team", use.keys(), quota.limits.team, quota.model)


def user_excess(limit: UserLimit, workloads: Mapping[str, GpuWorkload]) -> PassedLimit | None:
    """`workloads` is by pod. A pod that is not among them is on its way out."""
    frees: dict[GpuWorkload, Share] = {}
    for uid, gpus in limit.pods.items():
        if workload := workloads.get(uid):
            frees[workload] = frees.get(workload, NOTHING) + gpus
    held = sum(frees.values(), NOTHING)
    subject = f"The user {limit.user}" if limit.user else "The user without a label"
    return PassedLimit(subject, held, limit.gpus, frees) if held.gpus > limit.gpus else None


def with_surge_apart(use: NamespaceUse, replica_set: str, gpus: Fraction, quota: Rendered) -> NamespaceUse:
    """A stuck update loses its newest pods, by the uid of their ReplicaSet. The service itself goes on."""
    workloads = [each for each in use.workloads if replica_set not in each.family]
    for service in (each for each in use.workloads if replica_set in each.family):
        new = (pod for pod in service.pods if pod.meta.owner and pod.meta.owner.uid == replica_set)
        for pod in sorted(new, key=lambda pod: -(pod.meta.created or 0)):
            if gpus <= 0:
                break
            own = tuple(
                each
                for each in service.own
                if pod.meta.uid in (each.meta.uid, each.meta.owner and each.meta.owner.uid)
            )
            workloads.append(
                replace(service, top=as_owner(pod), pods=(pod,), held=own, own=own, is_surge=True)
            )
            gpus -= cost(own, quota).gpus
    return replace(use, workloads=workloads)


def _helps(frees: Share, over: Share) -> bool:
    return (over.compute > 0 and frees.compute > 0) or (over.memory > 0 and frees.memory > 0)


def to_stop(
    found: Sequence[PassedLimit], quotas: QuotasByNamespace, use: Mapping[str, NamespaceUse]
) -> dict[GpuWorkload, PassedLimit]:
    """Also those that would be next and are left alone. They free nothing, and are only reported."""
    over = {each: each.held - Share.of(each.limit) for each in found}
    parts: dict[GpuWorkload, list[PassedLimit]] = defaultdict(list)
    for excess in found:
        for workload in excess.frees:
            parts[workload].append(excess)
    held = {name: cost(use[name].charges, quotas[name]) for name in {each.namespace for each in parts}}

    def take(workload: GpuWorkload, sign: int) -> None:
        held[workload.namespace] -= cost(workload.own, quotas[workload.namespace]) * sign
        for each in parts[workload]:
            over[each] -= each.frees[workload] * sign

    def is_guaranteed(workload: GpuWorkload) -> bool:
        name, quota = workload.namespace, quotas[workload.namespace]
        return (held[name] - cost(workload.own, quota)).gpus < (quota.limits.of(name).guarantee or 0)

    chosen: dict[GpuWorkload, PassedLimit] = {}
    for excess in found:
        for workload in _in_order(excess.frees):
            if (
                workload in chosen
                or not _helps(excess.frees[workload], over[excess])
                or is_guaranteed(workload)
            ):
                continue
            chosen[workload] = excess
            if not workload.left_alone:
                take(workload, 1)
    # A large workload that came later may free enough without the smaller ones before it.
    for workload in reversed(_in_order(each for each in chosen if not each.left_alone)):
        if not any(
            _helps(each.frees[workload], over[each] + each.frees[workload]) for each in parts[workload]
        ):
            take(workload, -1)
            del chosen[workload]
    return chosen


def _in_order(workloads: Iterable[GpuWorkload]) -> list[GpuWorkload]:
    return sorted(workloads, key=lambda each: each.rank)
