"""A snapshot's Kueue objects, and how much Kueue would admit through its queues."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from math import ceil, floor

from pydantic import ValidationError

from gpuquota.api.policy import LabelSelector
from gpuquota.model.kueue import ClusterQueue, Cohort, KueueConfig, LocalQueue
from gpuquota.model.meta import Meta
from gpuquota.model.names import CLASS_KEY_SUFFIX, LIFTED, key_subject
from gpuquota.model.snapshot import Snapshot

Slot = tuple[str, str]  # a flavor and a resource
Lender = ClusterQueue | Cohort
UNLIMITED = LIFTED

_DEEPEST_COHORT = 32


class Queues:
    def __init__(self, snapshot: Snapshot) -> None:
        self.cluster_queues: dict[str, ClusterQueue] = {}
        self.metas: dict[str, Meta] = {}  # of the ClusterQueues
        self.local_queues: dict[str, dict[str, str]] = defaultdict(dict)  # by namespace and name
        self._cohorts: dict[str, Cohort] = {}
        configs: list[KueueConfig] = []
        for each in snapshot.custom:
            if isinstance(each.kueue, ClusterQueue):
                self.cluster_queues[each.meta.name], self.metas[each.meta.name] = each.kueue, each.meta
            elif isinstance(each.kueue, Cohort):
                self._cohorts[each.meta.name] = each.kueue
            elif isinstance(each.kueue, LocalQueue):
                self.local_queues[each.meta.namespace][each.meta.name] = each.kueue.cluster_queue
            elif isinstance(each.kueue, KueueConfig) and each.kueue not in configs:
                configs.append(each.kueue)
        # Of several, nothing says which one runs.
        self.config = configs[0] if len(configs) == 1 else None
        self._members: dict[str, list[Lender]] = defaultdict(list)
        lenders: list[Lender] = [*self.cluster_queues.values(), *self._cohorts.values()]
        for lender in lenders:
            self._members[lender.cohort].append(lender)

    def of(self, namespace: str, labels: Mapping[str, str] | None = None) -> list[ClusterQueue]:
        """The ClusterQueues that the namespace's LocalQueues lead to, less those that plainly don't accept it."""
        names = sorted(set(self.local_queues.get(namespace, {}).values()) & self.cluster_queues.keys())
        return [each for name in names if accepts(each := self.cluster_queues[name], labels) is not False]

    def charges(self, key: str) -> dict[str, int] | None:
        """What Kueue charges a pod for one of a key's subject. None: it admits no such pod, or that is unknown."""
        config, name = self.config or KueueConfig(), key_subject(key)
        if key.endswith(CLASS_KEY_SUFFIX):
            return {config.class_resources[name]: 1} if name in config.class_resources else None
        if name.startswith(config.excluded_prefixes):
            return {}
        # Kueue rounds what a pod is charged up to a whole number.
        return {
            each: ceil(amount) for each, amount in config.charges.get(name, {name: 1}).items() if amount > 0
        }

    def reach(self, queues: Sequence[ClusterQueue]) -> dict[str, Fraction]:
        """The most of each resource that these queues can use together, with all that they can borrow."""
        most: dict[str, Fraction] = defaultdict(Fraction)
        for slot in sorted({slot for queue in queues for slot in queue.quotas}):
            having = [each for each in queues if slot in each.quotas]
            counted = {("ClusterQueue", each.name) for each in having}
            most[slot[1]] += sum(each.quotas[slot].nominal for each in having)
            for cohort in sorted({each.cohort for each in having} - {""}):
                limits = (each.quotas[slot].borrowing for each in having if each.cohort == cohort)
                wanted = sum(UNLIMITED if each is None else each for each in limits)
                most[slot[1]] += min(wanted, self._borrowable(cohort, slot, counted)) if wanted else 0
        return dict(most)

    def fill(self, reach: Mapping[str, Fraction], keys: Iterable[str]) -> dict[str, int]:
        """What Kueue admits if it is asked for as many as fit of each key in turn."""
        left, counts = dict(reach), {}
        undeclared = UNLIMITED if self.config and self.config.ignores_undeclared else 0
        for key in keys:
            if (charges := self.charges(key)) is not None:
                fitting = (
                    floor(left[each] / cost) if each in left else undeclared for each, cost in charges.items()
                )
                if count := min(fitting, default=UNLIMITED):
                    counts[key] = count
                    left |= {
                        each: left[each] - count * cost for each, cost in charges.items() if each in left
                    }
        return counts

    def _borrowable(self, name: str, slot: Slot, counted: set[tuple[str, str]], depth: int = 0) -> Fraction:
        """From a cohort and those above it. `counted` keeps a lender from lending twice."""
        cohort = self._cohorts.get(name) or Cohort(name, {})
        inside = self._spare(cohort, slot, counted, depth)
        if not cohort.cohort or depth > _DEEPEST_COHORT:
            return inside
        above, own = self._borrowable(cohort.cohort, slot, counted, depth + 1), cohort.quotas.get(slot)
        return inside + (above if own is None or own.borrowing is None else min(above, own.borrowing))

    def _spare(self, lender: Lender, slot: Slot, counted: set[tuple[str, str]], depth: int) -> Fraction:
        if (identity := (type(lender).__name__, lender.name)) in counted or depth > _DEEPEST_COHORT:
            return Fraction(0)
        counted.add(identity)
        spare = lender.quotas[slot].nominal if slot in lender.quotas else Fraction(0)
        for member in self._members.get(lender.name, ()) if isinstance(lender, Cohort) else ():
            amount, own = self._spare(member, slot, counted, depth + 1), member.quotas.get(slot)
            spare += amount if own is None or own.lending is None else min(amount, own.lending)
        return spare


def accepts(queue: ClusterQueue, labels: Mapping[str, str] | None) -> bool | None:
    """Whether its selector matches a namespace with these labels. None if that cannot be told."""
    try:
        selector = LabelSelector.model_validate(queue.namespace_selector)
    except ValidationError:
        return None
    if labels is None:
        return None if selector.match_labels or selector.match_expressions else True
    return selector.matches(labels)


def nominal(queue: ClusterQueue) -> dict[str, Fraction]:
    """By resource, over all flavors."""
    totals: dict[str, Fraction] = defaultdict(Fraction)
    for (_, resource), quota in queue.quotas.items():
        totals[resource] += quota.nominal
    return dict(totals)
