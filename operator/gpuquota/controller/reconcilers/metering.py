"""Feeds the meter from the caches, and notes the time in which they could not be trusted."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

from gpuquota.cluster import kinds
from gpuquota.controller.reconcilers.fleet_metering import FleetMetering
from gpuquota.controller.reconcilers.pod_labels import named_labels
from gpuquota.controller.state import LeaderState, subscribe
from gpuquota.ledger.book import Book
from gpuquota.ledger.meter import Meter, MeterInputs, Tariff
from gpuquota.ledger.page import GrantRecord, HoursTerms, user_limits
from gpuquota.model.devices import Claim, PoolKey, Slice
from gpuquota.model.pods import Pod
from gpuquota.model.records import Document, Namespace, Node
from gpuquota.policy.tariffs import grant_records, hours_terms, in_namespace, tariff_of, user_terms

_LATE_EVENTS = 1  # whole seconds, besides the one that is running
_AT_ONCE = 200
_GIVE_WAY = 0.2
_REPLAY = 1.0  # for a watch that is back to tell what it missed


class Metering:
    def __init__(self, leader: LeaderState, book: Book, since: int) -> None:
        self._leader, self._book, self._since = leader, book, since
        self._pools: dict[PoolKey, dict[str, Slice]] = defaultdict(dict)
        around = MeterInputs(
            self._records,
            leader.store[kinds.POD].get,
            leader.store[kinds.CLAIM].get,
            self._pool,
            lambda: leader.inventory,
            leader.settings.drivers,
        )
        self._meter = Meter(book, since, around)
        self._counted: dict[str, Sequence[Tariff]] = {}  # by namespace: what its holders' accounts came from
        self._fleet = FleetMetering(leader, book, self._pool)
        self._gpu_names = self._what_is_a_gpu()
        self.is_catching_up = False  # what changes meanwhile is none of the tenants' doing
        self._uncovered: set[str] = set()
        self._recovery: asyncio.TimerHandle | None = None
        self._covering: asyncio.Handle | None = None
        self._catching_up: asyncio.Handle | None = None

    async def start(self, cleanup: ExitStack) -> None:
        """Catches up from the timestamps of what exists."""
        leader, store, meter = self._leader, self._leader.store, self._meter
        while not named_labels(leader) <= store[kinds.POD].labels_read:
            await asyncio.sleep(_GIVE_WAY)
        self.is_catching_up, self._gpu_names = True, self._what_is_a_gpu()
        self._book.on_new_bounds = self._count_again
        cleanup.callback(self._stop)
        subscribe(leader.on_inventory, self._inventory_changed, cleanup)
        subscribe(leader.on_coverage, self._coverage_changed, cleanup)
        subscribe(store[kinds.GRANT].listeners, lambda _old, _new: self._record_grants(), cleanup)
        subscribe(store.on_unreadable, lambda name: self._note_unreadable(name, self._heard()), cleanup)
        covered = {name for state in leader.policies.values() for name in state.members}
        self._cover(covered | store.namespaces_with_unreadable(), self._since, self._book.last_counting)
        self._record_grants()
        listeners: dict[kinds.Kind, Callable[[Any, Any], None]] = {
            kinds.NODE: self._node_changed,
            kinds.SLICE: self._slice_changed,
            kinds.POD: lambda old, new: meter.pod_changed(old, new, self.now()),
            kinds.CLAIM: lambda old, new: meter.claim_changed(old, new, self.now()),
        }
        for kind, listener in listeners.items():
            subscribe(store[kind].listeners, listener, cleanup)
            for count, each in enumerate(store[kind].all(), 1):
                if record := store[kind].get(each.meta.name, each.meta.namespace):
                    listener(None, record)
                if count % _AT_ONCE == 0:
                    await asyncio.sleep(0)  # the Lease must still be renewed
        self._fleet.start(self._since, cleanup)
        subscribe(store.on_health, self._health_changed, cleanup)
        self.is_catching_up = False
        if self._can_see():
            self._see_again()

    def _records(self, namespace: str) -> Iterable[Pod | Claim]:
        return chain(*(self._leader.store[kind].inside(namespace) for kind in (kinds.POD, kinds.CLAIM)))

    def now(self) -> int:
        return int(self._leader.server_now())

    @property
    def is_blind(self) -> bool:
        return self._meter.blind_since is not None

    @property
    def is_behind(self) -> bool:
        return bool(self._meter.behind)

    def _heard(self, late: int = _LATE_EVENTS) -> int:
        """The moment before which everything has been heard of."""
        blind_since = self._meter.blind_since
        return self.now() - late if blind_since is None else blind_since

    def settled(self, late: int = _LATE_EVENTS) -> int:
        """The moment before which it is all in the book, too."""
        heard = self._heard(late)
        return min(heard, next(iter(self._meter.behind.values()), heard))

    def _stop(self) -> None:
        for handle in filter(None, (self._recovery, self._covering, self._catching_up)):
            handle.cancel()

    def _can_see(self) -> bool:
        return not any(self._leader.store.problems((kinds.POD, kinds.CLAIM)))

    def _health_changed(self) -> None:
        if not self._can_see():
            self._meter.blind_since = self._heard()
            if self._recovery:
                self._recovery.cancel()
                self._recovery = None
        elif self.is_blind and self._recovery is None:
            self._recovery = asyncio.get_running_loop().call_later(_REPLAY, self._see_again)

    def _see_again(self) -> None:
        since, self._meter.blind_since, self._recovery = self._heard(), None, None
        self._book.add_gap(max(since, self._book.open.since), self.now())

    def _note_unreadable(self, namespace: str, since: int) -> None:
        """The object may be a pod or a claim that holds GPUs."""
        if namespace and self._leader.store.unreadable_in(namespace):
            self._book.set_unmetered(namespace, max(since, self._book.open.since), True)
        else:
            self._book.set_unmetered(namespace, self.now(), False)

    def _pool(self, key: PoolKey) -> Collection[Slice]:
        return self._pools.get(key, {}).values()

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        for name in {each.meta.name for each in (old, new) if each}:
            self._meter.node_changed(name, new, self.now())

    def _what_is_a_gpu(self) -> object:
        return self._leader.inventory.classifier, self._leader.inventory.free_classes

    def _inventory_changed(self) -> None:
        if self._gpu_names != self._what_is_a_gpu():
            self._gpu_names = self._what_is_a_gpu()
            self._count_again(self._meter.namespaces())

    def _count_again(self, namespaces: Collection[str]) -> None:
        for namespace in namespaces:
            self._meter.count_again(namespace, self.now())
        self._catch_up_soon()

    def _slice_changed(self, old: Slice | None, new: Slice | None) -> None:
        if old:
            self._pools[old.pool_key].pop(old.meta.name, None)
            if not self._pools[old.pool_key]:
                del self._pools[old.pool_key]
        if new:
            self._pools[new.pool_key][new.meta.name] = new
            self._meter.place_changed(new.pool_key, self.now())

    def _coverage_changed(self, namespaces: Collection[str]) -> None:
        """The planner may be halfway through the policies, so look when it has finished."""
        self._uncovered.update(namespaces)
        self._covering = self._covering or asyncio.get_running_loop().call_soon(self._cover_again)

    def _cover_again(self) -> None:
        namespaces, self._uncovered, self._covering = self._uncovered, set(), None
        with self._catching():
            self._cover(namespaces, self.now(), {})
        self._record_grants()
        self._catch_up_soon()

    @contextmanager
    def _catching(self) -> Iterator[None]:
        before, self.is_catching_up = self.is_catching_up, True
        try:
            yield
        finally:
            self.is_catching_up = before

    def _catch_up_soon(self) -> None:
        if self._catching_up is None:
            self._catching_up = asyncio.get_running_loop().call_soon(self._catch_up)

    def _catch_up(self) -> None:
        """A namespace at a time, and after the quotas: a new policy can cover tens of thousands of pods."""
        loop, self._catching_up = asyncio.get_running_loop(), None
        if not self._meter.behind:
            return
        if self._leader.has_backlog():
            self._catching_up = loop.call_later(_GIVE_WAY, self._catch_up)
        else:
            self._catching_up = loop.call_soon(self._catch_up)
            with self._catching():
                self._meter.catch_up(next(iter(self._meter.behind)))

    def _record_grants(self) -> None:
        """An edit counts from now, even one made while no operator ran: the quotas did not have it before."""
        grants: dict[str, list[Document]] = defaultdict(list)  # by policy
        for each in self._leader.store[kinds.GRANT].all():
            if each.spec.get("gpuHours"):
                grants[str(each.spec.get("policy"))].append(each)
        records: dict[str, GrantRecord] = {}
        for policy, found in grants.items():
            if (state := self._leader.policies.get(policy)) and state.rendered:
                records.update(grant_records(found, state.rendered, state.members))
        for policy in self._book.set_grants(records, self.now()):
            self._tell(policy)

    def _tell(self, policy: str) -> None:
        state = self._leader.policies.get(policy)
        for namespace in state.members if state else ():
            self._leader.hours.changed(policy, namespace)

    def _cover(self, namespaces: set[str], moment: int, counting: Mapping[str, set[str]]) -> None:
        """`counting` has the policies that counted in each namespace up to that moment, if it is a gap's start."""
        inventory, read = self._leader.inventory, self._leader.store[kinds.POD].labels_read
        tariffs: dict[str, list[tuple[Tariff, int]]] = {name: [] for name in namespaces}
        terms: dict[str, tuple[int, HoursTerms | None]] = dict.fromkeys(
            self._book.open.limits, (moment, None)
        )
        for state in self._leader.policies.values():
            name, since = state.name, max(moment, int(state.document.meta.created or 0))
            terms[name] = since, hours_terms(state.rendered)
            terms[user_limits(name)] = since, user_terms(state.rendered)
            if covered := namespaces & state.members:
                tariff = tariff_of(name, state.rendered, inventory)
                for namespace in covered:
                    tariffs[namespace].append((tariff, since))
        for name, (since, each) in terms.items():
            if self._book.set_terms(name, since, each):
                self._tell(name)
        for namespace, found in tariffs.items():
            if counting.get(namespace, set()) - {each.policy for each, since in found if since == moment}:
                # One was renamed or replaced unseen, so its successors answer for all of the gap.
                found[:] = [(each, moment) for each, _ in found]
            labelled = in_namespace([each for each, _ in found], self._labels_of(namespace), read)
            if self._counted.pop(namespace, []) != labelled:
                self._meter.cover(
                    namespace, [(new, at) for new, (_, at) in zip(labelled, found, strict=True)], moment
                )
            limits = (name for each in labelled for name in (each.policy, user_limits(each.policy)))
            if any(terms[name][1] for name in limits):  # they rest on its hours
                self._meter.catch_up(namespace)
            if found:
                self._counted[namespace] = labelled
            self._note_unreadable(namespace, moment)

    def _labels_of(self, name: str) -> Mapping[str, str]:
        namespace: Namespace | None = self._leader.store[kinds.NAMESPACE].get(name)
        return namespace.labels if namespace else {}
