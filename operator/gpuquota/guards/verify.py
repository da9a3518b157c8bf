"""Whether the guards in a cluster are the ones that this version ships."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from gpuquota.api.conditions import Verdict
from gpuquota.api.policy import LabelSelector
from gpuquota.api.status import Reason
from gpuquota.guards.policies import budget_guard, guards
from gpuquota.model.card_parts import RESERVATION_NAMESPACES
from gpuquota.model.meta import Json
from gpuquota.model.names import RECOUNT_GUARD, SYSTEM_NAMESPACE
from gpuquota.model.records import Document, Namespace

_REINSTALL = "Run `kubectl apply -k config/guards`, or sync the install."
# The wording is not among these: the operator and users' tools read it.
_HARMLESS = ("message", "auditAnnotations", "namespaceSelector")
_RECOUNT_BINDING = f"ValidatingAdmissionPolicyBinding/{RECOUNT_GUARD}"
_DEFAULTS = {"matchPolicy": "Equivalent", "scope": "*"}


@dataclass(frozen=True, slots=True)
class GuardCheck:
    problem: Verdict | None
    # Some platforms keep admission policies out of their own namespaces by adding a selector.
    selectors: tuple[tuple[str, LabelSelector], ...] = ()
    budget_guard_is_intact: bool = False  # whatever is wrong with the others

    def leaves_out(self, namespace: Namespace) -> Verdict | None:
        for ref, selector in () if namespace.meta.name in RESERVATION_NAMESPACES else self.selectors:
            if not selector.matches(namespace.labels):
                message = f"The namespaceSelector of {ref} leaves out {namespace.meta.name}. Remove it."
                return Verdict("False", Reason.GUARD_MODIFIED, message)
        return None


def check_guards(found: Iterable[Document], home: str | None = None) -> GuardCheck:
    """`home` is the namespace of the operator's Lease. Without it, the guards may read a heartbeat in any."""
    by_ref = {each.meta.ref: each for each in found}
    intact = _check(by_ref, budget_guard()).problem is None
    reads = _lease_namespace(by_ref.get(_RECOUNT_BINDING))
    check = _check(by_ref, guards(reads))
    if check.problem is None and home not in (None, reads):
        message = (
            f"{_RECOUNT_BINDING} reads the heartbeat in {reads}, but the operator and its Lease are in {home}. "
            f"Install the guards for that namespace, as `gpuquota manifests -n {home}` prints them."
        )
        check = GuardCheck(Verdict("False", Reason.GUARD_MODIFIED, message))
    return replace(check, budget_guard_is_intact=intact)


def _check(by_ref: Mapping[str, Document], shipped: Iterable[Json]) -> GuardCheck:
    selectors = []
    for wanted in shipped:
        ref = f"{wanted['kind']}/{wanted['metadata']['name']}"
        if ref not in by_ref:
            return GuardCheck(Verdict("False", Reason.GUARD_MISSING, f"{ref} is missing. {_REINSTALL}"))
        spec = by_ref[ref].spec
        if _essence(spec) != _essence(wanted["spec"]):
            message = f"{ref} differs from the one that this version ships. {_REINSTALL}"
            return GuardCheck(Verdict("False", Reason.GUARD_MODIFIED, message))
        if selector := (spec.get("matchConstraints") or spec.get("matchResources") or {}).get(
            "namespaceSelector"
        ):
            selectors.append((ref, LabelSelector.model_validate(selector)))
    return GuardCheck(None, tuple(selectors))


def _lease_namespace(binding: Document | None) -> str:
    parameter = binding.spec.get("paramRef") if binding else None
    return str((parameter or {}).get("namespace") or SYSTEM_NAMESPACE)


def _essence(value: Any) -> Any:
    if isinstance(value, dict):
        kept = {key: _essence(each) for key, each in value.items() if key not in _HARMLESS}
        return {key: each for key, each in kept.items() if each not in ({}, [], _DEFAULTS.get(key))}
    if isinstance(value, list):
        return [_essence(each) for each in value if each != "Audit"]
    return " ".join(value.split()) if isinstance(value, str) else value
