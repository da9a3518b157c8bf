"""A cordon changes a quota only when it takes a model's last schedulable node."""

from gpuquota.budget.model_table import parse_table
from gpuquota.cluster import kinds
from gpuquota.fleet.inventory import FleetSettings, Inventory, take_inventory
from gpuquota.gpu_models.admission import mutation_candidates
from gpuquota.gpu_models.inventory import with_models
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.render import render
from gpuquota.sandbox.objects import GPU, pod, policy, whole_node
from tests.support.models import H100, L4


def annotations(cordoned):
    nodes = tuple(
        kinds.NODE.parse(whole_node(name, 8, product) | {"spec": {"unschedulable": name in cordoned}})
        for name, product in {"a": H100, "b": H100, "c": L4}.items()
    )
    document = kinds.POLICY.parse(policy("p", "ml", gpus=8, models=[{"name": "h100"}, {"name": "l4"}]))
    inventory = take_inventory(nodes, (), Inventory(), 0, FleetSettings())
    inventory = with_models(inventory, Inventory(), Snapshot(nodes, policies=(document,)), 0, FleetSettings())
    return render(document, inventory, (1, 34)).annotations_for()


def test_a_model_comes_last_only_once_its_last_node_is_cordoned():
    spec = kinds.POD.parse(pod("ml", {GPU: 1}, "one")).spec

    def order(cordoned):
        return [each.name for each in mutation_candidates(parse_table(annotations(cordoned)), spec)]

    assert annotations("a") == annotations("")
    assert order("a") == order("abc") == ["h100", "l4"]
    assert order("ab") == ["l4", "h100"]
