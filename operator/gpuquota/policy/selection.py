"""Which of a snapshot's namespaces a policy selects."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from gpuquota.api.policy import LabelSelector, PolicySpec, parse_spec
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Meta
from gpuquota.model.records import Document, Namespace
from gpuquota.model.snapshot import Snapshot

_NAME_LABEL = "kubernetes.io/metadata.name"
UNNAMED = ""  # where manifests are that name no namespace


@dataclass(frozen=True, slots=True)
class Selection:
    names: frozenset[str]  # those that get a quota
    missing: frozenset[str]  # listed, and known not to exist
    has_unnamed: bool  # it selects any namespace, so also the one that UNNAMED manifests will go to


class Namespaces:
    """Manifests say nothing of which namespaces exist. A dump does, and so does an object in one."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._labels: dict[str, Mapping[str, str]] = {
            each.meta.name: each.labels for each in snapshot.namespaces
        }
        self._ending = {each.meta.name for each in snapshot.namespaces if each.meta.deleted_at is not None}
        is_complete = "Namespace" in snapshot.complete
        self._is_listing = is_complete or any(each.meta.uid for each in snapshot.namespaces)
        inside = (
            snapshot.quotas,
            snapshot.pods,
            snapshot.workloads,
            snapshot.claims,
            snapshot.claim_templates,
        )
        in_use = () if is_complete else {each.meta.namespace for kind in inside for each in kind}
        self._unseen = {*in_use, UNNAMED} - self._labels.keys()  # their labels are unknown
        self._labels |= {name: {_NAME_LABEL: name} if name else {} for name in self._unseen}
        self._by_label: dict[tuple[str, str | None], list[str]] = defaultdict(list)  # None: any value
        for name, labels in self._labels.items():
            for key, value in labels.items():
                self._by_label[key, value].append(name)
                self._by_label[key, None].append(name)

    def select(self, spec: PolicySpec) -> Selection:
        missing = frozenset(name for name in spec.listed if self._is_listing and name not in self._labels)
        found = spec.listed - missing | {
            name
            for name in self._candidates(spec.namespace_selector)
            if not self.is_undecided(spec, name) and spec.selects(name, self._labels[name])
        }
        return Selection(
            frozenset(each for each in found if each and each not in self._ending), missing, UNNAMED in found
        )

    def is_undecided(self, spec: PolicySpec, name: str) -> bool:
        """Whether nothing can be said of a namespace: it is being deleted, or the labels that matter are unknown."""
        is_seen = name not in self._unseen and (name in self._labels or self._is_listing)
        if is_seen or name in spec.listed:
            return name in self._ending
        selector = spec.namespace_selector
        if selector is None:
            return name == UNNAMED
        asked = {*(selector.match_labels or ()), *(each.key for each in selector.match_expressions or ())}
        return not asked <= ({_NAME_LABEL} if name else set())

    def find(self, name: str) -> Namespace | None:
        """None if it is known not to exist."""
        if self._is_listing and name not in self._labels:
            return None
        return Namespace(Meta("Namespace", name), self._labels.get(name, {_NAME_LABEL: name}))

    def in_doubt(self, specs: Iterable[PolicySpec]) -> set[str]:
        """The namespaces that may or may not be selected, for want of their names or labels."""
        specs = list(specs)
        selecting = [each for each in specs if each.namespace_selector]
        return {
            name
            for name in self._unseen
            if any(self.is_undecided(each, name) for each in (selecting if name else specs))
        }

    def _candidates(self, selector: LabelSelector | None) -> Iterable[str]:
        """Those that meet its narrowest requirement, so that no policy has to try every namespace."""
        if selector is None:
            return ()
        options = [[self._by_label.get(each, [])] for each in (selector.match_labels or {}).items()]
        options += [
            [self._by_label.get((each.key, value), []) for value in each.values or (None,)]
            for each in selector.match_expressions or ()
            if each.operator in ("In", "Exists")
        ]
        narrowest = min(options, key=lambda lists: sum(map(len, lists)), default=None)
        return self._labels if narrowest is None else (name for each in narrowest for name in each)


def valid_policies(snapshot: Snapshot) -> Iterator[tuple[Document, PolicySpec]]:
    for policy in snapshot.policies:
        with suppress(InputError):  # its status says so, and its last good quotas still bind
            yield policy, parse_spec(policy.spec)
