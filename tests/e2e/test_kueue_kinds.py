"""The commands read Kueue's kinds from a real API server. Kueue itself does not run."""

import json

import yaml

from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU
from gpuquota.sandbox.operator import install
from tests.e2e.test_custom_kinds import serve
from tests.support.cli import gpuquota
from tests.support.custom_kinds import custom

KUEUE = "kueue.x-k8s.io/v1beta2"


def test_kueue_audit_and_why_read_queues_workloads_and_the_configuration(new_cluster):
    with new_cluster() as cluster:

        def run(*args):
            return gpuquota(*args, "--kubeconfig", cluster.kubeconfig)

        def audit():
            report = json.loads(run("audit", "-n", "ml", "-o", "json").stdout)
            return [each["message"] for each in report["findings"] if each["code"] == "KueueMismatch"], report

        install(cluster)
        cluster.add_namespace("ml")
        cluster.api.apply(objects.whole_node("whole"), objects.policy("p", "ml", "absent", gpus=12))
        cluster.api.create(objects.quota("ml", "gpus", {f"requests.{GPU}": 8}))

        printed = run("kueue")
        *queues, configuration = yaml.safe_load_all(printed.stdout)
        assert "no queue is printed for absent" in printed.stderr
        for each in queues:
            serve(cluster, each)
        found, report = audit()
        assert found == [] and "takes Kueue's configuration" in str(report["unchecked"])

        data = {"controller_manager_config.yaml": yaml.safe_dump(configuration)}
        cluster.api.create(custom("v1", "ConfigMap", "kueue-manager-config", "default", data=data))
        [message], _ = audit()
        assert f"would admit 12 {GPU} in ml, and ResourceQuota/gpus allows 8" in message

        job = cluster.api.create(objects.job("ml", "train", {GPU: 1}, suspend=True))
        spec = {"queueName": "misspelt", "podSets": [{"template": job["spec"]["template"]}]}
        workload = custom(KUEUE, "Workload", "w", "ml", spec=spec)
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": job["metadata"]["uid"]}
        workload["metadata"]["ownerReferences"] = [owner]
        serve(cluster, workload)
        for subject in ("job/train", "workload/w"):
            answer = run("why", subject, "-n", "ml", "-o", "json")
            assert answer.returncode == 1 and "LocalQueue misspelt, which does not exist" in answer.stdout
