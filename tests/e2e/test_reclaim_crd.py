"""What the GPUReclaim CRD holds everyone to, with no guard."""

import pytest

from gpuquota.cluster.reclaims import RECLAIM
from gpuquota.model.meta import parse_time
from gpuquota.sandbox.binaries import NEWEST
from tests.support.stopping import notice


@pytest.mark.kubernetes("1.30", NEWEST)
def test_a_reclaim_can_only_be_approved_kept_within_its_limit_and_undone_once_stopped(world):
    namespace = world.namespace()
    path = RECLAIM.path(namespace, "thesis")
    world.api.create(notice(namespace, "thesis", now=parse_time("2027-01-09T08:00:00Z")))

    def refusal(**spec):
        answer = world.api.request("PATCH", path, {"spec": spec}, "application/merge-patch+json")
        return "" if answer.ok else answer.message

    assert "only approved, keepUntil and undo" in refusal(workload={"name": "other"})
    assert "only approved, keepUntil and undo" in refusal(keepLimit="2028-01-01T00:00:00Z")
    assert "only approved, keepUntil and undo" in refusal(needsApproval=False)
    assert "maxKeep" in refusal(keepUntil="2027-01-10T08:00:01-01:00")
    assert "once the workload is stopped" in refusal(undo=True)
    assert not refusal(keepUntil="2027-01-10T09:00:00Z", approved=True)

    world.api.patch(f"{path}/status", {"status": {"phase": "Stopped"}})
    assert "no longer pending" in refusal(keepUntil="2027-01-09T10:00:00Z")
    assert not refusal(undo=True)
    assert "only be set to true" in refusal(undo=None)
    world.api.delete(path)
