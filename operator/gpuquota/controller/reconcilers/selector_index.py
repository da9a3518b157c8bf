"""Keeps the GPUSelectorIndex, by which the guards know a new namespace: see policy/selector_index.py."""

from collections.abc import Iterator
from contextlib import suppress

from pydantic import ValidationError

from gpuquota.api.selector_index import SelectorIndexSpec
from gpuquota.budget.desired_quota import Rendered
from gpuquota.cluster import kinds, writes
from gpuquota.cluster.side_kinds import SELECTOR_INDEX, StoredIndex
from gpuquota.controller.kept_object import KeptObject
from gpuquota.controller.state import LeaderState
from gpuquota.model.names import API_VERSION, INDEX_NAME, QUOTA_PREFIX
from gpuquota.model.records import Document, Namespace, Quota
from gpuquota.policy.selector_index import ends_the_wait, is_indexed, selector_index, waits


class SelectorIndexWriter:
    def __init__(self, leader: LeaderState) -> None:
        self._leader = leader
        self._stored: SelectorIndexSpec | None = None  # as of the last round; a change to it starts another
        self._kept = KeptObject(leader, "the GPUSelectorIndex", self._reconcile, SELECTOR_INDEX)
        leader.listen(kinds.QUOTA, self._quota_changed)
        leader.listen(kinds.POLICY, self._policy_changed)
        leader.on_coverage.append(self._kept.wake)

    async def run(self) -> None:
        await self._kept.run()

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        if new and new.meta.name.startswith(QUOTA_PREFIX) and ends_the_wait(new) and not ends_the_wait(old):
            state = self._leader.policies.get(new.meta.name.removeprefix(QUOTA_PREFIX))
            home = self._leader.store[kinds.NAMESPACE].get(new.meta.namespace)
            # A new policy's namespaces never wait, so its rollout costs no rounds.
            if state and state.rendered and home and waits(self._stored, state.rendered, home):
                self._kept.wake()

    def _policy_changed(self, _old: Document | None, new: Document | None) -> None:
        if new is None or new.meta.deleted_at is not None:
            self._kept.wake()

    def _indexed(self) -> Iterator[tuple[Rendered, list[Namespace]]]:
        store = self._leader.store
        for state in self._leader.policies.values():
            # The planner may be behind, and a deleted policy must not become an owner again.
            now, policy = store[kinds.POLICY].get(state.name), state.rendered
            exists = now and now.meta.uid == state.document.meta.uid and now.meta.deleted_at is None
            if exists and policy and not state.invalid and is_indexed(policy):
                yield policy, list(filter(None, map(store[kinds.NAMESPACE].get, state.members)))

    async def _reconcile(self) -> None:
        leader, cache = self._leader, self._kept.store[SELECTOR_INDEX]
        if leader.unreadable or cache.served_version is None:
            return
        old: StoredIndex | None = cache.get(INDEX_NAME)
        if not (policies := list(self._indexed())):
            if old:  # without it the guards cost nothing
                await writes.delete(leader.client, cache, old)
            return
        stored = None
        with suppress(ValidationError):
            stored = SelectorIndexSpec.model_validate(old.spec) if old else None
        self._stored = stored
        spec = selector_index(policies, leader.inventory, leader.quota, stored)
        owners = tuple(sorted((policy.owner for policy, _ in policies), key=lambda each: each.name))
        if old and (stored, old.owners) == (spec, owners):
            return
        references = [
            {"apiVersion": API_VERSION, "kind": each.kind, "name": each.name, "uid": each.uid}
            for each in owners
        ]
        metadata = {"name": INDEX_NAME, "ownerReferences": references}
        body = {
            "apiVersion": API_VERSION,
            "kind": SELECTOR_INDEX.name,
            "metadata": metadata,
            "spec": spec.as_json(),
        }
        await writes.put(leader.client, cache, body, old)
