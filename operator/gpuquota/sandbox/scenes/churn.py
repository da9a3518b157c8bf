"""Creates that race with deletes get past a plain quota, and not past a policy."""

from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.narrator import Stage
from gpuquota.sandbox.objects import GPU
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.traffic import churning, holdings

LIMIT = 8
CREATES = 100


def play(stage: Stage) -> None:
    cluster, api = stage.cluster, stage.cluster.api
    stage.scene(f"The same churn under a plain quota of {LIMIT} GPUs, and under a policy")
    plain = api.create(
        objects.quota(cluster.add_namespace("churn-plain"), "gpus", {f"requests.{GPU}": LIMIT})
    )
    policy = api.create(objects.policy("churn", cluster.add_namespace("churn-policy"), gpus=LIMIT))
    wait_for("the quota to sync", lambda: api.get(path_of(plain))["status"].get("hard"))
    cluster.kubectl("wait", "--for=condition=Ready", "gpuquotapolicy/churn")
    _churn(stage, "churn-plain", "Plain quota")
    _churn(stage, "churn-policy", "Policy")
    for each in (plain, policy):
        api.delete(path_of(each))


def _churn(stage: Stage, namespace: str, title: str) -> None:
    api = stage.cluster.api
    # No node has this label, so the pods take no GPU from another scene.
    one_card = objects.pod(namespace, {GPU: 1}, nodeSelector={"demo": "none"})
    with (
        holdings(api, namespace, lambda _: 1) as held,
        churning(api, lambda: one_card, clients=8, kept=LIMIT // 2) as created,
    ):
        wait_for("the churn", lambda: len(created) >= CREATES)
    api.delete(f"/api/v1/namespaces/{namespace}/pods")
    stage.say(
        f"{title}: {held.over(LIMIT)} of {len(created)} creates landed over the limit; the most held was {held.peak}."
    )
