from concurrent.futures import ThreadPoolExecutor

import yaml

from gpuquota.sandbox.objects import GPU, job, policy, whole_node
from gpuquota.sandbox.operator import install
from tests.e2e.test_custom_kinds import serve
from tests.support.custom_kinds import custom
from tests.support.world import POLICIES

KUEUE = "kueue.x-k8s.io/v1beta2"


def test_the_queues_match_the_budget_until_it_is_lowered(empty, reader):
    kinds = {"ResourceFlavor": "", "ClusterQueue": "", "LocalQueue": "default"}
    with ThreadPoolExecutor() as pool:  # the API server holds up the first object of a new kind
        list(
            pool.map(
                lambda kind: serve(empty.cluster, custom(KUEUE, kind, "other", kinds[kind], spec={})), kinds
            )
        )
    install(empty.cluster)
    batch = reader.namespace("batch")
    empty.api.apply(whole_node("whole"), policy("batch", batch, gpus=8))
    empty.start_operator()
    empty.wait_condition("batch", "Enforced", "True")

    reader.follow("1. Teach Kueue the weights", as_shown=True)
    configuration = empty.cli("kueue", "--only=configuration").stdout
    assert yaml.safe_load(configuration)["kind"] == "Configuration"
    data = {"controller_manager_config.yaml": configuration}
    empty.api.create(custom("v1", "ConfigMap", "kueue-manager-config", "default", data=data))
    assert "clusterqueue.kueue.x-k8s.io/gpuquota-batch created" in reader.follow("2. Create the queues")

    queued = job(batch, "train", {GPU: 6}, suspend=True)
    queued["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "gpuquota"}
    empty.api.create(queued)
    assert "Suspended" in reader.follow("3. Queue the Jobs", fails=True)

    assert "KueueMismatch" not in reader.follow("4. Keep the two in step")
    empty.api.patch(f"{POLICIES}/batch", {"spec": {"gpus": 6}})
    reader.follow("4. Keep the two in step", until="KueueMismatch")
