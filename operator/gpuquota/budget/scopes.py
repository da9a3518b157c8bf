"""Which pods a scoped quota counts. A scoped quota never counts a claim."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from gpuquota.model.pods import PodSpec
from gpuquota.model.records import Scope


@dataclass(frozen=True, slots=True)
class Traits:
    """All that a scope can ask of a pod."""

    priority_class: str
    has_deadline: bool
    best_effort: bool
    cross_namespace_affinity: bool

    @classmethod
    def of(cls, spec: PodSpec) -> "Traits":
        return cls(
            spec.priority_class, spec.has_deadline, spec.qos == "BestEffort", spec.cross_namespace_affinity
        )

    def match(self, scopes: Iterable[Scope]) -> bool:
        return all(self._match(scope) for scope in scopes)

    def _match(self, scope: Scope) -> bool:
        if scope.name == "PriorityClass":
            listed = scope.operator in ("In", "NotIn")
            found = bool(self.priority_class) and (not listed or self.priority_class in scope.values)
            return found == (scope.operator in ("In", "Exists"))
        return {
            "Terminating": self.has_deadline,
            "NotTerminating": not self.has_deadline,
            "BestEffort": self.best_effort,
            "NotBestEffort": not self.best_effort,
            "CrossNamespacePodAffinity": self.cross_namespace_affinity,
        }.get(scope.name, False)


def matches_scopes(spec: PodSpec, scopes: Sequence[Scope]) -> bool:
    """Whether a quota with these scopes (`Quota.all_scopes`) counts the pod."""
    return not scopes or Traits.of(spec).match(scopes)


def surely_matches(template: PodSpec, scopes: Sequence[Scope]) -> bool:
    """For a pod not yet admitted, which may still get a default priority class, CPU and memory."""
    return matches_scopes(template, scopes) and not any(
        scope.name == "BestEffort" or (scope.name == "PriorityClass" and not template.priority_class)
        for scope in scopes
    )


def unmatched(quotas: Sequence[Sequence[Scope]]) -> Iterator[Traits]:
    """Every sort of pod that none of these quotas counts, the plainest first."""
    named = sorted({value for scopes in quotas for scope in scopes for value in scope.values})
    either = (False, True)
    for priority, *flags in product(("", *named, ANY_OTHER_CLASS), either, either, either):
        traits = Traits(str(priority), *map(bool, flags))
        if not any(traits.match(scopes) for scopes in quotas):
            yield traits


ANY_OTHER_CLASS = "*"  # no priority class can have this name
