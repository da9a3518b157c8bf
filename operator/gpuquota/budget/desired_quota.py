"""The quota that a policy wants in a namespace, and whether a stored one is that."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gpuquota.api.policy import PolicySpec
from gpuquota.budget.amounts import Units
from gpuquota.budget.annotations import (
    NO_EPOCH,
    Epoch,
    QuotaRules,
    TeamBudgetHint,
    lasting_annotations,
    stored_budget,
    stored_team_hint,
)
from gpuquota.budget.limits import PolicyLimits
from gpuquota.budget.schedule import BudgetStages, Schedule, side_schedule
from gpuquota.budget.warn_only import limiting_nothing
from gpuquota.budget.weights import Budget
from gpuquota.model import names
from gpuquota.model.meta import Owner
from gpuquota.model.parts import ModelPart
from gpuquota.model.records import Namespace, Quota, Scope
from gpuquota.model.share import NOTHING, Share


@dataclass(frozen=True)
class Rendered:
    """What is the same in all of a policy's quotas."""

    owner: Owner
    spec: PolicySpec
    hard: Mapping[str, int]
    shares: Mapping[str, Share]
    budget: Budget  # for a team: the ceiling
    rules: QuotaRules  # all but the budget's and the team's
    selector: tuple[Scope, ...]
    notes: tuple[str, ...]
    limits: PolicyLimits
    caps: Mapping[str, int] = field(default_factory=dict)  # by key
    stages: BudgetStages = ()  # where grants or GPU-hours bear on the limits
    parts: tuple["Rendered", ...] = ()  # the quotas of its capped models
    model_part: ModelPart | None = None  # on each of those
    split: bool = (
        False  # the model's pods and claims each get an allowance of its cap: see gpu_models/split.py
    )

    @property
    def part(self) -> str:
        return str(self.model_part or self.name)

    @property
    def model(self) -> str | None:
        return self.model_part.model if self.model_part else None

    @property
    def labels(self) -> dict[str, str]:
        models = {names.MODELS_LABEL: "true"} if self.rules.models else {}
        return {names.POLICY_LABEL: self.name} | ({names.MODEL_LABEL: self.model} if self.model else models)

    @property
    def name(self) -> str:
        return self.owner.name

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.rules.as_annotations()

    @property
    def listed(self) -> frozenset[str]:
        return self.spec.listed

    def selects(self, namespace: Namespace) -> bool:
        return self.spec.selects(namespace.meta.name, namespace.labels)

    def annotations_for(
        self,
        allowance: Units | None = None,
        team: TeamBudgetHint | None = None,
        epoch: Epoch = NO_EPOCH,
        schedule: Schedule = (),
    ) -> dict[str, str]:
        budget = Budget(self.budget.weights, allowance or self.budget.limit)
        if self.split and allowance and self.budget.limit:
            schedule = side_schedule(self.rules.schedule, self.budget.limit, allowance)
        rules = replace(self.rules, budget=budget, team=team, epoch=epoch)
        return (replace(rules, schedule=schedule) if schedule else rules).as_annotations()

    def matches(self, quota: Quota, annotations: Mapping[str, str]) -> bool:
        return (
            quota.annotations == annotations
            and quota.hard == self.hard
            and quota.selector == self.selector
            and self.labels.items() <= quota.labels.items()
            and (names.MODELS_LABEL in quota.labels) == bool(self.rules.models)
            and quota.owners == (self.owner,)
            and quota.warn_only == self.spec.warn_only == (names.ENFORCEMENT_LABEL in quota.labels)
        )

    def manifest(self, namespace: str, annotations: Mapping[str, str] | None = None) -> dict[str, Any]:
        spec: dict[str, Any] = {"hard": {key: str(limit) for key, limit in self.hard.items()}}
        spec |= scope_selector(self.selector)
        owner = {
            "apiVersion": names.API_VERSION,
            "kind": self.owner.kind,
            "name": self.name,
            "uid": self.owner.uid,
        }
        manifest = {
            "apiVersion": "v1",
            "kind": "ResourceQuota",
            "metadata": {
                "name": names.quota_name(self.part),
                "namespace": namespace,
                "labels": self.labels,
                "annotations": dict(annotations or self.annotations_for()),
                "ownerReferences": [{**owner, "controller": True}],
            },
            "spec": spec,
        }
        return limiting_nothing(manifest) if self.spec.warn_only else manifest


def scope_selector(scopes: tuple[Scope, ...]) -> dict[str, Any]:
    """That part of a quota's spec."""
    return {"scopeSelector": {"matchExpressions": list(map(_requirement, scopes))}} if scopes else {}


def _requirement(scope: Scope) -> dict[str, Any]:
    values = {"values": list(scope.values)} if scope.values else {}
    return {"operator": scope.operator, **values, "scopeName": scope.name}


def stored_allowance(rendered: Rendered, quota: Quota) -> Units:
    """In today's units. An annotation that cannot be read grants nothing."""
    budget = stored_budget(quota)
    return rendered.budget.weights.in_units((budget and budget.gpus) or NOTHING)


def is_current(rendered: Rendered, quota: Quota) -> bool:
    """Whether a quota is as the policy wants it, apart from a team's moving parts."""
    if quota.meta.uid and not quota.has_managed_fields and not quota.warn_only:  # the guards' clock
        return False
    if rendered.limits.team is None and not rendered.split:
        return rendered.matches(quota, rendered.annotations_for())
    lasting = replace(quota, annotations=lasting_annotations(quota))
    wanted = rendered.annotations_for(stored_allowance(rendered, quota))
    return (stored_team_hint(quota) is None) == rendered.split and rendered.matches(lasting, wanted)
