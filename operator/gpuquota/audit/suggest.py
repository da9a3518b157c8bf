"""What to use in place of a name that nothing offers."""

import re
from functools import lru_cache

from gpuquota.audit.keys import Key
from gpuquota.audit.offers import Offers
from gpuquota.audit.spelling import nearest
from gpuquota.fleet.cards import CARDS, profile_share
from gpuquota.model.names import CLASS_KEY_SUFFIX

_CLOSE = 4  # edits: as far as one MIG profile is from another
_FEWEST_GIGABYTES = 5  # of any profile
_SIZE = re.compile(r"(?:([1-7])c[-._])?(?<!\d)([1-7])g[-._]?(\d{1,4})", re.IGNORECASE)


def is_misspelling(key: Key) -> bool:
    """As opposed to a real name that this cluster happens not to have."""
    vendor, is_mig, profile = key.subject.partition("/mig-")
    return key.misspelt or (vendor == "nvidia.com" and bool(is_mig) and profile_share(profile) is None)


def instead(key: Key, offers: Offers) -> str | None:
    """The key that was probably meant. Never a larger MIG profile, which would raise a limit or a cost."""
    candidates = {key.corrected} if key.misspelt else offers.existing if key.is_class else offers.on_offer
    allowed = frozenset(each for each in candidates if not _is_larger(each, key.counts, offers))
    return min(allowed, default=None) if key.misspelt else _nearest(key.counts, allowed)


def _is_larger(candidate: str, key: str, offers: Offers) -> bool:
    """Beside a profile, any other name may be a whole card."""
    ours, theirs = _SIZE.search(key), _SIZE.search(candidate)
    if not ours or not theirs:
        return bool(ours)
    if int(theirs[1] or theirs[2]) > int(ours[1] or ours[2]):
        return True
    if int(ours[3]) < _FEWEST_GIGABYTES:  # a digit was lost, so the size says nothing
        return False
    # More gigabytes can be the same part of a card that has more of them.
    profile, share = f"{ours[2]}g.{ours[3]}gb", offers.shares.get(candidate)
    same_part = [share and share.fits(card.profiles[profile]) for card in CARDS if profile in card.profiles]
    return int(theirs[3]) > int(ours[3]) and not (same_part and all(same_part))


@lru_cache(maxsize=1024)
def _nearest(key: str, candidates: frozenset[str]) -> str | None:
    is_class = key.endswith(CLASS_KEY_SUFFIX)
    domain = key.partition("/")[0]
    alike = [
        each
        for each in candidates
        if (each.endswith(CLASS_KEY_SUFFIX) if is_class else each.startswith(domain))
    ]
    return nearest(key, alike, 2 if is_class else _CLOSE)
