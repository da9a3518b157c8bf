"""What one DRA device is: its profile, and its share of a physical GPU."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache
from math import ceil

from gpuquota.fleet.cards import find_card, profile_share
from gpuquota.fleet.shares import NodeShare, read_vgpu
from gpuquota.model.devices import Amount, Amounts, CounterSet, Shape
from gpuquota.model.share import NOTHING, WHOLE, Share

WHOLE_CARD = "whole"

_COMPUTE = re.compile(r"(?i)multiprocessor|compute|core|^(sm|cu|xcd)s?$")
_MEMORY = re.compile(r"(?i)mem|vram|hbm")
# The budget guard counts in a unit that divides every weight, so byte-exact ratios are rounded up.
_FINEST_EXACT = 64
_ROUNDED_TO = 1680

# For each counter set that a device draws on: what it takes, and what the set holds.
Draws = tuple[tuple[Amounts, Amounts], ...]


def draws(consumes: Iterable[CounterSet], counter_sets: Mapping[str, Amounts]) -> Draws | None:
    """None if a set is not published, which leaves the device impossible to allocate."""
    try:
        return tuple((each.counters, counter_sets[each.name]) for each in consumes)
    except KeyError:
        return None


@lru_cache(maxsize=2048)
def read_device(shape: Shape, drawn: Draws) -> NodeShare:
    profile, product = mig_profile(shape), str(shape.attribute("productName") or "")
    card = find_card(product)
    share = profile_share(profile, product) if profile else None
    # Counters say more than the same profile's size on some other card.
    if share and (card or not drawn):
        return NodeShare(share, f"MIG {profile} on {card.model if card else 'an unidentified card'}")
    if drawn:
        total = sum((_part(taken, held) for taken, held in drawn), NOTHING)
        if not total.fits(WHOLE):
            return NodeShare(WHOLE, "a device that takes more than one counter set holds", known=False)
        if total == NOTHING:
            return NodeShare(WHOLE, "a device that takes nothing from its counter set", known=False)
        share = Share(_coarse(total.compute), _coarse(total.memory))
        return NodeShare(share, "whole card" if share == WHOLE else "its part of a shared counter set")
    if profile:
        return NodeShare(WHOLE, f"MIG profile {profile} is not in the table of cards", known=False)
    if re.search(r"^mig$|partition", str(shape.attribute("type"))):
        return NodeShare(WHOLE, "a partition of unknown size", known=False)
    return read_vgpu(product) or NodeShare(WHOLE, "whole card")


def mig_profile(shape: Shape) -> str | None:
    profile = shape.attribute("profile")
    return profile if isinstance(profile, str) and re.match(r"(\d+c\.)?\d+g\.\d+gb", profile) else None


@lru_cache(maxsize=2048)
def profile_name(shape: Shape, drawn: Draws) -> str:
    """The driver's name for a device's size, or else its share."""
    profile = shape.attribute("profile")
    if isinstance(profile, str) and profile:
        return profile
    reading = read_device(shape, drawn)
    return (
        "unknown" if not reading.known else WHOLE_CARD if reading.share == WHOLE else str(reading.share.gpus)
    )


def _part(taken: Amounts, held: Amounts) -> Share:
    totals = counter_families(held)
    parts = {
        name: Fraction(each) / totals[name]
        for name, each in counter_families(taken).items()
        if totals[name] > 0
    }
    most = max([Fraction(0), *parts.values()])

    def dimension(pattern: re.Pattern[str]) -> Fraction:
        return max((part for name, part in parts.items() if pattern.search(name) and part > 0), default=most)

    return Share(dimension(_COMPUTE), dimension(_MEMORY))


def counter_families(counters: Amounts) -> dict[str, Amount]:
    """Numbered counters, such as memory-slice-0 to memory-slice-7, are places in one resource."""
    totals: dict[str, Amount] = defaultdict(int)
    for name, amount in counters:
        totals[re.sub(r"-?\d+$", "", name)] += amount
    return totals


def _coarse(part: Fraction) -> Fraction:
    return part if part.denominator <= _FINEST_EXACT else Fraction(ceil(part * _ROUNDED_TO), _ROUNDED_TO)
