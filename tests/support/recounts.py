"""Comparing gpuquota's count of a namespace with Kubernetes' own, live or as it was recorded."""

from pathlib import Path

from gpuquota.budget.charges import Holders, total
from tests.support.snapshots import NOW, snapshot

RECORDED = Path(__file__).parents[1] / "golden" / "recounts"


def our_count(objects, kubernetes, keys):
    """As a quota's status.used. The objects are DeviceClasses, and the pods and claims of one namespace."""
    state = snapshot(*objects, kubernetes=kubernetes)
    assert not state.problems
    (namespace,) = {each.meta.namespace for each in (*state.pods, *state.claims)}
    used = total(each.amounts for each in Holders(state, NOW).charges(namespace))
    return {key: str(used.get(key, 0)) for key in keys}
