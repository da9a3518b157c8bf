"""Takes back what a namespace's other quotas were charged for refused requests. It only ever lowers status.used."""

import asyncio
import logging

from gpuquota.cluster import kinds, writes
from gpuquota.cluster.parse.resized import EVERY_POD
from gpuquota.controller.charges import list_holders
from gpuquota.controller.state import LeaderState
from gpuquota.controller.tasks import NotYet, WorkQueue, rest_after
from gpuquota.model.devices import Claim
from gpuquota.model.pods import Pod
from gpuquota.model.records import Quota
from gpuquota.recount.false_charges import recounted, use_by_pods_and_claims
from gpuquota.recount.unseen import SETTLE_SECONDS

log = logging.getLogger(__name__)

_KUBERNETES_RECOUNTS_WITHIN = 300.0


class FalseCharges:
    def __init__(self, leader: LeaderState) -> None:
        self._leader, self._now = leader, leader.clock.monotonic
        self._queue: WorkQueue[tuple[str, str]] = WorkQueue(self._reconcile)
        self._charged_at: dict[tuple[str, str], float] = {}  # by namespace and name, until it is checked
        leader.listen(kinds.QUOTA, self._quota_changed)

    async def run(self) -> None:
        # An earlier leader may not have got to these.
        for quota in self._leader.store[kinds.QUOTA].all():
            if (quota.status_changed or 0) > self._leader.server_now() - _KUBERNETES_RECOUNTS_WITHIN:
                self._charged(quota)
        await self._queue.run(2)

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        if old and new and not new.policy and old.used != new.used:
            use = use_by_pods_and_claims(new)
            if any(count > old.used.get(key, count) for key, count in use.items()):
                self._charged(new)

    def _charged(self, quota: Quota) -> None:
        beside = self._leader.store[kinds.QUOTA].inside(quota.meta.namespace)
        if not quota.policy and any(each.policy and not each.warn_only for each in beside):
            key = (quota.meta.namespace, quota.meta.name)
            self._charged_at[key] = self._now()
            self._queue.add_after(key, SETTLE_SECONDS)

    async def _reconcile(self, key: tuple[str, str]) -> None:
        leader, (namespace, name), began = self._leader, key, self._now()
        quotas, charged_at = leader.store[kinds.QUOTA], self._charged_at.get(key)
        if charged_at is None:
            return
        if leader.unreadable:
            raise NotYet("charges cannot be followed")
        # By then, whatever was charged has been stored or has failed.
        if (left := charged_at + SETTLE_SECONDS - began) > 0:
            self._queue.add_after(key, left)
            return
        holders = await list_holders(leader, namespace, EVERY_POD)
        quota: Quota | None = quotas.get(name, namespace)
        if self._charged_at[key] != charged_at:
            return
        if quota and not quota.policy and holders is not None:
            pods = [each for each in holders if isinstance(each, Pod)]
            claims = [each for each in holders if isinstance(each, Claim)]
            # The write names this version, so it fails if there is a charge that the watch has yet to bring.
            if lower := recounted(quota, pods, claims, leader.charge_rules(), leader.server_now()):
                await writes.write_quota_status(leader.client, quotas, quota, {}, lower)
                facts = {"namespace": namespace, "quota": name, "keys": sorted(lower)}
                log.info("took back a charge for pods or claims that never came", extra=facts)
        if self._charged_at[key] == charged_at:
            del self._charged_at[key]
        await asyncio.sleep(rest_after(self._now() - began, 1.0))
