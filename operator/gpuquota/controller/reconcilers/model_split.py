"""Writes the two quotas of a model that a namespace can get both from a device plugin and through DRA.

One side's allowance is raised only right after a write to the other, which names the version that it was decided
from. So that write has seen every charge, and any raise of the other side that is still on its way fails.
"""

from gpuquota.budget.amounts import ZERO, Units, fits, lower
from gpuquota.budget.annotations import NO_EPOCH, counted, quota_at, stored_rules
from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import ApiError
from gpuquota.controller.reconcilers.quotas import write_quota
from gpuquota.controller.state import WRITES_AT_ONCE, LeaderState, PolicyState
from gpuquota.controller.tasks import NotYet, WorkQueue
from gpuquota.model.names import quota_name
from gpuquota.model.parts import ModelPart, PartKind, model_part
from gpuquota.model.records import Event, Quota
from gpuquota.model.share import Share
from gpuquota.policy.namespaces import is_current, stored_allowance
from gpuquota.policy.render import Rendered
from gpuquota.teams.split import Side, may_rise_to, split

# A write in the middle of a burst would only conflict with its charges.
_QUIET = 0.2
_REFUSAL_COUNTS_FOR = 60.0

_PairKey = tuple[ModelPart, str]  # the part that counts pods, and the namespace


class ModelSplitter:
    def __init__(self, leader: LeaderState) -> None:
        self._leader = leader
        self._queue: WorkQueue[_PairKey] = WorkQueue(self._reconcile)
        self._charged: dict[_PairKey, tuple[PartKind, float]] = {}  # which side was last, and when
        self._refused: dict[_PairKey, tuple[PartKind, float]] = {}
        leader.enqueue_split = lambda part, namespace: self._queue.add(
            (part._replace(counts="model"), namespace)
        )
        leader.listen(kinds.QUOTA, self._quota_changed)
        leader.listen(kinds.REFUSALS, lambda _old, new: self._note_refusal(new) if new else None)

    async def run(self) -> None:
        await self._queue.run(WRITES_AT_ONCE)

    def _key(self, quota: Quota) -> tuple[_PairKey, PartKind] | None:
        state = self._leader.parts.get(quota.part or "")
        part = model_part(state.name) if state and state.split else None
        return part and ((part._replace(counts="model"), quota.meta.namespace), part.counts)

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        rose = old and new and any(count > old.used.get(key, count) for key, count in new.used.items())
        if rose and new and (found := self._key(new)):
            self._charged[found[0]] = (found[1], self._leader.clock.monotonic())

    def _note_refusal(self, event: Event) -> None:
        for quota in self._leader.store[kinds.QUOTA].inside(event.meta.namespace):
            found = self._key(quota)
            if found and any(f"exceeded quota: {quota.meta.name}{end}" in event.message for end in ":,"):
                self._refused[found[0]] = (found[1], event.last_seen or self._leader.clock.now())
                self._queue.add(found[0])

    async def _reconcile(self, key: _PairKey) -> None:
        leader, (part, namespace) = self._leader, key
        states = {each.counts: leader.parts.get(str(each)) for each in (part, part.other)}
        sides = {
            name: state
            for name, state in states.items()
            if state and state.split and namespace in state.members
        }
        home = leader.store[kinds.NAMESPACE].get(namespace)
        if len(sides) < 2 or home is None or home.meta.deleted_at or sides["model"].document.meta.deleted_at:
            self._charged.pop(key, None)
            self._refused.pop(key, None)
            return
        favoured, charged_at = self._charged.get(key, ("model", -_QUIET))
        if leader.clock.monotonic() - charged_at < _QUIET:
            self._queue.add_after(key, _QUIET)
            return
        waiting, refused_at = self._refused.get(key, (favoured, 0.0))
        if is_waiting := (left := refused_at + _REFUSAL_COUNTS_FOR - leader.clock.now()) > 0:
            self._queue.add_after(key, left)
        if not leader.unreadable and not leader.store.unreadable_in(namespace):
            await _Pair(leader, sides, namespace).settle(waiting if is_waiting else favoured, is_waiting)


class _Pair:
    def __init__(self, leader: LeaderState, states: dict[PartKind, PolicyState], namespace: str) -> None:
        self._leader, self._states, self._namespace = leader, states, namespace
        self._now = leader.server_now()
        self._rendered: dict[PartKind, Rendered] = {
            name: timed for name, state in states.items() if (timed := leader.timed(state, namespace))
        }
        self._quotas = {name: leader.quota(state.name, namespace) for name, state in states.items()}
        self._cap = Share.of(self._rendered["model"].limits.of(namespace).ceiling or 0)

    async def settle(self, favoured: PartKind, is_waiting: bool) -> None:
        if any(quota and quota.part != self._states[name].name for name, quota in self._quotas.items()):
            return  # a stranger's quota has the name, which the status reports
        sides = {name: self._side(name) for name in self._states}
        targets = {
            name: self._units(name, each)
            for name, each in split(self._cap, sides, favoured, is_waiting).items()
        }
        rising = [name for name in sides if not fits(targets[name], self._allowance(name))]
        is_counted = all(each.use for each in sides.values())
        for name in sides:
            quota, kept = self._quotas[name], lower(self._allowance(name), targets[name])
            is_new = is_counted and not rising and quota is not None and stored_rules(quota).epoch == NO_EPOCH
            if (
                quota is None
                or is_new
                or kept != self._allowance(name)
                or not is_current(self._rendered[name], quota)
            ):
                await self._write(name, kept, settled=is_counted and name not in rising)
        for name in rising:
            other: PartKind = "claims" if name == "model" else "model"
            await self._write(other, self._allowance(other), settled=True)
            most = self._units(name, may_rise_to(self._cap, self._side(other)))
            await self._write(name, lower(targets[name], most), settled=True)

    def _side(self, name: PartKind) -> Side:
        rendered, quota = self._rendered[name], self._quotas[name]
        weights = rendered.budget.weights
        is_counted = quota and weights.keys <= quota.used.keys() and is_current(rendered, quota)
        return Side(
            weights.in_gpus(self._allowance(name)),
            weights.cost(counted(quota)) if quota and is_counted else None,
        )

    def _allowance(self, name: PartKind) -> Units:
        quota = self._quotas[name]
        return stored_allowance(self._rendered[name], quota_at(quota, self._now)) if quota else ZERO

    def _units(self, name: PartKind, share: Share) -> Units:
        return self._rendered[name].budget.weights.in_units(share)

    async def _write(self, name: PartKind, allowance: Units, settled: bool) -> None:
        """The epoch changes the quota's version even if nothing else does, and says that it has had its share."""
        leader, state, rendered, old = (
            self._leader,
            self._states[name],
            self._rendered[name],
            self._quotas[name],
        )
        epoch = stored_rules(old).epoch if old else NO_EPOCH
        if settled:
            epoch = (epoch[0] + 1, leader.identity)
        annotations = rendered.annotations_for(allowance, epoch=epoch)
        try:
            await write_quota(leader, state, rendered, self._namespace, old, annotations)
        except ApiError as error:
            if writes.is_stale(error):
                raise NotYet(f"{quota_name(state.name)} changed while it was being written") from None
            state.failures[self._namespace] = str(error)
            leader.enqueue_quota(state.name, self._namespace)
            raise
        state.failures.pop(self._namespace, None)
        self._quotas[name] = leader.quota(state.name, self._namespace)
