"""Follows the charges to managed quotas, and the pods and claims that they are for."""

import math

from gpuquota.cluster import kinds
from gpuquota.cluster.kinds import Kind
from gpuquota.cluster.live import list_kind
from gpuquota.controller.gate import PAUSE
from gpuquota.controller.state import HOLDERS, LeaderState, subscribe
from gpuquota.model.card_parts import RESERVATION_NAMESPACES
from gpuquota.model.devices import Claim
from gpuquota.model.pods import Pod
from gpuquota.model.records import Namespace, Quota
from gpuquota.recount.unseen import SETTLE_SECONDS, UnseenCharges


async def list_holders(
    leader: LeaderState, namespace: str, pods: Kind = kinds.POD
) -> list[Pod | Claim] | None:
    """Fresh from the API server. None if one of them cannot be read."""
    found: list[Pod | Claim] = []
    for kind in (pods, kinds.CLAIM):
        if version := await leader.client.served_version(kind):
            listing = await list_kind(leader.client, kind, kind.path(namespace, version=version))
            if listing.unreadable:
                return None
            found += [each for each in listing.records if isinstance(each, Pod | Claim)]
    return found


class ChargeWatch:
    def __init__(self, leader: LeaderState) -> None:
        self._leader, self._now = leader, leader.clock.monotonic
        self._unseen: dict[str, dict[str, UnseenCharges]] = {}  # by namespace and quota
        # The cache skips versions when a write or a read gets ahead of the watch, so this takes the watch itself.
        subscribe(leader.store[kinds.QUOTA].watchers, self._quota_watched, leader.cleanup)
        subscribe(leader.store.on_unreadable, self._unreadable_changed, leader.cleanup)
        for kind in HOLDERS:
            leader.listen(kind, self._holder_changed)
        leader.listen(kinds.NAMESPACE, self._namespace_changed)
        leader.on_health(self._health_changed)

    def can_see(self, namespace: str) -> bool:
        return not self.has_a_gap() and not self._leader.store.unreadable_in(namespace)

    def unseen(self, quota: Quota) -> UnseenCharges | None:
        """Starts to follow the quota. None until the watch has come to this version of it."""
        if not (self.can_see(quota.meta.namespace) and quota.has_managed_fields):
            return None
        inside = self._unseen.setdefault(quota.meta.namespace, {})
        if quota.meta.name not in inside or inside[quota.meta.name].quota.meta.uid != quota.meta.uid:
            # From the cache: `quota` may be older than a version that the watch has already brought.
            latest = self._leader.store[kinds.QUOTA].get(quota.meta.name, quota.meta.namespace) or quota
            # Both clocks have whole seconds.
            is_settled = (latest.status_changed or math.inf) + SETTLE_SECONDS + 2 < self._leader.server_now()
            inside[quota.meta.name] = UnseenCharges(latest, self._now(), is_settled)
        unseen = inside[quota.meta.name]
        return unseen if unseen.quota.meta.version == quota.meta.version else None

    def has_a_gap(self) -> bool:
        return any(self._leader.store.problems((kinds.QUOTA, *HOLDERS)))

    def _health_changed(self) -> None:
        if self.has_a_gap():
            self._unseen.clear()

    def _namespace_changed(self, old: Namespace | None, new: Namespace | None) -> None:
        """Once a scheduler that shares out cards is installed, each quota needs to know their size."""
        if new and not old and new.meta.name in RESERVATION_NAMESPACES:
            for quota in self._leader.store[kinds.QUOTA].all():
                self._leader.look_at(quota.meta.namespace, PAUSE)

    def _unreadable_changed(self, namespace: str) -> None:
        self._unseen.pop(namespace, None)
        self._leader.look_at(namespace, PAUSE)

    def _quota_watched(self, namespace: str, name: str, quota: Quota | None) -> None:
        if (unseen := (inside := self._unseen.get(namespace, {})).get(name)) is None:
            return
        if quota and int(quota.meta.version) <= int(unseen.quota.meta.version):
            return
        if quota and quota.has_managed_fields and not quota.warn_only:
            unseen.quota_changed(quota, self._now())
        elif inside.pop(name) and not inside:
            del self._unseen[namespace]
        self._leader.look_at(namespace, PAUSE)

    def _holder_changed(self, old: Pod | Claim | None, new: Pod | Claim | None) -> None:
        namespace = (new or old).meta.namespace  # type: ignore[union-attr]
        if new and (old is None or old.meta.uid != new.meta.uid):
            for unseen in self._unseen.get(namespace, {}).values():
                unseen.arrived(self._leader.charge_rules().surely_charged(new), self._now())
        elif old and new and _bearing_on_use(old) == _bearing_on_use(new):
            return
        # Kubernetes is about to free what this pod still holds, or has never counted it.
        is_urgent = isinstance(new, Pod) and (new.grace_overflowed or new.spec.card_part)
        self._leader.look_at(namespace, 0 if is_urgent else PAUSE)


def _bearing_on_use(holder: Pod | Claim) -> object:
    """A node tells the model, where nothing else does."""
    if isinstance(holder, Claim):
        return holder.consumers, holder.meta.owner
    return holder.has_finished, holder.spec, holder.node, holder.meta.deleted_at, holder.grace
