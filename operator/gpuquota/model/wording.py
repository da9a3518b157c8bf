"""Words that messages share."""

from collections.abc import Collection
from itertools import islice

UNKNOWN = "unknown"


def some(names: Collection[str], most: int | None = 3, separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    more = 0 if most is None else len(names) - most
    return separator.join(islice(names, most)) + (f" and {more} more" if more > 0 else "")
