"""When the operator keeps a place, and when it lets one go."""

from dataclasses import replace
from random import Random

import pytest

from gpuquota.budget.places import kept, operators_count, stored_places
from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError
from gpuquota.model.meta import format_time
from gpuquota.sandbox.objects import GPU, deployment, pod, policy
from gpuquota.services.census import PodTally, ServicePods
from gpuquota.services.places import SERVICES_REPORT, ServiceWish, keep_places, place_reports
from tests.support.simulation import GPU_KEY, refusal


class Service:
    """Four pods of one GPU, in dev, under the policy p."""

    def __init__(self, cluster, kind="Deployment", **spec):
        self.cluster, self.api, self.plural = cluster, cluster.api, f"{kind.lower()}s"
        self.owner = (
            {"kind": "ReplicaSet", "name": "web-7d9f"}
            if kind == "Deployment"
            else {"kind": kind, "name": "web"}
        )
        cluster.apply(
            policy("p", "dev", **({"gpus": 8} | spec)), deployment("dev", "web", {GPU: 1}, 4) | {"kind": kind}
        )
        for index in range(4):
            self.add(f"web-{index}")
        cluster.advance(10)

    @property
    def quota(self):
        return kinds.QUOTA.parse(self.cluster.quota("dev", "p"))

    @property
    def standing(self):
        """In use, and kept."""
        return self.quota.used[GPU_KEY], kept(self.quota, self.cluster.clock.now()).get(GPU_KEY, 0)

    def add(self, name):
        manifest = pod("dev", {GPU: 1}, name)
        manifest["metadata"]["ownerReferences"] = [self.owner | {"controller": True}]
        self.cluster.charge("dev", "p", self.quota.used[GPU_KEY] + 1)
        self.api.put(manifest)

    def stop(self, name):
        ends = {
            "deletionTimestamp": format_time(self.cluster.clock.now() + 3600),
            "deletionGracePeriodSeconds": 3600,
        }
        self.api.edit("pods", name, "dev", metadata=ends)
        self.cluster.advance(1)

    def remove(self, *names):
        for name in names:
            self.api.remove("pods", name, "dev")
        self.cluster.advance(1)

    def change(self, **patch):
        self.api.edit(self.plural, "web", "dev", **patch)

    def was_refused(self, message):
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": "dev", "name": f"e{len(message)}"},
        }
        facts = {"reason": "FailedCreate", "message": message, "involvedObject": self.owner}
        self.api.put(event | facts | {"lastTimestamp": format_time(self.cluster.clock.now())})


@pytest.fixture
def web(cluster):
    return Service(cluster)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_gpu_is_never_free_between_a_pod_and_its_replacement(cluster, kind):
    web, seen = Service(cluster, kind), set()
    cluster.api.on_change.append(lambda *_: seen.add(sum(web.standing)))
    web.remove("web-0")
    assert web.standing == (3, 1)
    web.add("web-4")
    cluster.advance(1)
    assert (web.standing, stored_places(web.quota), min(seen)) == ((4, 0), (), 4)


def test_a_pod_that_takes_long_to_stop_keeps_its_place_and_is_not_counted_twice(cluster, web):
    web.stop("web-0")
    cluster.advance(1500)
    assert (web.standing, [each.stopping for each in stored_places(web.quota)]) == ((4, 0), [{GPU_KEY: 1}])
    web.remove("web-0")
    assert web.standing == (3, 1)


def test_anothers_charge_is_counted_only_once_its_burst_is_over_and_a_replacements_at_once(cluster, web):
    web.remove("web-0", "web-1")
    web.add("web-4")
    cluster.advance(0.25)
    assert operators_count(web.quota) == {GPU_KEY: 3}
    cluster.charge("dev", "p", 4)
    cluster.apply(pod("dev", {GPU: 1}, "batch"), seconds=0.25)
    assert operators_count(web.quota) == {GPU_KEY: 3}
    cluster.advance(0.5)
    assert operators_count(web.quota) == {GPU_KEY: 4}


def test_a_pod_that_fails_keeps_its_place(cluster, web):
    cluster.api.edit("pods", "web-0", "dev", status={"phase": "Failed"})
    cluster.advance(1)
    assert web.standing == (3, 1)


def test_nothing_is_kept_for_pods_that_are_no_longer_wanted(cluster, web):
    web.change(spec={"replicas": 3})
    web.remove("web-0", "web-1")
    assert web.standing == (2, 1)
    cluster.api.remove("deployments", "web", "dev")
    cluster.advance(5)
    assert web.standing == (2, 0)
    web.remove("web-2", "web-3")
    assert (web.standing, web.quota.reports.get(SERVICES_REPORT)) == ((0, 0), None)


def test_a_service_that_wants_more_keeps_only_what_it_held(web):
    web.change(spec={"replicas": 20})
    web.remove("web-0")
    assert web.standing == (3, 1)


def test_a_place_that_is_not_taken_lapses_for_good(cluster, web):
    web.remove("web-0")
    cluster.advance(110)
    assert web.standing == (3, 1)
    cluster.advance(15)
    assert web.standing == (3, 0)
    assert cluster.quota_writes(600) == []


def test_a_place_waits_for_a_controller_that_is_backing_off_but_not_for_ever(cluster, web):
    web.was_refused(refusal("p"))
    web.remove("web-0")
    cluster.advance(1010)
    assert web.standing == (3, 1)
    cluster.advance(80)
    assert web.standing == (3, 0)


def test_a_place_does_not_wait_for_pods_that_something_else_refuses(cluster, web):
    web.was_refused(refusal("p"))
    web.remove("web-0")
    web.was_refused("violates PodSecurity")
    cluster.advance(125)
    assert web.standing == (3, 0)


def test_a_place_waits_while_a_statefulset_starts_its_pods_in_turn(cluster):
    web = Service(cluster, "StatefulSet")
    web.remove("web-0", "web-1")
    web.add("web-0")
    web.change(status={"replicas": 3, "availableReplicas": 2})
    cluster.advance(600)
    assert web.standing == (3, 1)


def test_a_place_lapses_with_the_operator_dead(cluster, web):
    web.was_refused(refusal("p"))
    web.remove("web-0")
    cluster.advance(300)
    cluster.stop()
    assert web.standing == (3, 1)
    cluster.advance(121)
    assert web.standing == (3, 0)


def test_a_new_leader_keeps_the_place_of_a_pod_that_went_while_there_was_none(cluster, web):
    cluster.stop()
    web.remove("web-0")
    cluster.charge("dev", "p", 3)
    cluster.start()
    assert web.standing == (3, 1)


def test_a_service_that_cannot_be_read_keeps_its_place(cluster, web):
    cluster.api.fault = lambda call: call.plural == "deployments" and ApiError(500, "down")
    web.remove("web-0")
    assert web.standing == (3, 1)


def test_if_a_place_cannot_be_written_kubernetes_may_recount(cluster, web):
    cluster.api.fault = lambda call: call.writes_a_quota and not call.to_status and ApiError(403, "a webhook")
    assert cluster.leader.counting_at()
    web.remove("web-0")
    assert cluster.leader.counting_at() is None


def test_a_service_at_rest_costs_no_request(cluster, web):
    mark = len(cluster.api.calls)
    assert cluster.quota_writes(300) == []
    assert not [each for each in cluster.api.calls[mark:] if each.plural == "deployments"]


def test_a_policy_that_only_warns_keeps_nothing(cluster, web):
    web.remove("web-0")
    cluster.apply(policy("p", "dev", gpus=8, enforcement="Warn"))
    assert (stored_places(web.quota), web.quota.reports.get(SERVICES_REPORT)) == ((), None)


def test_a_place_is_never_more_than_its_service_held(web):
    chance, blank, key = Random(1), web.quota, "Deployment/web"
    for _ in range(100):
        quota, pods, most, now = blank, [], 4, 1_800_000_000
        for _ in range(30):
            pods = [(size, stops or chance.random() < 0.2) for size, stops in pods if chance.random() < 0.8]
            pods += [(chance.randint(1, 3), False)] * chance.randint(0, 1)
            groups = ([size for size, stops in pods if stops == state] for state in (False, True))
            found = ServicePods(
                *(PodTally(len(each), {GPU_KEY: sum(each)} if each else {}) for each in groups)
            )
            charged, wish = sum(size for size, _ in pods), ServiceWish(chance.randint(0, 9), is_waiting=True)
            most, now = max(most, charged), now + chance.randint(0, 50)
            after = keep_places(quota, {key: found}, {key: wish}, now)
            assert charged + sum(each.amounts.get(GPU_KEY, 0) for each in after.places) <= most
            assert not after.places or found.live.pods < wish.replicas
            reports = place_reports(after.records, after.places, {})
            quota = replace(quota, reports={name: text for name, text in reports.items() if text})
