"""The operator's job, over objects in memory and the real board."""

import asyncio
from collections import defaultdict

from gpuquota.audit.debounce import Debounce, seen_twice
from gpuquota.cluster.kinds import kind_of
from gpuquota.controller.board import Board
from gpuquota.controller.jobs.findings import FindingsJob
from gpuquota.sandbox.objects import GPU, mig, mig_node, policy, whole_node
from tests.support.audit import in_cluster, managed, quota, running, seen, with_metadata
from tests.support.snapshots import inventory

GPU_KEY, SMALL = f"requests.{GPU}", mig("1g.10gb")
WHOLE, SLICED = whole_node("whole"), mig_node("sliced", {"1g.10gb": 56})


class Operator:
    """A job's context, which also notes what the job asked for."""

    def __init__(self, *manifests):
        self.board, self.objects, self.listeners = Board(), {}, defaultdict(list)
        self.read, self.posts, self.behind = [], [], []
        for each in manifests:
            self.put(each)
        self.job = FindingsJob(self, settle=0, flat_after=600)

    def put(self, manifest, gone=False):
        kind, metadata = kind_of(manifest["apiVersion"], manifest["kind"]), manifest["metadata"]
        key = (kind.name, metadata.get("namespace"), metadata["name"])
        before = self.objects.pop(key, None)
        if not gone:
            self.objects[key] = manifest
        if kind.name == "Node":
            self.inventory = inventory(*(each for each in self.objects.values() if each["kind"] == "Node"))
        for listener in self.listeners[kind]:
            listener(before and kind.parse(before), None if gone else kind.parse(manifest))

    def snapshot(self, namespaces=None):
        self.read += namespaces or ()
        wanted = (
            each for key, each in self.objects.items() if namespaces is None or key[1] in (None, *namespaces)
        )
        return seen(*wanted, without=self.behind)

    def listen(self, kind, listener):
        self.listeners[kind].append(listener)

    async def give_way(self):
        await asyncio.sleep(0)

    def post_findings(self, source, findings):
        self.posts.append(source)
        self.board.post(source, findings)

    def step(self):
        self.read, self.posts = [], []
        asyncio.run(self.job.catch_up())
        return [(each.code, each.about.ref) for each in self.board.findings()]


def _quotas(count, hard):
    return [quota(hard, namespace=f"team-{index}") for index in range(count)]


def test_the_first_pass_ends_by_saying_so():
    operator = Operator(WHOLE, *_quotas(3, {GPU: 1}))
    assert len(operator.step()) == 3
    assert operator.posts[3:] == ["fleet"]


def test_a_pod_costs_one_namespace_and_no_change_costs_none():
    operator = Operator(WHOLE, *_quotas(20, {GPU_KEY: 1}))
    operator.step()
    operator.put(running({GPU: 1}, namespace="team-7"))
    assert operator.step() == [("UsageDrift", "ResourceQuota/gpus")]
    assert (operator.read, operator.posts) == (["team-7"], ["namespace/team-7"])
    operator.step()
    assert (operator.read, operator.posts) == ([], [])


def test_a_quota_on_cpu_is_not_read_again_for_each_pod():
    operator = Operator(WHOLE, quota({"requests.cpu": 9}))
    operator.step()
    operator.put(quota({"requests.cpu": 9}, {"requests.cpu": 1}))
    operator.step()
    assert operator.read == []


def test_only_a_node_that_offers_something_new_reopens_every_namespace():
    operator = Operator(WHOLE, *_quotas(3, {GPU_KEY: 1}))
    operator.step()
    operator.put(whole_node("another"))
    assert (operator.step(), operator.read) == ([], [])
    operator.put(SLICED)
    assert operator.step() == [("UncappedResource", "ResourceQuota/gpus")] * 3


def test_a_finding_goes_with_its_object():
    operator = Operator(WHOLE, quota({GPU: 1}))
    assert operator.step()
    operator.put(quota({GPU: 1}), gone=True)
    assert operator.step() == []


def test_findings_stand_while_the_caches_are_behind_and_catch_up_after():
    operator = Operator(WHOLE, SLICED, quota({GPU_KEY: 1}))
    before = operator.step()
    operator.behind = ["Node", "ResourceQuota"]
    operator.put(quota({GPU_KEY: 1, f"requests.{SMALL}": 1}))
    assert operator.step() == before != []
    operator.behind = []
    assert operator.step() == []


def test_pods_that_came_and_went_unseen_still_show_that_a_key_was_left_behind():
    operator = Operator(WHOLE, SLICED, with_metadata(quota({GPU_KEY: 1}), age=4000))
    for age in (3000, 2000, 1000):
        assert ("StaleKey", "ResourceQuota/gpus") not in operator.step()
        operator.put(running({SMALL: 1}, age=age))
        operator.put(running({SMALL: 1}, age=age), gone=True)
    assert ("StaleKey", "ResourceQuota/gpus") in operator.step()


def test_a_teams_total_follows_its_members_one_at_a_time():
    def member(name, use):
        source = policy("p", "a", "b", sharedGPUs=4)
        written = managed(source, WHOLE, namespace=name, used={GPU_KEY: use}, team="4 4 room")
        return written, running({GPU: use}, namespace=name)

    operator = Operator(WHOLE, *member("a", 3), *member("b", 1))
    assert operator.step() == []
    for each in member("b", 2):
        operator.put(each)
    assert (operator.step(), operator.read) == ([("OverBudget", "GPUQuotaPolicy/p")], ["b"])
    operator.put(member("a", 3)[0], gone=True)
    assert operator.step() == [("NoQuota", "Namespace/a")]


def _drift(used):
    return in_cluster(WHOLE, quota({GPU_KEY: 9, GPU: 1}, {GPU_KEY: used}))


def _codes(findings):
    return [each.code for each in findings]


def test_a_drift_counts_only_once_the_same_one_has_lasted():
    probation = Debounce(settle=10)
    looks = [(0, 1), (20, 2), (40, 2), (50, 2), (51, 0), (52, 2)]
    results = [probation.admit(_drift(used), now) for now, used in looks]
    assert [due for _, due in results] == [30, 50, 50, None, None, 82]
    assert ["UsageDrift" in _codes(found) for found, _ in results] == [False] * 3 + [True] + [False] * 2
    assert all("DeadKey" in _codes(found) for found, _ in results)


def test_a_second_look_drops_what_has_passed_and_keeps_the_rest():
    assert _codes(seen_twice(_drift(1), _drift(1))) == ["DeadKey", "UsageDrift"]
    assert _codes(seen_twice(_drift(1), _drift(0))) == _codes(seen_twice(_drift(0), _drift(1))) == ["DeadKey"]
