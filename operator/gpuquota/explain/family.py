"""Which objects and events belong to an object."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gpuquota.model.meta import Meta, Owner
from gpuquota.model.pods import Pod, Workload
from gpuquota.model.records import Event
from gpuquota.model.related import Progress, Related, SourcedEvent, Surroundings
from gpuquota.model.snapshot import Snapshot

_Name = tuple[str, str, str]  # namespace, kind and name
# What these make is named after them, so a dump may leave it out.
_NAMED_AFTER = {"ReplicaSet": ("Deployment", "Rollout"), "Job": ("CronJob",)}


@dataclass(slots=True)
class Relative:
    """All that was read of one object."""

    meta: Meta
    workload: Workload | None = None
    pod: Pod | None = None
    related: Related | None = None
    inferred: bool = False  # only others' references tell of it

    @property
    def progress(self) -> Progress:
        return self.related.progress if self.related else Progress()

    @property
    def has_ended(self) -> bool:
        return self.progress.ended or bool(self.workload and self.workload.finished)


class Relations:
    """A namespace's objects, by who owns them."""

    def __init__(self, namespace: str, snapshot: Snapshot, around: Surroundings) -> None:
        self._members: dict[_Name, dict[str, Relative]] = defaultdict(dict)  # and by uid
        self._children: dict[_Name, list[tuple[str, Relative]]] = defaultdict(list)
        self._events: dict[_Name, list[SourcedEvent]] = defaultdict(list)
        for workload in (each for each in snapshot.workloads if each.meta.namespace == namespace):
            self._add(workload.meta).workload = workload
        for pod in (each for each in snapshot.pods if each.meta.namespace == namespace):
            self._add(pod.meta).pod = pod
        for related in (each for each in around.objects if each.meta.namespace == namespace):
            self._add(related.meta).related = related
        for member in [each for named in self._members.values() for each in named.values()]:
            for owner in member.related.owners if member.related else filter(None, [member.meta.owner]):
                self._children[namespace, owner.kind, owner.name].append((owner.uid, member))
                self._infer(namespace, owner)
        for each in around.events or (SourcedEvent(event, "", False) for event in snapshot.events):
            if each.event.meta.namespace == namespace:
                self._events[namespace, each.event.about.kind, each.event.about.name].append(each)
                self._infer(namespace, each.event.about)

    def _add(self, meta: Meta) -> Relative:
        return self._members[_name(meta)].setdefault(meta.uid, Relative(meta))

    def _infer(self, namespace: str, owner: Owner) -> None:
        if owner.kind in _NAMED_AFTER and not self._members.get((namespace, owner.kind, owner.name)):
            member = self._add(Meta(owner.kind, owner.name, namespace))
            member.inferred = True
            for kind in _NAMED_AFTER[owner.kind]:
                self._children[namespace, kind, owner.name.rpartition("-")[0]].append(("", member))

    def member(self, meta: Meta) -> Relative:
        return self._members[_name(meta)].get(meta.uid) or Relative(meta)

    def named(self, namespace: str, other: Owner | None) -> Relative | None:
        found = self._members[namespace, other.kind, other.name].items() if other else ()
        return next((each for uid, each in found if other and _same_uid(uid, other.uid)), None)

    def owner(self, member: Relative) -> Relative | None:
        meta = member.meta
        guessed = Owner("Deployment", meta.name.rpartition("-")[0]) if member.inferred else None
        return self.named(meta.namespace, meta.owner or guessed)

    def children(self, meta: Meta) -> list[Relative]:
        return [each for uid, each in self._children[_name(meta)] if _same_uid(uid, meta.uid)]

    def family(self, meta: Meta, past_workloads: bool = True) -> list[Relative]:
        """An object and all that it owns, however indirectly, and the PodGroups of its pods. Owners come first."""
        family = [self.member(meta)]
        seen = {id(family[0])}
        for member in family:
            if member.workload and not past_workloads and member is not family[0]:
                continue
            name = member.related.pod_group if member.related else ""
            group = self.named(meta.namespace, Owner("PodGroup", name)) if name else None
            for each in self.children(member.meta):
                if id(each) not in seen:
                    seen.add(id(each))
                    family.append(each)
            if group and id(group) not in seen:
                seen.add(id(group))
                family.append(group)
        return family

    def events(self, meta: Meta) -> list[SourcedEvent]:
        return [each for each in self._events[_name(meta)] if _same_uid(each.event.about.uid, meta.uid)]


def _name(meta: Meta) -> _Name:
    return meta.namespace, meta.kind, meta.name


def _same_uid(one: str, other: str) -> bool:
    """An Event outlives its object, and a new one may have taken the name."""
    return not one or not other or one == other


def is_owner(meta: Meta, namespace: str, owner: Owner) -> bool:
    return _name(meta) == (namespace, owner.kind, owner.name) and _same_uid(meta.uid, owner.uid)


def latest(events: Iterable[Event]) -> Event | None:
    return max(events, key=lambda each: (each.last_seen or 0, each.meta.name), default=None)
