"""A seeded day of a team's demand, replayed in virtual time under a team's budget or under one plain quota."""

import asyncio
import random
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count

from gpuquota.controller.desired_quotas import DesiredQuotas
from gpuquota.controller.leader import Leader
from gpuquota.controller.reconcilers.hours import HoursKeeper
from gpuquota.controller.reconcilers.namespace import NamespaceReconciler
from gpuquota.controller.reconcilers.planner import Planner
from gpuquota.controller.reconcilers.probe import GuardProbe
from gpuquota.controller.reconcilers.teams import Teams
from gpuquota.controller.tasks import cancel
from gpuquota.sandbox import objects
from tests.support.controllers import Job, Pods, ReplicaSet, team
from tests.support.replayed_service import Service
from tests.support.simulation import GPU_KEY, Simulation

BUDGET = 64
NAMESPACES = tuple(f"team-{number}" for number in range(20))
_SIZES = (1, 1, 1, 2, 2, 4, 8)
_WIDEST = 16  # GPUs in one workload
_RETRY, _TRIES = 10, 30  # of a Task, as a workflow engine would


@dataclass(frozen=True)
class Arrival:
    at: float
    namespace: str
    kind: str  # Job; Deployment, or Service if it is drained and rolled out; Pod, or Task if it is retried
    gpus: int  # of each pod
    pods: int  # at once
    rounds: int  # a Job may have more work than pods
    seconds: float  # of a pod's work, or of a Deployment's life


def arrivals(seed, hours, load, kinds):
    """They ask for `load` times the budget, on average. A few namespaces are much busier than the rest."""
    chance, found, asked = random.Random(seed), [], 0.0
    busyness = [1 / rank for rank in range(1, len(NAMESPACES) + 1)]
    while asked < load * BUDGET * hours * 3600:
        kind, gpus = chance.choice(kinds), chance.choice(_SIZES)
        pods = 1 if kind in ("Pod", "Task") else min(chance.choice((1, 1, 2, 4, 8)), _WIDEST // gpus)
        rounds = chance.choice((1, 1, 3)) if kind == "Job" else 1
        seconds = min(chance.lognormvariate(0, 0.7), 5) * (1800 if kind in ("Deployment", "Service") else 600)
        (namespace,) = chance.choices(NAMESPACES, busyness)
        found.append(Arrival(chance.uniform(0, hours * 3600), namespace, kind, gpus, pods, rounds, seconds))
        asked += gpus * pods * rounds * seconds
    return found


class _TeamLeader(Leader):
    """Only the reconcilers that decide what is admitted. Those that report would take most of the time."""

    async def lead(self):
        with ExitStack() as cleanup:
            state = await self._take_over(cleanup)
            desired = DesiredQuotas(state, HoursKeeper(state))
            probe = GuardProbe(state, None)
            namespaces = NamespaceReconciler(state, desired, probe)
            parts = (Planner(state), namespaces, Teams(state, desired, namespaces, probe))
            await parts[0].start()
            await asyncio.gather(*(each.run() for each in parts))


def replay(demand, hours, **spec):
    """Returns the Pods and the Services. With `spec`, the real operator runs the team. Without, all is in one namespace."""
    cluster, numbers, services = Simulation(), count(), []
    if spec:
        cluster.start(_TeamLeader)
        pods = team(cluster, BUDGET, NAMESPACES, **spec)
    else:
        pods = Pods(cluster, "plain")
        cluster.apply(objects.quota("dev", "plain", {GPU_KEY: BUDGET}))

    def arrive(each):
        namespace, name = each.namespace if spec else "dev", f"work-{next(numbers)}"
        if each.kind == "Job":
            Job(pods, namespace, name, each.gpus, each.pods, each.pods * each.rounds, each.seconds)
        elif each.kind == "Deployment":
            cluster.loop.call_later(
                each.seconds, ReplicaSet(pods, namespace, name, each.gpus, each.pods).delete
            )
        elif each.kind == "Service":
            services.append(Service(pods, namespace, name, each.gpus, each.pods))
            for thirds, happens in enumerate((Service.drain, Service.roll_out, Service.delete), 1):
                cluster.loop.call_later(each.seconds * thirds / 3, happens, services[-1])
        else:
            try_pod(namespace, each, _TRIES if each.kind == "Task" else 1)

    def try_pod(namespace, each, tries):
        if pod := pods.create_bare(namespace, each.gpus):
            cluster.loop.call_later(each.seconds, pods.end, pod)
        elif tries > 1:
            cluster.loop.call_later(_RETRY, try_pod, namespace, each, tries - 1)

    for each in demand:
        cluster.loop.call_later(each.at, arrive, each)
    cluster.advance(hours * 3600)
    cluster.loop.run_until_complete(cancel(*asyncio.all_tasks(cluster.loop)))
    cluster.loop.close()
    return pods, services
