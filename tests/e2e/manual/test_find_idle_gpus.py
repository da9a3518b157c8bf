import time

from gpuquota.model.meta import format_time
from gpuquota.sandbox.exporter import SimulatedDevice, samples_of
from gpuquota.sandbox.objects import GPU, pod, whole_node
from gpuquota.sandbox.prometheus import prometheus
from tests.support.telemetry import HOUR, scrapes


def test_a_pod_that_has_done_no_work_for_hours_is_named(world, reader, monkeypatch):
    notebooks = reader.namespace("notebooks")
    world.api.apply(whole_node("whole"))
    world.start_operator()
    world.enforce("notebooks", notebooks, gpus=8)
    world.admit(pod(notebooks, {GPU: 8}, "jupyter", nodeName="whole"))
    status = {"phase": "Running", "startTime": format_time(time.time() - 6 * HOUR)}
    world.api.patch(f"/api/v1/namespaces/{notebooks}/pods/jupyter/status", {"status": status})
    cards = [SimulatedDevice("whole", card, 0.0, f"{notebooks}/jupyter") for card in range(8)]

    with prometheus() as server:
        server.backfill(lambda moment: samples_of(cards, moment), scrapes(hours=6))
        monkeypatch.setenv("GPUQUOTA_PROMETHEUS_URL", server.url)
        assert "IdleAllocation" in reader.follow("See who holds what", as_shown=True)
        reader.follow("Share the result")
    assert "jupyter" in (reader.folder / "usage.html").read_text()
