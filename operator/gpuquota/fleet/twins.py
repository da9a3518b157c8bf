"""Which twins of the cluster's PriorityClasses should exist. model/priority.py says what a twin is for."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from gpuquota.model.meta import Meta
from gpuquota.model.names import QUOTA_PREFIX
from gpuquota.model.priority import LONGEST_SCOPE_VALUE, TWIN_PREFIX, PriorityClass, Twin, twin_of
from gpuquota.model.records import Document, Scope

_MENTIONS_TWINS = re.compile(r"gpuquota\\*\.(?!dev/)")
_MATCHES_A_PART = re.compile(
    r"(priorityClassName(\.orValue\([^)]*\))?|variables\.\w+)\.(startsWith|endsWith|contains|matches|split)\("
)


def _fits_a_scope(name: str) -> bool:
    return len(name) <= LONGEST_SCOPE_VALUE


@dataclass(frozen=True)
class Twins:
    originals: Mapping[str, tuple[int, str]] = field(default_factory=dict)  # value and preemption policy
    others: frozenset[str] = frozenset()  # classes that get no twin
    withheld: Mapping[str, str] = field(default_factory=dict)  # of those: the admission policy that limits it
    capped: frozenset[str] = frozenset()  # the models that some policy caps
    all: frozenset[Twin] = frozenset()  # those that should exist, and those that still do
    known: bool = False  # whether the cluster's classes and admission policies were all seen

    def originals_for(self, *models: str) -> list[str]:
        """Those that have a twin for each of these models."""
        return [
            each for each in self.originals if all(_fits_a_scope(Twin(model, each).name) for model in models)
        ]

    def names_of(self, model: str) -> tuple[str, ...]:
        """What a quota must count. It is never empty, since a scope needs a value."""
        wanted = (Twin(model, each) for each in ("", *self.originals_for(model)))
        return tuple(sorted({each.name for each in (*wanted, *self.all) if each.model == model}))

    def is_faithful(self, found: PriorityClass) -> bool:
        """Whether a pod that names this twin gets what its original would give."""
        twin = twin_of(found.meta.name)
        return bool(
            found.is_twin and twin and self.originals.get(twin.original) == (found.value, found.preemption)
        )

    def wanted(self) -> Iterator[PriorityClass]:
        for model in sorted(self.capped):
            for original in self.originals_for(model):
                yield PriorityClass(
                    Meta("PriorityClass", Twin(model, original).name), *self.originals[original], is_twin=True
                )

    @cached_property
    def _models(self) -> list[str]:
        return sorted(self.capped | {each.model for each in self.all})

    def widen(self, scopes: Iterable[Scope]) -> tuple[Scope, ...]:
        """Scopes that match a pod with a twin just when these match it with the original."""
        return tuple(each for scope in scopes for each in self._widen(scope))

    def _widen(self, scope: Scope) -> Iterator[Scope]:
        def with_twins(names: Collection[str]) -> tuple[str, ...]:
            plain = [each for each in names if not twin_of(each)]
            twins = (Twin(model, each).name for model in self._models for each in plain)
            return tuple(filter(_fits_a_scope, dict.fromkeys([*names, *twins])))

        if scope.name != "PriorityClass" or not self._models:
            yield scope
        elif scope.values:
            yield Scope(scope.name, scope.operator, with_twins(scope.values))
        elif scope.operator == "Exists":
            yield from (scope, Scope(scope.name, "NotIn", tuple(Twin(m, "").name for m in self._models)))
        else:
            # Scopes cannot say "or". A class that is newer than this list is counted, which errs on the safe side.
            named = {
                "system-node-critical",
                *self.originals,
                *self.others,
                *(each.original for each in self.all),
            }
            yield Scope(scope.name, "NotIn", with_twins(sorted(named - {""})))


def plan_twins(
    classes: Iterable[PriorityClass], capped: Iterable[str], guards: Iterable[Document] = ()
) -> Twins:
    """`guards` are the cluster's admission policies."""
    classes, capped = sorted(classes, key=lambda each: each.meta.name), frozenset(capped)
    real = {each.meta.name: each for each in classes if not twin_of(each.meta.name)}
    withheld = _limited_by_name([name for name in real if not name.startswith("system-")], guards)
    originals = {
        name: (each.value, each.preemption)
        for name, each in real.items()
        if not name.startswith("system-") and name not in withheld
    }
    # Where there is a default, no pod is without a class, and priority 0 might be a promotion.
    if not any(each.is_default for each in real.values()):
        plain = PriorityClass(Meta("PriorityClass", ""))
        originals = {"": (plain.value, plain.preemption)} | originals
    found = {twin for each in classes if each.is_twin and (twin := twin_of(each.meta.name))}
    wanted = {Twin(model, each) for model in capped for each in originals}
    every = frozenset(each for each in found | wanted if _fits_a_scope(each.name))
    return Twins(originals, frozenset(real.keys() - originals), withheld, capped, every)


def limits_priority(spec: object) -> bool:
    """Whether an admission policy reads a pod's class by name, and does not provide for twins."""
    text = json.dumps(spec, default=str)
    return "priorityClassName" in text and not _MENTIONS_TWINS.search(text)


def _limited_by_name(names: Collection[str], guards: Iterable[Document]) -> dict[str, str]:
    """A twin would slip past such a policy. One that spells out no class, or has a pattern, may mean any of them."""
    found: dict[str, str] = {}
    for policy in sorted(guards, key=lambda each: each.meta.name):
        text = json.dumps(policy.spec, default=str)
        is_ours = policy.meta.name.startswith(QUOTA_PREFIX) and TWIN_PREFIX in text
        if not is_ours and limits_priority(policy.spec):
            quoted = set(re.findall(r"""(?<=')[-a-z0-9.]+(?=')|(?<=\\")[-a-z0-9.]+(?=\\")""", text))
            is_open = policy.spec.get("paramKind") or _MATCHES_A_PART.search(text)
            spelt = [] if is_open else [name for name in names if name in quoted]
            found = dict.fromkeys(spelt or names, policy.meta.ref) | found
    return found
