"""onlyIfOthersWait: which workloads hold GPUs that something refused or pending would get."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

from gpuquota.budget.charges import Charge, KeyAmounts, claim_cost, pod_cost, total
from gpuquota.budget.desired_quota import Rendered
from gpuquota.model.devices import Claim
from gpuquota.model.names import resource_key
from gpuquota.model.placement import barrier, selects
from gpuquota.model.pods import Pod
from gpuquota.model.records import Node
from gpuquota.reclaim.over_budget import QuotasByNamespace
from gpuquota.reclaim.workloads import GpuWorkload, NamespaceUse, claim_names, cost

_MOST_PENDING = 200  # the oldest; each is tried on every node that has something to stop


@dataclass(frozen=True, slots=True)
class Refused:
    """A workload that still lacks pods because one of the policy's quotas refused them."""

    namespace: str
    part: str
    family: frozenset[str]  # its uid, and its owner's
    gpus: Fraction  # for each pod
    amounts: KeyAmounts  # the same by key, where that is known
    pods: int = 1
    gang: bool = False


@dataclass(frozen=True, slots=True)
class _Limit:
    """The budget, or the `max` of one resource."""

    count: Callable[[Iterable[Charge]], Fraction]
    asked: Callable[[Refused], Fraction]
    ceiling: Callable[[str], Fraction | int | None]
    guarantee: Callable[[str], Fraction | None] = lambda _namespace: None
    team: Fraction | None = None


def _limits(quotas: QuotasByNamespace, refused: Iterable[Refused]) -> Iterator[_Limit]:
    quota = next(iter(quotas.values()))
    yield _Limit(
        lambda charges: cost(charges, quota).gpus,
        lambda each: each.gpus,
        lambda name: quotas[name].limits.of(name).ceiling,
        lambda name: quotas[name].limits.of(name).guarantee,
        quota.limits.team,
    )
    for key in quota.caps.keys() & {key for each in refused for key in each.amounts}:
        yield _Limit(partial(_count, quota, key), partial(_asked, key), partial(_cap, quota, key))


def _count(quota: Rendered, key: str, charges: Iterable[Charge]) -> Fraction:
    return Fraction(sum(each.amounts.get(key, 0) for each in charges if each.is_in(quota.selector)))


def _asked(key: str, refused: Refused) -> Fraction:
    return refused.amounts.get(key, Fraction(0))


def _cap(quota: Rendered, key: str, _namespace: str) -> int:
    return quota.caps[key]


class _Holding:
    """What namespaces hold of one limit. A guarantee is never lent, so the team counts it as held."""

    def __init__(self, limit: _Limit, held: Mapping[str, Fraction]) -> None:
        self._limit, self._held = limit, held
        self._team = sum(self._for_the_team(name, amount) for name, amount in held.items())

    def _for_the_team(self, name: str, amount: Fraction) -> Fraction:
        return max(amount, self._limit.guarantee(name) or Fraction(0))

    def passes_its_ceiling(self, name: str, more: Fraction = Fraction(0)) -> bool:
        return (ceiling := self._limit.ceiling(name)) is not None and self._held[name] + more > ceiling

    def passes_the_team(self, name: str, more: Fraction = Fraction(0)) -> bool:
        rise = self._for_the_team(name, self._held[name] + more) - self._for_the_team(name, self._held[name])
        return self._limit.team is not None and self._team + rise > self._limit.team

    def borrows(self, name: str) -> bool:
        return self._held[name] > (self._limit.guarantee(name) or 0)


def serving_refused(
    candidates: Collection[GpuWorkload],
    refused: Iterable[Refused],
    quotas: QuotasByNamespace,
    use: Mapping[str, NamespaceUse],
    over_budget: bool,
) -> set[GpuWorkload]:
    """With `over_budget`, whoever is refused counts: nothing fits until the excess has gone."""
    theirs = {uid for each in candidates for uid in (each.uid, *each.family)}
    others = [
        each
        for each in refused
        if each.namespace in use
        and each.part == quotas[each.namespace].part
        and theirs.isdisjoint(each.family)
    ]
    if not others:
        return set()
    limits = [
        (limit, {name: limit.count(each.charges) for name, each in use.items()})
        for limit in _limits(quotas, others)
    ]
    for limit, held in () if over_budget else limits:
        rest = dict(held)
        for workload in (each for each in candidates if not each.left_alone):
            rest[workload.namespace] -= limit.count(workload.own)
        others = list(filter(partial(_would_fit, limit, _Holding(limit, rest)), others))
    serving = set()
    for limit, held in limits:
        wanted, waiting = dict(held), {each.namespace for each in others if limit.asked(each)}
        for each in others:
            wanted[each.namespace] += limit.asked(each) * each.pods
        now, then = _Holding(limit, held), _Holding(limit, wanted)
        team_is_full = any(map(then.passes_the_team, waiting))
        for workload in (each for each in candidates if limit.count(each.own)):
            name = workload.namespace
            if (name in waiting and then.passes_its_ceiling(name)) or (
                team_is_full and (then if name in waiting else now).borrows(name)
            ):
                serving.add(workload)
    return serving


def _would_fit(limit: _Limit, holding: _Holding, refused: Refused) -> bool:
    least = limit.asked(refused) * (refused.pods if refused.gang else 1)
    name = refused.namespace
    return not least or not (holding.passes_its_ceiling(name, least) or holding.passes_the_team(name, least))


def serving_pending(
    candidates: Collection[GpuWorkload],
    leaving: Container[str],
    pods: Sequence[Pod],
    claims: Iterable[Claim],
    nodes: Callable[[str], Node | None],
) -> set[GpuWorkload]:
    """Of all the cluster's pods. `leaving` has the uids of those that are stopped and may not know it yet."""

    def is_leaving(pod: Pod) -> bool:
        return pod.meta.deleted_at is not None or pod.meta.uid in leaving

    holder = {pod.meta.uid: each for each in candidates for pod in each.pods}
    pending = [
        pod
        for pod in pods
        if pod.unschedulable and not (pod.node or pod.spec.scheduling.gated or pod.has_finished)
        if pod.meta.uid not in holder and not is_leaving(pod)
    ]
    if not pending:
        return set()
    by_name = {(each.meta.namespace, each.meta.name): each for each in claims}

    def devices(pod: Pod) -> KeyAmounts:
        used = filter(None, (by_name.get((pod.meta.namespace, name)) for name in claim_names(pod)))
        return total(
            [
                pod_cost(pod.spec),
                *(claim_cost(each) for each in used if bool(each.allocations) == bool(pod.node)),
            ]
        )

    hosts = _Hosts(nodes)
    of_interest = {pod.node for pod in pods if pod.node and (pod.meta.uid in holder or is_leaving(pod))}
    for pod in (each for each in pods if each.node in of_interest and not each.has_finished):
        hosts.add(pod.node, devices(pod), is_leaving(pod), holder.get(pod.meta.uid))
    oldest = sorted(pending, key=lambda pod: pod.meta.created or 0)[:_MOST_PENDING]
    return {workload for pod in oldest for workload in hosts.making_way_for(pod, devices(pod))}


class _Hosts:
    """Devices by node and key."""

    def __init__(self, nodes: Callable[[str], Node | None]) -> None:
        self._nodes = nodes
        self._used: Counter[tuple[str, str]] = Counter()
        self._leaving: dict[str, Counter[str]] = defaultdict(Counter)
        self._stoppable: dict[str, dict[GpuWorkload, Counter[str]]] = defaultdict(
            lambda: defaultdict(Counter)
        )

    def add(self, node: str, devices: KeyAmounts, is_leaving: bool, workload: GpuWorkload | None) -> None:
        for key, count in devices.items():
            self._used[node, key] += int(count)
            if is_leaving:
                self._leaving[node][key] += int(count)
            elif workload:
                self._stoppable[node][workload][key] += int(count)

    def _lacking(self, name: str, pod: Pod, asked: KeyAmounts) -> dict[str, int] | None:
        """What the node is short of now; None if the pod may not run there."""
        node = self._nodes(name)
        if node is None or not selects(pod.spec, node) or barrier(pod.spec, node):
            return None
        has = {resource_key(resource): count for resource, count in node.hardware.allocatable}
        short = {
            key: int(count) - max(has.get(key, 0) - self._used[name, key], 0) for key, count in asked.items()
        }
        return {key: count for key, count in short.items() if count > 0}

    def making_way_for(self, pod: Pod, asked: KeyAmounts) -> Iterator[GpuWorkload]:
        for name, leaving in self._leaving.items():
            lacking = self._lacking(name, pod, asked)
            if lacking and all(leaving[key] >= count for key, count in lacking.items()):
                leaving.subtract(lacking)  # it gets these, so nothing more need go
                return
        for name, holders in self._stoppable.items():
            freed = sum((each for holder, each in holders.items() if not holder.left_alone), Counter[str]())
            freed += self._leaving.get(name, Counter())
            lacking = self._lacking(name, pod, asked)
            if lacking and all(freed[key] >= count for key, count in lacking.items()):
                yield from (holder for holder, each in holders.items() if not lacking.keys().isdisjoint(each))
