"""Bare pods call for allowance through the trace, with the real reconcilers in virtual time."""

import pytest

from gpuquota.model.meta import format_time
from gpuquota.model.names import BUDGET_GUARD, TRACED_REPORT, trace_name
from gpuquota.sandbox.objects import policy, quota
from tests.support.controllers import NAMES, Job, allowance, team
from tests.support.simulation import GPU_KEY


def trace(cluster, name="dev"):
    return cluster.api.stored("resourcequotas", trace_name("team"), name)


def window(cluster, name="dev"):
    return cluster.quota(name, "team")["metadata"]["annotations"].get(TRACED_REPORT)


def is_open(cluster):
    start, end = (window(cluster) or "~ ~").split()
    return start <= format_time(cluster.clock.now()) < end


def retry(cluster, pods, name, gpus, seconds, every=2):
    for _ in range(seconds // every):
        if created := pods.create_bare(name, gpus):
            return created
        cluster.advance(every)
    return None


def busy(cluster, pods, width=20):
    """A Job in prod that always wants more, and whose pods end every few seconds."""
    batch = Job(pods, "prod", "batch", 1, width, 10**6)

    def end_one():
        if batch.running:
            batch.finish(batch.running[0])
        cluster.loop.call_later(5, end_one)

    cluster.loop.call_later(5, end_one)
    cluster.advance(30)
    return batch


def test_a_bare_pod_in_each_of_many_namespaces_gets_an_idle_gpu_at_its_second_try(cluster):
    names = [f"user-{number}" for number in range(30)]
    pods = team(cluster, 8, names)
    for name in names:
        created = retry(cluster, pods, name, 1, seconds=2, every=1)
        assert created, name
        pods.end(created)
        cluster.advance(1)


def test_a_large_bare_pod_gets_all_that_is_idle_and_retries_ask_for_no_more(cluster):
    pods = team(cluster, 24)
    for _ in range(5):
        assert not pods.create_bare("dev", 9)
    cluster.advance(1)
    assert 9 <= allowance(cluster, "dev") < 18
    assert pods.create_bare("dev", 9)
    cluster.advance(5)
    assert pods.create_bare("prod", 5) and pods.create_bare("test", 5)


def test_pods_that_are_admitted_call_for_nothing(cluster):
    pods = team(cluster, 12, guaranteedGPUs=1)
    assert pods.create_bare("dev", 4)
    cluster.advance(2)
    sibling = Job(pods, "prod", "rest", 7)
    cluster.advance(2)
    assert len(sibling.running) == 1


def test_a_bare_pod_that_keeps_trying_gets_its_turn_beside_a_job_that_always_waits(cluster):
    pods = team(cluster, 8)
    busy(cluster, pods)
    assert retry(cluster, pods, "dev", 4, seconds=40)
    assert pods.most == 8


@pytest.mark.parametrize("tries", [1, 3])
def test_gpus_are_gathered_for_a_bare_pod_only_while_it_keeps_being_tried(cluster, tries):
    pods = team(cluster, 8)
    Job(pods, "prod", "holder", 6)
    cluster.advance(5)
    assert not retry(cluster, pods, "dev", 4, seconds=tries, every=1)
    assert sum(allowance(cluster, name) for name in NAMES) == (8 if tries == 1 else 6)
    cluster.advance(5)
    assert sum(allowance(cluster, name) for name in NAMES) == 8


def test_a_tenant_that_calls_and_never_takes_keeps_gpus_idle_for_only_a_moment(cluster):
    pods = team(cluster, 8)
    busy(cluster, pods)
    idle = 0
    for second in range(1200):
        unused = allowance(cluster, "dev")
        if second % 2 and unused < 8:  # always just too large to be admitted
            assert not pods.create_bare("dev", min(int(unused) + 2, 8))
        cluster.advance(1)
        idle += 8 - allowance(cluster, "prod")
    assert idle < 0.1 * 8 * 1200


def test_a_namespace_that_let_a_call_lapse_still_gets_what_nobody_waits_for(cluster):
    pods = team(cluster, 12)
    assert not pods.create_bare("dev", 8)
    cluster.advance(60)
    assert retry(cluster, pods, "dev", 11, seconds=4)


def test_beside_another_quota_calls_pause_after_each_and_stop_without_an_operator(cluster):
    pods = team(cluster, 12)
    cluster.apply(quota("dev", "cpu", {"requests.cpu": 8}))
    assert not pods.create_bare("dev", 8)
    cluster.advance(2)
    assert (is_open(cluster), allowance(cluster, "dev") >= 8) == (False, True)
    cluster.advance(10)
    for _ in range(60):
        assert is_open(cluster)
        cluster.advance(10)
    cluster.stop()
    cluster.advance(240)
    assert not is_open(cluster)


def test_nothing_is_let_through_to_the_trace_without_the_guard_that_refuses_it(cluster):
    team(cluster, 12)
    assert is_open(cluster)
    cluster.api.remove("validatingadmissionpolicybindings", BUDGET_GUARD)
    cluster.advance(5)
    assert window(cluster) is None
    assert cluster.quota("dev", "team")["status"]["hard"][GPU_KEY] == "4"


@pytest.mark.parametrize(
    "spec",
    [{"gpus": 4}, {"sharedGPUs": 4, "sharing": "Optimistic"}, {"sharedGPUs": 4, "enforcement": "Warn"}],
)
@pytest.mark.parametrize("operator_runs", [True, False])
def test_only_an_exact_team_has_traces(cluster, spec, operator_runs):
    team(cluster, 12)
    assert trace(cluster)
    if not operator_runs:
        cluster.stop()
    cluster.apply(policy("team", *NAMES, **spec))
    if not operator_runs:
        cluster.start()
    assert (trace(cluster), window(cluster)) == (None, None)


def test_a_trace_that_is_deleted_or_edited_is_put_right(cluster):
    team(cluster, 12)
    spec = trace(cluster)["spec"]
    cluster.api.remove("resourcequotas", trace_name("team"), "dev")
    cluster.api.edit("resourcequotas", trace_name("team"), "prod", spec={"hard": {GPU_KEY: "1"}})
    cluster.advance(5)
    assert [trace(cluster, name)["spec"] for name in NAMES] == [spec] * 3
