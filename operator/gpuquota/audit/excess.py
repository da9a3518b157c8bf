"""Whether some amounts are more than a limit allows."""

from gpuquota.audit.limits import Limit
from gpuquota.budget.charges import KeyAmounts
from gpuquota.model.card_parts import PARTS_KEY


def exceeds(limit: Limit, amounts: KeyAmounts) -> bool:
    counted = {key: amount for key, amount in amounts.items() if key in limit.hard}
    weighed = {key: amount for key, amount in amounts.items() if key in counted or key == PARTS_KEY}
    return bool(limit.overdraft(weighed)) or any(amount > limit.hard[key] for key, amount in counted.items())
