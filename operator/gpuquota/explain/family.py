"""Which workloads, pods and events belong to an object."""

from collections.abc import Iterable, Sequence

from gpuquota.model.meta import Meta, Owner
from gpuquota.model.pods import Workload
from gpuquota.model.records import Event


class Kin:
    """Whether an owner, or an event's object, is one of a workload's family."""

    def __init__(self, family: Sequence[Workload], stem: str | None) -> None:
        """With a stem, a ReplicaSet or Job named `<stem>-<suffix>` is of the family too."""
        self._members = {(each.meta.kind, each.meta.name): each.meta.uid for each in family}
        self._namespace, self._stem = family[0].meta.namespace, stem

    def has(self, namespace: str, other: Owner | None) -> bool:
        if other is None or namespace != self._namespace:
            return False
        if (uid := self._members.get((other.kind, other.name))) is not None:
            return _same_uid(uid, other.uid)
        return other.kind in ("ReplicaSet", "Job") and other.name.rpartition("-")[0] == self._stem


def family_of(workload: Workload, workloads: Iterable[Workload]) -> list[Workload]:
    """A workload and all that it owns, however indirectly."""
    family, rest = [workload], [each for each in workloads if each is not workload]
    while True:
        kin = Kin(family, None)
        owned = [each for each in rest if kin.has(each.meta.namespace, each.meta.owner)]
        if not owned:
            return family
        family += owned
        rest = [each for each in rest if not kin.has(each.meta.namespace, each.meta.owner)]


def _same_uid(one: str, other: str) -> bool:
    """An Event outlives its object, and a new one may have taken the name."""
    return not one or not other or one == other


def is_about(event: Event, meta: Meta) -> bool:
    named = (event.meta.namespace, event.about.kind, event.about.name) == (
        meta.namespace,
        meta.kind,
        meta.name,
    )
    return named and _same_uid(event.about.uid, meta.uid)


def latest(events: Iterable[Event]) -> Event | None:
    return max(events, key=lambda each: (each.last_seen or 0, each.meta.name), default=None)
