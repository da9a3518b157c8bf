"""The guards that are installed with the rights to reclaim. Neither sees a pod."""

import json

from gpuquota.guards.admission import guard, on
from gpuquota.guards.programs import program
from gpuquota.model.meta import Json
from gpuquota.model.names import GROUP
from gpuquota.reclaim.stops import RECLAIM_GUARD, STOP_GUARD, SWITCHES, plurals_by_group
from gpuquota.services.wake import BACKS_OFF, RETRY_ANNOTATION


def reclaim_guard() -> list[Json]:
    rules = [
        on(GROUP, "gpureclaims", "CREATE", "UPDATE", "DELETE"),
        on(GROUP, "gpureclaims/status", "UPDATE"),
    ]
    spec = program("reclaim_guard")
    del spec["matchConditions"]  # it has none, and an empty list would look like drift
    return guard(RECLAIM_GUARD, rules, spec)


def stop_guard(operator: str) -> list[Json]:
    """`operator` is its user name."""
    switches = {
        f"{kind} {'.'.join(each.path)}": json.dumps(each.stopped).strip('"')
        for (_, kind), found in SWITCHES.items()
        for each in found
    }
    switches |= {f"{kind} metadata.annotations.{RETRY_ANNOTATION}": "" for kind in BACKS_OFF}
    rules = [
        on(group, "", "UPDATE") | {"resources": plurals}
        for group, plurals in plurals_by_group(SWITCHES).items()
    ]
    return guard(STOP_GUARD, rules, program("stop_guard", operator=operator, switches=json.dumps(switches)))
