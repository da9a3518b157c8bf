"""The spec of a GPULedger, and of a GPUStatement. The operator writes both."""

from typing import Annotated

from pydantic import ConfigDict, Field

from gpuquota.api.base import ApiModel
from gpuquota.api.fields import SpecModel
from gpuquota.model.periods import PeriodKind

FORMAT = 1

Timestamp = Annotated[str, Field(max_length=40, json_schema_extra={"format": "date-time"})]
EXACT_PATTERN = r"^[0-9]{1,30}(/[1-9][0-9]{0,29})?$"
Exact = Annotated[str, Field(pattern=EXACT_PATTERN)]


class LedgerAccount(ApiModel):
    namespace: str
    """Where the GPUs were held."""
    policy: str
    """The policy that counted them."""
    model: str | None = None
    """The GPU model, as its node or device names it. Absent where that is unknown."""
    rate: Exact | None = None
    """The hours that one hour of this model spends. Absent: 1."""
    repeat: bool | None = None
    """True if another policy's account has the same pods and claims."""
    parts_per_gpu: int | None = Field(default=None, ge=1, alias="partsPerGPU")
    """The unit of changes and totals: 7 means sevenths of a GPU. Absent: 1."""
    changes: str | None = None
    """Words of the form second:parts. From that second after `since`, so many parts more were held."""
    totals: str | None = None
    """Words of the form second/length:amount. So many part-seconds were held in that time, besides."""


class DetailAccount(LedgerAccount):
    labels: dict[str, str] | None = None
    """The value of each of reportLabels: empty where there was none, and (other) past the bound."""
    users: list[str] | None = None
    """Under perUser, in place of the three fields above: user;partsPerGPU;changes;totals for each user."""


class FleetGap(ApiModel):
    since: Timestamp
    """When the fleet's size ceased to be known."""
    until: Timestamp | None = None
    """When it was known again. Absent: not yet."""


class LedgerDetails(SpecModel):
    """Parts of the accounts, by user and label. In the ledger, also the fleet's size."""

    model_config = ConfigDict(extra="ignore")

    since: Timestamp
    """What the accounts' seconds count from."""
    through: Timestamp
    """When they were written."""
    accounts: list[DetailAccount] | None = None
    """What was held, by namespace, policy, model, labels and user."""
    fleet_gaps: list[FleetGap] | None = None
    """Only in the ledger."""


class LedgerGap(ApiModel):
    since: Timestamp
    """When the operator stopped seeing pods and claims."""
    until: Timestamp
    """When it saw them again."""


class LedgerNamespaceGap(ApiModel):
    namespace: str
    """Where an object could not be read."""
    since: Timestamp
    """When that began."""
    until: Timestamp | None = None
    """When all could be read again. Absent: not yet."""


class LedgerLimit(ApiModel):
    policy: str
    """The policy whose gpuHours this records."""
    since: Timestamp
    """When it was first seen so."""
    limit: Exact | None = None
    """The hours in a period. Absent: it has no limit from then on."""
    period: PeriodKind | None = None
    """The period."""
    time_zone: str | None = None
    """The period's time zone."""
    shared: bool | None = None
    """True if the limit is a team's, and not each namespace's."""


class LedgerGrant(ApiModel):
    policy: str
    """The policy that it gave hours."""
    name: str
    """The GPUGrant."""
    uid: str
    """Its uid when it was first seen. What it was before an edit has a suffix after a slash."""
    namespace: str | None = None
    """The namespace that it was for, if only one."""
    hours: Exact
    """Its gpuHours."""
    since: Timestamp
    """When it began."""
    until: Timestamp
    """When it was to end."""
    deleted: Timestamp | None = None
    """When it was deleted or edited, if that was earlier."""


class LedgerSpec(SpecModel):
    """The GPUs that were held between two moments. It is all in spec, because restores drop status."""

    model_config = ConfigDict(extra="ignore")  # a later release may add to a format

    format: int
    """The version of this layout. An operator leaves alone what is in a later one."""
    began: Timestamp
    """When the first page of the ledger began."""
    since: Timestamp
    """When this page begins."""
    through: Timestamp
    """When this page ends, so far."""
    first: bool | None = None
    """True if no earlier page was found. What it holds before `since` then gives way to one that is restored."""
    sealed: bool | None = None
    """True once the next page has taken over. A sealed page never changes."""
    sequence: int = 0
    """Counts the writes of this page."""
    writer: str | None = None
    """The leader that wrote it last."""
    accounts: list[LedgerAccount] | None = None
    """What was held, by namespace, policy and model."""
    gaps: list[LedgerGap] | None = None
    """Unmetered time: a pod may have come and gone unseen in it."""
    namespace_gaps: list[LedgerNamespaceGap] | None = None
    """Time that is unmetered in one namespace."""
    limits: list[LedgerLimit] | None = None
    """Each policy's gpuHours, and each change of it."""
    grants: list[LedgerGrant] | None = None
    """Grants of hours, so that editing or deleting one does not turn what it paid for into a debt."""
    continued_in: list[str] | None = None
    """The objects that hold the rest of the accounts, limits and grants, where they don't fit in one."""
    continues: str | None = None
    """The page whose accounts this object holds some of. With /details: its hours by label, in an annotation."""


class StatementSpec(LedgerSpec):
    """One namespace's part of the ledger."""

    details: LedgerDetails | None = None
    """Only in the one named hours-by-label: its hours by user and label, for as many of the latest months as fit."""
