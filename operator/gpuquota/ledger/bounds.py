"""Tenants choose the values of labels, so a namespace has only so many in a month. The rest become one."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuquota.ledger.page import USER, Account, LabelPairs
from gpuquota.model.labels import NO_VALUE, OTHER

MOST_USERS = 6000
MOST_VALUES = 200  # of each of reportLabels
MOST_COMBINATIONS = 500  # of those values
MOST_PAIRS = 12_000  # of a user and a combination


@dataclass(slots=True)
class _Seen:
    values: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by key
    combinations: set[LabelPairs] = field(default_factory=set)
    pairs: set[LabelPairs] = field(default_factory=set)

    def kept(self, key: str, value: str) -> str:
        is_full = len(self.values[key]) >= (MOST_USERS if key == USER else MOST_VALUES)
        return OTHER if is_full and value != NO_VALUE and value not in self.values[key] else value

    def fits(self, labels: LabelPairs) -> bool:
        if labels in self.pairs:
            return True
        is_known = _without_user(labels) in self.combinations
        return len(self.pairs) < MOST_PAIRS and (is_known or len(self.combinations) < MOST_COMBINATIONS)

    def note(self, labels: LabelPairs) -> None:
        for key, value in labels:
            if value not in (NO_VALUE, OTHER):
                self.values[key].add(value)
        self.combinations.add(_without_user(labels))
        self.pairs.add(labels)


def _without_user(labels: LabelPairs) -> LabelPairs:
    return tuple(each for each in labels if each[0] != USER)


class LabelBounds:
    """One month's. What came first keeps its place."""

    def __init__(self) -> None:
        self._seen: dict[str, _Seen] = defaultdict(_Seen)  # by namespace

    def note(self, accounts: Iterable[Account]) -> None:
        for account in accounts:
            self._seen[account.namespace].note(account.labels)

    def admit(self, namespace: str, labels: LabelPairs) -> LabelPairs:
        """The values under which to keep the hours. Only too many users can cost a user their own row."""
        seen = self._seen[namespace]
        kept = tuple((key, seen.kept(key, value)) for key, value in labels)
        if not seen.fits(kept) and any(value for _, value in _without_user(kept)):
            kept = tuple((key, value if key == USER else OTHER) for key, value in kept)
        seen.note(kept)
        return kept
