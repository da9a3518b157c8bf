"""Finding codes, which are a public contract, and the finding itself."""

from dataclasses import dataclass
from enum import StrEnum

from gpuquota.model.meta import Meta

Order = tuple[int, str, str, str, str]


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"

    @property
    def rank(self) -> int:
        """Lower is worse."""
        return list(Severity).index(self)


class Code(StrEnum):
    DEAD_KEY = "DeadKey"
    UNKNOWN_RESOURCE = "UnknownResource"
    STALE_KEY = "StaleKey"
    UNCAPPED_RESOURCE = "UncappedResource"
    QUOTA_NOT_SYNCED = "QuotaNotSynced"
    USAGE_DRIFT = "UsageDrift"
    SCOPE_GAP = "ScopeGap"
    NO_QUOTA = "NoQuota"
    OVER_BUDGET = "OverBudget"
    SHADOWED_BUDGET = "ShadowedBudget"
    TWIN_NOT_COUNTED = "TwinNotCounted"
    NAMES_TWIN = "NamesTwin"
    OVERSUBSCRIBED = "Oversubscribed"
    HOURS_RUNNING_OUT = "HoursRunningOut"
    USER_OVER_LIMIT = "UserOverLimit"
    USER_LABEL_UNTRUSTED = "UserLabelUntrusted"
    AMBIGUOUS_RESOURCE = "AmbiguousResource"
    UNKNOWN_SHARE = "UnknownShare"
    UNCLASSIFIED_RESOURCE = "UnclassifiedResource"
    NODE_INCONSISTENT = "NodeInconsistent"
    MIG_LAYOUT_INVALID = "MIGLayoutInvalid"
    UNMETERED_ACCESS = "UnmeteredAccess"
    KUEUE_MISMATCH = "KueueMismatch"
    REQUEST_WITHOUT_LIMIT = "RequestWithoutLimit"
    REQUEST_LIMIT_MISMATCH = "RequestLimitMismatch"
    FRACTIONAL_GPU = "FractionalGPU"
    NOT_GUARANTEED = "NotGuaranteed"
    UNOFFERED_RESOURCE = "UnofferedResource"
    EXCEEDS_BUDGET = "ExceedsBudget"
    MODEL_MISMATCH = "ModelMismatch"
    TWIN_LOWERS_PRIORITY = "TwinLowersPriority"
    STUCK_HOLDER = "StuckHolder"
    ROLLOUT_BLOCKED = "RolloutBlocked"
    LAYOUT_MISMATCH = "LayoutMismatch"
    POOL_INCOMPLETE = "PoolIncomplete"
    OFFERED_TWICE = "OfferedTwice"
    POOL_EXHAUSTED = "PoolExhausted"
    POOL_STATUS_MISMATCH = "PoolStatusMismatch"
    DEVICE_TAINTED = "DeviceTainted"
    CLAIM_UNALLOCATED = "ClaimUnallocated"
    CLAIM_UNUSED = "ClaimUnused"
    OVERCHARGED_CLAIM = "OverchargedClaim"
    TOPOLOGY_SPLIT = "TopologySplit"
    IDLE_ALLOCATION = "IdleAllocation"
    OVERSIZED_CLAIM = "OversizedClaim"
    DEVICE_UNHEALTHY = "DeviceUnhealthy"


@dataclass(frozen=True, slots=True)
class Finding:
    """A message holds no age or other value that ticks, because the operator stores it."""

    code: Code
    severity: Severity
    about: Meta
    subject: str  # the key, resource, class or device
    message: str
    fix: str = ""

    @property
    def silenced(self) -> bool:
        return self.code in self.about.silenced

    @property
    def order(self) -> Order:
        """Worst first; also what makes two findings the same one."""
        return (self.severity.rank, self.about.namespace, self.about.ref, self.code, self.subject)

    def as_json(self) -> dict[str, str | int]:
        origin = self.about.origin
        return {
            "code": self.code.value,
            "severity": self.severity.value,
            "namespace": self.about.namespace,
            "object": self.about.ref,
            "subject": self.subject,
            "message": self.message,
            "fix": self.fix,
            **({"file": origin.file} if origin else {}),
            **({"line": origin.line} if origin and origin.line else {}),
        }
