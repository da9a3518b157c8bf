"""The opt-in guard: no GPUs in a namespace until it has a managed quota."""

import pytest

from gpuquota.install.coverage import FREE_CLASSES, coverage
from gpuquota.model.names import COVERAGE_MARK
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.devices import claim, request
from gpuquota.sandbox.objects import GPU, pod, policy
from gpuquota.sandbox.processes import wait_for
from tests.support.fleet import MIXED_FLEET

pytestmark = pytest.mark.kubernetes("1.30", "1.34")


def is_uncovered(world, manifest):
    return "has no GPU quota in force" in world.api.dry_run(manifest).message


def awaits_its_quota(world, namespace):
    message = world.api.dry_run(pod(namespace, {GPU: 1})).message
    return "has no GPU quota in force" in message or "is not in force in namespace" in message


@pytest.fixture
def guarded(world):
    bare = world.namespace()
    world.api.apply(*MIXED_FLEET, *coverage())
    wait_for("the guard to load", lambda: is_uncovered(world, pod(bare, {GPU: 1})))
    yield bare
    for each in coverage():
        world.api.delete(path_of(each))
    wait_for("the guard to unload", lambda: not is_uncovered(world, pod(bare, {GPU: 1})))


def test_only_gpus_are_refused_and_only_outside_the_exempt_namespaces(world, guarded):
    assert world.api.try_create(pod(guarded)).ok
    assert world.api.try_create(pod(guarded, {"nvidia.com/hostdev": 1})).ok
    assert is_uncovered(world, pod(guarded, {"amd.com/gpu": 1}))
    assert not is_uncovered(world, pod("kube-system", {GPU: 1}))
    if world.cluster.dra_version:
        wait_for("the guard on claims to load too", lambda: is_uncovered(world, claim(guarded, "gpu")))
        assert world.api.try_create(claim(guarded, "channel", request(FREE_CLASSES[1]))).ok


def test_a_namespace_gets_no_more_than_its_budget_from_the_moment_it_is_labelled(world, guarded):
    operator = world.start_operator()
    world.api.apply(policy("covered", gpus=2, namespaceSelector={"matchLabels": {"covered": "yes"}}))
    assert not any(answer.ok for answer in world.burst([pod(guarded, {GPU: 1})] * 10))

    world.cluster.add_namespace(guarded, {"covered": "yes"})
    wait_for(
        "the budget to fill",
        lambda: world.burst([pod(guarded, {GPU: 1})] * 8) and len(world.pods(guarded)) >= 2,
        every=0,
    )
    assert len(world.pods(guarded)) == 2

    world.cluster.add_namespace(guarded)
    wait_for("a namespace that left to be refused", lambda: is_uncovered(world, pod(guarded, {GPU: 1})))

    world.cluster.add_namespace(guarded, {"covered": "yes"})
    # The guard on new namespaces refuses such a pod too, in its own words, and either can answer first.
    wait_for("it to be covered again", lambda: not awaits_its_quota(world, guarded))
    mark = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{guarded}/rolebindings/{COVERAGE_MARK}"
    wait_for("the mark", lambda: world.api.find(mark))
    operator.stop(grace=0)
    world.api.delete(path_of(world.quota(guarded, "covered")))
    wait_for("the mark to go with the quota", lambda: not world.api.find(mark))
    wait_for("GPUs to be refused again", lambda: awaits_its_quota(world, guarded))
