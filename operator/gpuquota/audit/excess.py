"""Whether some amounts are more than a limit allows."""

from gpuquota.audit.limits import Limit
from gpuquota.budget.charges import KeyAmounts


def exceeds(limit: Limit, amounts: KeyAmounts) -> bool:
    counted = {key: amount for key, amount in amounts.items() if key in limit.hard}
    return bool(limit.overdraft(counted)) or any(amount > limit.hard[key] for key, amount in counted.items())
