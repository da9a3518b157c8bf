"""`plan` judges idleFor on a real Prometheus. No cluster is needed."""

import json
import time
from unittest import mock

from gpuquota.model.meta import format_time
from gpuquota.sandbox import objects
from gpuquota.sandbox.exporter import SimulatedDevice, samples_of
from gpuquota.sandbox.prometheus import prometheus
from tests.support.dumps import NOW, invoke, running, stored


def test_plan_lists_a_pod_that_was_measured_idle_and_no_other():
    now = int(time.time())
    began = now - 2 * 3600
    pods = [
        stored(running("dev", name, {objects.GPU: 1}), age=NOW - began, startTime=format_time(began))
        for name in ("idle", "busy", "unmeasured")
    ]
    dump = [objects.whole_node("a100"), *pods, objects.policy("p", "dev", gpus=4, reclaim={"idleFor": "1h"})]
    cards = [SimulatedDevice("a100", 0, 0.0, "dev/idle"), SimulatedDevice("a100", 1, 0.9, "dev/busy")]
    with prometheus() as server:
        server.backfill(lambda moment: samples_of(cards, moment), range(began, now + 1, 30))
        text = "\n".join(map(json.dumps, dump))
        with mock.patch("time.time", return_value=now):
            done = invoke("plan", "-o", "json", f"--prometheus-url={server.url}", "-f", "-", stdin=text)
    found = json.loads(done.stdout)["reclaim"]
    assert ([(each["workload"], each["reason"]) for each in found["workloads"]], found["notes"]) == (
        [("Pod/idle", "Idle")],
        [],
    )
