import json

import pytest
import yaml

from gpuquota.files.read import read_files
from gpuquota.model.names import class_key
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, mig
from gpuquota.sandbox.processes import wait_for
from tests.support.dumps import invoke

SMALL, LARGE, KEY = mig("1g.10gb"), mig("3g.40gb"), f"requests.{GPU}"


@pytest.fixture
def fleet(world):
    world.api.apply(objects.whole_node("a100", 4), objects.mig_node("mig", {"1g.10gb": 7}))


def live(world, *args, **options):
    return invoke(*args, "--kubeconfig", world.cluster.kubeconfig, **options)


def add_quota(world, manifest):
    world.api.apply(manifest)
    path = f"/api/v1/namespaces/{manifest['metadata']['namespace']}/resourcequotas/{manifest['metadata']['name']}"
    wait_for("the quota to sync", lambda: world.api.get(path)["status"].get("used"))
    return path


def run_pod(world, manifest):
    metadata = world.admit(manifest)["metadata"]
    path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
    wait_for("a node", lambda: world.api.get(path)["spec"].get("nodeName"))


def wait_event(world, namespace, reason, name):
    """The name may be the start of one."""

    def seen():
        events = world.api.items(f"/api/v1/namespaces/{namespace}/events", fieldSelector=f"reason={reason}")
        return any(each["involvedObject"]["name"].startswith(name) for each in events)

    wait_for(f"{reason} on {name}", seen)


def why(world, namespace, target, *flags, **options):
    """The cause, and its blockage. Only a better MIG layout may follow it."""
    done = live(world, "why", target, "-n", namespace, "-o", "json", *flags, **options)
    assert done.exit_code == 1, done.stdout + done.stderr
    (blockage,) = json.loads(done.stdout)["blockages"]
    cause, *others = blockage["causes"]
    assert [each["reason"] for each in others] in ([], ["LayoutMismatch"])
    return blockage | cause


def plan(world, policy):
    done = live(world, "plan", "-f", "-", "-o", "json", stdin=json.dumps(policy))
    assert done.stderr == ""
    return done.exit_code, json.loads(done.stdout)["policies"][0]


def dump(world, path, output="yaml"):
    kinds = "nodes,namespaces,resourcequotas,pods,replicasets,deployments,events,gpuquotapolicies,gpuclusterreports"
    path.write_text(world.cluster.kubectl("get", kinds, "-A", "-o", output))
    return path


def test_plan_foretells_what_the_operator_writes_and_changes_nothing(world, fleet, tmp_path):
    dev, prod = world.namespace({"tier": "gpu"}), world.namespace()
    run_pod(world, objects.pod(dev, {GPU: 3}))
    spec = {"gpus": 2, "namespaceSelector": {"matchLabels": {"tier": "gpu"}}}
    policy = objects.policy("research", prod, "not-yet", **spec)
    world.start_operator()

    code, planned = plan(world, policy)
    quotas = {each["namespace"]: each for each in planned["quotas"]}
    assert (code, {name: each["overBudget"] for name, each in quotas.items()}) == (
        1,
        {dev: True, prod: False},
    )
    assert world.quota(dev, "research") is None

    world.enforce("research", prod, "not-yet", **spec)
    foretold = {each["key"]: each["after"] for each in quotas[dev]["changes"] if each["field"] == "hard"}
    assert world.quota(dev, "research")["spec"]["hard"] == foretold
    assert plan(world, policy)[0] == 0

    files = ["-f", dump(world, tmp_path / "dump.yaml"), "-f", "-"]
    assert invoke("plan", *files, stdin=json.dumps(policy)).exit_code == 0
    narrower = invoke("plan", *files, stdin=json.dumps(objects.policy("research", prod, gpus=2)))
    assert (narrower.exit_code, "1 to delete, 1 unchanged" in narrower.stdout) == (1, True)


def test_plan_and_why_show_a_teams_total_and_allowances(world, fleet):
    dev, prod = world.namespace(), world.namespace()
    world.start_operator()
    world.enforce("team", dev, prod, sharedGPUs=3, guaranteedGPUs=1)
    run_pod(world, objects.pod(dev, {GPU: 1}))
    run_pod(world, objects.pod(prod, {GPU: 1}))
    world.api.apply(objects.job(prod, "pair", {GPU: 2}))
    wait_event(world, prod, "FailedCreate", "pair")

    code, planned = plan(world, objects.policy("team", dev, prod, sharedGPUs=3, guaranteedGPUs=1))
    assert (code, planned["team"]["used"]["compute"]) == (0, "2")
    assert all(each["allowance"] for each in planned["quotas"])
    answer = why(world, prod, "job/pair")
    assert (answer["reason"], answer["team"]["used"]["compute"]) == ("TeamBudgetSpent", "2")
    assert {each["namespace"] for each in answer["team"]["namespaces"]} == {dev, prod}


def test_after_import_and_apply_what_live_keys_refused_is_still_refused(world, fleet):
    plain, scoped, dead = world.namespace(), world.namespace(), world.namespace()
    world.api.apply(*devices.nvidia_classes())
    old = [
        add_quota(world, objects.quota(plain, "gpus", {KEY: 2, GPU: 1, class_key(devices.NVIDIA): 1})),
        add_quota(world, objects.quota(scoped, "gpus", {KEY: 1}, scopes=["Terminating"])),
        add_quota(world, objects.quota(dead, "gpus", {f"limits.{GPU}": 2, "pods": 9})),
    ]
    run_pod(world, objects.pod(plain, {GPU: 1}))
    probes = [
        *(objects.pod(plain, limits) for limits in ({GPU: 1}, {GPU: 2}, {SMALL: 7})),
        *(devices.claim(plain, "", devices.request(count=count)) for count in (1, 2)),
        devices.claim(plain, "", devices.request("mig.nvidia.com", 9)),
        *(objects.pod(scoped, {GPU: count}, activeDeadlineSeconds=60) for count in (1, 2)),
        objects.pod(scoped, {GPU: 4}),
        objects.pod(dead, {GPU: 2}),
        objects.pod(dead, {GPU: 3}),
    ]

    def statuses():
        paths = (path_of(each, named=False) for each in probes)
        return [
            world.api.request("POST", path, each, dryRun="All").status
            for path, each in zip(paths, probes, strict=True)
        ]

    before = [201, 403, 201, 201, 403, 201, 201, 403, 201, 201, 201]
    wait_for("the old quotas to bind", lambda: statuses() == before)

    done = live(world, "import")
    assert (done.exit_code, done.stderr) == (0, "")
    world.cluster.kubectl("apply", "-f", "-", stdin=done.stdout)
    world.start_operator()
    for policy in yaml.safe_load_all(done.stdout):
        world.wait_condition(policy["metadata"]["name"], "Enforced", "True")
    for path in old:
        world.api.delete(path)

    def only_policies_refuse():
        answer = world.api.dry_run(probes[1])
        return "exceeded quota: gpuquota-" in answer.message

    wait_for("the old quotas to go", only_policies_refuse)
    # The one difference: the dead key now binds.
    wait_for("the same answers", lambda: statuses() == [*before[:-1], 403])


def test_why_explains_real_refusals_by_keys_and_guards(world, fleet):
    ml, old = world.namespace(), world.namespace()
    world.api.apply(*devices.nvidia_classes(), devices.resource_slice("a100", devices.whole_gpus(2)))
    add_quota(world, objects.quota(old, "gpus", {KEY: 0}))
    world.start_operator()
    world.enforce("research", ml, gpus=1)
    run_pod(world, objects.pod(ml, {SMALL: 3}, "notebook"))
    world.api.apply(
        objects.deployment(ml, "serve", {GPU: 1}, 2),
        objects.job(ml, "novel", {LARGE: 1}),
        objects.job(old, "train", {GPU: 1}),
        devices.claim_template(ml, "one"),
        devices.claim_pod(ml, "claims", template="one"),
    )
    for namespace, name in ((ml, "serve"), (ml, "novel"), (old, "train")):
        wait_event(world, namespace, "FailedCreate", name)
    wait_event(world, ml, "FailedResourceClaimCreation", "claims")

    serve = why(world, ml, "deploy/serve")
    assert (serve["reason"], serve["wouldFit"]) == ("OverBudget", {SMALL: 4})
    assert [each["object"] for each in serve["holders"]] == ["Pod/notebook"]
    assert "exceeded GPU budget" in serve["reported"] and serve["seconds"] >= 0
    claims = why(world, ml, "pod/claims")
    assert (claims["reason"], "exceeded GPU budget" in claims["reported"]) == ("OverBudget", True)
    assert why(world, ml, "job/novel")["reason"] == "NoKey"
    assert why(world, old, "job/train")["reason"] == "OverLimit"

    # What would fit is exactly what the API server takes.
    for count, code in ((4, 0), (5, 1)):
        pod = objects.pod(ml, {SMALL: count}, "new")
        done = live(world, "why", "pod/new", "-f", "-", "--against", "cluster", stdin=json.dumps(pod))
        admitted = world.api.dry_run(pod).ok
        assert (done.exit_code, admitted) == (code, not code)

    # The events alone are enough, in either of Kubernetes' two forms.
    for events in ("events", "events.events.k8s.io"):
        text = world.cluster.kubectl("get", f"deployments,jobs,{events}", "-A", "-o", "json")
        for target, reason in (
            ("deploy/serve", "OverBudget"),
            ("job/novel", "NoKey"),
            ("job/train", "OverLimit"),
        ):
            assert f"{reason}: " in invoke("why", target, "-f", "-", stdin=text).stdout


def test_why_explains_what_the_real_scheduler_leaves_pending(world, fleet):
    ml, web = world.namespace(), world.namespace()
    taints = {"spec": {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}}
    world.api.apply(objects.mig_node("kept", {"2g.20gb": 3}) | taints)
    run_pod(world, objects.pod(web, {GPU: 4}))
    run_pod(world, objects.pod(ml, {SMALL: 3}, "fine"))
    waiting = {
        "NotOffered": objects.pod(ml, {LARGE: 1}, "profile"),
        "AllAllocated": objects.pod(ml, {GPU: 1}, "full"),
        "Tainted": objects.pod(ml, {mig("2g.20gb"): 1}, "intolerant"),
        "NoNodeMatches": objects.pod(ml, {SMALL: 1}, "picky", nodeSelector={"zone": "mars"}),
        "NotTheGPUs": objects.pod(ml, {SMALL: 1, "cpu": 5000}, "hungry"),
    }
    world.api.apply(*waiting.values())
    answers = {}
    for reason, pod in waiting.items():
        wait_event(world, ml, "FailedScheduling", pod["metadata"]["name"])
        answers[reason] = why(world, ml, f"pod/{pod['metadata']['name']}")
    assert [each["reason"] for each in answers.values()] == list(waiting)
    assert answers["NotOffered"]["free"] == {SMALL: 4, mig("2g.20gb"): 3}
    assert answers["AllAllocated"]["holders"][0]["object"] == f"Namespace/{web}"
    assert live(world, "why", "pod/fine", "-A").exit_code == 0


def test_why_explains_claims_that_the_real_scheduler_cannot_allocate(world, fleet):
    ml = world.namespace()
    cards, counters = devices.partitionable_a100()
    sick = devices.device("gpu-0", taints=[devices.taint()])
    world.cluster.publish(
        *devices.nvidia_classes(),
        devices.device_class(devices.EXAMPLE),
        devices.resource_slice("a100", cards, counters),
        devices.resource_slice("mig", [sick], driver=devices.EXAMPLE),
    )

    def profile(name):
        return devices.request("mig.nvidia.com", 1, devices.selects(devices.NVIDIA, profile=name))

    world.api.apply(devices.claim(ml, "first", profile("4g.40gb")))
    run_pod(world, devices.claim_pod(ml, "first"))
    waiting = {
        "AllAllocated": profile("4g.40gb"),
        "CountersExhausted": devices.request(),
        "Tainted": devices.request(devices.EXAMPLE),
        "NoDeviceMatches": profile("9g.90gb"),
    }
    for number, (reason, request) in enumerate(waiting.items()):
        world.api.apply(devices.claim(ml, f"c{number}", request), devices.claim_pod(ml, f"c{number}"))
        wait_event(world, ml, "FailedScheduling", f"c{number}")
        assert why(world, ml, f"{'claim' if number % 2 else 'pod'}/c{number}")["reason"] == reason
    world.api.apply(devices.claim_pod(ml, "orphan", template="gone"))
    assert why(world, ml, "pod/orphan")["reason"] == "NoSuchClaim"


def test_why_explains_a_quota_that_refuses_the_schedulers_own_claim(world):
    ml = world.namespace()
    world.api.apply(
        objects.node("dra"),
        devices.device_class(devices.NVIDIA, extended_resource=GPU),
        devices.resource_slice("dra", devices.whole_gpus(2)),
    )
    add_quota(world, objects.quota(ml, "claims", {class_key(devices.NVIDIA): 0}))
    world.api.apply(objects.pod(ml, {GPU: 1}, "served"))
    wait_event(world, ml, "FailedScheduling", "served")
    assert why(world, ml, "pod/served")["reason"] == "OverLimit"


def test_why_works_with_one_namespaces_rights_and_says_what_it_cannot_see(world, fleet):
    ml = world.namespace()
    add_quota(world, objects.quota(ml, "gpus", {KEY: 1}))
    world.cluster.kubectl(
        "create", "rolebinding", "view", "-n", ml, "--clusterrole=view", f"--serviceaccount={ml}:default"
    )
    kubeconfig = world.cluster.write_kubeconfig("viewer", world.cluster.token_for(ml, "default"))
    config = json.loads(kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = ml
    kubeconfig.write_text(json.dumps(config))
    world.api.apply(objects.job(ml, "train", {GPU: 2}), objects.pod(ml, {LARGE: 1}, "waits"))
    wait_event(world, ml, "FailedCreate", "train")
    wait_event(world, ml, "FailedScheduling", "waits")

    assert "OverLimit: " in invoke("why", "job/train", "--kubeconfig", kubeconfig).stdout
    done = invoke("why", "pod/waits", "--kubeconfig", kubeconfig)
    assert (done.exit_code, "Unknown: " in done.stdout, "Free:" in done.stdout) == (1, True, False)
    assert "Node" in done.stdout.partition("Not checked")[2] and done.stderr == ""


def test_kubectls_yaml_and_json_dumps_give_the_same_objects(world, fleet, tmp_path):
    ml = world.namespace()
    run_pod(world, objects.pod(ml, {GPU: 1, "memory": "1Gi"}))
    as_yaml, as_json = (read_files([str(dump(world, tmp_path / each, each))]) for each in ("yaml", "json"))
    assert as_yaml.problems == as_json.problems == ()
    assert [each.spec for each in as_yaml.pods] == [each.spec for each in as_json.pods] != []
    assert [each.hardware for each in as_yaml.nodes] == [each.hardware for each in as_json.nodes]
