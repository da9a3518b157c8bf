"""Faults that strike while a team's allowance is on the move."""

import json
import random
import signal
from collections import Counter

from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, job, pod
from gpuquota.sandbox.processes import wait_for
from tests.support.drill import FLEET, SHORT_LEASE, Traffic, leads
from tests.support.history import History, budget
from tests.support.proxy import EXPIRED, FAIL_AFTERWARDS, Hold, Proxy, refusal
from tests.support.teams import TEAM, allowance, assert_always_within, high_priority, team_of


def test_a_deposed_leaders_give_that_arrives_late_is_refused(world):
    world.api.apply(*FLEET)
    greedy, other = team_of(world, 2)
    hold = Hold()
    with Proxy(world.api) as proxy, History(world.api) as history:
        deposed = world.start_operator(SHORT_LEASE, server=proxy.url)
        world.enforce("research", sharedGPUs=8, **TEAM)
        standby = world.start_operator(SHORT_LEASE)
        proxy.fault = lambda request: (
            hold if request.writes_a_quota and budget(json.loads(request.body)) == 8 else None
        )
        large = world.api.create(job(greedy, "large", {GPU: 8}))
        (late,) = wait_for("the give", lambda: [each for each in proxy.requests if each.spoiled])
        deposed.send(signal.SIGSTOP)
        assert [allowance(world, name) for name in (greedy, other)] == [4, 0]

        # The next leader hands the same GPUs back, and has no other cause to write the first quota.
        world.api.delete(path_of(large))
        wait_for("the allowance to go back", lambda: allowance(world, other) == 4)
        hold.set()
        assert wait_for("the late write's answer", lambda: late.status) == 409

        deposed.send(signal.SIGCONT)
        deposed.wait_ready()
        assert (leads(deposed), leads(standby)) == (False, True)
        world.admit(pod(other, {GPU: 4}))
        assert assert_always_within(history, 8) == 1


def test_allowances_hold_while_writes_fail_and_watches_expire_and_none_is_lost(world):
    world.api.apply(*FLEET)
    team, chance, struck, rounds = team_of(world, 3), random.Random(6), Counter(), []
    faults = {
        "landed": lambda: FAIL_AFTERWARDS,
        "failed": lambda: refusal(500),
        "throttled": lambda: refusal(429),
    }

    def spoil(request):
        # Each fault pauses a quota for seconds, so without a bound a round's length would be left to chance.
        if request.writes_a_quota and struck.total() < 9 * len(rounds) and chance.random() < 0.4:
            name = min(faults, key=struck.__getitem__)
            struck[name] += 1
            return faults[name]()
        return None

    with Proxy(world.api) as proxy, History(world.api) as history:
        operator = world.start_operator(server=proxy.url)
        world.enforce("research", sharedGPUs=9, **TEAM)
        proxy.fault = spoil
        with Traffic(world.api, team) as traffic, high_priority(world) as high:
            for name in team:
                rounds.append(name)
                proxy.mute_watches()
                traffic.wait("admitted", "refused")
                proxy.end_watches(EXPIRED)
                large = job(name, "large", {GPU: 4})
                large["spec"]["template"]["spec"]["priorityClassName"] = (
                    high  # the traffic calls for allowance too
                )
                world.api.create(large)
                wait_for(
                    "the Job's GPUs to be found",
                    lambda name=name: allowance(world, name) >= 4,
                    120,
                )
                world.api.delete(path_of(large))
        proxy.heal()

        for name in team:
            world.api.delete(f"/api/v1/namespaces/{name}/pods")
        wait_for(
            "all of the budget to be handed out", lambda: sum(allowance(world, each) for each in team) == 9
        )
        world.wait_condition("research", "Enforced", "True")
        operator.wait_ready()
        assert struck.keys() == faults.keys()
        assert assert_always_within(history, 9) > 0
        assert history.lost() == []
