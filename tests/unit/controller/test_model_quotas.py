"""The reconcilers under a policy with models."""

import pytest

from gpuquota.budget.annotations import quota_at, stored_rules
from gpuquota.cluster.client import ApiError
from gpuquota.model.meta import format_time
from gpuquota.model.names import API_VERSION, LIFTED, UNCOUNTED_REPORT
from gpuquota.sandbox import devices
from gpuquota.sandbox.objects import GPU, mig, mig_node, pod, policy, quota, whole_node
from tests.support.models import H100, class_of, dra_node, fleet, labelled, labelled_dra_node, priority_class
from tests.support.simulation import GPU_KEY
from tests.support.snapshots import snapshot

MODELS = [{"name": "h100", "gpus": 8}, {"name": "l4"}]
CLASS_KEY = "big.deviceclass.resource.k8s.io/devices"


def research(models=MODELS, **spec):
    return policy("research", "dev", "prod", **{"gpus": 32} | spec, **({"models": models} if models else {}))


def permits(cluster, namespace="dev"):
    mark = cluster.api.stored("rolebindings", "gpuquota-covered", namespace) or {}
    return [each["name"] for each in mark.get("subjects", ()) if each["name"] != "gpuquota-budgeted"]


def limit(cluster, part, later=0):
    stored = snapshot(cluster.quota("dev", f"research.{part}")).quotas[0]
    return stored_rules(quota_at(stored, cluster.clock.now() + later)).budget.gpus.gpus


def metric(cluster, name):
    return {
        each.labels["model"]: each.value
        for family in cluster.leader.metrics()
        for each in family.samples
        if each.name == name and each.labels["namespace"] == "dev"
    }


def test_a_cap_comes_and_goes_and_nothing_is_written_at_rest(cluster):
    cluster.apply(*fleet(), priority_class("high", 10), research())
    assert cluster.reason("research") == "Enforced" and permits(cluster) == [
        "gpuquota.h100",
        "gpuquota.h100.high",
    ]
    cluster.use("dev", "research", 9)
    cluster.use("dev", "research.model.h100", 9)
    cluster.advance(10)
    assert cluster.status("research")["models"][0] == {
        "name": "h100",
        "budget": "8",
        "used": "9",
        "room": "0",
        "totalUsed": "9",
    }
    assert "dev holds 9 GPUs of model h100" in cluster.condition("research", "WithinBudget")["message"]
    assert metric(cluster, "gpuquota_model_room_gpus") == {"h100": 0, "l4": 23}

    another = fleet()[0] | {"metadata": fleet()[0]["metadata"] | {"name": "h100-2"}}
    cluster.api.put(another)
    assert cluster.quota_writes(30) == []
    mark = len(cluster.api.calls)
    cluster.start()
    written = {each.plural for each in cluster.api.calls[mark:] if each.method != "GET" and not each.dry_run}
    assert not written & {"rolebindings", "priorityclasses", "resourcequotas"}

    # Manifests that name the twin keep working once the cap is lifted.
    cluster.apply(research([{"name": "h100"}, {"name": "l4"}]), seconds=20)
    assert cluster.quota("dev", "research.model.h100") is None and "gpuquota.h100.high" in permits(cluster)
    cluster.api.remove("pods", "held", "dev")
    cluster.apply(research(None), seconds=20)
    assert permits(cluster) == [] and cluster.api.stored("priorityclasses", "gpuquota.h100") is None
    assert "gpuquota.dev/models" not in cluster.quota("dev", "research")["metadata"]["labels"]
    assert "models" not in cluster.status("research")


def test_a_strangers_quota_or_class_in_the_way_closes_the_model_and_is_reported(cluster):
    cluster.apply(*fleet(), quota("dev", "gpuquota-research.model.h100", {"pods": 1}), research())
    assert cluster.reason("research") == "Conflict" and "gpuquota.h100" not in permits(cluster)
    assert cluster.hard("dev", "research.model.h100") == {"pods": "1"}

    cluster.api.remove("resourcequotas", "gpuquota-research.model.h100", "dev")
    cluster.apply(priority_class("gpuquota.h100.high", 1000), seconds=1)
    cluster.apply(priority_class("high", 10))
    assert "PriorityClass gpuquota.h100.high" in cluster.condition("research")["message"]
    assert (
        permits(cluster) == ["gpuquota.h100"]
        and cluster.api.stored("priorityclasses", "gpuquota.h100.high")["value"] == 1000
    )


@pytest.mark.parametrize("is_first", [True, False])
def test_a_policy_with_the_name_of_a_models_quota_is_reported_until_it_goes(cluster, is_first):
    rival = policy("research.model.h100", "dev", gpus=20)
    for each in (rival, research()) if is_first else (research(), rival):
        cluster.apply(*fleet(), each, seconds=20)
    assert "Rename that policy" in cluster.condition("research")["message"]
    assert permits(cluster) == []

    cluster.api.remove("gpuquotapolicies", "research.model.h100")
    cluster.advance(30)
    assert cluster.reason("research") == "Enforced" and limit(cluster, "model.h100") == 8


def test_an_invalid_edit_keeps_the_caps_even_through_a_restart(cluster):
    cluster.apply(*fleet(), research())
    cluster.apply(research([{"name": "l4"}, {"name": "l4"}]))
    cluster.start()
    cluster.advance(30)
    assert cluster.reason("research") == "InvalidSpec"
    assert limit(cluster, "model.h100") == 8 and permits(cluster) == ["gpuquota.h100"]


def test_the_status_and_metrics_of_a_teams_model_include_its_grant(cluster):
    spec = {"policy": "research", "model": "h100", "gpus": 3, "until": format_time(cluster.clock.now() + 600)}
    grant = {"apiVersion": API_VERSION, "kind": "GPUGrant", "metadata": {"name": "g"}, "spec": spec}
    cluster.apply(*fleet(), grant, research([{"name": "h100", "sharedGPUs": 4}], sharedGPUs=32), seconds=20)
    assert [cluster.status("research")["models"][0][each] for each in ("budget", "room")] == ["7", "7"]
    [family] = (each for each in cluster.leader.metrics() if each.name == "gpuquota_model_team_budget_gpus")
    assert [each.value for each in family.samples] == [7]


def test_a_model_that_the_rest_of_the_team_has_spent_is_not_said_to_have_room(cluster):
    models = [{"name": "h100", "gpus": 8}, {"name": "a100", "sharedGPUs": 2}]
    cluster.apply(*fleet(), research(models, sharedGPUs=32))
    cluster.use("prod", "research.model.a100", 2)
    cluster.advance(60)
    annotations = cluster.quota("dev", "research.model.h100")["metadata"]["annotations"]
    assert annotations["status.gpuquota.dev/full-models"] == "a100"


def test_nothing_that_can_wait_is_written_to_a_models_quota_while_pods_arrive(cluster):
    models = [{"name": "h100", "gpus": 4}, {"name": "l4"}]
    cluster.apply(*fleet(), mig_node("mig", {"1g.10gb": 7}, H100), research(models))
    cluster.charge("dev", "research", 4)
    cluster.use("dev", "research.model.h100", 4)
    for charged in range(5, 10):
        assert cluster.quota_writes(0.8) == []
        cluster.charge("dev", "research", charged)
    cluster.advance(2)
    assert cluster.quota("dev", "research.model.h100")["status"]["hard"][f"requests.{mig('1g.10gb')}"] == "0"


def test_a_models_quota_is_told_which_others_are_full_once_pods_stop_arriving(cluster):
    cluster.apply(*fleet(), research([{"name": "h100", "gpus": 4}, {"name": "a100", "gpus": 4}]))
    cluster.charge("dev", "research", 4)
    cluster.use("dev", "research.model.h100", 4)
    for charged in range(5, 10):
        assert cluster.quota_writes(0.8) == []
        cluster.charge("dev", "research", charged)
    cluster.advance(2)
    annotations = cluster.quota("dev", "research.model.a100")["metadata"]["annotations"]
    assert annotations["status.gpuquota.dev/full-models"] == "h100"


def test_a_policy_is_not_enforced_until_its_keys_are_lifted(cluster):
    cluster.api.fault = lambda call: (
        ApiError(500, "no") if f"{GPU_KEY}=32" in str(call.body) and not call.to_status else None
    )
    cluster.apply(*fleet(), research())
    assert cluster.reason("research") == "Syncing"
    cluster.api.fault = lambda _: None
    cluster.advance(10)
    assert cluster.reason("research") == "Enforced" and cluster.hard("dev", "research")[GPU_KEY] == str(
        LIFTED
    )


def test_cleared_managed_fields_are_brought_back_because_they_are_the_guards_clock(cluster):
    cluster.apply(*fleet(), research())
    for each in ("research", "research.model.h100"):
        cluster.api.edit("resourcequotas", f"gpuquota-{each}", "dev", metadata={"managedFields": None})
        cluster.advance(1)
        assert cluster.quota("dev", each)["metadata"]["managedFields"] and cluster.quota_writes(60) == []


def uncounted(cluster, part="model.h100"):
    return cluster.quota("dev", f"research.{part}")["metadata"]["annotations"].get(UNCOUNTED_REPORT)


@pytest.mark.parametrize("before", [research(None), research(enforcement="Warn")])
def test_pods_older_than_a_cap_count_from_the_write_that_brings_it_into_force(cluster, before):
    older = [pod("dev", {GPU: 3}, f"old-{each}", nodeName="h100") for each in range(3)]
    cluster.apply(*fleet(), *older, pod("dev", {GPU: 2}, "small", nodeName="l4"), before, seconds=10)
    cluster.api.put(research())
    first = next(
        each
        for each in cluster.quota_writes(10)
        if "gpuquota-research.model.h100" in str(each.body) and each.namespace == "dev"
    )
    assert first.body["metadata"]["annotations"][UNCOUNTED_REPORT] == f"{GPU_KEY}=9"
    h100 = cluster.status("research")["models"][0]
    assert (h100["used"], h100["room"], h100.get("uncounted")) == ("9", "0", None)

    cluster.api.remove("pods", "old-0", "dev")
    cluster.advance(1)
    assert uncounted(cluster) == f"{GPU_KEY}=6"
    for name in ("old-1", "old-2"):
        cluster.api.remove("pods", name, "dev")
    cluster.advance(1)
    assert uncounted(cluster) is None


def test_a_waiting_pod_that_is_older_than_a_cap_counts_once_it_is_bound(cluster):
    cluster.apply(*fleet(), pod("dev", {GPU: 3}, "waiting"), research())
    assert uncounted(cluster) is None
    cluster.api.edit("pods", "waiting", "dev", spec={"nodeName": "h100"})
    cluster.advance(1)
    assert uncounted(cluster) == f"{GPU_KEY}=3"


def test_an_older_claim_through_a_class_of_any_model_counts_by_its_pods_node(cluster):
    held = devices.claim("dev", "old", devices.request(devices.NVIDIA, 2))
    held["status"] = {"reservedFor": [{"resource": "pods", "name": "user"}]}
    cluster.apply(
        *labelled_dra_node("dra", H100),
        *devices.nvidia_classes(),
        class_of("big", H100),
        held,
        devices.claim_pod("dev", "user", "old", nodeName="dra"),
        research(),
        seconds=10,
    )
    assert uncounted(cluster, "claims.h100") == f"{CLASS_KEY}=2"


def test_a_cap_waits_until_the_pods_that_hold_its_model_can_be_seen(cluster):
    cluster.apply(*fleet(), research(None))
    cluster.api.fault = lambda call: ApiError(500, "down") if call.plural == "pods" else None
    cluster.apply(pod("dev", {GPU: 9}, "old", nodeName="h100"), seconds=1)
    cluster.apply(research(), seconds=20)
    assert cluster.quota("dev", "research.model.h100") is None and cluster.reason("research") != "Enforced"
    cluster.api.fault = lambda _: None
    cluster.advance(30)
    assert uncounted(cluster) == f"{GPU_KEY}=9"


def test_a_new_pool_label_reaches_the_quota(cluster):
    cluster.apply(*fleet(), research())
    cluster.apply(labelled(whole_node("h100", 64, H100), team="vision"))
    assert "team=vision" in cluster.quota("dev", "research")["metadata"]["annotations"]["gpuquota.dev/models"]


def test_pods_and_claims_share_a_cap_at_every_write_and_after_a_grant_ends(cluster):
    cluster.apply(*fleet(), research())
    cluster.use("dev", "research.model.h100", 5)
    reach = []

    def note(plural, _stored):
        sides = [
            (cluster.quota("dev", f"research.{part}"), part, key)
            for part, key in (("model.h100", GPU_KEY), ("claims.h100", CLASS_KEY))
        ]
        reach.append(
            sum(
                max(limit(cluster, part), int(each["status"].get("used", {}).get(key, 0)))
                for each, part, key in sides
                if each
            )
        )

    cluster.api.on_change.append(note)
    cluster.apply(dra_node("d", H100), class_of("big", H100))
    assert (limit(cluster, "model.h100"), limit(cluster, "claims.h100")) == (7, 1)
    assert cluster.reason("research") == "Enforced" and "gpuquota-class.big" in permits(cluster)
    assert cluster.quota("dev", "research.claims.h100")["status"]["hard"] == {CLASS_KEY: str(LIFTED)}

    refused = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": "e", "namespace": "dev"},
        "involvedObject": {"kind": "Pod", "name": "p"},
        "type": "Warning",
        "reason": "FailedResourceClaimCreation",
        "message": f"exceeded quota: gpuquota-research.claims.h100, requested: {CLASS_KEY}=3, "
        f"used: {CLASS_KEY}=0, limited: {CLASS_KEY}=1",
        "lastTimestamp": format_time(cluster.clock.now()),
    }
    cluster.apply(refused)
    assert (limit(cluster, "model.h100"), limit(cluster, "claims.h100")) == (5, 3)
    cluster.advance(120)
    assert max(reach) == 8 and cluster.quota_writes(60) == []

    spec = {"policy": "research", "model": "h100", "gpus": 8, "until": format_time(cluster.clock.now() + 600)}
    cluster.apply({"apiVersion": API_VERSION, "kind": "GPUGrant", "metadata": {"name": "g"}, "spec": spec})
    assert limit(cluster, "model.h100") + limit(cluster, "claims.h100") == 16
    assert max(limit(cluster, "model.h100", 700), 5) + limit(cluster, "claims.h100", 700) <= 8
