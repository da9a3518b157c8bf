"""GPUQuotaPolicy's status."""

from enum import StrEnum
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from gpuquota.api.base import ApiModel, Condition
from gpuquota.api.hours import HoursStatus
from gpuquota.api.models import ModelStatus, NamespaceModelStatus
from gpuquota.api.trial import TrialStatus
from gpuquota.api.usage import PolicyUsage


class Reason(StrEnum):
    """Every reason that a policy's conditions can give."""

    ENFORCED = "Enforced"
    WARN_ONLY = "WarnOnly"
    NO_NAMESPACES = "NoNamespaces"
    SYNCING = "Syncing"
    PROBING = "Probing"
    QUOTA_NOT_SYNCED = "QuotaNotSynced"
    INVALID_SPEC = "InvalidSpec"
    CONFLICT = "Conflict"
    WRITE_FAILED = "WriteFailed"
    GUARD_MISSING = "GuardMissing"
    GUARD_MODIFIED = "GuardModified"
    GUARD_NOT_ENFORCING = "GuardNotEnforcing"
    PROBE_FAILED = "ProbeFailed"
    CLUSTER_UNREADABLE = "ClusterUnreadable"
    OBJECT_UNREADABLE = "ObjectUnreadable"
    ALL_FOUND = "AllFound"
    NAMESPACE_MISSING = "NamespaceMissing"
    NAMESPACE_TERMINATING = "NamespaceTerminating"
    WITHIN_BUDGET = "WithinBudget"
    OVER_BUDGET = "OverBudget"
    HOURS_LEFT = "HoursLeft"
    HOURS_SPENT = "HoursSpent"
    HEALTHY = "Healthy"
    NOT_CHECKED = "NotChecked"
    GUARANTEES_HELD = "GuaranteesHeld"
    GUARANTEES_EXCEED_BUDGET = "GuaranteesExceedBudget"
    OVERSUBSCRIBED = "Oversubscribed"
    FLEET_SCALED_DOWN = "FleetScaledDown"
    GUARANTEE_PENDING = "GuaranteePending"
    RULES_APPLIED = "RulesApplied"
    RIGHTS_MISSING = "RightsMissing"
    TELEMETRY_MISSING = "TelemetryMissing"


class NamespaceStatus(ApiModel):
    name: str
    """The namespace."""
    state: str
    """Synced, Syncing, Conflict, WriteFailed or Terminating."""
    used: str | None = None
    """GPUs in use: the larger of compute and memory. Absent while it is unknown."""
    compute: str | None = None
    """Compute in use, as an exact fraction of GPUs."""
    memory: str | None = None
    """Memory in use, as an exact fraction of GPUs."""
    allowance: str | None = None
    """Under sharedGPUs: the GPUs that the namespace may hold right now."""
    models: list[NamespaceModelStatus] | None = None
    """What it uses and has free, by model."""
    gpu_hours: HoursStatus | None = None
    """Its GPU-hours, unless they are the team's."""


class PolicyStatus(ApiModel):
    """Whether the policy is in force, and how full it is."""

    observed_generation: int = Field(default=-1, json_schema_extra={"x-default": -1})
    """The generation of the spec that this status describes; -1 until the operator has seen one."""
    conditions: list[Condition] | None = Field(
        default=None,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    """Ready, Reconciling, Stalled, Enforced, QuotasHealthy, WithinBudget, WithinHours, WithinUserLimits,
    NamespacesFound, Guaranteed and Reclaiming."""
    budget: str | None = None
    """The budget in GPUs now, with grants and spent hours: the team's, or that of the fullest namespace."""
    used: str | None = None
    """GPUs held against that budget: by the team, or by the fullest namespace. Absent while unknown."""
    total_used: str | None = None
    """GPUs held by all the policy's namespaces. Absent while any namespace's use is unknown."""
    gpu_hours: HoursStatus | None = None
    """With gpuHours: the team's, or those of the namespace that is closest to running out."""
    namespace_count: int | None = None
    """How many namespaces the policy covers."""
    namespaces: list[NamespaceStatus] | None = None
    """Up to 100 namespaces: those with a problem first, then the fullest."""
    models: list[ModelStatus] | None = None
    """Use and room for each entry of spec.models."""
    notes: list[str] | None = None
    """Where the policy charges more, or covers less, than one might expect."""
    trial: TrialStatus | None = None
    """Under enforcement: Warn, what Deny would have refused."""
    usage: PolicyUsage | None = None
    """How much work the allocated GPUs do, if the operator is given a Prometheus."""
    last_good_spec: Annotated[
        dict[str, Any] | None,
        WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True}),
    ] = None
    """The latest valid spec. The quotas follow it for as long as the spec is invalid."""
