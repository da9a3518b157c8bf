"""What the opt-in coverage guard refuses: GPUs in a namespace that has no managed quota in force."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import ValidationError

from gpuquota.api.policy import LabelSelector
from gpuquota.budget.charges import Charge
from gpuquota.fleet.vendors import GPU_NAMES, NOT_GPU_NAMES
from gpuquota.model import names
from gpuquota.model.records import Quota
from gpuquota.model.snapshot import Snapshot

_FREE_CLASSES = re.compile(r'in dyn\((\[(?:"[-a-z0-9.]*",? ?)*\])\)')
_NAME_LABEL = "kubernetes.io/metadata.name"


def gives_cover(quota: Quota) -> bool:
    return bool(quota.policy and quota.enforced and not quota.warn_only)


def has_a_whole_budget(quota: Quota) -> bool:
    """Whether it holds every GPU pod and claim of its namespace to a budget."""
    return names.BUDGETS_ANNOTATION in quota.annotations and not quota.selector and not quota.model


@dataclass(frozen=True, slots=True)
class Coverage:
    """One of the two guards, as it is installed."""

    selector: LabelSelector
    free_classes: frozenset[str]

    def applies_in(self, namespace: str, snapshot: Snapshot) -> bool:
        labels = next((each.labels for each in snapshot.namespaces if each.meta.name == namespace), None)
        return self.selector.matches(labels or {_NAME_LABEL: namespace})

    def takes_for_gpus(self, request: Charge) -> bool:
        if request.spec is None:
            return not self.free_classes.issuperset(map(names.key_subject, request.amounts))
        return bool(request.spec.card_part) or any(map(self._is_a_gpu, request.spec.cost))

    def _is_a_gpu(self, name: str) -> bool:
        if name.startswith(names.CLASS_RESOURCE_PREFIX):
            return name.removeprefix(names.CLASS_RESOURCE_PREFIX) not in self.free_classes
        return bool(re.search(GPU_NAMES, name) and not re.search(NOT_GPU_NAMES, name))


def coverage_guard(snapshot: Snapshot, claims: bool = False) -> Coverage | None:
    """None unless it is installed and bound."""
    name = names.COVERAGE_GUARD + "-claims" * claims
    found = {each.meta.kind: each.spec for each in snapshot.guards if each.meta.name == name}
    policy, binding = found.get("ValidatingAdmissionPolicy"), found.get("ValidatingAdmissionPolicyBinding")
    if not policy or not binding or "Deny" not in str(binding.get("validationActions")):
        return None
    constraints, conditions = policy.get("matchConstraints"), policy.get("matchConditions")
    try:
        selector = LabelSelector.model_validate(
            (isinstance(constraints, dict) and constraints.get("namespaceSelector")) or {}
        )
    except ValidationError:
        return None
    expressions: Iterable[object] = conditions if isinstance(conditions, list) else ()
    free = _FREE_CLASSES.search(
        " ".join(str(each.get("expression")) for each in expressions if isinstance(each, dict))
    )
    return Coverage(selector, frozenset(re.findall(r'"([^"]+)"', free[1]) if free else ()))
