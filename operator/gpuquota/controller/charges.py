"""Follows the charges to managed quotas, and the pods and claims that they are for."""

from collections.abc import Callable

from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.charges import NAMES_COUNT_CLAIMS_SINCE
from gpuquota.budget.recount import charge_of
from gpuquota.budget.unseen import UnseenCharges
from gpuquota.cluster import kinds
from gpuquota.controller.state import LeaderState, subscribe
from gpuquota.model import names
from gpuquota.model.devices import Claim
from gpuquota.model.pods import Pod
from gpuquota.model.records import Quota

HOLDERS = (kinds.POD, kinds.CLAIM)


class ChargeWatch:
    def __init__(self, leader: LeaderState, on_change: Callable[[str], None]) -> None:
        """`on_change` is told of each namespace whose use may have changed."""
        self._leader, self._now, self._on_change = leader, leader.clock.monotonic, on_change
        self._unseen: dict[str, dict[str, UnseenCharges]] = {}  # by namespace and quota
        # The cache skips versions when a write or a read gets ahead of the watch, so this takes the watch itself.
        subscribe(leader.store[kinds.QUOTA].watchers, self._quota_watched, leader.cleanup)
        for kind in HOLDERS:
            leader.listen(kind, self._holder_changed)
        leader.on_health(self._health_changed)

    def unseen(self, quota: Quota) -> UnseenCharges | None:
        """Starts to follow the quota. None until the watch has come to this version of it."""
        if self._has_a_gap():
            return None
        inside = self._unseen.setdefault(quota.meta.namespace, {})
        if quota.meta.name not in inside or inside[quota.meta.name].quota.meta.uid != quota.meta.uid:
            # From the cache: `quota` may be older than a version that the watch has already brought.
            latest = self._leader.store[kinds.QUOTA].get(quota.meta.name, quota.meta.namespace)
            inside[quota.meta.name] = UnseenCharges(latest or quota, self._now())
        unseen = inside[quota.meta.name]
        return unseen if unseen.quota.meta.version == quota.meta.version else None

    def forget(self, namespace: str, name: str) -> None:
        if (inside := self._unseen.get(namespace, {})).pop(name, None) and not inside:
            del self._unseen[namespace]

    def uncertain_keys(self, quota: Quota) -> set[str]:
        """Those under which newer versions of Kubernetes charge a claim's devices too."""
        keys = {key for key in quota.used if names.key_subject(key).startswith(names.CLASS_RESOURCE_PREFIX)}
        if (self._leader.store.kubernetes or NAMES_COUNT_CLAIMS_SINCE) >= NAMES_COUNT_CLAIMS_SINCE:
            classes = self._leader.store[kinds.DEVICE_CLASS].all()
            keys |= {names.resource_key(each.extended_resource) for each in classes if each.extended_resource}
        return keys

    def _has_a_gap(self) -> bool:
        return any(self._leader.store.problems((kinds.QUOTA, *HOLDERS)))

    def _health_changed(self) -> None:
        if self._has_a_gap():
            self._unseen.clear()

    def _quota_watched(self, namespace: str, name: str, quota: Quota | None) -> None:
        if (unseen := self._unseen.get(namespace, {}).get(name)) is None:
            return
        if quota and int(quota.meta.version) <= int(unseen.quota.meta.version):
            return
        # Only a strict quota dates its charges. For another, the wait starts anew.
        if quota and stored_rules(quota).strict and not quota.warn_only:
            unseen.quota_changed(quota, self._now())
        else:
            self.forget(namespace, name)
        self._on_change(namespace)

    def _holder_changed(self, old: Pod | Claim | None, new: Pod | Claim | None) -> None:
        if new and (old is None or old.meta.uid != new.meta.uid):
            for unseen in self._unseen.get(new.meta.namespace, {}).values():
                unseen.arrived(charge_of(new), self._now())
        elif isinstance(old, Pod) and isinstance(new, Pod):
            if (old.has_finished, old.spec) == (new.has_finished, new.spec):
                return
        elif new:
            return  # a claim's requests never change
        self._on_change((new or old).meta.namespace)  # type: ignore[union-attr]
