"""GPU models and what their MIG profiles are worth. A new card is a row in CARDS."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from gpuquota.model.share import Share, largest


@dataclass(frozen=True)
class Card:
    model: str
    product: str  # a pattern for the product name in upper case, with dashes between its words
    slices: int  # compute slices
    profiles: Mapping[str, Share]

    @property
    def gigabytes(self) -> int:
        return max(map(_gigabytes, self.profiles))

    @property
    def year(self) -> int:
        """Of its architecture."""
        return next(year for start, year in _ARCHITECTURES.items() if self.model.startswith(start))


_ARCHITECTURES = {("A",): 2020, ("H", "GH"): 2022, ("B", "GB", "RTX PRO"): 2024}
# Drivers and boards of one model differ in how much memory they keep back, and name a profile by what is left.
_NAME_TOLERANCE = Fraction(1, 10)
_ALSO_NAMED = {("GB200", "1g.24gb")}


def _gigabytes(profile: str) -> int:
    return int(profile.partition(".")[2].removesuffix("gb"))


_LAYOUTS = {
    7: [("1/7", "1/8"), ("1/7", "2/8"), ("2/7", "2/8"), ("3/7", "4/8"), ("4/7", "4/8"), ("1", "1")],
    4: [("1/4", "1/4"), ("1/2", "1/2"), ("1", "1")],
    2: [("1/2", "1/2"), ("1", "1")],
}


def _card(model: str, product: str, slices: int, profiles: str) -> Card:
    shares = (Share.of(*pair) for pair in _LAYOUTS[slices])
    return Card(model, product, slices, dict(zip(profiles.split(), shares, strict=True)))


# The last match wins, so a variant goes after its model.
CARDS = (
    _card("A100 40GB", r"A100-(.*-)?40GB|TESLA-A100", 7, "1g.5gb 1g.10gb 2g.10gb 3g.20gb 4g.20gb 7g.40gb"),
    _card("A100 80GB", r"A100-(.*-)?80GB", 7, "1g.10gb 1g.20gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb"),
    _card("H100 80GB", r"H100-(.*-)?(80GB|PCIE)", 7, "1g.10gb 1g.20gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb"),
    _card("H100 94GB", r"H100-NVL", 7, "1g.12gb 1g.24gb 2g.24gb 3g.47gb 4g.47gb 7g.94gb"),
    _card("GH200 96GB", r"GH200-(96|480)GB", 7, "1g.12gb 1g.24gb 2g.24gb 3g.48gb 4g.48gb 7g.96gb"),
    _card("GH200 144GB", r"GH200-144GB?", 7, "1g.18gb 1g.36gb 2g.36gb 3g.72gb 4g.72gb 7g.144gb"),
    _card("H200", r"H200", 7, "1g.18gb 1g.35gb 2g.35gb 3g.71gb 4g.71gb 7g.141gb"),
    _card("B200", r"B200", 7, "1g.23gb 1g.45gb 2g.45gb 3g.90gb 4g.90gb 7g.180gb"),
    _card("GB200", r"GB200", 7, "1g.23gb 1g.47gb 2g.47gb 3g.93gb 4g.93gb 7g.186gb"),
    _card("A30", r"A30", 4, "1g.6gb 2g.12gb 4g.24gb"),
    _card("RTX PRO 6000", r"RTX-PRO-6000", 4, "1g.24gb 2g.48gb 4g.96gb"),
    _card("RTX PRO 5000", r"RTX-PRO-5000", 2, "1g.24gb 2g.48gb"),
    _card("RTX PRO 5000 72GB", r"RTX-PRO-5000-(.*-)?72GB", 2, "1g.36gb 2g.72gb"),
    _card("RTX PRO 4500", r"RTX-PRO-4500", 2, "1g.16gb 2g.32gb"),
    _card("B300", r"B300", 7, "1g.34gb 1g.67gb 2g.67gb 3g.135gb 4g.135gb 7g.269gb"),
    _card("GB300", r"GB300", 7, "1g.35gb 1g.70gb 2g.70gb 3g.139gb 4g.139gb 7g.278gb"),
    _card("A800 40GB", r"A800-(.*-)?40GB", 7, "1g.5gb 1g.10gb 2g.10gb 3g.20gb 4g.20gb 7g.40gb"),
    _card("A800 80GB", r"A800-(.*-)?80GB", 7, "1g.10gb 1g.20gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb"),
    _card("H100 96GB", r"H100-(.*-)?96GB|PG506-96GB", 7, "1g.12gb 1g.24gb 2g.24gb 3g.48gb 4g.48gb 7g.96gb"),
    _card("H800 80GB", r"H800", 7, "1g.10gb 1g.20gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb"),
    _card("H800 94GB", r"H800-NVL", 7, "1g.12gb 1g.24gb 2g.24gb 3g.47gb 4g.47gb 7g.94gb"),
    _card("H20", r"H20", 7, "1g.12gb 1g.24gb 2g.24gb 3g.48gb 4g.48gb 7g.96gb"),
)

# A vGPU's name, or its node's labels, say how many of its card's gigabytes it has.
VGPU_CARD_GIGABYTES = {
    "T4": 16,
    "V100": 16,
    "V100D": 32,
    "V100S": 32,
    "A2": 16,
    "A10": 24,
    "A16": 16,
    "A30": 24,
    "A40": 48,
    "A100": 40,
    "A100D": 80,
    "L4": 24,
    "L20": 48,
    "L40": 48,
    "L40S": 48,
    "H100": 80,
    "H100XM": 80,
    "H100L": 94,
}

# Suffixes (+me, .gfx, -me, .me.all) do not change a share.
_PROFILE = re.compile(r"(?:([1-7])c\.)?(([1-7])g\.\d{1,4}gb)(?:[-+.][a-z.+-]*)?")


@lru_cache(maxsize=256)
def find_card(product: str) -> Card | None:
    """The card with this product name, spelt as in a node label, a DRA attribute or a metric."""
    return next((card for card in reversed(CARDS) if _names(card.product, product)), None)


def _names(pattern: str, product: str) -> bool:
    return bool(re.search(rf"(^|-)({pattern})(-|$)", re.sub(r"[ _]+", "-", product.upper())))


@lru_cache(maxsize=256)
def _possible_cards(product: str) -> tuple[Card, ...]:
    """One card; or each size of a model whose size is not given; or, without a product, any."""
    if card := find_card(product):
        return (card,)
    sized = (card for card in CARDS if card.model.endswith("GB"))
    return (
        tuple(card for card in sized if _names(card.model.rpartition(" ")[0], product)) if product else CARDS
    )


def _is_other_name(profile: str, known: str, card: Card) -> bool:
    """A name that another card has is more likely a sign of a wrong label."""
    if any(profile in each.profiles for each in CARDS) and (card.model, profile) not in _ALSO_NAMED:
        return False
    size = _gigabytes(known)
    return profile[0] == known[0] and abs(_gigabytes(profile) - size) <= size * _NAME_TOLERANCE


def profile_share(profile: str, product: str = "", compute_slices: int | None = None) -> Share | None:
    """The most that a MIG profile is worth on any card that the product may be. None if none has it."""
    match = _PROFILE.fullmatch(profile)
    if not match:
        return None
    named_slices, base, instance_slices = match.groups()
    shares = [each.profiles[base] for each in _possible_cards(product) if base in each.profiles]
    if not shares and (card := find_card(product)):
        shares = [share for name, share in card.profiles.items() if _is_other_name(base, name, card)]
    if not shares:
        return None
    share = largest(shares)
    # A compute instance has part of its GPU instance's compute and can use all of its memory.
    part = Fraction(int(named_slices or compute_slices or instance_slices), int(instance_slices))
    return Share(share.compute * min(part, Fraction(1)), share.memory)
