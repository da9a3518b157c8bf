"""A page of the ledger: what was held between two moments. Pages add up to a longer page."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

from gpuquota.ledger.series import HeldSeries
from gpuquota.model.periods import FOREVER, PeriodKind

Gap = tuple[int, int]  # since and until


class Account(NamedTuple):
    """What hours are kept by."""

    namespace: str
    policy: str
    model: str = ""  # as the node or device names it; empty where that is unknown
    rate: Fraction = Fraction(1)
    repeat: bool = False  # the same pods and claims are in another policy's account too


class GrantRecord(NamedTuple):
    """A GPUGrant of hours, as it was for a time."""

    policy: str
    name: str
    namespace: str | None
    hours: Fraction
    since: int
    until: int
    deleted: int | None = None  # or edited, before it was to end

    @property
    def end(self) -> int:
        return self.deleted or self.until


class HoursTerms(NamedTuple):
    """A policy's gpuHours."""

    limit: Fraction
    period: PeriodKind
    time_zone: str
    shared: bool


class Confirmation(NamedTuple):
    """The leader's word, in its Lease, that nothing has changed since it wrote a page."""

    page: str
    sequence: int
    through: int

    def __str__(self) -> str:
        return " ".join(map(str, self))

    @classmethod
    def parse(cls, text: str) -> "Confirmation | None":
        page, *numbers = text.split(" ")
        is_whole = len(numbers) == 2 and all(each.isdecimal() and len(each) <= 10 for each in numbers)
        return cls(page, *map(int, numbers)) if is_whole else None


@dataclass
class Page:
    began: int  # the ledger's first page
    since: int
    through: int
    # A change before `since` corrects an earlier page: it was heard of after that page was sealed.
    accounts: dict[Account, HeldSeries] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)
    # By namespace: while an object there could not be read. One that still cannot lasts until FOREVER.
    namespace_gaps: dict[str, list[Gap]] = field(default_factory=dict)
    limits: dict[str, dict[int, HoursTerms | None]] = field(default_factory=dict)  # by policy and since when
    grants: dict[str, GrantRecord] = field(default_factory=dict)  # see grant_history.py
    name: str = ""
    first: bool = False
    sealed: bool = False
    sequence: int = 0
    writer: str = ""

    def confirmed(self, word: Confirmation | None) -> "Page":
        if word is None or self.sealed or (word.page, word.sequence) != (self.name, self.sequence):
            return self
        return replace(self, through=max(self.through, word.through))

    def after(self, moment: int) -> "Page":
        """Without what was held before."""
        accounts = {account: rest for account, each in self.accounts.items() if (rest := each.after(moment))}
        since, through = max(self.since, moment), max(self.through, moment)
        gaps = merged_gaps(self.gaps, moment, FOREVER)
        own = gaps_within(self.namespace_gaps, moment, FOREVER)
        return replace(self, since=since, through=through, accounts=accounts, gaps=gaps, namespace_gaps=own)

    def beyond(self, earlier: "Page") -> "Page":
        """Without the time that the other has counted."""
        overlaps = self.since < earlier.through or (self.first and earlier.through > earlier.began)
        return self.after(earlier.through) if overlaps else self

    def append(self, later: "Page") -> None:
        """Time that both pages cover is counted once, and time that neither covers is a gap."""
        later = later.beyond(self)
        self.gaps += [(self.through, later.since)] if later.since > self.through else []
        self.gaps += later.gaps
        for namespace, gaps in gaps_within(later.namespace_gaps, 0, later.through).items():
            self.namespace_gaps.setdefault(namespace, []).extend(gaps)
        for account, series in later.accounts.items():
            self.accounts.setdefault(account, HeldSeries()).add(series, later.through)
        for policy, terms in later.limits.items():
            self.limits.setdefault(policy, {}).update(terms)
        self.grants |= later.grants
        self.through = later.through

    def terms(self, policy: str, moment: int) -> HoursTerms | None:
        changes = self.limits.get(policy, {})
        return changes.get(max((since for since in changes if since <= moment), default=-1))


def combined(pages: Iterable[Page]) -> Page | None:
    """Every level falls to nothing at the result's end."""
    whole = None
    for page in sorted(pages, key=lambda page: (page.since, page.name)):
        whole = whole or Page(page.began, page.began, page.began)
        whole.append(page)
    return whole


def gaps_within(by_namespace: Mapping[str, list[Gap]], since: int, until: int) -> dict[str, list[Gap]]:
    return {name: gaps for name, each in by_namespace.items() if (gaps := merged_gaps(each, since, until))}


def merged_gaps(gaps: Iterable[Gap], since: int, until: int) -> list[Gap]:
    """The parts between two moments, in order and without overlaps."""
    merged: list[Gap] = []
    for start, end in sorted((max(start, since), min(end, until)) for start, end in gaps):
        if merged and start <= merged[-1][1] and start < end:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        elif start < end:
            merged.append((start, end))
    return merged
