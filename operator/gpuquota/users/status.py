"""What a policy's conditions say of its users. They name nobody: those who read a policy need not see pods."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from gpuquota.api.conditions import Verdict
from gpuquota.api.status import Reason
from gpuquota.model.wording import some
from gpuquota.users.figures import PolicyUsers


@dataclass(frozen=True, slots=True)
class UserFacts:
    users: PolicyUsers | None = None  # None: their pods have not been counted
    unserved: str = ""  # why no GPUUserLimit can be stored
    unread: str = ""
    unwritten: Collection[str] = ()  # namespaces
    failures: Mapping[str, str] = field(default_factory=dict)  # by namespace
    has_begun: bool = False
    is_folded: bool = False  # the ledger has booked some users together
    hours_known: bool = False


def _count(users: Collection[str]) -> str:
    return "1 user" if len(users) == 1 else f"{len(users)} users"


def obstacle(facts: UserFacts) -> Verdict | None:
    """Why users are not held to their limits, if there is a reason."""
    if facts.unserved:
        return Verdict("False", Reason.GUARD_MISSING, f"No user is limited. {facts.unserved}.")
    if facts.failures:
        cause = next(iter(facts.failures.values()))
        message = f"Cannot write the GPUUserLimit in {some(facts.failures)}: {cause}"
        return Verdict("False", Reason.WRITE_FAILED, message)
    if facts.unread and facts.has_begun:
        message = f"Users' GPUs cannot be counted: {facts.unread}."
        return Verdict("Unknown", Reason.CLUSTER_UNREADABLE, message)
    if facts.has_begun and not facts.hours_known:
        message = "The ledger has not been read, so no further user's GPU-hours can be found to be spent."
        return Verdict("Unknown", Reason.SYNCING, message)
    if facts.users is None or facts.unwritten:
        cause = f": {facts.unread}" if facts.unread else ""
        return Verdict("False", Reason.SYNCING, f"Waiting for each user's GPUs to be counted{cause}.")
    if facts.users.left_out:
        message = (
            f"There are too many users to list, so what {_count(facts.users.left_out)} hold is not counted "
            "against their limit. Divide the namespaces among several policies."
        )
        return Verdict("False", Reason.GUARD_NOT_ENFORCING, message)
    return None


def within_limits(facts: UserFacts) -> Verdict:
    if facts.users is None:
        return Verdict("Unknown", Reason.NOT_CHECKED, "Each user's GPUs have not been counted yet.")
    if over := facts.users.over:
        message = (
            f"{_count(over)} {'holds' if len(over) == 1 else 'hold'} more than perUser allows; "
            "`gpuquota status` names them. Only reclaim.overBudget stops a pod for that."
        )
        return Verdict("False", Reason.OVER_BUDGET, message)
    folded = " The ledger keeps no more users apart, so the latest share one user's hours." * facts.is_folded
    return Verdict("True", Reason.WITHIN_BUDGET, f"No user holds more than perUser allows.{folded}")
