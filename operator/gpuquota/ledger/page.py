"""A page of the ledger: what was held between two moments. Pages add up to a longer page."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

from gpuquota.ledger.series import HeldSeries
from gpuquota.model.periods import FOREVER, PeriodKind

Gap = tuple[int, int]  # since and until
LabelPairs = tuple[tuple[str, str], ...]  # in order of key

# No policy, namespace or label can have these names.
NO_POLICY = "(none)"
FLEET = "(fleet)"  # as a namespace: the GPUs that there are, held or not
USER = "(user)"  # as a label's key: whichever label names the user


class Account(NamedTuple):
    """What hours are kept by."""

    namespace: str
    policy: str
    model: str = ""  # as the node or device names it; empty where that is unknown
    rate: Fraction = Fraction(1)
    repeat: bool = False  # the same pods and claims are in another policy's account too
    labels: LabelPairs = ()  # each key that was kept, with or without a value

    @property
    def whole(self) -> "Account":
        """The account that it is a part of."""
        return self._replace(labels=()) if self.labels else self

    def label(self, key: str) -> str | None:
        """None if the key was not kept."""
        return next((value for each, value in self.labels if each == key), None)


Accounts = dict[Account, HeldSeries]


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
    accounts: Accounts = field(default_factory=dict)
    # The fleet's accounts, and those with labels, whose hours are in `accounts` too.
    details: Accounts = field(default_factory=dict)
    # While the fleet's size is not known. The last may be until FOREVER.
    fleet_gaps: list[Gap] = field(default_factory=list)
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
        return replace(
            self,
            since=max(self.since, moment),
            through=max(self.through, moment),
            accounts=accounts_after(self.accounts, moment),
            details=accounts_after(self.details, moment),
            gaps=merged_gaps(self.gaps, moment, FOREVER),
            namespace_gaps=gaps_within(self.namespace_gaps, moment, FOREVER),
            fleet_gaps=merged_gaps(self.fleet_gaps, moment, FOREVER),
        )

    def beyond(self, earlier: "Page") -> "Page":
        """Without the time that the other has counted."""
        overlaps = self.since < earlier.through or (self.first and earlier.through > earlier.began)
        return self.after(earlier.through) if overlaps else self

    def append(self, later: "Page") -> None:
        """Time that both pages cover is counted once, and time that neither covers is a gap."""
        later = later.beyond(self)
        missing = [(self.through, later.since)] if later.since > self.through else []
        self.gaps += missing + later.gaps
        self.fleet_gaps += missing + merged_gaps(later.fleet_gaps, 0, later.through)
        for namespace, gaps in gaps_within(later.namespace_gaps, 0, later.through).items():
            self.namespace_gaps.setdefault(namespace, []).extend(gaps)
        for own, more in ((self.accounts, later.accounts), (self.details, later.details)):
            for account, series in more.items():
                own.setdefault(account, HeldSeries()).add(series, later.through)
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


def user_limits(policy: str) -> str:
    """The name under which a page's limits have a policy's perUser.gpuHours."""
    return f"{policy}/users"


def accounts_after(accounts: Accounts, moment: int, prorate: bool = True) -> Accounts:
    return {account: rest for account, each in accounts.items() if (rest := each.after(moment, prorate))}


def accounts_ended(accounts: Accounts, moment: int) -> Accounts:
    return {account: series.ended(moment) for account, series in accounts.items()}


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
