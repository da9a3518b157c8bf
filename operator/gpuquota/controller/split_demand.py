"""Which side of a split cap gets what is free: the one that was last refused, or else last charged."""

from gpuquota.cluster import kinds
from gpuquota.controller.gate import was_charged
from gpuquota.controller.state import LeaderState
from gpuquota.model.parts import ModelPart, PartKind
from gpuquota.model.records import Event, Quota

_REFUSAL_COUNTS_FOR = 60.0

_CapKey = tuple[str, str, str]  # policy, model and namespace


class SplitDemand:
    def __init__(self, leader: LeaderState) -> None:
        self._leader = leader
        self._charged: dict[_CapKey, PartKind] = {}
        self._refused: dict[_CapKey, tuple[PartKind, float]] = {}  # with when that ends
        leader.listen(kinds.QUOTA, self._quota_changed)
        leader.listen(kinds.REFUSALS, lambda _old, new: self._note_refusal(new) if new else None)

    def favoured(self, part: ModelPart, namespace: str) -> tuple[PartKind, bool]:
        """With whether that side is waiting."""
        key = (part.policy, part.model, namespace)
        side, until = self._refused.get(key, ("model", 0.0))
        if (left := until - self._leader.server_now()) > 0:
            self._leader.queues.namespaces.add_after(namespace, left)
            return side, True
        self._refused.pop(key, None)
        return self._charged.get(key, "model"), False

    def _part(self, quota: Quota) -> ModelPart | None:
        state = self._leader.parts.get(quota.part or "")
        return state.split_part if state else None

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        if old and old.model and new is None:
            self._charged.pop((old.policy or "", old.model, old.meta.namespace), None)
        elif old and new and was_charged(old, new) and (part := self._part(new)):
            self._charged[part.policy, part.model, new.meta.namespace] = part.counts

    def _note_refusal(self, event: Event) -> None:
        """A tenant can write such an Event, which moves only its own cap from one side to the other."""
        namespace, now = event.meta.namespace, self._leader.server_now()
        for quota in self._leader.store[kinds.QUOTA].inside(namespace):
            part = self._part(quota)
            if part and any(f"exceeded quota: {quota.meta.name}{end}" in event.message for end in ":,"):
                until = min(event.last_seen or now, now) + _REFUSAL_COUNTS_FOR
                self._refused[part.policy, part.model, namespace] = (part.counts, until)
                self._leader.queues.namespaces.add(namespace)
