"""What a team is told about surge. It goes by the namespace's own quota, which its users may read."""

from fractions import Fraction

from gpuquota.api.duration import exact_duration
from gpuquota.api.surge import DEFAULT_SECONDS
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.surge import SurgePhase, above_limit, stored_surge, surge_ends, surge_in_use
from gpuquota.model.meta import format_time
from gpuquota.model.quantity import format_gpus
from gpuquota.model.records import Quota
from gpuquota.model.share import NOTHING

TAKE_BACK = "If that Deployment was scaled up meanwhile, scale it back. If its new pod never gets ready, undo the update:"


def surge_setting(gpus: Fraction) -> str:
    """For a policy's spec: what one more pod of that size needs."""
    amount = str(gpus) if gpus.denominator == 1 else f'"{gpus}"'
    return f"surge: {{gpus: {amount}, for: {exact_duration(DEFAULT_SECONDS)}}}"


def stuck_update(quota: Quota, now: float) -> str | None:
    """The Deployment whose update has outlasted its surge, and still holds it."""
    record = stored_surge(quota)
    is_on = record and record.phase is not SurgePhase.RESTING and surge_ends(quota, now) is None
    return record.deployment if record and is_on and above_limit(quota, now) != NOTHING else None


def describe_surge(quota: Quota, now: float) -> str:
    """Empty while all of it is available."""
    terms, record = stored_rules(quota).surge, stored_surge(quota)
    if not (terms and record):
        return ""
    update = f"The update of Deployment/{record.deployment}"
    if stuck_update(quota, now):
        return (
            f"{update} has outlasted the {exact_duration(terms.seconds)} of its surge, and "
            f"{format_gpus(above_limit(quota, now).gpus)} of the GPUs in use is over the budget."
        )
    if ends := surge_ends(quota, now):
        used = surge_in_use(quota, now).gpus
        if not used:
            return f"{update} may use the surge of {format_gpus(terms.gpus)}."
        part = f"{format_gpus(used)} of the surge of {format_gpus(terms.gpus)}"
        return f"{update} uses {part}, until {format_time(ends)} at the latest."
    if (rested := record.rested_at(terms.seconds)) > now:
        return f"The surge's time is used up. Another update can have it from {format_time(rested)}."
    return ""
