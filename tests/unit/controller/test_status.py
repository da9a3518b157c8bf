from gpuquota.controller.jobs.findings import FindingsJob
from gpuquota.model.meta import parse_time
from gpuquota.sandbox.objects import GPU, policy, quota


def status_writes(cluster, mark):
    return [each for each in cluster.api.calls[mark:] if each.plural == "gpuquotapolicies" and each.to_status]


def test_a_quota_that_kubernetes_never_syncs_is_reported_after_a_while(cluster):
    cluster.syncing = False
    cluster.apply(policy("p", "dev", gpus=2), seconds=25)
    assert (cluster.reason("p"), cluster.status("p").get("used")) == ("Syncing", None)
    cluster.advance(10)
    assert cluster.reason("p") == "QuotaNotSynced"


def test_use_that_changes_all_the_time_is_written_at_most_every_two_seconds(cluster):
    cluster.apply(policy("p", "dev", gpus=100))
    mark = len(cluster.api.calls)
    for gpus in range(1, 51):
        cluster.use("dev", "p", gpus)
        cluster.advance(0.2)
    cluster.advance(3)
    assert len(status_writes(cluster, mark)) <= 7
    assert cluster.status("p")["used"] == "50"


def test_a_new_leader_rewrites_nothing(cluster):
    cluster.apply(policy("p", "dev", gpus=2))
    mark = len(cluster.api.calls)
    cluster.start()
    writes = (each for each in cluster.api.calls[mark:] if each.method != "GET" and not each.dry_run)
    assert {each.plural for each in writes} == {"gpuledgers"}  # which records the handover


def test_going_over_the_budget_is_dated_by_the_clock_and_announced_once(cluster):
    cluster.apply(policy("p", "dev", gpus=2), seconds=600)
    cluster.use("dev", "p", 3)
    moment = cluster.clock.now()
    cluster.advance(60)
    found = cluster.condition("p", "WithinBudget")
    assert found["reason"] == "OverBudget"
    assert abs(parse_time(found["lastTransitionTime"]) - moment) < 2
    events = [each.body["reason"] for each in cluster.api.calls if each.plural == "events" and each.body]
    assert events == ["Enforced", "OverBudget"]


def test_what_the_audit_finds_in_a_namespace_reaches_its_policy(cluster):
    cluster.jobs["findings"] = lambda context: FindingsJob(
        context, settle=60, flat_after=600, clock=context.clock
    ).run()
    cluster.start()
    cluster.apply(policy("p", "dev", gpus=2))
    assert cluster.reason("p", "QuotasHealthy") == "Healthy"
    cluster.apply(quota("dev", "dead", {GPU: 1}), seconds=90)
    assert cluster.reason("p", "QuotasHealthy") == "DeadKey"
