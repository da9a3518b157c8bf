"""How much useful GPU time a team gains in a week with `idleFor: 4h`, and whether any busy workload is stopped.

Twelve people have a notebook with one GPU. They work in bursts on weekdays, and on six evenings in ten they leave it
running. Jobs of two GPUs arrive all week, and share the budget of 16 with them. The week is simulated, and so are
admission and telemetry. The operator's own reconciler gives the notices and makes the stops, in virtual time.
Useful time is what a Job runs, and what a notebook computes. A person who finds the notebook stopped uses undo.
"""

import asyncio
import random
from contextlib import ExitStack
from functools import partial

from benchmarks.result import Result
from gpuquota.controller.desired_quotas import DesiredQuotas
from gpuquota.controller.leader import Leader
from gpuquota.controller.reclaim.reclaimer import Reclaimer
from gpuquota.controller.reconcilers.hours import HoursKeeper
from gpuquota.controller.reconcilers.planner import Planner
from gpuquota.controller.tasks import cancel
from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU
from tests.support.reclaiming import HOUR, Workloads
from tests.support.simulation import Simulation

BUDGET, PEOPLE, STEP, DAY = 16, 12, 300, 24 * HOUR
FORGETS, JOBS_A_DAY = 0.6, 50


class OnlyReclaim(Leader):
    """The rest of the operator would take minutes over a week, and decides nothing here."""

    async def lead(self):
        with ExitStack() as cleanup:
            leader = await self._take_over(cleanup)
            planner, desired = Planner(leader), DesiredQuotas(leader, HoursKeeper(leader))
            reclaimer = Reclaimer(leader, desired, self.idle_source)
            await planner.start()
            await asyncio.gather(planner.run(), reclaimer.run())


def plans(rng):
    """By step: what each person does, and the lengths of the Jobs that arrive."""
    steps = [([], []) for _ in range(7 * DAY // STEP)]
    for day in range(5):
        for name in (f"nb{number}" for number in range(PEOPLE) if rng.random() < 0.8):
            at, end = day * DAY + rng.uniform(8, 10) * HOUR, day * DAY + rng.uniform(16, 19) * HOUR
            while at < end:
                steps[int(at // STEP)][0].append((name, "work"))
                at += min(rng.expovariate(1 / HOUR), 3 * HOUR)
                steps[int(at // STEP)][0].append((name, "rest"))
                rested, at = at, at + rng.expovariate(1 / HOUR)
            if rng.random() > FORGETS:
                steps[int(rested // STEP)][0].append((name, "stop"))
    for _ in range(7 * JOBS_A_DAY):
        rng.choice(steps)[1].append(rng.randrange(HOUR, 5 * HOUR))
    return steps


class Week:
    def __init__(self, reclaim):
        self.site = site = Workloads(Simulation())
        self.jobs, self.hours, self.busy_stops, self.stops = {}, {"notebooks": 0.0, "jobs": 0.0}, 0, 0
        site.api.unserved.add("workloads")
        site.admits = self._fits
        site.api.webhook = self._written
        if reclaim:
            site.cluster.start(partial(OnlyReclaim, idle_source=site.telemetry))
            site.policy(gpus=BUDGET, **reclaim)

    def _fits(self, workload):
        held = sum(_gpus(each["spec"]) for each in self.site.items("pods"))
        return held + _gpus(workload["spec"]["template"]["spec"]) <= BUDGET

    def _written(self, new):
        if new.get("spec", {}).get("replicas") == 0 or new.get("spec", {}).get("suspend"):
            self.stops += 1
            self.busy_stops += new["metadata"]["name"] in self.site.telemetry.busy

    def person(self, name, does):
        site = self.site
        if does == "rest":
            site.telemetry.rest(name)
            return
        if does == "work":
            site.telemetry.busy.add(name)
        if does == "work" and name in site.in_state("Stopped"):
            site.ask(name, seconds=0, undo=True)
        elif name not in site.in_state("Stopped"):
            site.api.put(objects.deployment("dev", name, {GPU: 1}, int(does == "work")))

    def step(self, number, people, arrivals):
        site = self.site
        for name, does in people:
            self.person(name, does)
        for index, seconds in enumerate(arrivals):
            self.jobs[name := f"job{number}-{index}"] = seconds
            site.telemetry.busy.add(name)
            site.api.put(objects.job("dev", name, {GPU: 2}))
        site.advance(15)
        notebooks = [each["metadata"]["name"] for each in site.items("deployments")]
        waiting = [name for name in self.jobs if not site.pods_of(name)][: BUDGET // 2]
        for plural, names in (("deployments", notebooks), ("jobs", waiting)):
            for name in names:
                site.sync(plural, name, "dev")
        site.advance(STEP - 15)
        working = (name for name in notebooks if site.pods_of(name) and name in site.telemetry.busy)
        self.hours["notebooks"] += len(list(working)) * STEP / HOUR
        for name in [name for name in self.jobs if site.pods_of(name)]:
            self.hours["jobs"] += 2 * STEP / HOUR
            self.jobs[name] -= STEP
            if self.jobs[name] <= 0:
                del self.jobs[name]
                site.api.remove("jobs", name, "dev")

    def run(self, steps):
        for number, (people, arrivals) in enumerate(steps):
            self.step(number, people, arrivals)
        loop = self.site.cluster.loop
        loop.run_until_complete(cancel(*asyncio.all_tasks(loop)))
        loop.close()
        return self


def _gpus(spec):
    return int(spec["containers"][0]["resources"]["limits"][GPU])


def run():
    steps = plans(random.Random(1))
    without, week = Week(None).run(steps), Week({"idleFor": "4h", "notice": "1h"}).run(steps)
    yield Result("useful GPU-hours", sum(week.hours.values()), baseline=sum(without.hours.values()))
    for kind, hours in week.hours.items():
        yield Result(f"of those, {kind}", hours, baseline=without.hours[kind])
    yield Result("workloads stopped", week.stops)
    yield Result("busy workloads stopped", week.busy_stops, at_most=0)
