"""Rules between pods: affinity, anti-affinity and host ports.

"At most one to a node" becomes a resource of which each node has one. Any other rule is judged against the
pods that run, which then must not move.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from gpuquota.layout.hardware import HOSTNAME
from gpuquota.model.pods import Pod
from gpuquota.model.scheduling import Pairs, PodTerm

ONE_TO_A_NODE = "one "  # begins such a resource's name


class Neighbours:
    def __init__(self, pods: Iterable[Pod], node_labels: Mapping[str, Mapping[str, str]]) -> None:
        """`pods` are those on nodes and those that wait."""
        self._node_labels = node_labels
        self._alone: dict[PodTerm, str] = {}
        self._owners: dict[PodTerm, list[Pod]] = defaultdict(list)  # of the other anti-affinities
        self._sought: set[PodTerm] = set()
        self._by_labels: dict[tuple[str, Pairs], list[Pod]] = defaultdict(list)
        for pod in pods:
            if detail := pod.detail:
                self._by_labels[pod.meta.namespace, detail.labels].append(pod)
                self._sought.update(() if pod.node else detail.near)
                for term in detail.away_from:
                    if term.topology_key == HOSTNAME and term.matches(
                        pod.meta.namespace, dict(detail.labels)
                    ):
                        self._alone.setdefault(term, f"{ONE_TO_A_NODE}replica {len(self._alone)}")
                    else:
                        self._owners[term].append(pod)
        self._terms: dict[str | None, list[PodTerm]] = defaultdict(list)  # by namespace
        for term in dict.fromkeys((*self._alone, *self._owners, *self._sought)):
            for namespace in (None,) if term.namespaces is None else term.namespaces:
                self._terms[namespace].append(term)
        self._terms_for = cache(self._find_terms)
        self._matched: dict[PodTerm, list[Pod]] = defaultdict(list)
        for key, alike in self._by_labels.items() if self._terms else ():
            for term in self._terms_for(*key):
                self._matched[term] += alike
        self._near_matched = cache(lambda term: self._sharing_a_domain(term, self._matched[term]))
        self._near_owners = cache(lambda term: self._sharing_a_domain(term, self._owners[term]))

    def _find_terms(self, namespace: str, labels: Pairs) -> list[PodTerm]:
        terms, by_key = (*self._terms.get(namespace, ()), *self._terms.get(None, ())), dict(labels)
        return [each for each in terms if each.matches(namespace, by_key)]

    def _about(self, pod: Pod) -> list[PodTerm]:
        return self._terms_for(pod.meta.namespace, pod.detail.labels) if pod.detail and self._terms else []

    def exclusive(self, pod: Pod) -> tuple[str, ...]:
        """The resources, one to a node, that it takes."""
        if not pod.detail:
            return ()
        ports = (f"{ONE_TO_A_NODE}port {each}" for each in pod.detail.host_ports)
        return (*ports, *(self._alone[each] for each in self._about(pod) if each in self._alone))

    def is_tied(self, pod: Pod) -> bool:
        """Whether moving it could break a rule."""
        detail = pod.detail
        return bool(detail) and (
            bool(detail and (detail.near or any(each in self._owners for each in detail.away_from)))
            or any(each in self._owners or each in self._sought for each in self._about(pod))
        )

    def depends_on_waiting_pods(self, pod: Pod) -> bool:
        detail = pod.detail
        return detail is not None and (
            any(not self._near_matched(term) for term in detail.near)
            or any(
                other is not pod and not other.node
                for term in detail.away_from
                if term in self._owners
                for other in self._matched[term]
            )
        )

    def barred(self, pod: Pod) -> Iterator[frozenset[str]]:
        """Sets of nodes that it may not go to."""
        if detail := pod.detail:
            yield from (
                frozenset(self._node_labels.keys() - self._near_matched(each)) for each in detail.near
            )
            yield from (self._near_matched(each) for each in detail.away_from if each in self._owners)
            yield from (self._near_owners(each) for each in self._about(pod) if each in self._owners)

    def _sharing_a_domain(self, term: PodTerm, pods: Iterable[Pod]) -> frozenset[str]:
        key = term.topology_key
        domains = {self._node_labels.get(pod.node, {}).get(key) for pod in pods} - {None}
        return frozenset(name for name, labels in self._node_labels.items() if labels.get(key) in domains)
