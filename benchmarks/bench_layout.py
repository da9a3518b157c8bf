"""How many waiting pods `gpuquota layout` serves, and how long it takes.

The fleets are seeded: nodes of 4 or 8 A100 cards in three zones, a tenth of them tainted. Waiting pods come in
workloads of 1 to 40 alike pods, of every profile and of whole cards, with 1 to 28 cores, two priorities, and for a
quarter a zone. Each seed favours other profiles. There are three kinds of fleet:

- busy: 85% of the nodes run pods, and a card has 32 cores beside it, so that GPUs run out first;
- empty: the same with no running pod, which leaves least to read and most to choose;
- short of CPU: busy, with 14 cores a card. That makes it bin packing as well.

Served: all three may change only the nodes that run nothing. The static layout gives each of their cards NVIDIA's
`all-balanced`. The greedy one takes the cards in turn, and gives each the layout that serves most of the pods
still waiting. Both then place pods by first fit. Every answer is checked against the nodes here. Counts are
compared with one priority, because with two a large pod rightly displaces several small ones.

Time: CPU seconds of the whole command on a JSON dump, against a process that starts, reads the same dump with the
command's own reader, and exits. Then the same inside one process, without either's start-up.
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from click.testing import CliRunner

from benchmarks.result import Result
from gpuquota.cli.main import cli
from gpuquota.cluster.parse.placement import EVERY_POD
from gpuquota.files.read import read_contents
from gpuquota.sandbox.mig_manager import A100_40GB, partitioned_node
from tests.support.mig import full_cards, gpu_pod, is_legal

BALANCED = {"1g.5gb": 2, "2g.10gb": 1, "3g.20gb": 1}
LAYOUTS = [*full_cards(A100_40GB), {}]
SLICES = {"1g.5gb": 1, "1g.10gb": 1, "2g.10gb": 2, "3g.20gb": 3, "4g.20gb": 4, "7g.40gb": 7, "gpu": 7}
KINDS = {"busy": (32, 0.85), "empty": (32, 0), "short of CPU": (14, 0.85)}
READ = """import sys
from gpuquota.cluster.parse.placement import EVERY_POD
from gpuquota.files.read import read_contents
read_contents(sys.argv[1:], extra=[EVERY_POD])"""


@dataclass(frozen=True)
class Pod:
    name: str
    profile: str
    cpu: int
    priority: int = 0
    zone: str = ""
    tolerant: bool = True


@dataclass
class Node:
    name: str
    cards: list
    zone: str
    tainted: bool
    cpu: int
    running: list = field(default_factory=list)

    def takes(self, pod):
        return pod.zone in ("", self.zone) and (pod.tolerant or not self.tainted)

    def free(self, cards):
        free = offers(cards) + Counter(cpu=self.cpu)
        for pod in self.running:
            free.subtract({pod.profile: 1, "cpu": pod.cpu})
        return free


def offers(cards):
    return sum((Counter(each or {"gpu": 1}) for each in cards), Counter())


def fleet(seed, node_count, pod_count, cores, busy=0.85):
    chance, nodes, waiting = random.Random(seed), [], []
    usual = [{"1g.5gb": 7}, BALANCED, {"2g.10gb": 3, "1g.5gb": 1}, {"3g.20gb": 2}, {}]
    for index in range(node_count):
        cards = [chance.choice(usual)] * chance.choice([4, 8])
        node = Node(f"node-{index}", cards, chance.choice("abc"), chance.random() < 0.1, cores * len(cards))
        if chance.random() < busy:
            # Some are nearly empty; the others are full, or pods would not wait.
            devices = list(offers(cards).elements())
            held = devices[: chance.randint(1, 3)] if chance.random() < 0.1 else devices
            node.running = [Pod(f"{node.name}-{n}", each, SLICES[each]) for n, each in enumerate(held)]
        nodes.append(node)
    weights = [chance.random() for _ in SLICES]
    while len(waiting) < pod_count:
        profile = chance.choices(list(SLICES), weights)[0]
        cpu = SLICES[profile] * chance.choice([1, 2, 2, 4])
        rules = (
            chance.choice([0, 0, 100]),
            chance.choice(["", "", "", chance.choice("abc")]),
            chance.random() < 0.3,
        )
        waiting += [
            Pod(f"wait-{len(waiting) + n}", profile, cpu, *rules) for n in range(chance.randint(1, 40))
        ]
    return nodes, waiting[:pod_count]


def dump(path, nodes, waiting):
    def manifest(pod, node=""):
        spec = {"priority": pod.priority, "nodeSelector": {"zone": pod.zone} if pod.zone else {}}
        spec["tolerations"] = [{"key": "dedicated", "operator": "Exists"}] * pod.tolerant
        return gpu_pod(pod.name, pod.profile, 1, node, pod.cpu, owner="Job/any", **spec)

    items = [manifest(each) for each in waiting]
    for node in nodes:
        made = partitioned_node(node.name, node.cards, labels={"zone": node.zone}, cpu=node.cpu)
        items.append(
            made | {"spec": {"taints": [{"key": "dedicated", "effect": "NoSchedule"}] * node.tainted}}
        )
        items += [manifest(each, node.name) for each in node.running]
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    return len(items)


def first_fit(node, free, waiting):
    """The pods that it takes, in the order given. `free` is used up."""
    taken = []
    for pod in waiting:
        if free[pod.profile] > 0 and free["cpu"] >= pod.cpu and node.takes(pod):
            free.subtract({pod.profile: 1, "cpu": pod.cpu})
            taken.append(pod)
    return taken


def baseline(nodes, waiting, layouts):
    """Each card of an empty node gets the best of `layouts` for the pods that are left."""
    left = dict.fromkeys(sorted(waiting, key=lambda pod: -pod.priority))
    for node in sorted(nodes, key=lambda each: not each.running):
        free = node.free(node.cards if node.running else [])
        for _ in [None] if node.running else node.cards:
            choices = [free.copy() for _ in ([None] if node.running else layouts)]
            for each, layout in zip(choices, () if node.running else layouts, strict=False):
                each.update(offers([layout]))
            taken, free = max(
                ((first_fit(node, each, left), each) for each in choices), key=lambda e: rank(e[0])
            )
            for pod in taken:
                del left[pod]
    return [each for each in waiting if each not in left]


def rank(pods):
    return sum(each.priority > 0 for each in pods), len(pods)


def checked(data, nodes, waiting):
    cards, by_name = (
        {each["node"]: each["cards"] for each in data["changes"]},
        {f"ml/{e.name}": e for e in waiting},
    )
    served = {each["pod"]: each["node"] for each in data["placements"]}
    for node in nodes:
        own, after = (
            [by_name[pod] for pod, on in served.items() if on == node.name],
            cards.get(node.name, node.cards),
        )
        if (
            (node.running and node.name in cards)
            or not all(map(is_legal, after))
            or first_fit(node, node.free(after), own) != own
        ):
            raise AssertionError(f"the advice for {node.name} cannot be carried out")
    return [by_name[each] for each in served]


def advice(path):
    return json.loads(
        CliRunner().invoke(cli, ["layout", "-f", str(path), "-o", "json"], catch_exceptions=False).stdout
    )


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory(prefix="gpuquota-bench-") as folder:
        yield from _served(Path(folder, "small.json"), "busy", priorities=True)
        for kind in KINDS:
            yield from _served(Path(folder, "small.json"), kind)
            for seed in range(2):
                yield from _speed(Path(folder, "large.json"), kind, seed)


def _served(path: Path, kind: str, priorities: bool = False, seeds: int = 10) -> Iterator[Result]:
    totals, worse = Counter(), Counter()
    for seed in range(seeds):
        nodes, waiting = fleet(seed, 40 if KINDS[kind][1] else 10, 300, *KINDS[kind])
        waiting = waiting if priorities else [replace(each, priority=0) for each in waiting]
        dump(path, nodes, waiting)
        ours = checked(advice(path), nodes, waiting)
        totals["ours"] += rank(ours)[not priorities]
        for name, layouts in (("static balanced", [BALANCED]), ("greedy", LAYOUTS)):
            theirs = baseline(nodes, waiting, layouts)
            totals[name] += rank(theirs)[not priorities]
            worse[name] += rank(ours) < rank(theirs)
    what = "pods of the higher priority" if priorities else "pods"
    for name, count in worse.items():
        yield Result(
            f"{kind}: {what} served in {seeds} fleets, against {name}", totals["ours"], "", totals[name]
        )
        yield Result("  fleets in which that one does better", count, at_most=0)


def _cpu_of(*command: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *command], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _speed(path: Path, kind: str, seed: int) -> Iterator[Result]:
    nodes, waiting = fleet(seed, 500, 2000, *KINDS[kind])
    what = f"{kind}, seed {seed}, 500 nodes, 2,000 waiting and {dump(path, nodes, waiting) - 2500:,} running pods"
    reading = _cpu_of("-c", READ, str(path))
    yield Result(
        f"{what}: the command", _cpu_of("-m", "gpuquota", "layout", "-f", str(path)), "s", reading, 10
    )
    start = time.process_time()
    read_contents([str(path)], extra=[EVERY_POD])
    read = time.process_time()
    data = advice(path)
    yield Result("  without start-up", time.process_time() - read, "s", read - start, at_most=10)
    served = len(checked(data, nodes, waiting))
    if not data["optimal"]:
        yield Result(
            "  stopped by the time limit; served, against the most possible", served, "", data["servedAtBest"]
        )
