"""Which cards `gpuquota layout` cuts when several would do."""

import pytest

from gpuquota.sandbox.mig_manager import partitioned_node
from tests.support.mig import gpu_pods, layout

A100, H100 = "NVIDIA-A100-SXM4-80GB", "NVIDIA-H100-80GB-HBM3"
HALVES = {"3g.40gb": 2}


def changed(items, *flags):
    data = layout([*items, *gpu_pods(3, "w", "1g.10gb")], *flags)
    assert (data["served"], data["optimal"]) == (3, True)
    return [each["node"] for each in data["changes"]]


@pytest.mark.parametrize(("old", "new"), ["ab", "ba"])
def test_the_cheaper_card_is_cut_by_price_or_else_by_age(old, new):
    nodes = [partitioned_node(old, [HALVES], A100), partitioned_node(new, [HALVES], H100)]
    assert changed(nodes) == changed(nodes, "--price", "H100=1") == [old]
    assert changed(nodes, "--price", "H100=1", "--price", "A100=2") == [new]


@pytest.mark.parametrize(("small", "large"), ["ab", "ba"])
def test_the_smaller_card_is_cut(small, large):
    nodes = [partitioned_node(small, [{"3g.20gb": 2}]), partitioned_node(large, [HALVES], A100)]
    assert changed(nodes) == [small]


def test_a_cheaper_card_is_no_reason_to_move_a_pod():
    nodes = [partitioned_node("old", [HALVES], A100), partitioned_node("new", [HALVES], H100)]
    assert changed([*nodes, *gpu_pods(1, "runs", "3g.40gb", node="old")], "--max-moves", 5) == ["new"]


def test_moves_to_spare_do_not_change_the_answer():
    items = []
    for number, (product, pods) in enumerate(
        [(H100, 1), (A100, 3), (A100, 1), (H100, 2), (A100, 1), (A100, 4)]
    ):
        items += [partitioned_node(f"n{number}", [HALVES] * 2, product)]
        items += gpu_pods(pods, f"r{number}", "3g.40gb", node=f"n{number}")
    answers = {tuple(changed(items, "--max-moves", moves)) for moves in (1, 2, 3, 4, 10)}
    assert answers in ({("n2",)}, {("n4",)})
