"""What a namespace's other quotas were charged for refused pods."""

import pytest

from gpuquota.cluster.client import ApiError
from gpuquota.sandbox.devices import NVIDIA, claim, request
from gpuquota.sandbox.objects import GPU, container, pod, policy, quota

CLAIMS = f"{NVIDIA}.deviceclass.resource.k8s.io/devices"
STORAGE = "requests.fast.storageclass.storage.k8s.io/requests.storage"


def charged(cluster, used, namespace="dev", **spec):
    cluster.apply(policy("p", "dev", gpus=4), quota(namespace, "other", dict.fromkeys(used, 1000), **spec))
    charge(cluster, used, namespace)


def charge(cluster, used, namespace="dev"):
    cluster.api.edit(
        "resourcequotas", "other", namespace, status={"used": {key: str(n) for key, n in used.items()}}
    )


def use(cluster, namespace="dev"):
    stored = cluster.leader.store.snapshot([namespace]).quotas
    return next(each.used for each in stored if each.meta.name == "other")


def test_each_key_of_pods_and_claims_is_lowered_to_kubernetes_count_and_no_other_is_touched(cluster):
    sized = container(resources={"requests": {"cpu": 1, "memory": 5}, "limits": {"cpu": 2}})
    sidecar = container({"cpu": 1, "hugepages-2Mi": 4}, "side", restartPolicy="Always")
    finished = pod("dev", {"cpu": 50}, "finished") | {"status": {"phase": "Succeeded"}}
    cluster.apply(
        pod(
            "dev",
            name="plain",
            containers=[sized],
            initContainers=[sidecar],
            overhead={"cpu": 1, "memory": 1},
        ),
        pod("dev", {GPU: 1, "cpu": 4}, "gpu"),
        finished,
        claim("dev", "devices", request(NVIDIA, 2)),
    )
    true = {"pods": 2, "count/pods": 3, "cpu": 7, "requests.cpu": 7, "limits.cpu": 8, "requests.memory": 6}
    true |= {"limits.memory": 0, "hugepages-2Mi": 4, f"requests.{GPU}": 1, CLAIMS: 2}
    true |= {"count/resourceclaims.resource.k8s.io": 1}
    others = dict.fromkeys(("count/configmaps", "requests.storage", STORAGE, "services"), 99)
    charged(cluster, dict.fromkeys(true, 99) | others)
    (write,) = (each for each in cluster.quota_writes(10) if each.name == "other")
    assert use(cluster) == true | others
    assert write.to_status and write.body["status"].keys() == {"used"} and "spec" not in write.body


def test_use_is_never_raised(cluster):
    cluster.apply(pod("dev", {"cpu": 8, "memory": 1}, "large"))
    charged(cluster, {"requests.cpu": 3, "requests.memory": 3})
    cluster.advance(10)
    assert use(cluster) == {"requests.cpu": 3, "requests.memory": 1}


def test_a_pod_that_is_being_made_smaller_counts_at_its_old_size(cluster):
    state = {"name": "main", "resources": {"requests": {"cpu": 6}, "limits": {"cpu": 7}}}
    cluster.apply(pod("dev", {"cpu": 1}, "resized") | {"status": {"containerStatuses": [state]}})
    charged(cluster, {"requests.cpu": 20, "limits.cpu": 20})
    cluster.advance(10)
    assert use(cluster) == {"requests.cpu": 6, "limits.cpu": 7}


def test_a_scoped_quota_counts_only_its_pods(cluster):
    cluster.apply(pod("dev", {"cpu": 1}, "job", activeDeadlineSeconds=60), pod("dev", {"cpu": 8}, "service"))
    charged(cluster, {"requests.cpu": 20}, scopes=["Terminating"])
    cluster.advance(10)
    assert use(cluster) == {"requests.cpu": 1}


def test_nothing_is_lowered_until_pods_have_not_been_charged_for_five_seconds(cluster):
    charged(cluster, {"requests.cpu": 1, "count/configmaps": 1})
    for count in range(2, 8):
        cluster.advance(4)
        assert use(cluster)["requests.cpu"] == count - 1
        charge(cluster, {"requests.cpu": count})
    for count in range(2, 14):
        cluster.advance(0.5)
        charge(cluster, {"count/configmaps": count})
    assert use(cluster)["requests.cpu"] == 0


def test_a_charge_during_the_list_is_kept(cluster):
    def charge_once(call):
        if call.plural == "pods" and call.namespace:
            cluster.api.fault = lambda _: None
            charge(cluster, {"requests.cpu": 9})

    charged(cluster, {"requests.cpu": 5})
    cluster.api.fault = charge_once
    cluster.advance(8)
    assert use(cluster) == {"requests.cpu": 9}


@pytest.mark.parametrize("fault", ["unreadable", "unlisted", "no policy"])
def test_nothing_is_lowered_without_a_whole_list_or_outside_a_policy(cluster, fault):
    namespace = "prod" if fault == "no policy" else "dev"
    if fault == "unreadable":
        cluster.apply(pod("dev", {"cpu": "many"}, "odd"))
    if fault == "unlisted":
        cluster.api.fault = lambda call: (
            ApiError(500, "no") if call.plural == "pods" and call.namespace else None
        )
    charged(cluster, {"requests.cpu": 5}, namespace)
    cluster.advance(60)
    assert use(cluster, namespace) == {"requests.cpu": 5}
