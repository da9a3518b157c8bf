"""The tables against what `nvidia-smi mig -lgip` and `-lgipp` printed for a real card, with driver 580.178.04."""

from fractions import Fraction

import pytest

from gpuquota.fleet.cards import find_card, profile_share
from gpuquota.fleet.placements import geometry_of
from gpuquota.model.share import Share

PRODUCT = "NVIDIA H100 80GB HBM3"
# Where an instance may start, and its size in memory slices.
PLACEMENTS = {
    "1g.10gb": ({0, 1, 2, 3, 4, 5, 6}, 1),
    "1g.20gb": ({0, 2, 4, 6}, 2),
    "2g.20gb": ({0, 2, 4}, 2),
    "3g.40gb": ({0, 4}, 4),
    "4g.40gb": ({0}, 4),
    "7g.80gb": ({0}, 8),
}


@pytest.mark.parametrize("profile", [*PLACEMENTS, "1g.10gb+me"])
def test_each_profile_is_weighed_by_the_slices_that_it_takes(profile):
    _, size = PLACEMENTS[profile.removesuffix("+me")]
    assert profile_share(profile, PRODUCT) == Share(Fraction(int(profile[0]), 7), Fraction(size, 8))


def test_instances_are_placed_only_and_everywhere_that_the_card_allows():
    placed = {each for layout in geometry_of(find_card(PRODUCT)).placements() for each in layout}
    assert placed == {(name, start, size) for name, (starts, size) in PLACEMENTS.items() for start in starts}
