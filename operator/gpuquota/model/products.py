"""A GPU's product name, as labels, DRA attributes and metrics spell it."""

import re
from functools import lru_cache

# What GPU Feature Discovery adds to say how a card is divided. Python and RE2 must read it alike.
DIVISION = "(?i)[- ](MIG[- ].*|SHARED)$"


def product_name(text: str) -> str:
    """NVIDIA-A100-SXM4-40GB-MIG-1g.5gb-SHARED is an NVIDIA-A100-SXM4-40GB."""
    return re.sub(DIVISION, "", text).strip()


@lru_cache(maxsize=1024)
def product_words(text: str) -> frozenset[str]:
    """Products are compared by whole words, so that A10 is not taken for A100."""
    return frozenset(re.findall(r"[A-Z0-9]+", text.upper()))
