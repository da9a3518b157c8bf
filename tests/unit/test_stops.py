"""How each kind is stopped and restored, on the API server in memory and under the real guard."""

import pytest

from gpuquota.api.stops import Way
from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError
from gpuquota.cluster.stopper import Stopper
from gpuquota.guards.reclaim import stop_guard
from gpuquota.model.devices import Claim, Consumer
from gpuquota.model.meta import Meta
from gpuquota.reclaim.stops import KUEUE_WORKLOAD, SWITCHES, Changed, LeftAlone, Protected, left_alone
from gpuquota.sandbox import objects
from tests.support.cel import Guard
from tests.support.fake_api import FakeApi, merged
from tests.support.virtual_time import VirtualLoop

GUARD = Guard(stop_guard("operator")[0])
QUEUED = {"labels": {"kueue.x-k8s.io/queue-name": "main"}}


class Namespace:
    def __init__(self):
        self.loop = VirtualLoop()
        self.api = FakeApi(self.loop.clock)
        self.api.webhook = self._guard
        self.stopper = Stopper(self.api)

    def _guard(self, new):
        if refusal := GUARD.refusal(new, old=self._dated(self.read(new)), user="operator"):
            raise ApiError(403, refusal)

    @staticmethod
    def _dated(old):
        return merged(old, {"metadata": {"creationTimestamp": "2027-01-01T00:00:00Z"}})

    def add(self, kind, owner=None, name="work", controller=True, **fields):
        """`kind` is like apps/v1/Deployment."""
        api_version, _, kind = kind.rpartition("/")
        metadata = {"name": name, "namespace": "ml"}
        if owner:
            link = {key: (owner | owner["metadata"])[key] for key in ("apiVersion", "kind", "name", "uid")}
            metadata["ownerReferences"] = [link | {"controller": controller}]
        manifest = merged({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": {}}, fields)
        self.api.put(manifest)
        return self.read(manifest)

    def pod(self, owner=None, name="pod", gpus=1, **fields):
        spec = objects.pod("ml", {objects.GPU: gpus} if gpus else {})["spec"]
        record = kinds.POD.parse(self.add("v1/Pod", owner, name, spec=spec, **fields))
        return record and record.meta

    def read(self, manifest):
        return self.api.stored(f"{manifest['kind'].lower()}s", manifest["metadata"]["name"], "ml")

    def edit(self, manifest, **patch):
        self.api.edit(f"{manifest['kind'].lower()}s", manifest["metadata"]["name"], "ml", **patch)

    def prepare(self, *pods):
        return self.loop.run_until_complete(self.stopper.prepare(pods))

    def do(self, verb, stop):
        return self.loop.run_until_complete(getattr(self.stopper, verb)("ml", stop))

    def writes(self):
        return [each for each in self.api.calls if each.method != "GET"]


@pytest.fixture
def ml():
    namespace = Namespace()
    yield namespace
    namespace.loop.close()


def written(stored):
    return stored["spec"], stored["metadata"].get("annotations") or {}


@pytest.mark.parametrize(("group", "kind"), [each for each in SWITCHES if each != KUEUE_WORKLOAD])
def test_every_kind_is_stopped_once_and_restored_exactly(ml, group, kind):
    spec = {"replicas": 3, "runPolicy": {"backoffLimit": 1}, "shutdownAfterJobFinishes": True}
    top = ml.add(f"{group}/v1/{kind}".lstrip("/"), spec=spec)
    stop = ml.prepare(ml.pod(top))
    assert not ml.writes()
    for _ in range(2):
        ml.do("stop", stop)
    assert written(ml.read(top)) != written(top)
    assert ml.do("reverted", stop) == ""
    for _ in range(2):
        assert ml.do("restore", stop) == ""
    assert written(ml.read(top)) == written(top)
    assert [each.body["metadata"]["uid"] for each in ml.writes()] == [top["metadata"]["uid"]] * 2


KNATIVE = [f"serving.knative.dev/v1/{each}" for each in ("Service", "Configuration", "Revision")]


@pytest.mark.parametrize(
    ("chain", "spec", "stopped"),
    [
        (
            ["kubeflow.org/v1/Notebook", "apps/v1/StatefulSet"],
            {},
            ({}, {"kubeflow-resource-stopped": "true"}),
        ),
        (
            [
                "serving.kserve.io/v1beta1/InferenceService",
                *KNATIVE,
                "apps/v1/Deployment",
                "apps/v1/ReplicaSet",
            ],
            {},
            ({}, {"serving.kserve.io/stop": "true"}),
        ),
        *(
            (["kubevirt.io/v1/VirtualMachine", "kubevirt.io/v1/VirtualMachineInstance"], spec, (halted, {}))
            for spec, halted in (
                ({"runStrategy": "RerunOnFailure"}, {"runStrategy": "Halted"}),
                ({"running": True}, {"running": False}),
            )
        ),
    ],
)
def test_only_the_top_owner_is_changed(ml, chain, spec, stopped):
    top = owner = ml.add(chain[0], spec=spec)
    for kind in chain[1:]:
        owner = ml.add(kind, owner)
    stop = ml.prepare(ml.pod(owner))
    ml.do("stop", stop)
    assert written(ml.read(top)) == stopped
    assert len(ml.writes()) == 1
    ml.do("restore", stop)
    assert written(ml.read(top)) == written(top)


def test_a_job_under_kueue_is_deactivated_and_not_suspended(ml):
    job = ml.add("batch/v1/Job", metadata=QUEUED)
    pod = ml.pod(job)
    with pytest.raises(LeftAlone, match="has a queue, but no Workload"):
        ml.prepare(pod)
    workload = ml.add("kueue.x-k8s.io/v1beta2/Workload", job, spec={"active": True})
    stop = ml.prepare(pod)
    ml.do("stop", stop)
    assert (stop.way, ml.read(workload)["spec"], ml.read(job)) == (Way.DEACTIVATE, {"active": False}, job)


def test_a_cron_job_that_its_owner_suspended_stays_so_after_undo(ml):
    cron_job = ml.add("batch/v1/CronJob", spec={"suspend": True})
    stop = ml.prepare(ml.pod(job := ml.add("batch/v1/Job", cron_job)))
    ml.do("stop", stop)
    assert ml.read(job)["spec"] == {"suspend": True}
    ml.do("restore", stop)
    assert (ml.read(cron_job)["spec"], ml.read(job)["spec"]) == ({"suspend": True}, {})


def test_a_stop_that_is_refused_halfway_is_taken_back(ml):
    cron_job = ml.add("batch/v1/CronJob", spec={"suspend": False})
    stop = ml.prepare(ml.pod(ml.add("batch/v1/Job", cron_job)))
    ml.api.fault = lambda call: (call.plural, call.method) == ("jobs", "PATCH") and ApiError(403, "no")
    with pytest.raises(ApiError):
        ml.do("stop", stop)
    assert ml.read(cron_job)["spec"] == {"suspend": False}


def test_a_workload_that_is_scaled_just_before_the_write_is_not_stopped(ml):
    top = ml.add("apps/v1/StatefulSet", spec={"replicas": 1})
    stop = ml.prepare(ml.pod(top))
    ml.api.fault = lambda call: call.method == "PATCH" and ml.edit(top, spec={"replicas": 4})
    with pytest.raises(Changed, match="set to 4"):
        ml.do("stop", stop)
    assert ml.read(top)["spec"] == {"replicas": 4}


@pytest.mark.parametrize(
    ("kind", "spec", "why"),
    [
        ("apps/v1/DaemonSet", {}, "serves every node"),
        ("example.org/v1/Deployment", {"replicas": 1}, "knows no way"),
        ("apps/v1?watch=1/Deployment", {"replicas": 1}, "knows no way"),
        ("kubevirt.io/v1/VirtualMachineInstance", {}, "knows no way"),
        ("kueue.x-k8s.io/v1beta1/Workload", {}, "knows no way"),
        ("ray.io/v1/RayJob", {}, "shutdownAfterJobFinishes"),
        ("apps/v1/Deployment", {"replicas": 0}, "stopped already"),
        (
            "apps/v1/StatefulSet",
            {"replicas": 1, "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}},
            "deletes its volumes",
        ),
    ],
)
def test_what_has_no_safe_way_back_is_left_alone(ml, kind, spec, why):
    owner = {"kind": kind.rpartition("/")[2], "apiVersion": kind.rpartition("/")[0]}
    top = ml.add(kind.replace("?watch=1", ""), spec=spec) | owner
    with pytest.raises(LeftAlone, match=why):
        ml.prepare(ml.pod(top))


def test_a_doubtful_owner_is_left_alone(ml):
    job = ml.add("batch/v1/Job")
    with pytest.raises(LeftAlone, match="without controlling it"):
        ml.prepare(ml.pod(job, controller=False))
    with pytest.raises(LeftAlone, match="Job/work is gone"):
        ml.prepare(ml.pod(merged(job, {"metadata": {"uid": "an earlier one"}})))
    with pytest.raises(LeftAlone, match="different owners"):
        ml.prepare(ml.pod(job), ml.pod(name="bare"))
    with pytest.raises(LeftAlone):
        ml.prepare(ml.pod(ml.add("batch/v1/Job", owner=job)))  # it now owns itself


def test_a_reservation_and_a_shared_claim_are_left_alone():
    pods = [Meta("Pod", "a", "ml"), Meta("Pod", "b", "ml")]

    def claim(*users, namespace="ml"):
        consumers = tuple(Consumer("pods", each) for each in users)
        return Claim(Meta("ResourceClaim", "gpu", namespace), consumers=consumers)

    assert "reserves a card" in left_alone("kai-resource-reservation", (), pods)
    assert "also used by c" in left_alone("ml", (), pods, [claim("a", "c")])
    assert left_alone("ml", (), pods, [claim("a", "b"), claim("c"), claim("a", "c", namespace="other")]) == ""


READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
UNREADY = {"phase": "Running"}


@pytest.mark.parametrize(
    ("pods", "spec", "status", "is_protected"),
    [
        (READY, {}, {"disruptionsAllowed": 2}, False),
        (READY, {}, {"disruptionsAllowed": 1}, True),  # the launcher has no GPU, and would go too
        (READY, {}, {"disruptionsAllowed": 2, "observedGeneration": 0}, True),
        (READY, {"selector": {"matchLabels": {"app": "other"}}}, {}, False),
        (READY, {"selector": None}, {}, False),
        ({"phase": "Pending"}, {}, {}, False),
        (UNREADY, {}, {"currentHealthy": 0, "desiredHealthy": 1}, True),
        (UNREADY, {}, {"currentHealthy": 1, "desiredHealthy": 1}, False),
        (UNREADY, {"unhealthyPodEvictionPolicy": "AlwaysAllow"}, {}, False),
    ],
)
def test_a_disruption_budget_is_asked_about_all_of_the_workloads_pods(ml, pods, spec, status, is_protected):
    job = ml.add("batch/v1/Job")
    worker = ml.pod(job, status=pods)
    ml.pod(job, "launcher", gpus=0, status=pods)
    ml.pod(name="stranger", status=READY)
    status = {"observedGeneration": 1} | status
    ml.add("policy/v1/PodDisruptionBudget", spec={"selector": {}} | spec, status=status)
    if is_protected:
        with pytest.raises(Protected, match="PodDisruptionBudget/work"):
            ml.prepare(worker)
    else:
        assert ml.prepare(worker).way is Way.SUSPEND


@pytest.mark.parametrize(
    ("kind", "change", "field"),
    [
        (
            "PyTorchJob",
            {"spec": {"runPolicy": {"suspend": True, "backoffLimit": 9}}},
            "spec.runPolicy.backoffLimit",
        ),
        ("PyTorchJob", {"spec": {"suspend": True}}, "spec.suspend"),
        ("Notebook", {"metadata": {"labels": {"a": "b"}}}, "metadata.labels"),
        ("Notebook", {"metadata": {"annotations": {"kept": None}}}, "metadata.annotations.kept"),
        ("Notebook", {"spec": None}, "spec.template"),
        ("Notebook", {"status": {"ready": 1}}, "status"),
        ("VirtualMachine", {"spec": {"runStrategy": "Always"}}, "spec.runStrategy"),
    ],
)
def test_the_guard_refuses_any_other_change_of_a_custom_kind(kind, change, field):
    metadata = {"creationTimestamp": "2027-01-01T00:00:00Z", "annotations": {"kept": "1"}}
    old = {"kind": kind, "metadata": metadata, "spec": {"template": {"image": "a"}}}
    assert f"would change {field}." in GUARD.refusal(merged(old, change), old=old, user="operator")
    assert GUARD.refusal(merged(old, change), old=old, user="someone") == ""
