"""What decides which nodes a pod may run on."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpuquota.model.devices import Taint, Toleration

Pairs = tuple[tuple[str, str], ...]

# The key of a `matchFields` entry. No label can have this name.
NODE_NAME = ":metadata.name"


class Expression(NamedTuple):
    """One entry of a selector."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        numbers = [
            int(each) for each in (value or "", *self.values) if re.fullmatch(r"[-+]?[0-9]{1,18}", each)
        ]
        if len(numbers) != 2 or len(self.values) != 1:
            return False
        return {"Gt": numbers[0] > numbers[1], "Lt": numbers[0] < numbers[1]}.get(self.operator, False)


Expressions = tuple[Expression, ...]


def all_match(expressions: Expressions, labels: Mapping[str, str]) -> bool:
    return all(each.matches(labels) for each in expressions)


def any_term_matches(terms: Iterable[Expressions], labels: Mapping[str, str]) -> bool:
    """For the terms of a node affinity, where an empty one matches no node."""
    return any(term and all_match(term, labels) for term in terms)


@dataclass(frozen=True, slots=True)
class Scheduling:
    """Alike pods share one of these."""

    node_selector: Pairs = ()
    node_affinity: tuple[Expressions, ...] | None = None  # the required terms; None: there is no such rule
    tolerations: tuple[Toleration, ...] = ()
    priority: int = 0
    gates: tuple[str, ...] = ()

    @property
    def gated(self) -> bool:
        return bool(self.gates)

    has_node_name: bool = False

    def selects(self, labels: Mapping[str, str]) -> bool:
        return all(labels.get(key) == value for key, value in self.node_selector) and (
            self.node_affinity is None or any_term_matches(self.node_affinity, labels)
        )

    def tolerates(self, taints: Iterable[Taint]) -> bool:
        return all(
            any(each.tolerates(taint) for each in self.tolerations) for taint in taints if taint.blocks
        )

    @property
    def label_keys(self) -> set[str]:
        """The labels that it asks about."""
        in_terms = (each.key for term in self.node_affinity or () for each in term)
        return {*in_terms, *(key for key, _ in self.node_selector)}


ANYWHERE = Scheduling()


class PodTerm(NamedTuple):
    """A required affinity or anti-affinity to other pods."""

    selector: Expressions
    namespaces: frozenset[str] | None  # None: any
    topology_key: str

    def matches(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return (self.namespaces is None or namespace in self.namespaces) and all_match(self.selector, labels)


@dataclass(frozen=True, slots=True)
class PodDetail:
    """What only `gpuquota layout` reads of a pod. The operator's caches have no room for it."""

    labels: Pairs = ()
    near: tuple[PodTerm, ...] = ()  # podAffinity
    away_from: tuple[PodTerm, ...] = ()  # podAntiAffinity
    host_ports: tuple[str, ...] = ()
    volume_claims: tuple[str, ...] = ()
    pinned_by: str = ""  # an annotation that forbids eviction
    unfollowed: str = ""  # a rule for its placement that gpuquota cannot follow
