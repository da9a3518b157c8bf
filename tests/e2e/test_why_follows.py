"""`why` against a real API server's admission, real controllers, and kinds that it has never heard of."""

import json
import shlex

from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU
from gpuquota.sandbox.processes import wait_for
from tests.e2e.test_custom_kinds import serve
from tests.support.admission_cases import CASES, limit_range
from tests.support.cli import gpuquota
from tests.support.custom_kinds import custom
from tests.support.people import viewer


def test_why_admits_exactly_what_the_api_server_admits(world):
    world.api.apply(objects.whole_node("whole"))
    for hard, entry, limits, spec, words in CASES:
        namespace = world.namespace()
        if entry:
            world.api.create(limit_range(namespace, entry))
        if hard:
            world.plain_quota(namespace, "all", hard)
        pod = objects.pod(namespace, limits, "new", **spec)
        wait_for(
            f"the verdict on {pod}", lambda pod=pod, words=words: world.api.dry_run(pod).ok == (not words)
        )
        done = world.cli(
            "why", "pod/new", "-f", "-", "--against", "cluster", "-n", namespace, stdin=json.dumps(pod)
        )
        assert done.returncode == bool(words), done.stdout + done.stderr


def test_a_tenant_is_told_of_a_cpu_quota_and_the_printed_command_is_one_that_works(world):
    ml = world.namespace()
    world.api.apply(objects.whole_node("whole"))
    world.plain_quota(ml, "cpu", {"cpu": 1})
    world.api.apply(objects.deployment(ml, "serve", {GPU: 1, "cpu": 2}, 1))
    tenant = viewer(world, ml)
    wait_for("the refusal", lambda: "exceeded quota" in tenant("why", "deploy/serve").stdout)
    assert "2 towards cpu" in tenant("why", "deploy/serve").stdout

    # A dump from before the limit was lifted stands for a ReplicaSet that has yet to try again.
    dump = json.loads(world.cluster.kubectl("get", "deploy,rs,quota,events", "-n", ml, "-o", "json"))
    for each in (each for each in dump["items"] if each["kind"] == "ResourceQuota"):
        each["spec"]["hard"] = each["status"]["hard"] = {"cpu": "9"}
    answer = json.loads(
        gpuquota("why", "deploy/serve", "-f", "-", "-o", "json", stdin=json.dumps(dump)).stdout
    )
    assert "annotated" in world.cluster.kubectl(
        *shlex.split(answer["blockages"][0]["causes"][0]["command"])[1:]
    )

    small = json.dumps(objects.pod(ml, {GPU: 1, "cpu": 1}, "new"))
    done = tenant("why", "pod/new", "-f", "-", "--against", "cluster", stdin=small)
    assert (done.returncode, "Node" in done.stdout.partition("Not checked")[2]) == (0, True)


def test_any_kind_is_looked_up_and_followed_and_a_kind_that_may_not_be_read_is_named(new_cluster):
    with new_cluster() as cluster:
        cluster.add_namespace("ml")
        cluster.api.apply(objects.whole_node("whole"))
        template = {"template": {"spec": objects.pod("ml", {GPU: 3})["spec"]}}
        serve(cluster, custom("batch.example.io/v1", "Job", "train", "ml", spec={"tasks": [template]}))
        serve(cluster, custom("queues.example.io/v1", "Queue", "q", spec={"capability": {GPU: 4}}))
        uid = cluster.api.get("/apis/batch.example.io/v1/namespaces/ml/jobs/train")["metadata"]["uid"]
        spec = {"queue": "q", "minResources": {GPU: 6}}
        group = custom(
            "queues.example.io/v1", "PodGroup", "gang", "ml", spec=spec, status={"phase": "Pending"}
        )
        owner = {"apiVersion": "batch.example.io/v1", "kind": "Job", "name": "train", "uid": uid}
        group["metadata"]["ownerReferences"] = [owner]
        serve(cluster, group)

        def why(target, kubeconfig=cluster.kubeconfig):
            done = gpuquota("why", target, "-n", "ml", "--kubeconfig", kubeconfig)
            return done.returncode, " ".join((done.stdout + done.stderr).split())

        wait_for("the queue's cap", lambda: "Queue/q allows 4" in why("job/train")[1])
        assert why("jobs.batch.example.io/train")[0] == 1

        cluster.kubectl(
            "create", "rolebinding", "view", "-n", "ml", "--clusterrole=view", "--serviceaccount=ml:default"
        )
        tenant = cluster.write_kubeconfig("tenant", cluster.token_for("ml", "default"))
        cluster.api.create(objects.pod("ml", {GPU: 9}, "large"))
        wait_for("the tenant's rights", lambda: why("pod/large", tenant)[0] == 1)
        assert "podgroups" in why("pod/large", tenant)[1].partition("Not checked")[2]
        assert "podgroups could not be listed" in why("podgroup/gang", tenant)[1]
