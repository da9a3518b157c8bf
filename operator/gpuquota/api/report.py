"""GPUClusterReport's status."""

from pydantic import Field

from gpuquota.api.base import ApiModel
from gpuquota.api.pools import DraReport, PoolReport


class SourceReport(ApiModel):
    compute: str
    """The share of a card's compute."""
    memory: str
    """The share of a card's memory."""
    why: str
    """How the share was worked out."""
    known: bool = True
    """False if the share is unknown, and charged as a whole GPU."""
    nodes: list[str] | None = None
    """A few of the nodes, or pools, that give the name this share."""
    held_since: str | None = None
    """When those nodes went away or began to change, if the share is being held for them."""


class ResourceReport(ApiModel):
    name: str | None = None
    """A resource that nodes offer."""
    device_class: str | None = None
    """Or a DRA class."""
    compute: str
    """The share of a card's compute that one of it is charged."""
    memory: str
    """The share of a card's memory that one of it is charged."""
    offered: int = 0
    """How many of it are on offer."""
    absent_since: str | None = None
    """Since when none has been on offer."""
    sources: list[SourceReport] | None = None
    """Each share that it has somewhere; the largest is charged."""


class ProductReport(ApiModel):
    name: str
    """The model, as its nodes' labels spell it."""
    model_label: str | None = None
    """The label that it was read from, if that is a policy's modelLabel."""
    nodes: int = 0
    """How many nodes have it now."""
    labels: list[str] | None = None
    """key=value: the labels that name it, and those that tell its pools apart."""
    resources: list[ResourceReport] | None = None
    """What each name is worth on its nodes."""
    most_on_a_node: dict[str, int] | None = None
    """The most of each name that one node has offered."""


class FindingReport(ApiModel):
    code: str
    """The finding's stable code."""
    severity: str
    """error, warning or info."""
    namespace: str = ""
    """The object's namespace."""
    object: str
    """Kind/name."""
    subject: str = ""
    """The key, resource or device that it is about."""
    message: str
    """What is wrong."""
    fix: str = ""
    """What to do about it."""


class FindingTotals(ApiModel):
    error: int = 0
    """Findings of severity error."""
    warning: int = 0
    """Findings of severity warning."""
    info: int = 0
    """Findings of severity info."""
    by_code: dict[str, int] | None = None
    """Findings by code."""


class FleetReport(ApiModel):
    gpus: str
    """Physical GPUs on offer, as an exact fraction."""
    most_gpus: str = Field(alias="mostGPUs")
    """The most that were on offer at once, in the last 30 days."""
    smaller_since: str | None = None
    """Since when there have been fewer."""
    guaranteed_gpus: str = Field(default="0", alias="guaranteedGPUs")
    """The guarantees of all policies together."""
    budget_gpus: str = Field(default="0", alias="budgetGPUs")
    """The most that the namespaces with a budget could hold together."""


class ReportStatus(ApiModel):
    """What the cluster's GPUs are worth, and what is wrong with its quotas."""

    resources: list[ResourceReport] | None = None
    """The inventory. Names that are no longer on offer are remembered here."""
    resource_count: int | None = None
    """How many GPU names and classes there are."""
    fleet: FleetReport | None = None
    """The size of the fleet, and what the policies promise."""
    models: list[ProductReport] | None = None
    """The GPU models of the nodes. One whose pool is at zero is remembered here."""
    free_classes: list[str] | None = None
    """Device classes that are not GPUs."""
    dra: DraReport | None = None
    """The state of Dynamic Resource Allocation."""
    pools: list[PoolReport] | None = None
    """DRA pools of GPU drivers."""
    findings: list[FindingReport] | None = None
    """Up to 100 findings, worst first."""
    totals: FindingTotals | None = None
    """All findings, counted."""
    unchecked: list[str] | None = None
    """What the operator could not read, and so did not check."""
