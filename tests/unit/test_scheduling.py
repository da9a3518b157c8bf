import pytest

from gpuquota.model.devices import Taint
from gpuquota.model.errors import InputError
from gpuquota.model.scheduling import NODE_NAME
from gpuquota.sandbox.objects import GPU, pod, whole_node
from tests.support.snapshots import snapshot


def scheduling(**spec):
    return snapshot(pod("a", {GPU: 1}, **spec)).pods[0].spec.scheduling


def requiring(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}
    return scheduling(affinity={"nodeAffinity": required})


def term(key, operator, *values, field="matchExpressions"):
    return {field: [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("terms", "selected"),
    [
        ([term("zone", "In", "a", "b")], True),
        ([term("zone", "NotIn", "a")], False),
        ([term("rack", "NotIn", "a")], True),
        ([term("rack", "Exists")], False),
        ([term("rack", "DoesNotExist")], True),
        ([term("cards", "Gt", 7)], True),
        ([term("cards", "Lt", "8")], False),
        ([term("zone", "Gt", "1")], False),
        ([term("zone", "In", "b"), term("cards", "In", 8)], True),
        ([term("metadata.name", "In", "n1", field="matchFields")], True),
        ([{}], False),
    ],
)
def test_node_affinity_selects_as_the_scheduler_does(terms, selected):
    assert requiring(*terms).selects({"zone": "a", "cards": "8", NODE_NAME: "n1"}) is selected


def test_values_that_are_no_list_are_refused():
    with pytest.raises(InputError, match=r"write \[a\]"):
        requiring({"matchExpressions": [{"key": "zone", "operator": "In", "values": "a"}]})


def test_only_a_blocking_taint_needs_a_toleration():
    taints = [Taint("gpu", "yes", "NoSchedule"), Taint("spot", "", "PreferNoSchedule")]
    assert not scheduling().tolerates(taints)
    assert scheduling(tolerations=[{"key": "gpu", "operator": "Exists"}]).tolerates(taints)


def test_alike_nodes_and_pods_share_what_scheduling_needs():
    first, second = snapshot(whole_node("one"), whole_node("two")).nodes
    assert first.shared_labels is second.shared_labels
    assert first.host_resources is second.host_resources
    assert second.labels["kubernetes.io/hostname"] == "two"
    assert scheduling(nodeSelector={"a": "b"}) is scheduling(nodeSelector={"a": "b"})
