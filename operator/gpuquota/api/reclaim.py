"""GPUReclaim: the notice that a workload is to be stopped, and the record of what was done to it.

| Who | Writes | Held to that by |
| the operator | creates and deletes it; its status | RBAC: nobody else has these verbs |
| a tenant | spec.keepUntil, spec.undo | the CRD's rules below |
| an approver | spec.approved as well | a guard, which asks for the verb `approve` |
"""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from gpuquota.api.base import ApiModel
from gpuquota.api.grant import Moment
from gpuquota.api.stops import Stop

APPROVE_VERB = "approve"
LONGEST_TEXT = 1000
MOST_PODS_NAMED = 20

_ObjectName = Annotated[str, Field(max_length=253)]


class ReclaimReason(StrEnum):
    IDLE = "Idle"
    FAILING = "Failing"
    HELD_TOO_LONG = "HeldTooLong"
    OVER_BUDGET = "OverBudget"


class ReclaimPhase(StrEnum):
    PENDING = "Pending"
    STOPPED = "Stopped"
    RESTORED = "Restored"
    WITHDRAWN = "Withdrawn"
    FAILED = "Failed"


class ReclaimState(StrEnum):
    """Why a GPUReclaim is in its phase."""

    # Pending
    WARN_ONLY = "WarnOnly"
    AWAITING_APPROVAL = "AwaitingApproval"
    NOTICE = "Notice"
    KEPT = "Kept"
    UNCONFIRMED = "Unconfirmed"  # it is not known just now whether the reason still holds
    PACED = "Paced"
    BLOCKED = "Blocked"  # by a PodDisruptionBudget, or the API server refused the stop
    STOPPING = "Stopping"  # the changes are recorded, and may have been made
    # Stopped
    STOPPED = "Stopped"
    EVICTED = "Evicted"
    WORKLOAD_DELETED = "WorkloadDeleted"
    UNDO_BLOCKED = "UndoBlocked"
    # Restored
    UNDONE = "Undone"
    REVERTED = "Reverted"  # by something other than `undo`
    # Withdrawn
    REASON_ENDED = "ReasonEnded"
    POLICY_CHANGED = "PolicyChanged"
    # Failed
    LEFT_ALONE = "LeftAlone"  # there is no safe way to stop it


class ObjectRef(ApiModel):
    api_version: str = Field(max_length=317)
    """Such as apps/v1."""
    kind: str = Field(max_length=63)
    """Such as Deployment."""
    name: _ObjectName
    """Its name, in the GPUReclaim's namespace."""
    uid: str = Field(max_length=128)
    """Its UID. Another object of the same name is never touched."""

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


class ReclaimSpec(ApiModel):
    """What is to be stopped, why and when. Only approved, keepUntil and undo can be changed."""

    policy: str = Field(max_length=63)
    """The GPUQuotaPolicy that asks for it."""
    reason: ReclaimReason
    """The rule that the workload meets."""
    workload: ObjectRef
    """The top owner of the pods."""
    gpus: str = Field(max_length=64, pattern=r"^[0-9]+(/[1-9][0-9]*)?$")
    """The GPUs that it held when notice was given, as an exact fraction."""
    evidence: str = Field(max_length=LONGEST_TEXT)
    """What was seen."""
    pods: list[_ObjectName] = Field(max_length=MOST_PODS_NAMED)
    """Up to 20 of the pods that held the GPUs."""
    action: str = Field(max_length=LONGEST_TEXT)
    """How it is stopped. Empty if there is no safe way, and it is left alone."""
    reversible: bool
    """Whether undo can start it again. An eviction cannot be undone."""
    noticed_at: Moment
    """When notice was given."""
    after: Moment
    """It is not stopped before this time."""
    keep_limit: Moment
    """The latest keepUntil: after, plus the policy's maxKeep."""
    needs_approval: bool
    """Whether it waits for approved."""
    warn_only: bool
    """True under enforcement: Warn. It is then only listed, and never stopped."""
    approved: bool | None = None
    """Allows the stop. Setting it takes the verb approve on gpureclaims."""
    keep_until: Moment | None = None
    """Puts the stop off until this time. A tenant may set it."""
    undo: bool | None = None
    """Starts a stopped workload again. A tenant may set it."""

    @property
    def due(self) -> int:
        """The earliest time of the stop."""
        return max(self.after, min(self.keep_until or 0, self.keep_limit))


class ReclaimStatus(ApiModel):
    """What has happened. Only the operator writes it."""

    phase: ReclaimPhase = ReclaimPhase.PENDING
    """Pending, Stopped, Restored, Withdrawn or Failed."""
    state: ReclaimState | None = None
    """Why, as one stable word, such as AwaitingApproval or Reverted."""
    message: str | None = None
    """Why, and what can be done."""
    stop: Stop | None = None
    """What the stop changes. It is recorded first, and undo restores exactly this."""
    stopped_at: Moment | None = None
    """When the stop began."""
    ended_at: Moment | None = None
    """When it was withdrawn or restored, or the stopped workload was found deleted."""


OPEN_FIELDS = ("approved", "keepUntil", "undo")
_FIXED = [each.alias for each in ReclaimSpec.model_fields.values() if each.alias not in OPEN_FIELDS]
_PENDING = "oldSelf.status.phase == 'Pending' && !has(oldSelf.status.stop)"


def _unchanged(field: str) -> str:
    """Not with optionals, whose comparison Kubernetes 1.30 takes to cost too much."""
    new, old = f"self.spec.{field}", f"oldSelf.spec.{field}"
    return f"(has({new}) ? has({old}) && {new} == {old} : !has({old}))"


# For the whole object. They hold for everyone, and with no guard installed.
VALIDATIONS = (
    (
        " && ".join(f"self.spec.{name} == oldSelf.spec.{name}" for name in _FIXED),
        "only approved, keepUntil and undo can be changed in a GPUReclaim",
    ),
    (
        "!has(self.spec.keepUntil) || self.spec.keepUntil <= self.spec.keepLimit",
        "keepUntil is after keepLimit, which is as long as the policy's maxKeep allows; choose an earlier time",
    ),
    (
        f"{_unchanged('keepUntil')} && {_unchanged('approved')} || {_PENDING}",
        "it is no longer pending, so it cannot be kept or approved; see its status",
    ),
    (
        f"{_unchanged('undo')} || has(self.spec.undo) && self.spec.undo && self.spec.reversible"
        " && oldSelf.status.phase == 'Stopped'",
        "undo can only be set to true, once the workload is stopped; an eviction cannot be undone",
    ),
)
