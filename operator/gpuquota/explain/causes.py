"""The answers that `gpuquota why` gives. Reasons are a public contract, as are `fleet.fit`'s outcomes."""

from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction

from gpuquota.fleet.dra.fit import Outcome
from gpuquota.gpu_models.use import ModelUse
from gpuquota.model.meta import Meta
from gpuquota.model.share import Share

_IN_DOUBT = "could not be judged"


class CauseReason(StrEnum):
    OVER_BUDGET = "OverBudget"
    EXCEEDS_BUDGET = "ExceedsBudget"
    OVER_LIMIT = "OverLimit"
    TEAM_BUDGET_SPENT = "TeamBudgetSpent"
    HOURS_SPENT = "HoursSpent"
    USER_LIMIT = "UserLimit"
    USER_HOURS_SPENT = "UserHoursSpent"
    AWAITING_ALLOWANCE = "AwaitingAllowance"
    AWAITING_SURGE = "AwaitingSurge"
    NO_KEY = "NoKey"
    MODEL_MISMATCH = "ModelMismatch"
    NOT_COVERED = "NotCovered"
    AWAITING_RETRY = "AwaitingRetry"
    AWAITING_OLD_POD = "AwaitingOldPod"
    KEPT_FOR_ANOTHER = "KeptForAnother"
    OTHER_REFUSAL = "OtherRefusal"
    LIMIT_RANGE = "LimitRange"
    ROLLOUT_BLOCKED = "RolloutBlocked"
    OTHER_LIMIT = "OtherLimit"
    REPORTED = "Reported"
    NOT_RUNNING = "NotRunning"
    SCHEDULING_GATED = "SchedulingGated"
    SUSPENDED = "Suspended"
    QUEUED = "WaitingInKueue"
    NOT_OFFERED = "NotOffered"
    TOO_FEW = "TooFewDevices"
    ALL_ALLOCATED = "AllAllocated"
    FRAGMENTED = "Fragmented"
    LAYOUT_MISMATCH = "LayoutMismatch"
    TAINTED = "Tainted"
    NO_NODE_MATCHES = "NoNodeMatches"
    NO_CLAIM = "NoSuchClaim"
    NO_POD = "NoPodUsesIt"
    NOT_THE_GPUS = "NotTheGPUs"
    UNKNOWN = "Unknown"


@dataclass(frozen=True, slots=True)
class Holder:
    name: str  # a pod or claim; or a namespace, where the whole cluster's devices are meant
    amounts: tuple[tuple[str, Fraction], ...]  # by resource or class
    gpus: Share | None = None
    trouble: str = ""  # why it does no work with them


@dataclass(frozen=True, slots=True)
class TeamNamespace:
    """A namespace of a team. None is unknown."""

    namespace: str
    used: Share | None
    allowance: Share | None


@dataclass(frozen=True, slots=True)
class Team:
    budget: Fraction
    used: Share | None
    members: tuple[TeamNamespace, ...]


@dataclass(frozen=True, slots=True)
class Cause:
    reason: CauseReason | Outcome
    message: str
    fix: str = ""
    holders: tuple[Holder, ...] = ()  # the largest first
    # By name: how many more the quotas admit, or how many are free on nodes. None where it was not worked out.
    would_fit: tuple[tuple[str, int], ...] | None = None
    free: tuple[tuple[str, int], ...] | None = None
    team: Team | None = None
    models: tuple[ModelUse, ...] = ()
    command: str = ""  # to paste into a shell


@dataclass(frozen=True, slots=True)
class Blockage:
    """One group of pods, or one claim, that waits for the same causes."""

    objects: tuple[Meta, ...]
    state: str
    since: float | None
    causes: tuple[Cause, ...]
    reported: str = ""  # Kubernetes' own latest words

    @property
    def is_a_doubt(self) -> bool:
        return self.state == _IN_DOUBT


def in_doubt(meta: Meta, cause: Cause) -> Blockage:
    """No fault was found, and too little was seen to say that there is none."""
    return Blockage((meta,), _IN_DOUBT, None, (cause,))


@dataclass(frozen=True, slots=True)
class Explanation:
    about: Meta
    blockages: tuple[Blockage, ...]
    summary: str  # where nothing is blocked, what its state is
