"""The leader's ledger in memory: the sealed pages added up, and the open page with what is not yet stored."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from functools import partial

from sortedcontainers import SortedSet

from gpuquota.ledger.bounds import LabelBounds
from gpuquota.ledger.grant_history import GrantRecords, changed_records, restored
from gpuquota.ledger.label_history import LabelHistory
from gpuquota.ledger.page import (
    FLEET,
    NO_POLICY,
    USER,
    Account,
    Accounts,
    Confirmation,
    Gap,
    HoursTerms,
    Page,
    accounts_after,
    accounts_ended,
    gaps_within,
    merged_gaps,
    user_limits,
)
from gpuquota.ledger.series import DAY, Cuts, HeldSeries, next_cut, next_period
from gpuquota.ledger.spending import Spending
from gpuquota.ledger.stored import MOST_BYTES, page_name, page_spec
from gpuquota.ledger.stored_details import details_json
from gpuquota.ledger.stored_series import size_of
from gpuquota.model.labels import OTHER
from gpuquota.model.periods import FOREVER, PeriodKind, midnight, months_after, period_at, time_zone

MONTHS_KEPT = 25
_EXACT_CHANGES = 6000  # in a page, shared among its accounts; older ones are folded into totals
_FEWEST_CHANGES = 4
_EXACT_DETAILS, _FEWEST_DETAILS = 2000, 2  # shared among the namespaces, and then among each one's accounts
_LARGEST_STATEMENT = 900 * 1024
_MOST_TOTALS, _MOST_GAPS = 10_000, 1000


def oldest_kept(now: int) -> int:
    """A day early, so that the oldest month is whole in every time zone."""
    return midnight(months_after(datetime.fromtimestamp(now, UTC).date(), -MONTHS_KEPT), UTC) - DAY


class Book:
    """Give it the stored pages in order, then call `start`."""

    def __init__(
        self, spending: Spending, now: int, oldest_policy: int, created: Callable[[str], int]
    ) -> None:
        """`created` says when the namespace that now has a name was made; 0 if there is none."""
        began = min(oldest_policy, now)
        self.past = Page(began, began, began)  # its details are by user only
        self.open = Page(began, now, now, name=page_name(now), first=True)
        self.is_stored = False
        self.unwritten: SortedSet[int] = SortedSet()  # the moments of changes that no write has taken yet
        self._unwritten_details: SortedSet[int] = SortedSet()
        self.details_are_due = True  # they have changed by the open page's end
        # With the namespace whose hours have changed, if any; then with those whose statements are merely stale.
        self.on_change: Callable[[str | None, Iterable[str]], None] = lambda _namespace, _stale: None
        # With the namespaces that were past last month's bounds.
        self.on_new_bounds: Callable[[Set[str]], None] = lambda _namespaces: None
        self.bounds, self._month = LabelBounds(), 0
        self._by_label = LabelHistory(partial(self._periods, "Month"))
        # By namespace: the policies whose GPUs were held at `start`.
        self.last_counting: dict[str, set[str]] = {}
        self._spending, self._created = spending, created
        self._first_uids: dict[str, str] = {}  # of grants that were restored
        self._zones: dict[str, str] = {}

    def read(self, page: Page) -> None:
        if not self.is_stored:
            self.past, self.open, self.is_stored = Page(page.began, page.began, page.began), page, True
        elif page.through >= self.open.through:
            self._add_to_past(self.open)
            self.open = page
        self._note_labels()

    def start(self, word: Confirmation | None) -> int:
        """Returns the moment from which to meter. All that was held ends then, unless the meter finds it still."""
        for account, series in self.open.accounts.items():
            if series.level(self.open.through) > 0 and account.policy != NO_POLICY:
                self.last_counting.setdefault(account.namespace, set()).add(account.policy)
        if self.open.sealed:
            self._add_to_past(self.open)
            self.open = self._page_after(self.open)
        self.open = self.open.confirmed(word).beyond(self.past)
        self._note_labels()
        for accounts in (self.open.accounts, self.open.details):
            accounts |= accounts_ended(accounts, self.open.through)
        self.open.fleet_gaps = merged_gaps(self.open.fleet_gaps, 0, self.open.through)
        self.open.namespace_gaps = gaps_within(self.open.namespace_gaps, 0, self.open.through)
        self._index()
        return self.open.through if self.is_stored else self.open.began

    def hold(self, account: Account, moment: int, parts: int) -> None:
        """From that moment on, the account holds so many parts more. The moment may be past or to come."""
        if account.labels or account.namespace == FLEET:
            self._hold_detail(account, moment, parts)
        if account.namespace == FLEET:
            self._changed(moment)
        else:
            self._hold_whole(account.whole, moment, parts)

    def _hold_whole(self, account: Account, moment: int, parts: int) -> None:
        if (series := self.open.accounts.get(account)) is None:
            series = self.open.accounts[account] = HeldSeries()
            self._spending.include(account, series)
            self._series.setdefault(account.namespace, []).append((account, series))
        series.change(moment, parts)
        self._changed(moment, account.namespace)
        self._spending.changed(account.policy, account.namespace)

    def _hold_detail(self, account: Account, moment: int, parts: int) -> None:
        if (series := self.open.details.get(account)) is None:
            series = self.open.details[account] = HeldSeries()
            self._spending.users.include(account, series)
            self._details[account.namespace].append(account)
        series.change(moment, parts)
        self._unwritten_details.add(moment)
        if (user := account.label(USER)) is not None:
            self._spending.users.changed(account.policy, user)

    def add_gap(self, since: int, until: int) -> None:
        if since < until:
            self.open.gaps = merged_gaps([*self.open.gaps, (since, until)], 0, FOREVER)
            self._changed(since, stale=self.namespaces())

    def set_unmetered(self, namespace: str, moment: int, is_unmetered: bool) -> None:
        """From that moment until further notice."""
        if (gaps := _switched(self.open.namespace_gaps.get(namespace, []), moment, is_unmetered)) is not None:
            self.open.namespace_gaps[namespace] = gaps
            self._changed(moment, namespace)

    def set_fleet_unknown(self, moment: int, is_unknown: bool) -> None:
        if (gaps := _switched(self.open.fleet_gaps, moment, is_unknown)) is not None:
            self.open.fleet_gaps = gaps
            self._unwritten_details.add(moment)
            self._changed(moment)

    def set_terms(self, policy: str, moment: int, terms: HoursTerms | None) -> bool:
        """True if they are new."""
        if terms:
            self._zones[policy] = terms.time_zone
        if self.open.terms(policy, FOREVER) == terms:
            return False
        changes = self.open.limits.get(policy, {})
        self.open.limits[policy] = changes | {max([moment, *changes]): terms}
        self._changed(moment, stale=self._spending.names(policy))
        return True

    def set_grants(self, existing: GrantRecords, moment: int) -> set[str]:
        """Takes every grant of hours, by uid. Returns the policies whose grants have changed."""
        known = self.past.grants | self.open.grants
        first = self._first_uids = self._first_uids | restored(known, existing)
        changed = changed_records(
            known, {first.get(uid, uid): each for uid, each in existing.items()}, moment
        )
        policies = {each.policy for key, new in changed.items() for each in (new, known.get(key, new))}
        if changed:
            self.open.grants |= changed
            self._changed(moment, stale=(name for each in policies for name in self._spending.names(each)))
        return policies

    def _changed(self, moment: int, namespace: str | None = None, stale: Iterable[str] = ()) -> None:
        self.unwritten.add(moment)
        self.on_change(namespace, stale)

    def advance(self, through: int) -> None:
        """Makes the open page ready for its next write."""
        page = self.open
        page.through, page.sequence = max(page.through, through), page.sequence + 1
        del self.unwritten[: self.unwritten.bisect_right(page.through)]
        if written := self._unwritten_details.bisect_right(page.through):
            del self._unwritten_details[:written]
            self.details_are_due = True
        most = max(_EXACT_CHANGES // max(len(page.accounts), 1), _FEWEST_CHANGES)
        for account, series in page.accounts.items():
            self._fold(account, series, most)
        for accounts in self._details.values() if self.details_are_due else ():
            most = max(_EXACT_DETAILS // (len(self._details) * len(accounts)), _FEWEST_DETAILS)
            for account in accounts:
                self._fold(account, page.details[account], most)

    def _fold(self, account: Account, series: HeldSeries, most: int) -> None:
        if len(series.changes) > most:
            moments = sorted(at for at in series.changes if at <= self.open.through)
            if len(moments) > most:
                series.fold(moments[-most], self._cuts(account))

    @property
    def is_full(self) -> bool:
        """Accounts and changes are left out of it: the next page would begin with as many."""
        page = self.open
        others = len(page.gaps) + sum(each.end <= page.through for each in page.grants.values())
        others += sum(until < FOREVER for gaps in page.namespace_gaps.values() for _, until in gaps)
        others += sum(len(changes) - 1 for changes in page.limits.values())
        is_old = period_at("Month", UTC, page.since).end <= page.through
        is_large = _is_large(page.accounts) or _is_large(page.details) or others > _MOST_GAPS
        return is_old or (is_large and page.since < page.through)

    def seal(self) -> Page:
        """Returns the open page, sealed where it ends, and opens the next."""
        last, self.open = self.open, self._page_after(self.open)
        last.sealed = True
        self.open.accounts = _carried(last.accounts, last.through)
        self.open.details = _carried(last.details, last.through)
        self._add_to_past(last)
        self.past = self.past.after(oldest_kept(last.through))
        self._index()
        if self._note_labels():
            labelled = ((key.namespace, value) for key in self.open.details for _, value in key.labels)
            self.on_new_bounds({namespace for namespace, value in labelled if value == OTHER})
        return last

    def _note_labels(self) -> bool:
        """Counts the open page's against the bounds. True if it begins a month, and so new bounds."""
        month = period_at("Month", UTC, self.open.since).start
        if is_new := month != self._month:
            self.bounds, self._month = LabelBounds(), month
            self._by_label.age(month, oldest_kept(month))
        self.bounds.note(self.open.details)
        return is_new

    def _page_after(self, last: Page) -> Page:
        end = last.through
        latest = {policy: max(changes.items()) for policy, changes in last.limits.items()}
        return replace(
            last,
            name=page_name(end),
            since=end,
            first=False,
            sealed=False,
            sequence=0,
            accounts={},
            details={},
            fleet_gaps=merged_gaps(last.fleet_gaps, end, FOREVER),
            grants={uid: each for uid, each in last.grants.items() if each.end > end},
            gaps=merged_gaps(last.gaps, end, FOREVER),
            namespace_gaps=gaps_within(last.namespace_gaps, end, FOREVER),
            limits={policy: {since: terms} for policy, (since, terms) in latest.items() if terms},
        )

    def _add_to_past(self, page: Page) -> None:
        for policy in page.limits:
            if terms := page.terms(policy, FOREVER):
                self._zones[policy] = terms.time_zone
        page = page.beyond(self.past)
        # Memory holds 25 months, and budgets ask only for whole days of them.
        daily = {key: each.merged(self._periods("Day", key)) for key, each in page.accounts.items()}
        labelled = list(self._labelled_days(page))
        self._by_label.add(labelled)
        self.past.append(replace(page, accounts=daily, details=_by_user(labelled)))
        for account in page.accounts:
            series = self.past.accounts.get(account)
            if series and len(series.changes) > _FEWEST_CHANGES:
                series.fold(page.through, self._cuts(account))

    def _labelled_days(self, page: Page) -> Iterator[tuple[Account, HeldSeries]]:
        for account, series in page.details.items():
            if account.labels and (ended := series.ended(page.through)):
                ended.fold(page.through, self._cuts(account))
                yield account, ended.merged(self._periods("Day", account))

    def _zones_of(self, account: Account) -> tuple[tzinfo, ...]:
        names = (account.policy, *[user_limits(account.policy)] * bool(account.labels))
        return tuple(time_zone(self._zones.get(each)) for each in names)

    def _cuts(self, account: Account) -> Cuts:
        zones, created = set(self._zones_of(account)), self._created(account.namespace)
        if len(zones) == 1:
            return partial(next_cut, zone=zones.pop(), created=created)
        return lambda moment: min(next_cut(moment, zone, created) for zone in zones)

    def _periods(self, kind: PeriodKind, account: Account) -> Cuts:
        zones, created = self._zones_of(account), self._created(account.namespace)

        def cut_after(moment: int) -> int:
            cut = next_period(moment, kind, zones)
            return created if moment < created < cut else cut

        return cut_after

    def _index(self) -> None:
        self._spending.follow(self.past, self.open)
        self._series: dict[str, list[tuple[Account, HeldSeries]]] = {}
        for page in (self.past, self.open):
            for account, series in page.accounts.items():
                self._series.setdefault(account.namespace, []).append((account, series))
        self._details: dict[str, list[Account]] = defaultdict(list)  # of the open page, by namespace
        for account in self.open.details:
            self._details[account.namespace].append(account)

    def namespaces(self) -> Set[str]:
        return self._series.keys() | self.open.namespace_gaps.keys() | self.past.namespace_gaps.keys()

    def knows(self, namespace: str) -> bool:
        return namespace in self._series

    def statement(self, namespace: str, through: int) -> Page:
        """One namespace's part of the whole ledger, as far back as one object holds.

        It has nothing from before the namespace was created: another team may have had the name then.
        """
        past, created = self.past, self._created(namespace)
        page = Page(past.began, past.since, max(through, self.open.through))
        own_gaps = [gap for each in (past, self.open) for gap in each.namespace_gaps.get(namespace, ())]
        whole: dict[Account, HeldSeries] = defaultdict(HeldSeries)
        for account, series in self._series.get(namespace, ()):
            whole[account].add(series)
        for account, series in whole.items():
            own_gaps += [(created, end) for _, end, _ in series.cut_by(created)]
            if own := series.after(created, prorate=False):
                page.accounts[account] = own
        gaps = [*past.gaps, (past.through, self.open.since), *self.open.gaps]
        page.gaps = merged_gaps(gaps, page.since, page.through)
        page.namespace_gaps = gaps_within({namespace: own_gaps}, created, FOREVER)
        for policy in {account.policy for account in page.accounts}:
            changes = past.limits.get(policy, {}) | self.open.limits.get(policy, {})
            first = max((at for at in changes if at <= created), default=0)
            page.limits[policy] = {at: terms for at, terms in changes.items() if at >= first}
        page.grants = {
            key: each
            for key, each in (past.grants | self.open.grants).items()
            if each.policy in page.limits and each.namespace in (None, namespace) and each.end > created
        }
        while size_of(page_spec(page)) > MOST_BYTES and page.through - page.since > DAY:
            page = page.after(page.since + (page.through - page.since) // 4)
        page.details = self._statement_details(namespace, page)
        return page

    def _statement_details(self, namespace: str, page: Page) -> Accounts:
        whole: Accounts = defaultdict(HeldSeries)
        for account, series in self._by_label.of(namespace).items():
            whole[account].add(series)
        for account in self._details.get(namespace, ()):
            whole[account].add(self.open.details[account])
        own = accounts_after(whole, self._created(namespace), prorate=False)
        if page.since > self.past.since:
            own = accounts_after(own, page.since)
        return self._by_label.within(
            own, lambda each: size_of(details_json(replace(page, details=each))) <= _LARGEST_STATEMENT
        )


def _switched(gaps: list[Gap], moment: int, is_on: bool) -> list[Gap] | None:
    """With a gap from that moment until further notice, or with its end. None if they are so already."""
    if is_on == any(until == FOREVER for _, until in gaps):
        return None
    until = FOREVER if is_on else moment
    return merged_gaps([*gaps, (moment, until)], 0, until)


def _is_large(accounts: Accounts) -> bool:
    return sum(series.total_count for series in accounts.values()) > max(_MOST_TOTALS, 4 * len(accounts))


def _carried(accounts: Accounts, end: int) -> Accounts:
    """What the next page takes over."""
    carried: Accounts = {}
    for account, series in accounts.items():
        rest = HeldSeries()
        rest.change(end, series.level(end))
        rest.changes |= {at: parts for at, parts in series.changes.items() if at > end}
        if rest:
            carried[account] = rest
    return carried


def _by_user(labelled: Iterable[tuple[Account, HeldSeries]]) -> Accounts:
    users: Accounts = defaultdict(HeldSeries)
    for account, series in labelled:
        if (user := account.label(USER)) is not None:
            users[account._replace(model="", repeat=False, labels=((USER, user),))].add(series)
    return users
