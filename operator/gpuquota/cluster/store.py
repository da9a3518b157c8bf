"""The operator's caches: slim records by kind, namespace and name."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from gpuquota.cluster.kinds import NAMESPACE, POD, USE_AND_LIMITS, Kind, Unreadable, pods_with_labels
from gpuquota.fleet.card_memory import with_card_memory
from gpuquota.model.snapshot import Record, Snapshot

log = logging.getLogger(__name__)

# Called with the record before and after; None where there was, or is, none.
Listener = Callable[[Record | None, Record | None], None]


def _number(version: str) -> int:
    return int(version) if version.isdecimal() else 0


class Cache:
    """One kind. Its own writes are put in at once, and an older watch event never undoes them.

    An object that cannot be read is remembered as such, and its last good record stays.
    """

    def __init__(self, kind: Kind, on_unreadable: Iterable[Callable[[str], None]] = ()) -> None:
        self.kind = kind
        self.unreadable: dict[str, dict[str, Unreadable]] = {}  # by namespace and name
        self._on_unreadable = on_unreadable
        self.problem: str | None = f"{kind.plural} have not been listed yet"
        self.listed = False
        self.unchanged = 0  # updates in a row that changed no record
        self.served_version: str | None = None
        self.listeners: list[Listener] = []
        # Called with the namespace, name and record of every watch event, even one that the cache is past.
        self.watchers: list[Callable[[str, str, Any], None]] = []
        self.label_keys: frozenset[str] = frozenset()  # the labels that a pod's record keeps from now on
        self.labels_read: frozenset[str] = frozenset()  # those of them that every record has been read for
        self._records: dict[str, dict[str, Record]] = {}
        self._all: tuple[Record, ...] | None = ()
        self._position = 0
        self._written: dict[tuple[str, str], Record] = {}

    @property
    def reader(self) -> Kind:
        """Makes its records of raw objects."""
        return pods_with_labels(self.label_keys) if self.kind is POD else self.kind

    def get(self, name: str, namespace: str = "") -> Any:
        inside = self._records.get(namespace)
        return inside.get(name) if inside else None

    def inside(self, namespace: str) -> Collection[Any]:
        return self._records.get(namespace, {}).values()

    def all(self) -> tuple[Any, ...]:
        """The same tuple until a record changes. Its records' resourceVersions may be out of date."""
        if self._all is None:
            self._all = tuple(record for inside in self._records.values() for record in inside.values())
        return self._all

    def gap(self, namespaces: Collection[str] | None = None) -> str | None:
        """Why the records may not be all that there are, in these namespaces or else in any."""
        places = ("", *namespaces) if namespaces else self.unreadable
        unreadable = (each.problem for place in places for each in self.unreadable.get(place, {}).values())
        return self.problem or next(unreadable, None)

    def has_seen(self, record: Record) -> bool:
        """Whether the watch has brought an object that a list found, at that version or another."""
        held = self.get(record.meta.name, record.meta.namespace)
        return (held and held.meta.uid) == record.meta.uid or _number(record.meta.version) <= self._position

    def begin_list(self) -> None:
        self._written.clear()

    def replace(self, records: Iterable[Record], version: str, unreadable: Iterable[Unreadable] = ()) -> None:
        """A relist. Whatever is not in it was deleted while nobody watched."""
        self._position = _number(version)
        fresh = {(each.meta.namespace, each.meta.name): each for each in records}
        fresh |= {
            key: each for key, each in self._written.items() if _number(each.meta.version) > self._position
        }
        bad = {(each.namespace, each.name): each for each in unreadable}
        bad = {key: each for key, each in bad.items() if key not in fresh}
        # Noted first and cleared last, so that no listener sees a namespace as whole while it is not.
        for key, each in bad.items():
            self._note(*key, each)
        for old in self.all():
            if (key := (old.meta.namespace, old.meta.name)) not in fresh and key not in bad:
                self._set(old.meta.namespace, old.meta.name, None)
        for (namespace, name), record in fresh.items():
            self._set(namespace, name, record)
        for key in {(namespace, name) for namespace, names in self.unreadable.items() for name in names}:
            self._note(*key, bad.get(key))
        self.listed, self.unchanged = True, 0

    def watched(self, namespace: str, name: str, record: Record | None, version: str) -> None:
        # kopf keeps events in order only for each object.
        self._position = max(self._position, _number(version))
        held = self.get(name, namespace)
        if held is None or _number(held.meta.version) <= _number(version):
            self._written.pop((namespace, name), None)
            self._set(namespace, name, record)
            self._note(namespace, name, None)
        for watcher in self.watchers:
            watcher(namespace, name, record)

    def watched_unreadable(self, found: Unreadable) -> None:
        self._position = max(self._position, _number(found.version))
        held = self.get(found.name, found.namespace)
        if held is None or _number(held.meta.version) <= _number(found.version):
            self._written.pop((found.namespace, found.name), None)
            self._note(found.namespace, found.name, found)

    def learn(self, record: Record) -> None:
        """A record from a write's answer or a direct read, which may be ahead of the watch."""
        meta, version = record.meta, _number(record.meta.version)
        held = self.get(meta.name, meta.namespace)
        if version > self._position and (held is None or version > _number(held.meta.version)):
            self._written[meta.namespace, meta.name] = record
            self._set(meta.namespace, meta.name, record)

    def no_newer_than(self, record: Record) -> Any:
        """The record of the same object, unless the watch has brought a later version."""
        held = self.get(record.meta.name, record.meta.namespace)
        is_same = held is not None and held.meta.uid == record.meta.uid
        return held if is_same and _number(held.meta.version) <= _number(record.meta.version) else None

    def amend(self, record: Record) -> None:
        """More of an object that it holds, at the same version."""
        self._set(record.meta.namespace, record.meta.name, record)

    def forget(self, record: Record) -> None:
        """An object that is known to be gone."""
        meta = record.meta
        held = self.get(meta.name, meta.namespace)
        if held is not None and held.meta.uid == meta.uid:
            self._written.pop((meta.namespace, meta.name), None)
            self._set(meta.namespace, meta.name, None)

    def _note(self, namespace: str, name: str, found: Unreadable | None) -> None:
        if self.unreadable.get(namespace, {}).get(name) == found:
            return
        if found:
            log.warning(found.problem)
            self.unreadable.setdefault(namespace, {})[name] = found
        else:
            del self.unreadable[namespace][name]
            if not self.unreadable[namespace]:
                del self.unreadable[namespace]
        for callback in self._on_unreadable:
            callback(namespace)

    def _set(self, namespace: str, name: str, record: Record | None) -> None:
        old = self.get(name, namespace)
        if record is not None:
            self._records.setdefault(namespace, {})[name] = record
        elif old is not None:
            del self._records[namespace][name]
            if not self._records[namespace]:
                del self._records[namespace]
        self.unchanged += 1
        if old != record:
            self._all, self.unchanged = None, 0
            for listener in self.listeners:
                listener(old, record)


class Store:
    def __init__(self, kinds: Iterable[Kind]) -> None:
        # Called with a namespace when its `unreadable_in` changes.
        self.on_unreadable: list[Callable[[str], None]] = []
        self.caches = {
            kind: Cache(kind, self.on_unreadable if kind in USE_AND_LIMITS else ()) for kind in kinds
        }
        self._use_and_limits = [cache for kind, cache in self.caches.items() if kind in USE_AND_LIMITS]
        self.kubernetes: tuple[int, int] | None = None
        # Called when a cache starts or stops being trustworthy, or the server's version changes.
        self.on_health: list[Callable[[], None]] = []

    def __getitem__(self, kind: Kind) -> Cache:
        return self.caches[kind]

    def set_problem(self, cache: Cache, problem: str | None) -> None:
        if cache.problem != problem:
            cache.problem = problem
            self.health_changed()

    def health_changed(self) -> None:
        for callback in self.on_health:
            callback()

    def problems(self, kinds: Iterable[Kind] | None = None) -> Iterator[str]:
        return (problem for kind in kinds or self.caches if (problem := self[kind].problem))

    def unreadable_in(self, namespace: str) -> list[str]:
        """A line for each object that bears on use or limits, and cannot be read. "": the cluster-scoped ones."""
        return [
            each.problem
            for cache in self._use_and_limits
            if namespace in cache.unreadable
            for each in cache.unreadable[namespace].values()
        ]

    def namespaces_with_unreadable(self) -> set[str]:
        return {namespace for cache in self._use_and_limits for namespace in cache.unreadable}

    def snapshot(self, namespaces: Collection[str] | None = None) -> Snapshot:
        fields: dict[str, Any] = defaultdict(tuple)
        for kind, cache in self.caches.items():
            if namespaces is not None and kind is NAMESPACE:
                records = tuple(filter(None, map(cache.get, namespaces)))
            elif namespaces is not None and kind.namespaced:
                records = tuple(record for namespace in namespaces for record in cache.inside(namespace))
            else:
                records = cache.all()
            fields[kind.field] += records
        # Only some reasons' Events are watched, so that kind is never complete.
        whole = [cache for cache in self.caches.values() if not cache.kind.field_selector]
        unread = {cache.kind.name: gap for cache in whole if (gap := cache.gap(namespaces))}
        snapshot = Snapshot(
            **fields,
            complete=frozenset(cache.kind.name for cache in whole if cache.kind.name not in unread),
            unread=unread,
            kubernetes=self.kubernetes,
        )
        return with_card_memory(snapshot)
