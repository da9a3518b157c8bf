"""Turns the lives of pods and claims into changes of the ledger's accounts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from gpuquota.api.fields import MOST_GPUS
from gpuquota.api.policy import ModelRule
from gpuquota.budget.scopes import matches_scopes
from gpuquota.fleet.classifier import ResourceKind
from gpuquota.fleet.inventory import Inventory
from gpuquota.fleet.models import matching_rule, node_model
from gpuquota.ledger import holdings, lifetimes
from gpuquota.ledger.book import Book
from gpuquota.ledger.holdings import LONGEST_MODEL, HeldDevice
from gpuquota.ledger.lifetimes import LATE_NEWS, Sight
from gpuquota.ledger.page import NO_POLICY, USER, Account, LabelPairs
from gpuquota.ledger.series import as_parts
from gpuquota.model.card_parts import RESERVATION_NAMESPACES
from gpuquota.model.devices import Claim, PoolKey, Slice
from gpuquota.model.labels import NO_VALUE
from gpuquota.model.pods import Pod
from gpuquota.model.records import Node, Scope

_ONE, _MOST = Fraction(1), Fraction(MOST_GPUS)


@dataclass(frozen=True)
class Tariff:
    """How one policy counts."""

    policy: str
    scopes: tuple[Scope, ...] = ()
    # What its `resources` charge, by name and by class, each with the weight that it pins, if any.
    names: Mapping[str, Fraction | None] = field(default_factory=dict)
    classes: Mapping[str, Fraction | None] = field(default_factory=dict)
    models: tuple[ModelRule, ...] = ()
    model_label: str | None = None
    user_label: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)  # by key: the value for a pod that has none

    def rate(self, model: str) -> Fraction:
        rule = matching_rule(self.models, model) if self.models else None
        return _ONE if rule is None or rule.rate is None else rule.rate

    def labels_of(self, pod: Mapping[str, str]) -> LabelPairs:
        user = [(USER, pod.get(self.user_label, NO_VALUE))] if self.user_label else []
        return (*user, *((key, pod.get(key) or otherwise) for key, otherwise in sorted(self.labels.items())))


_NO_TARIFF = Tariff(NO_POLICY)
_NO_LABELS: Mapping[str, str] = {}


class MeterInputs(NamedTuple):
    records: Callable[[str], Iterable[Pod | Claim]]  # of a namespace
    pod: Callable[[str, str], Pod | None]  # by name and namespace
    claim: Callable[[str, str], Claim | None]
    pool: Callable[[PoolKey], Collection[Slice]]
    inventory: Callable[[], Inventory]
    drivers: Collection[str]


class _Stake(NamedTuple):
    account: Account
    parts: int
    since: int


@dataclass(slots=True)
class _Holder:
    """A bound pod or an allocated claim. It keeps the node or devices as they were, since they may go first.

    It does not keep the record: the cache replaces that with equal copies, and each would stay in memory.
    """

    start: int
    restaked: int  # when its accounts last changed; what it held before then is settled
    end: int | None = None
    node: Node | None = None
    devices: tuple[HeldDevice, ...] = ()
    stakes: tuple[_Stake, ...] = ()
    labels: Mapping[str, str] | None = None  # a claim's pod's, once that is known

    @property
    def is_placed(self) -> bool:
        if self.devices:
            return all(each.gpus is not None for each in self.devices)
        return self.node is not None and node_model(self.node) is not None


class Meter:
    """Times are whole seconds of the API server's clock."""

    def __init__(self, book: Book, since: int, surroundings: MeterInputs) -> None:
        self._book, self._around = book, surroundings
        self._floor = since  # what was held before is in the ledger already
        # While events may come late: since when. What went at an unknown time is taken to have gone then.
        self.blind_since: int | None = self._floor
        self._holders: dict[str, dict[str, _Holder]] = defaultdict(dict)  # by namespace and uid
        self._tariffs: dict[str, Sequence[Tariff]] = {}  # by namespace, in order of name
        self._covered_since: dict[str, dict[str, int]] = {}  # by namespace and policy
        self._nodes: dict[str, Node] = {}
        # By node or pool: the namespaces that have had a holder there whose model was unknown.
        self._unplaced: dict[str | PoolKey, set[str]] = defaultdict(set)
        # By namespace and uid: the claims that were deleted under running pods, and when.
        self._abandoned: dict[str, dict[str, tuple[Claim, int]]] = {}
        # By namespace and pod: the claims that go by its labels. Only where labels are kept.
        self._claims_of: dict[str, dict[str, set[str]]] = {}
        # By namespace, oldest first: since when its policies have been other than its holders' accounts say.
        self.behind: dict[str, int] = {}

    def cover(self, namespace: str, tariffs: Sequence[tuple[Tariff, int]], now: int) -> None:
        """The namespace's policies, each with the moment from which it counts so. `catch_up` does the rest."""
        self.catch_up(namespace)
        before = self._covered_since.pop(namespace, {})
        self._tariffs.pop(namespace, None)
        if tariffs:
            self._tariffs[namespace] = sorted((each for each, _ in tariffs), key=lambda each: each.policy)
            self._covered_since[namespace] = {
                each.policy: before.get(each.policy, at) for each, at in tariffs
            }
        self._claims_of.pop(namespace, None)
        if any(each.user_label or each.labels for each, _ in tariffs):
            self._claims_of[namespace] = defaultdict(set)
            for record in self._around.records(namespace):
                if isinstance(record, Claim):
                    self._index(None, record)
        self.count_again(namespace, now)

    def count_again(self, namespace: str, now: int) -> None:
        if self._holders.get(namespace):
            self.behind.setdefault(namespace, now)

    def namespaces(self) -> Collection[str]:
        """Where anything is held."""
        return self._holders.keys()

    def catch_up(self, namespace: str) -> None:
        if (moment := self.behind.pop(namespace, None)) is not None:
            for record, holder in self._inside(namespace):
                self._stake(record, holder, moment)

    def _catch_up_with(self, old: Pod | Claim | None) -> None:
        """Before it changes: the cache may no longer have it when its namespace's turn comes."""
        moment = self.behind.get(old.meta.namespace) if old else None
        if old and moment is not None and (holder := self._holder_of(old)):
            self._stake(old, holder, moment)

    def node_changed(self, name: str, node: Node | None, now: int) -> None:
        if node:
            self._nodes[name] = node
            self.place_changed(name, now)
        else:
            self._nodes.pop(name, None)
            self._unplaced.pop(name, None)

    def place_changed(self, place: str | PoolKey, now: int) -> None:
        for namespace in self._unplaced.pop(place, ()):
            self.catch_up(namespace)
            for record, holder in self._inside(namespace):
                if _place(record) == place and not holder.is_placed:
                    self._locate(record, holder)
                    # The caches are not in step. What is learnt this soon was true from the start.
                    self._stake(record, holder, holder.start if now - holder.start < LATE_NEWS else now)

    def _inside(self, namespace: str) -> Iterator[tuple[Pod | Claim, _Holder]]:
        if holders := self._holders.get(namespace):
            abandoned = (claim for claim, _ in self._abandoned.get(namespace, {}).values())
            records = chain(self._around.records(namespace), abandoned)
            yield from ((each, holders[each.meta.uid]) for each in records if each.meta.uid in holders)

    def pod_changed(self, old: Pod | None, new: Pod | None, now: int) -> None:
        self._catch_up_with(old)
        sight = Sight(now, self.blind_since)
        if old and (new is None or new.meta.uid != old.meta.uid):
            self._remove(old, sight)
        if new and new.node:
            if (holder := self._holder_of(new)) is None:
                self._add(new, lifetimes.bound_at(new, sight), lifetimes.end_found(new, sight))
            elif old:
                self._end(holder, lifetimes.end_seen(old, new, sight))
                # A new deadline moves it to another scope.
                if (old.spec, old.labels) != (new.spec, new.labels):
                    self._stake(new, holder, sight.last)
        if new and (old is None or old.labels != new.labels):
            for name in self._claims_of.get(new.meta.namespace, {}).get(new.meta.name, ()):
                self._follow_pod(self._around.claim(name, new.meta.namespace), sight)
        if old and old.meta.namespace in self._abandoned:
            self._follow_abandoned(old.meta.namespace, sight)

    def claim_changed(self, old: Claim | None, new: Claim | None, now: int) -> None:
        self._index(old, new)
        if old and new and (old.meta.uid, old.allocations) == (new.meta.uid, new.allocations):
            if new.meta.namespace in self._claims_of and _first_pod(old) != _first_pod(new):
                self._follow_pod(new, Sight(now, self.blind_since))
            return
        self._catch_up_with(old)
        sight = Sight(now, self.blind_since)
        if old and old.allocations and (new is None or new.meta.uid != old.meta.uid):
            self._abandoned.setdefault(old.meta.namespace, {})[old.meta.uid] = old, sight.last
            self._follow_abandoned(old.meta.namespace, sight)
        elif old:
            self._remove(old, sight)
        if new and new.allocations and self._holder_of(new) is None:
            self._add(new, lifetimes.allocated_at(new, old, self._users(new), sight), None)

    def _index(self, old: Claim | None, new: Claim | None) -> None:
        if old and (inside := self._claims_of.get(old.meta.namespace)) and (pod := _first_pod(old)):
            inside[pod].discard(old.meta.name)
            if not inside[pod]:
                del inside[pod]
        if new and new.meta.namespace in self._claims_of and (pod := _first_pod(new)):
            self._claims_of[new.meta.namespace][pod].add(new.meta.name)

    def _follow_pod(self, claim: Claim | None, sight: Sight) -> None:
        if claim and (holder := self._holder_of(claim)):
            self._catch_up_with(claim)
            # The caches are not in step. A pod that is heard of this soon was the claim's from the start.
            is_first = holder.labels is None and sight.now - holder.start < LATE_NEWS
            self._stake(claim, holder, holder.start if is_first else sight.last)

    def _labels(self, record: Pod | Claim, holder: _Holder) -> Mapping[str, str]:
        """A claim has its first pod's, and keeps them when that has gone."""
        if isinstance(record, Pod):
            return record.labels
        if pod := self._around.pod(_first_pod(record), record.meta.namespace):
            holder.labels = pod.labels
        return holder.labels or _NO_LABELS

    def _users(self, claim: Claim) -> Iterator[Pod]:
        names = (each.name for each in claim.consumers if each.resource == "pods")
        return (pod for name in names if (pod := self._around.pod(name, claim.meta.namespace)) and pod.node)

    def _follow_abandoned(self, namespace: str, sight: Sight) -> None:
        """A pod keeps its devices when its claim is deleted, so the claim is held until its last pod ends."""
        inside = self._abandoned[namespace]
        for claim, deleted in list(inside.values()):
            users = filter(None, map(self._holder_of, self._users(claim)))
            ends = [each.end for each in users if each.start <= deleted]
            if not ends:
                self._catch_up_with(claim)
                self._remove(claim, sight)
                del inside[claim.meta.uid]
            elif None not in ends and (holder := self._holder_of(claim)):
                self._end(holder, max([deleted, *filter(None, ends)]))
        if not inside:
            del self._abandoned[namespace]

    def _holder_of(self, record: Pod | Claim) -> _Holder | None:
        return self._holders.get(record.meta.namespace, {}).get(record.meta.uid)

    def _add(self, record: Pod | Claim, start: int, end: int | None) -> None:
        start = max(start, self._floor)
        holder = _Holder(start, start, None if end is None else max(end, start))
        self._holders[record.meta.namespace][record.meta.uid] = holder
        self._locate(record, holder)
        self._stake(record, holder, start)

    def _remove(self, record: Pod | Claim, sight: Sight) -> None:
        inside = self._holders[record.meta.namespace]
        if holder := inside.pop(record.meta.uid, None):
            # The server's clock is known only to a second, and a timestamp of its own is better.
            self._end(holder, None if holder.end == sight.last + 1 == sight.now + 1 else sight.last)
        if not inside:
            del self._holders[record.meta.namespace]

    def _end(self, holder: _Holder, moment: int | None) -> None:
        """An end only ever moves earlier."""
        if moment is None or (holder.end is not None and holder.end <= moment):
            return
        for stake in holder.stakes:
            self._close(stake, moment, holder.end)
        holder.end = moment

    def _close(self, stake: _Stake, moment: int, planned: int | None) -> None:
        self._book.hold(stake.account, max(moment, stake.since), -stake.parts)
        if planned is not None:
            self._book.hold(stake.account, max(planned, stake.since), stake.parts)

    def _locate(self, record: Pod | Claim, holder: _Holder) -> None:
        if isinstance(record, Pod):
            holder.node = self._nodes.get(record.node) or holder.node
        else:
            held = (each for each in record.allocations if not each.admin_access)
            holder.devices = tuple(
                holdings.held_device(record, each, self._around.pool(each.pool_key)) for each in held
            )
        if not holder.is_placed:
            self._unplaced[_place(record)].add(record.meta.namespace)

    def _stake(self, record: Pod | Claim, holder: _Holder, moment: int) -> None:
        """From that moment, the holder is in the accounts that its namespace's policies call for."""
        moment, covered = max(moment, holder.restaked), self._covered_since.get(record.meta.namespace, {})
        # A policy that came later changes whose account has the hours for the total, but only from then.
        for at in sorted({moment, *(each for each in covered.values() if each > moment)}):
            if holder.end is None or at < holder.end:
                self._move(holder, self._wanted(record, holder, at), at)

    def _move(self, holder: _Holder, wanted: Counter[Account], moment: int) -> None:
        stakes = []
        for stake in holder.stakes:
            if wanted[stake.account] == stake.parts:
                stakes.append(stake)
                del wanted[stake.account]
            else:
                self._close(stake, moment, holder.end)
        for account, parts in wanted.items():
            if parts:
                stakes.append(_Stake(_shared_account(account), parts, moment))
                self._book.hold(account, moment, parts)
                if holder.end is not None:
                    self._book.hold(account, holder.end, -parts)
        if tuple(stakes) != holder.stakes:
            holder.stakes, holder.restaked = _shared(tuple(stakes)), moment

    def _wanted(self, record: Pod | Claim, holder: _Holder, moment: int) -> Counter[Account]:
        namespace = record.meta.namespace
        wanted: Counter[Account] = Counter()
        counted: set[object] = set()
        since = self._covered_since.get(namespace, {})
        tariffs = [each for each in self._tariffs.get(namespace, ()) if since[each.policy] <= moment]
        # A scheduler's reservation pods hold cards for others, and those are metered.
        if all(each.scopes for each in tariffs) and namespace not in RESERVATION_NAMESPACES:
            tariffs.append(_outside(tariffs))
        for tariff in tariffs:
            for what, model, gpus in self._held(record, holder, tariff):
                if what in counted and tariff.policy == NO_POLICY:
                    continue
                labels: LabelPairs = ()
                if tariff.user_label or tariff.labels:
                    labels = self._book.bounds.admit(
                        namespace, tariff.labels_of(self._labels(record, holder))
                    )
                account = Account(
                    namespace,
                    tariff.policy,
                    model[:LONGEST_MODEL],
                    tariff.rate(model),
                    what in counted,
                    labels,
                )
                wanted[account] += as_parts(min(gpus, _MOST))
                counted.add(what)
        return wanted

    def _held(
        self, record: Pod | Claim, holder: _Holder, tariff: Tariff
    ) -> Iterator[tuple[object, str, Fraction]]:
        """What tells it from the holder's other GPUs, its model, and its amount."""
        node, inventory = holder.node, self._around.inventory()
        if isinstance(record, Pod) and matches_scopes(record.spec, tariff.scopes):
            model = (node and node_model(node, tariff.model_label)) or ""
            for index, (name, count) in enumerate(holdings.held_resources(record, node, inventory)):
                if name in tariff.names or inventory.classifier.kind(name) is ResourceKind.GPU:
                    gpus = tariff.names.get(name) or holdings.resource_gpus(name, node, inventory)
                    yield (name, index), model, gpus * count
        for index, device in enumerate(() if tariff.scopes else holder.devices):
            of_class = inventory.device_class(device.device_class)
            if of_class or device.driver in self._around.drivers:
                worth = device.gpus or (of_class.share.gpus if of_class else _ONE)
                yield index, device.model, tariff.classes.get(device.device_class) or worth * device.portion


@lru_cache(maxsize=4096)
def _shared_account(account: Account) -> Account:
    return account


@lru_cache(maxsize=256)
def _shared(stakes: tuple[_Stake, ...]) -> tuple[_Stake, ...]:
    """Pods that start together, or are found together by a new leader, have the same."""
    return stakes


def _outside(scoped: Sequence[Tariff]) -> Tariff:
    """For what is in no policy's scope."""
    return (
        replace(_NO_TARIFF, user_label=scoped[0].user_label, labels=scoped[0].labels)
        if scoped
        else _NO_TARIFF
    )


def _first_pod(claim: Claim) -> str:
    return next((each.name for each in claim.consumers if each.resource == "pods"), "")


def _place(record: Pod | Claim) -> str | PoolKey:
    return record.node if isinstance(record, Pod) else record.allocations[0].pool_key
