"""What a policy with `enforcement: Warn` would have refused."""

from pydantic import Field

from gpuquota.api.base import ApiModel


class WarnedWorkload(ApiModel):
    name: str
    """Kind/name of the workload, or of a pod or claim that has none."""
    reason: str
    """Why it would have been refused the first time, such as OverBudget."""


class TrialRecord(ApiModel):
    namespace: str | None = None
    """The namespace; absent for a team as a whole."""
    model: str | None = None
    """The GPU model, if this is about a model's budget."""
    since: str
    """When the trial began here."""
    observed_at: str
    """When this record last changed."""
    peak: str = "0"
    """The most GPUs held at once, as an exact fraction."""
    smallest_budget: str = "0"
    """The smallest gpus, or for a team sharedGPUs, that would have refused nothing."""
    smallest_max: dict[str, int] | None = None
    """By resource or class: the most held at once, which is the smallest max that would have refused nothing."""
    seconds_over: int = Field(default=0, ge=0)
    """Time spent above a limit, up to observedAt."""
    over: bool = False
    """Whether it was above a limit at observedAt."""
    workloads: list[WarnedWorkload] | None = None
    """What would have been refused, in order."""
    more_workloads: bool | None = None
    """True if that list is cut short."""
    earlier_unknown: bool | None = None
    """True if an earlier record could not be read, so what happened before `since` is unknown."""


class TrialStatus(ApiModel):
    """Under enforcement: Warn, what Deny would have broken."""

    affected_namespaces: int | None = None
    """How many namespaces were above a limit, or had something that would have been refused. Absent: unknown."""
    unknown_namespaces: int | None = None
    """How many others have no record yet, or had one that could not be read. They may be affected too."""
    teams: list[TrialRecord] | None = None
    """Under sharedGPUs: all the namespaces together."""
    namespaces: list[TrialRecord] | None = None
    """Up to 100 records, the worst first. `gpuquota status` shows all."""
