"""The guards on new namespaces, run on the index that the real leader writes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuquota.api.policy import LabelSelector
from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError
from gpuquota.fleet.inventory import Inventory
from gpuquota.guards.policies import new_namespace_guards
from gpuquota.model.meta import Meta
from gpuquota.model.records import Document
from gpuquota.policy.render import render
from gpuquota.policy.selector_index import selector_index
from gpuquota.sandbox.objects import GPU, pod, policy
from tests.support.cel import Guard
from tests.support.simulation import namespace

GUARD = Guard(new_namespace_guards()[0])
ML = {"namespaceSelector": {"matchLabels": {"team": "ml"}}}


def waits(cluster, name, limits=None):
    """By the index alone, as if the namespace had no mark."""
    index = cluster.api.stored("gpuselectorindexes", "cluster")
    home = cluster.api.stored("namespaces", name)
    return bool(index and GUARD.refusal(asking(name, limits or {GPU: 1}), params=index, namespace=home))


def asking(name, limits):
    manifest = pod(name, limits)
    resources = manifest["spec"]["containers"][0]["resources"]
    resources["requests"] = resources["limits"]
    return manifest


def refusing_quotas(call):
    return call.writes_a_quota and ApiError(403, "a webhook refused it")


def test_a_new_policy_holds_up_nobody_but_a_namespace_that_joins_it_waits_through_a_restart(cluster):
    cluster.api.put(namespace("dev", team="ml"))
    cluster.api.fault = refusing_quotas
    cluster.start()
    cluster.apply(policy("ml", gpus=2, **ML))
    cluster.apply(namespace("prod", team="ml"))
    cluster.start()
    assert (waits(cluster, "dev"), waits(cluster, "prod")) == (False, True)
    cluster.api.fault = lambda _call: None
    cluster.advance(20)
    assert not waits(cluster, "prod")


def test_a_wider_selector_holds_up_nobody_who_is_there_already(cluster):
    cluster.start()
    cluster.apply(policy("ml", gpus=2, **ML))
    cluster.api.fault = refusing_quotas
    cluster.apply(policy("ml", "dev", gpus=2, **ML))
    assert not waits(cluster, "dev")


@pytest.mark.parametrize(
    ("name", "is_a_gpu"),
    [
        ("example.com/tpu", True),
        ("nvidia.com/mig-9g.9gb", True),
        ("deviceclass.resource.kubernetes.io/new.example.com", True),
        ("example.com/nic", False),
        ("cpu", False),
    ],
)
def test_what_waits_is_what_the_budget_would_charge(cluster, name, is_a_gpu):
    cluster.start()
    rules = [{"name": "example.com/tpu", "weight": 1}, {"name": "example.com/nic", "max": 1}]
    cluster.apply(policy("ml", gpus=2, resources=rules, **ML))
    cluster.stop()
    cluster.api.put(namespace("dev", team="ml"))
    assert waits(cluster, "dev", {name: 1}) == is_a_gpu


def test_the_index_goes_with_the_last_budget_and_a_deleted_one_is_written_again(cluster):
    cluster.start()
    cluster.apply(policy("ml", gpus=2, **ML))
    cluster.api.remove("gpuselectorindexes", "cluster")
    cluster.advance(5)
    assert cluster.api.stored("gpuselectorindexes", "cluster")
    cluster.apply(policy("ml", gpus=2, enforcement="Warn", **ML))
    assert cluster.api.stored("gpuselectorindexes", "cluster") is None


KEYS, VALUES = st.sampled_from("abc"), st.sampled_from(["", "x", "y"])
LABELS = st.dictionaries(KEYS, VALUES)
REQUIREMENTS = st.fixed_dictionaries(
    {"key": KEYS, "operator": st.sampled_from(["In", "NotIn"]), "values": st.lists(VALUES, min_size=1)}
) | st.fixed_dictionaries({"key": KEYS, "operator": st.sampled_from(["Exists", "DoesNotExist"])})
SELECTORS = st.fixed_dictionaries(
    {}, optional={"matchLabels": LABELS, "matchExpressions": st.lists(REQUIREMENTS, max_size=2)}
)


@given(st.lists(SELECTORS, min_size=1, max_size=3), LABELS)
def test_the_guard_selects_the_namespaces_that_the_operator_does(selectors, labels):
    documents = [
        Document(
            Meta(kinds.POLICY.name, f"p{at}", uid=f"p{at}"),
            spec={"gpus": 1, "namespaceSelector": each, "resources": [{"name": GPU}]},
        )
        for at, each in enumerate(selectors)
    ]
    policies = [(render(each, Inventory(), None), []) for each in documents]
    index = {
        "metadata": {"ownerReferences": [{"uid": each.meta.uid} for each in documents]},
        "spec": selector_index(policies, Inventory(), lambda _policy, _namespace: None, None).as_json(),
    }
    home = {"metadata": {"name": "a", "uid": "1", "labels": labels}}
    refusal = GUARD.refusal(asking("a", {GPU: 1}), params=index, namespace=home)
    assert bool(refusal) == any(LabelSelector.model_validate(each).matches(labels) for each in selectors)


def test_a_new_namespace_is_told_the_budget_as_it_is_now(cluster):
    cluster.start()
    cluster.apply(policy("ml", gpus=2, **ML))
    cluster.api.fault = refusing_quotas
    cluster.apply(namespace("prod", team="ml"))
    cluster.apply(policy("ml", gpus=3, **ML))
    index, home = (
        cluster.api.stored("gpuselectorindexes", "cluster"),
        cluster.api.stored("namespaces", "prod"),
    )
    assert "The budget is 3 GPUs for each namespace, and use here is not counted yet. Retry" in GUARD.refusal(
        asking("prod", {GPU: 1}), params=index, namespace=home
    )
