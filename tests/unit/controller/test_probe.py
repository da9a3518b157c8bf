from gpuquota.cluster.client import ApiError
from gpuquota.sandbox.objects import policy


def test_a_guard_that_stops_refusing_is_noticed_and_so_is_its_return(cluster):
    cluster.apply(policy("p", "dev", gpus=2))
    assert cluster.reason("p") == "Enforced"
    cluster.guarding = False
    cluster.advance(30)
    assert cluster.reason("p") == "GuardNotEnforcing"
    cluster.guarding = True
    cluster.advance(10)
    assert cluster.reason("p") == "Enforced"


def test_a_probe_that_fails_for_another_reason_leaves_enforced_unknown(cluster):
    cluster.api.fault = lambda call: ApiError(403, "no right to patch") if call.dry_run else None
    cluster.apply(policy("p", "dev", gpus=2), seconds=10)
    found = cluster.condition("p")
    assert (found["status"], found["reason"]) == ("Unknown", "ProbeFailed")
    assert "no right to patch" in found["message"]


def test_many_policies_share_one_probe_an_interval(cluster):
    cluster.apply(*(policy(f"p{index}", "dev", gpus=2) for index in range(5)))
    mark = len(cluster.api.calls)
    cluster.advance(100)
    probed = [each.name for each in cluster.api.calls[mark:] if each.dry_run]
    assert sorted(probed) == [f"gpuquota-p{index}" for index in range(5)]
