"""What counts as idle for a stop, by a real Prometheus."""

from gpuquota.model.meta import format_time
from gpuquota.sandbox import objects
from gpuquota.sandbox.exporter import SimulatedDevice as Device
from gpuquota.sandbox.exporter import samples_of
from gpuquota.sandbox.objects import GPU
from gpuquota.sandbox.prometheus import prometheus
from gpuquota.usage import dcgm
from gpuquota.usage.estate import estate_of
from gpuquota.usage.outcome import Task
from gpuquota.usage.server import Server
from gpuquota.usage.settings import UsageSettings
from gpuquota.usage.worker import work
from tests.support.snapshots import inventory, snapshot
from tests.support.telemetry import HOUR, scrapes

UTIL, ENCODER = dcgm.UTIL.name, dcgm.VIDEO[0].name


def test_only_a_pod_whose_every_gpu_was_measured_idle_all_the_time_is_idle():
    moments = scrapes(hours=3, every=30)
    now = moments[-1]

    def between(start, end, inside, outside=0.0):
        return lambda moment: inside if now - start <= moment < now - end else outside

    def own(card, pod, load):
        return Device("sliced", card, None, f"ml/{pod}", labels={"vgpu": pod}, metrics={UTIL: load})

    whole = {
        "idle": [0.0],
        "both-idle": [0.0, 0.01],
        "worked-before": [between(3 * HOUR, 2.1 * HOUR, 0.9)],
        "one-sample-of-work": [between(HOUR, HOUR - 30, 0.9)],
        "one-of-two-busy": [0.0, 0.9],
        "one-of-two-unmeasured": [0.0, None],
        "gap": [between(HOUR, HOUR - 360, None)],
        "late": [between(4 * HOUR, 1.9 * HOUR, None)],
        "namesake": [0.0],
        "unmeasured": [None],
    }
    cards = [
        Device(name, card, load, f"ml/{name}")
        for name, loads in whole.items()
        for card, load in enumerate(loads)
    ]
    others = {"contradicted": {UTIL: 60}, "encoding": {ENCODER: 40}}
    cards += [Device(name, 0, 0.0, f"ml/{name}", metrics=metrics) for name, metrics in others.items()]
    cards += [Device("sliced", 0, 0.0, f"ml/{name}") for name in ("shared-a", "shared-b")]
    cards += [Device("sliced", 1, 0.0, "ml/named-alone")]
    cards += [own(2, "own-idle", 0), own(2, "own-busy", 60), Device("sliced", 2, None, metrics={UTIL: 60})]
    cards += [own(3, "own-encoding", 0), Device("sliced", 3, None, metrics={UTIL: 0, ENCODER: 40})]
    stale = [Device("stale", 0, 0.0, "ml/stale")]

    def placed(name, gpus=1, node="whole"):
        pod = objects.pod("ml", {GPU: gpus}, name, nodeName=node)
        pod["metadata"]["uid"] = name
        started = now - (HOUR if name == "namesake" else 4 * HOUR)
        return pod | {"status": {"phase": "Running", "startTime": format_time(started)}}

    sliced = ("shared-a", "shared-b", "named-alone", "own-idle", "own-busy", "own-encoding")
    known = (
        objects.whole_node("whole", 32),
        objects.sliced_node("sliced", 4, 2),
        *(placed(name, len(loads)) for name, loads in whole.items()),
        *map(placed, (*others, "stale")),
        *(placed(name, node="sliced") for name in sliced),
    )
    with prometheus() as server:
        server.backfill(lambda moment: samples_of(cards, moment), moments)
        server.backfill(
            lambda moment: samples_of(stale, moment), moments[:-6]
        )  # and no sign that it has ended
        estate = estate_of(snapshot(*known), inventory(*known))
        task = Task(Server(server.url), UsageSettings(idle_after=2 * HOUR), estate, only_idleness=True)
        found = work(task, now + 1)
    assert not found.error
    assert {pod.meta.uid for pod in estate.pods.values()} - found.idle.keys() == {"unmeasured"}
    assert {name for name, idle in found.idle.items() if idle} == {
        "idle",
        "both-idle",
        "worked-before",
        "own-idle",
    }
    assert work(task, now + 1).error  # the server has gone
