from gpuquota.budget.annotations import stored_budget
from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError
from gpuquota.model.meta import format_time
from gpuquota.sandbox.objects import GPU, job, policy
from tests.support.simulation import namespace, refusal


def allowances(cluster, names=("dev", "prod")):
    quotas = (cluster.quota(name, "team") for name in names)
    return [stored_budget(kinds.QUOTA.parse(each)).gpus.compute if each else 0 for each in quotas]


def refuse_a_job(cluster, name, gpus):
    cluster.api.put(job(name, "train", {GPU: gpus}))
    uid = cluster.api.stored("jobs", "train", name)["metadata"]["uid"]
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": name, "name": "refused"},
        "involvedObject": {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": uid},
        "reason": "FailedCreate",
        "message": refusal("team", "allowance"),
        "lastTimestamp": format_time(cluster.clock.now()),
    }
    cluster.apply(event)


def test_idle_allowance_moves_to_a_refused_job(cluster):
    cluster.apply(policy("team", "dev", "prod", sharedGPUs=8, guaranteedGPUs=1))
    assert (allowances(cluster), cluster.reason("team")) == ([4, 4], "Enforced")
    refuse_a_job(cluster, "dev", 7)
    assert allowances(cluster) == [7, 1]


def test_allowance_in_use_moves_only_once_it_is_free(cluster):
    cluster.apply(policy("team", "dev", "prod", sharedGPUs=8))
    cluster.use("prod", "team", 4)
    refuse_a_job(cluster, "dev", 6)
    assert allowances(cluster) == [0, 4]  # what is free is held back for the job
    cluster.use("prod", "team", 2)
    cluster.advance(1)
    assert allowances(cluster) == [6, 2]


def test_nothing_is_given_that_could_not_be_taken(cluster):
    cluster.apply(policy("team", "dev", "prod", sharedGPUs=8))
    cluster.api.fault = lambda call: (
        ApiError(500, "no") if call.writes_a_quota and call.namespace == "prod" else None
    )
    refuse_a_job(cluster, "dev", 6)
    assert (allowances(cluster), cluster.reason("team")) == ([0, 4], "WriteFailed")


def test_allowances_never_add_up_to_more_than_the_budget_through_lost_answers_and_a_restart(cluster):
    names, totals = ("dev", "prod", "new"), []
    cluster.api.on_change.append(lambda *_: totals.append(sum(allowances(cluster, names))))
    cluster.api.lose_answer = lambda call: call.writes_a_quota and len(cluster.api.calls) % 3 == 0
    cluster.apply(policy("team", *names, sharedGPUs=9))
    refuse_a_job(cluster, "dev", 7)
    cluster.api.put(namespace("new"))
    cluster.start()
    cluster.api.lose_answer = lambda call: False
    cluster.advance(30)
    assert max(totals) == totals[-1] == 9
    assert allowances(cluster, names)[0] >= 7
