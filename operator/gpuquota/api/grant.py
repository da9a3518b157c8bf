"""GPUGrant's spec and status."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Self

from pydantic import ConfigDict, Field, PlainSerializer, PlainValidator, WithJsonSchema, model_validator

from gpuquota.api.base import ApiModel, Condition
from gpuquota.api.fields import Gpus, Hours, NamespaceName, SpecModel
from gpuquota.api.policy import LONGEST_POLICY_NAME, parse_model
from gpuquota.model.errors import InputError
from gpuquota.model.meta import format_time
from gpuquota.model.periods import FOREVER
from gpuquota.model.records import Document

_SOMETHING = "a grant adds gpus, gpuHours or both; set one"
_IN_ORDER = "until must be after from"


def _parse_moment(value: object) -> int:
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise ValueError(f"{value!s:.64} is not a time with its zone; write it like 2027-01-08T17:00:00Z")
    return min(max(int(moment.timestamp()), 0), FOREVER)


Moment = Annotated[
    int,  # seconds since 1970
    PlainValidator(_parse_moment),
    PlainSerializer(format_time),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]


class GrantSpec(SpecModel):
    """What is added to which policy, and until when. Grants add up."""

    model_config = ConfigDict(
        json_schema_extra={
            "x-kubernetes-validations": [
                {"rule": "!has(self.from) || self.from < self.until", "message": _IN_ORDER}
            ]
        }
    )

    policy: str = Field(min_length=1, max_length=LONGEST_POLICY_NAME)
    """The GPUQuotaPolicy to add to."""
    namespace: NamespaceName | None = None
    """The namespace that gets it. Without one, each namespace does, or under sharedGPUs the team."""
    model: str | None = Field(default=None, min_length=1, max_length=63)
    """An entry of the policy's models. The GPUs are added to its budget as well as to the policy's."""
    gpus: Gpus | None = None
    """GPUs to add to the budget."""
    gpu_hours: Hours | None = None
    """GPU-hours to add, once. They are used after the period's own, and what is left lapses at the end."""
    start: Moment | None = Field(default=None, alias="from")
    """When it begins, such as 2027-01-04T00:00:00Z. At once by default."""
    until: Moment
    """When it ends. Running pods go on, unless the policy has reclaim.overBudget."""
    reason: str | None = Field(default=None, max_length=1000)
    """Why it was given, for whoever reads it later."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.gpus and not self.gpu_hours:
            raise ValueError(f"{_SOMETHING} above 0")
        if self.start is not None and self.start >= self.until:
            raise ValueError(_IN_ORDER)
        return self

    def is_active(self, now: float) -> bool:
        return (self.start or 0) <= now < self.until


def parse_grant(raw: object) -> GrantSpec:
    return parse_model(GrantSpec, raw, "gpugrant")


def invalid_grants(documents: Iterable[Document]) -> Iterator[str]:
    """What is wrong with each manifest. A grant from a cluster says so in its own status."""
    for grant in (each for each in documents if not each.meta.uid):
        try:
            parse_grant(grant.spec)
        except InputError as error:
            yield f"{grant.meta.origin}: {grant.meta.ref}: {error}"


class Phase(StrEnum):
    PENDING = "Pending"
    ACTIVE = "Active"
    ENDED = "Ended"


class GrantReason(StrEnum):
    """Every reason that a grant's Ready condition can give."""

    SCHEDULED = "Scheduled"
    IN_FORCE = "InForce"
    ENDED = "Ended"
    SYNCING = "Syncing"
    INVALID_SPEC = "InvalidSpec"
    POLICY_MISSING = "PolicyMissing"
    POLICY_INVALID = "PolicyInvalid"
    NAMESPACE_MISSING = "NamespaceMissing"
    NAMESPACE_NOT_COVERED = "NamespaceNotCovered"
    MODEL_MISSING = "ModelMissing"
    NO_BUDGET = "NoBudget"


class GrantStatus(ApiModel):
    """Whether the grant is in force."""

    observed_generation: int = Field(default=-1, json_schema_extra={"x-default": -1})
    """The generation of the spec that this status describes; -1 until the operator has seen one."""
    phase: str | None = None
    """Pending, Active or Ended. A grant that cannot be applied stays Pending, and the condition says why."""
    conditions: list[Condition] | None = Field(
        default=None,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    """Ready: whether the quotas have the grant, or have it in their schedule."""
