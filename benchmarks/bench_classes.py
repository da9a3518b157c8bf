"""Weighing 100 DeviceClasses against a pool of 10,000 devices, and keeping pools current.

Every device has its own UUID, and one of a given number of shapes. Each timing is processor time, the
best of three, with every cache of selector results emptied first; selectors stay compiled.

- The baseline evaluates each class on each device with the same CEL library. It is run for 5 of the
  classes and multiplied by 20.
- Linear in shapes: the time for 1,000 shapes against 10 times that for 100.
- Not again: a second call with the same classes and slices, against the first.
- One claim: noting and settling an allocation among 5,000 pools, against the same among 50.
"""

import time
from collections.abc import Callable, Iterator

from benchmarks.result import Result
from gpuquota.controller.jobs.pools_ledger import PoolTracker
from gpuquota.files.read import snapshot_of
from gpuquota.fleet.dra import classes, profiles, selectors
from gpuquota.fleet.vendors import GPU_DRIVERS
from gpuquota.model.snapshot import Snapshot
from gpuquota.sandbox import devices
from gpuquota.sandbox.devices import NVIDIA

DEVICES, CLASSES, PER_SLICE, SAMPLED = 10_000, 100, 125, 5


def fleet(shapes: int) -> Snapshot:
    made = [
        devices.device(
            f"gpu-{n}", {"type": "gpu", "uuid": f"GPU-{n}", "batch": n % shapes}, {"memory": "80Gi"}
        )
        for n in range(DEVICES)
    ]
    count = DEVICES // PER_SLICE
    slices = [
        devices.resource_slice("node", made[n::count], name=f"s{n}", slices=count) for n in range(count)
    ]
    selecting = f'{devices.selects(NVIDIA, type="gpu")} && device.attributes["{NVIDIA}"].batch % 10 == '
    kinds = [devices.device_class(f"c{n}", f"{selecting}{n} % 10") for n in range(CLASSES)]
    return snapshot_of((each, None) for each in slices + kinds)


def milliseconds(work: Callable[[], object], before: Callable[[], None] = lambda: None) -> float:
    timings = []
    for _ in range(3):
        before()
        start = time.process_time()
        work()
        timings.append(1000 * (time.process_time() - start))
    return min(timings)


def forget() -> None:
    classes._last.clear()
    for cached in (selectors._matches, selectors._rules_out, profiles.read_device):
        cached.cache_clear()


def weigh(state: Snapshot) -> tuple[classes.ClassWeight, ...]:
    return classes.weigh_classes(state.classes, state.slices, GPU_DRIVERS, ())


def device_by_device(state: Snapshot) -> list[int]:
    evaluate = selectors._matches.__wrapped__
    return [
        sum(
            evaluate(selectors.selector(each.selectors[0]), device.shape, device.own) is True
            for part in state.slices
            for device in part.devices
        )
        for each in state.classes[:SAMPLED]
    ]


def one_claim(pools: int) -> float:
    manifests = [devices.resource_slice(f"n{n}", devices.whole_gpus(8, f"n{n}")) for n in range(pools)]
    manifests += [
        devices.allocated(devices.claim("a", f"c{n}"), f"n{n // 2}", f"gpu-{n % 2}", pods=["pod"])
        for n in range(2 * pools)
    ]
    state = snapshot_of((each, None) for each in manifests)
    ledger = PoolTracker(GPU_DRIVERS, 600, lambda _source, _findings: None)
    for record in (*state.slices, *state.claims):
        ledger.note(None, record)
    while not ledger.settle(0):
        pass

    def churn() -> None:
        for claim in state.claims[:100] * 5:
            for change in ((claim, None), (None, claim)):
                ledger.note(*change)
                ledger.settle(0)

    return milliseconds(churn) / 1000


def run() -> Iterator[Result]:
    few, some, many = fleet(10), fleet(100), fleet(1000)
    assert [each.matches[0].devices for each in weigh(few)[:SAMPLED]] == device_by_device(few)
    naive = milliseconds(lambda: device_by_device(few)) * CLASSES / SAMPLED
    first = milliseconds(lambda: weigh(few), forget)
    yield Result("10 shapes, against device by device", first, "ms", naive, at_most=0.02)
    yield Result(
        "again with nothing changed, against the first time",
        milliseconds(lambda: weigh(few)),
        "ms",
        first,
        0.01,
    )
    hundred = milliseconds(lambda: weigh(some), forget)
    thousand = milliseconds(lambda: weigh(many), forget)
    yield Result("1,000 shapes, against 10 times 100 shapes", thousand, "ms", 10 * hundred, at_most=1.5)
    yield Result("one claim among 5,000 pools, against among 50", one_claim(5000), "ms", one_claim(50), 1.5)
