"""Pools and DRA findings, kept current by working out again only what a change touches."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache
from typing import TypeVar

from sortedcontainers import SortedList

from gpuquota.audit.checks.dra import idle_claim, pool_findings, topology_splits, waiting_since
from gpuquota.fleet.dra.overlaps import DevicePlugins
from gpuquota.fleet.dra.pools import Counts, Pool, summarise
from gpuquota.fleet.dra.stock import Stock, TaintRules, newest
from gpuquota.model.devices import Claim, Device, DeviceClass, PoolKey, Slice, TaintRule
from gpuquota.model.findings import Finding
from gpuquota.model.snapshot import Record

K = TypeVar("K")
V = TypeVar("V")
_ClaimKey = tuple[str, str]  # namespace, name
Post = Callable[[str, Iterable[Finding]], None]


class PoolTracker:
    """`note` every change, then `settle`. Each pool and claim is a source of findings of its own."""

    def __init__(self, drivers: Collection[str], patience: float, post: Post) -> None:
        self._drivers, self._patience, self._post = frozenset(drivers), patience, post
        self.pools: dict[PoolKey, Pool] = {}
        self.ranked: SortedList[tuple[int, PoolKey]] = SortedList()  # those that need attention first
        self.sums: dict[str, Counter[str]] = {}  # by driver: pools, uncounted, and the fields of Counts
        self._slices: dict[PoolKey, dict[str, Slice]] = defaultdict(dict)
        self._holders: dict[PoolKey, set[_ClaimKey]] = defaultdict(set)
        self._claims: dict[_ClaimKey, Claim] = {}
        self._rules: dict[str, TaintRule] = {}
        self._classes: dict[str, DeviceClass] = {}
        self._taint_rules: TaintRules | None = None
        self._free_classes: frozenset[str] = frozenset()
        self._claims_known = True
        self._plugins = DevicePlugins()
        self._pools_on: dict[str, set[PoolKey]] = defaultdict(set)  # by node
        self._nodes_of: dict[PoolKey, set[str]] = {}
        self._stale_pools: set[PoolKey] = set()
        self._stale_claims: set[_ClaimKey] = set()
        self._due: dict[_ClaimKey, float] = {}
        self._timers: SortedList[tuple[float, _ClaimKey]] = SortedList()
        self._posted: dict[str, tuple[Finding, ...]] = {}

    def note(self, before: Record | None, after: Record | None) -> None:
        for record, present in ((before, False), (after, True)):
            if isinstance(record, Slice) and record.driver in self._drivers:
                _set(self._slices[record.pool_key], record.meta.name, record, present)
                self._stale_pools.add(record.pool_key)
                self._stale_claims.update(self._holders.get(record.pool_key, ()))
            elif isinstance(record, Claim):
                self._note_claim(record, present)
            elif isinstance(record, TaintRule):
                _set(self._rules, record.meta.name, record, present)
                self._retaint(record)
            elif isinstance(record, DeviceClass):
                _set(self._classes, record.meta.name, record, present)
                for rule in (each for each in self._rules.values() if each.device_class == record.meta.name):
                    self._retaint(rule)
            elif node := self._plugins.note(record, present):
                self._stale_pools.update(self._pools_on.get(node, ()))

    @property
    def has_work(self) -> bool:
        return bool(self._stale_pools or self._stale_claims)

    def assume(self, free_classes: frozenset[str], claims_known: bool, pods_known: bool = True) -> None:
        if free_classes != self._free_classes:
            self._stale_claims.update(key for key, claim in self._claims.items() if not claim.allocations)
        if (claims_known, pods_known) != (self._claims_known, self._plugins.pods_known):
            self._stale_pools.update(self._slices)
        self._free_classes, self._claims_known = free_classes, claims_known
        self._plugins.pods_known = pods_known

    def settle(self, now: float, most: int = 200) -> bool:
        """Works off up to `most` pools and as many claims. True once nothing is left."""
        while self._timers and self._timers[0][0] <= now:
            _, key = self._timers.pop(0)
            del self._due[key]
            self._stale_claims.add(key)
        for key in _take(self._stale_pools, most):
            self._recount(key)
        devices_of = cache(self._devices)
        for key in _take(self._stale_claims, most):
            self._recheck(key, now, devices_of)
        return not self.has_work

    def retract(self) -> None:
        while self._posted:
            self._post(self._posted.popitem()[0], ())

    def _note_claim(self, claim: Claim, present: bool) -> None:
        key = (claim.meta.namespace, claim.meta.name)
        _set(self._claims, key, claim, present)
        self._stale_claims.add(key)
        for pool in {each.pool_key for each in claim.allocations if each.driver in self._drivers}:
            (self._holders[pool].add if present else self._holders[pool].discard)(key)
            self._stale_pools.add(pool)

    def _retaint(self, rule: TaintRule) -> None:
        self._taint_rules = None
        touched = self._slices if rule.pool is None else [(driver, rule.pool) for driver in self._drivers]
        self._stale_pools.update(touched)

    def _devices(self, key: PoolKey) -> dict[str, Device]:
        slices = self._slices.get(key)
        return (
            {device.name: device for each in newest(slices.values()) for device in each.devices}
            if slices
            else {}
        )

    def _recount(self, key: PoolKey) -> None:
        if old := self.pools.pop(key, None):
            self.ranked.remove((_rank(old), key))
            self._add_up(old, -1)
        self._place(key, {each.reach.node for each in self._devices(key).values()})
        if not self._holders.get(key):
            self._holders.pop(key, None)
        if not self._slices.get(key):
            self._slices.pop(key, None)
            self._say("pool", key, ())
            return
        self._taint_rules = self._taint_rules or TaintRules(self._rules.values(), self._classes.values())
        claims = (self._claims[each] for each in self._holders.get(key, ()))
        allocations = [each for claim in claims for each in claim.allocations if each.pool_key == key]
        stock = Stock(self._slices[key].values(), allocations, self._taint_rules)
        pool = self.pools[key] = summarise(stock, self._plugins, self._claims_known)
        self.ranked.add((_rank(pool), key))
        self._add_up(pool, 1)
        self._say("pool", key, pool_findings(pool))

    def _place(self, key: PoolKey, nodes: set[str]) -> None:
        for node in self._nodes_of.get(key, set()) - nodes:
            self._pools_on[node].discard(key)
            if not self._pools_on[node]:
                del self._pools_on[node]
        for node in nodes:
            self._pools_on[node].add(key)
        _set(self._nodes_of, key, nodes, bool(nodes))

    def _add_up(self, pool: Pool, sign: int) -> None:
        sums = self.sums.setdefault(pool.driver, Counter())
        sums["pools"] += sign
        if None in pool.counts:
            sums["uncounted"] += sign
        else:
            sums.update({name: sign * (n or 0) for name, n in zip(Counts._fields, pool.counts, strict=True)})
        if not sums["pools"]:
            del self.sums[pool.driver]

    def _recheck(
        self, key: _ClaimKey, now: float, devices_of: Callable[[PoolKey], dict[str, Device]]
    ) -> None:
        if key in self._due:
            self._timers.remove((self._due.pop(key), key))
        findings: list[Finding] = []
        if claim := self._claims.get(key):
            findings += topology_splits(claim, self._drivers, devices_of)
            since = waiting_since(claim, self._drivers, self._free_classes)
            if since is not None and now >= since + self._patience:
                findings.append(idle_claim(claim, since))
            elif since is not None:
                self._due[key] = since + self._patience
                self._timers.add((self._due[key], key))
        self._say("claim", key, findings)

    def _say(self, kind: str, key: tuple[str, str], findings: Iterable[Finding]) -> None:
        source, found = "/".join(("dra", kind, *key)), tuple(findings)
        if found != self._posted.get(source, ()):
            _set(self._posted, source, found, bool(found))
            self._post(source, found)


def _rank(pool: Pool) -> int:
    return 0 if pool.flaw else 1 if pool.tainted or pool.overlaps else 2


def _take(pending: set[K], most: int) -> list[K]:
    taken = [pending.pop() for _ in range(min(most, len(pending)))]
    if not pending:
        pending.clear()  # frees the table, which pop would otherwise scan at its largest size
    return taken


def _set(index: dict[K, V], name: K, value: V, present: bool) -> None:
    if present:
        index[name] = value
    else:
        index.pop(name, None)
