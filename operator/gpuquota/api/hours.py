"""GPU-hours in a policy's status."""

from pydantic import Field

from gpuquota.api.base import ApiModel


class HoursStatus(ApiModel):
    namespace: str | None = None
    """At the top of the status, without sharedGPUs: the namespace that is closest to running out."""
    as_of: str = Field(json_schema_extra={"format": "date-time"})
    """When these figures held. They are renewed with each hundredth that is spent, and at least hourly."""
    limit: str
    """The period's own hours."""
    granted: str | None = None
    """Hours that grants add."""
    carried: str | None = None
    """Hours overspent in earlier periods, which this one pays for."""
    spent: str
    """Hours spent in this period."""
    left: str
    """Hours that are left."""
    period_end: str | None = None
    """When the next period begins. Absent for Once."""
    runs_out_at: str | None = None
    """When they run out if what runs now goes on. Absent if they last the period, or have run out."""
    returns_at: str | None = None
    """When there are hours again after they run out. Absent if there will be none."""
