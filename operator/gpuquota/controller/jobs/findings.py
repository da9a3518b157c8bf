"""The side job that audits every quota in the cluster, managed or not, as things change.

A namespace is audited again only when something in it changes, or what the cluster offers does.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction

from gpuquota.audit.arrivals import Arrivals
from gpuquota.audit.checks.counts import TeamPart, team_over_budget, team_parts
from gpuquota.audit.checks.fleet import fleet_findings
from gpuquota.audit.checks.holders import moments_of_change
from gpuquota.audit.debounce import Debounce
from gpuquota.audit.listed_kinds import listed_kinds
from gpuquota.audit.offers import Offers, offers_of
from gpuquota.audit.run import quota_findings
from gpuquota.audit.tenant import Tenant
from gpuquota.cluster import kinds
from gpuquota.controller.board import FIRST_PASS_DONE
from gpuquota.controller.clock import SYSTEM_CLOCK, Clock
from gpuquota.controller.jobs.context import Context
from gpuquota.controller.tasks import rest_after, woken
from gpuquota.fleet.inventory import Inventory
from gpuquota.model.devices import Claim
from gpuquota.model.findings import Finding
from gpuquota.model.meta import Meta
from gpuquota.model.pods import Pod
from gpuquota.model.records import Document, Node, Quota
from gpuquota.model.share import NOTHING, Share
from gpuquota.model.snapshot import Record

_DEBOUNCE = 0.5
# The inventory has no listener. Seeing that it is the same object costs next to nothing.
_GLANCE = 2.0


@dataclass
class _TeamUse:
    budget: Fraction
    use: Share = NOTHING
    members: int = 0


@dataclass
class _Memory:
    """What is kept of a namespace that has to do with GPUs."""

    arrivals: Arrivals = field(default_factory=Arrivals)
    parts: dict[str, TeamPart] = field(default_factory=dict)


class FindingsJob:
    _inventory: Inventory
    _offers: Offers

    def __init__(
        self, context: Context, settle: float, flat_after: float, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self._clock = clock
        self._context, self._settle, self._flat_after = context, settle, flat_after
        self._wake = asyncio.Event()
        self._memory: dict[str, _Memory] = defaultdict(_Memory)
        self._teams: dict[str, _TeamUse] = {}
        # By source. The first is kept only while the source has findings, ripe or not.
        self._debounces: dict[str, Debounce] = {}
        self._posted: dict[str, list[Finding]] = {}
        self._due: dict[tuple[str, str], float] = {}  # (namespace or team, its name) -> when to look again
        self._fleet_changed = False

        whole = context.snapshot()
        records: tuple[Record, ...] = (*whole.quotas, *whole.pods, *whole.claims)
        self._changed = {each.meta.namespace for each in records}
        self._read_fleet()
        for kind in (kinds.QUOTA, kinds.POD, kinds.CLAIM):
            context.listen(kind, self._on_namespaced)
        for kind in (kinds.NODE, kinds.DEVICE_CLASS, kinds.POLICY):
            context.listen(kind, self._on_fleet)
        context.listen(kinds.NAMESPACE, self._on_namespace)

    async def run(self) -> None:
        while True:
            start = self._clock.monotonic()
            await self.catch_up()
            now = self._clock.monotonic()
            await woken(self._wake, min([now + _GLANCE, *self._due.values()]) - now)
            await asyncio.sleep(max(_DEBOUNCE, rest_after(now - start)))

    async def catch_up(self) -> None:
        self._wake.clear()
        if self._fleet_changed or self._is_fleet_stale():
            before = self._offers
            self._read_fleet()
            if self._offers != before:
                self._changed.update(self._memory)
        # While these caches are out of step, what was said last stands.
        if not (self._offers.listed.quotas and self._offers.listed.nodes):
            return
        now = self._clock.monotonic()
        ripe = [key for key, moment in self._due.items() if moment <= now]
        names, self._changed = self._changed | {name for kind, name in ripe if kind == "namespace"}, set()
        teams = {name for kind, name in ripe if kind == "team"}
        for name in names:
            teams |= self._audit_namespace(name)
            await self._context.give_way()
        for name in teams:
            self._audit_team(name)
        # Last, because its first posting says that every namespace has been looked at.
        if self._posted.get(FIRST_PASS_DONE) != self._fleet:
            self._posted[FIRST_PASS_DONE] = self._fleet
            self._context.post_findings(FIRST_PASS_DONE, self._fleet)

    def _on_namespaced(self, before: Record | None, after: Record | None) -> None:
        record = after or before
        if record is None or (
            isinstance(before, Quota) and isinstance(after, Quota) and self._is_noise(before, after)
        ):
            return
        # Noted now: a short-lived pod may be gone by the time its namespace is audited.
        if before is None and isinstance(after, Pod | Claim):
            self._memory[after.meta.namespace].arrivals.note([after])
        self._changed.add(record.meta.namespace)
        self._wake.set()

    def _is_noise(self, before: Quota, after: Quota) -> bool:
        """A quota on CPU has a new status for every pod in its namespace."""
        same = (before.meta, before.hard, before.annotations) == (after.meta, after.hard, after.annotations)
        return (
            same and not after.policy and not any(self._offers.key(key).names_a_device for key in after.hard)
        )

    def _on_namespace(self, before: Record | None, after: Record | None) -> None:
        if (record := after or before) and record.meta.name in self._memory:
            self._changed.add(record.meta.name)
            self._wake.set()

    def _on_fleet(self, before: Record | None, after: Record | None) -> None:
        if _bearing(before) != _bearing(after):
            self._fleet_changed = True
            self._wake.set()

    def _is_fleet_stale(self) -> bool:
        inventory = self._context.inventory
        if inventory is not self._inventory and inventory != self._inventory:
            return True
        self._inventory = inventory
        snapshot = self._context.snapshot(())
        return (listed_kinds(snapshot), snapshot.kubernetes) != (self._offers.listed, self._offers.kubernetes)

    def _read_fleet(self) -> None:
        self._fleet_changed = False
        snapshot, self._inventory = self._context.snapshot(()), self._context.inventory
        self._offers = offers_of(snapshot, self._inventory, listed_kinds(snapshot))
        self._policies = {each.meta.name: each.meta for each in snapshot.policies}
        self._fleet = _audible(fleet_findings(snapshot, self._inventory, self._offers))
        self._due |= {("team", name): 0.0 for name in self._teams}

    def _audit_namespace(self, name: str) -> set[str]:
        """Returns the teams whose use may have changed."""
        snapshot, now = self._context.snapshot((name,)), self._clock.now()
        tenant = Tenant(
            name,
            self._offers,
            now,
            next(iter(snapshot.namespaces), None),
            quotas=list(snapshot.quotas),
            pods=list(snapshot.pods),
            claims=list(snapshot.claims),
        )
        memory = self._memory[name]
        # No event marks the end of a pod's grace period.
        endings = (each for pod in tenant.pods for each in (pod.charged_until, *moments_of_change(pod)))
        ending = min((each - now for each in endings if each is not None and each >= now), default=None)
        self._post("namespace", name, quota_findings(tenant, memory.arrivals, self._flat_after), ending)

        before, memory.parts = memory.parts, team_parts(tenant)
        for sign, parts in ((-1, before), (1, memory.parts)):
            for policy, part in parts.items():
                team = self._teams.setdefault(policy, _TeamUse(part.budget))
                team.use, team.members = team.use + part.use * sign, team.members + sign
                team.budget = part.budget if sign > 0 else team.budget
        if not (tenant.quotas or tenant.pods or tenant.claims):
            del self._memory[name]
        return {*before, *memory.parts} if before != memory.parts else set()

    def _audit_team(self, name: str) -> None:
        team = self._teams.get(name)
        if team is None or not team.members:
            self._teams.pop(name, None)
            self._post("team", name, ())
        else:
            meta = self._policies.get(name) or Meta(kinds.POLICY.name, name)
            self._post("team", name, team_over_budget(meta, team.budget, team.use))

    def _post(self, kind: str, name: str, findings: Iterable[Finding], again_in: float | None = None) -> None:
        source, now = f"{kind}/{name}", self._clock.monotonic()
        debounce = self._debounces.pop(source, None) or Debounce(self._settle)
        admitted, ripens = debounce.admit(_audible(findings), now)
        if debounce.since:
            self._debounces[source] = debounce
        self._due.pop((kind, name), None)
        if moments := [
            each for each in (ripens, None if again_in is None else now + again_in) if each is not None
        ]:
            self._due[kind, name] = min(moments)
        if admitted != self._posted.pop(source, []):
            self._context.post_findings(source, admitted)
        if admitted:
            self._posted[source] = admitted


def _audible(findings: Iterable[Finding]) -> list[Finding]:
    return sorted((each for each in findings if not each.silenced), key=lambda each: each.order)


def _bearing(record: Record | None) -> object:
    """The part that findings depend on. A policy's status changes with every pod."""
    if isinstance(record, Node):
        return record.meta, record.hardware
    return (record.meta, record.spec) if isinstance(record, Document) else record
