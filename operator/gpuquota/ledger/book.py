"""The leader's ledger in memory: the sealed pages added up, and the open page with what is not yet stored."""

from collections import defaultdict
from collections.abc import Callable, Set
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from sortedcontainers import SortedSet

from gpuquota.ledger.grant_history import GrantRecords, changed_records, restored
from gpuquota.ledger.page import Account, Confirmation, HoursTerms, Page, gaps_within, merged_gaps
from gpuquota.ledger.series import DAY, HeldSeries, next_cut
from gpuquota.ledger.spending import Spending
from gpuquota.ledger.stored import MOST_BYTES, page_name, page_spec, size_of
from gpuquota.model.periods import FOREVER, midnight, months_after, period_at, time_zone

MONTHS_KEPT = 25
_EXACT_CHANGES = 6000  # in a page, shared among its accounts; older ones are folded into totals
_FEWEST_CHANGES = 4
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
        self.past = Page(began, began, began)
        self.open = Page(began, now, now, name=page_name(now), first=True)
        self.is_stored = False
        self.unwritten: SortedSet[int] = SortedSet()  # the moments of changes that no write has taken yet
        self.on_change: Callable[[str | None], None] = lambda _namespace: None
        self.last_counting: dict[
            str, set[str]
        ] = {}  # by namespace: the policies whose GPUs were held at `start`
        self._spending, self._created = spending, created
        self._first_uids: dict[str, str] = {}  # of grants that were restored
        self._zones: dict[str, str] = {}

    def read(self, page: Page) -> None:
        if not self.is_stored:
            self.past, self.open, self.is_stored = Page(page.began, page.began, page.began), page, True
        elif page.through >= self.open.through:
            self._add_to_past(self.open)
            self.open = page

    def start(self, word: Confirmation | None) -> int:
        """Returns the moment from which to meter. All that was held ends then, unless the meter finds it still."""
        for account, series in self.open.accounts.items():
            if series.level(self.open.through) > 0:
                self.last_counting.setdefault(account.namespace, set()).add(account.policy)
        if self.open.sealed:
            self._add_to_past(self.open)
            self.open = self._page_after(self.open)
        self.open = self.open.confirmed(word).beyond(self.past)
        for account, series in self.open.accounts.items():
            self.open.accounts[account] = HeldSeries()
            self.open.accounts[account].add(series, self.open.through)
        self.open.namespace_gaps = gaps_within(self.open.namespace_gaps, 0, self.open.through)
        self._index()
        return self.open.through if self.is_stored else self.open.began

    def hold(self, account: Account, moment: int, parts: int) -> None:
        """From that moment on, the account holds so many parts more. The moment may be past or to come."""
        if (series := self.open.accounts.get(account)) is None:
            series = self.open.accounts[account] = HeldSeries()
            self._spending.include(account, series)
            self._series.setdefault(account.namespace, []).append((account, series))
        series.change(moment, parts)
        self._changed(moment, account.namespace)
        self._spending.changed(account.policy, account.namespace)

    def add_gap(self, since: int, until: int) -> None:
        if since < until:
            self.open.gaps = merged_gaps([*self.open.gaps, (since, until)], 0, FOREVER)
            self._changed(since, None)

    def set_unmetered(self, namespace: str, moment: int, is_unmetered: bool) -> None:
        """From that moment until further notice."""
        gaps = self.open.namespace_gaps.get(namespace, [])
        if is_unmetered != any(until == FOREVER for _, until in gaps):
            until = FOREVER if is_unmetered else moment
            self.open.namespace_gaps[namespace] = merged_gaps([*gaps, (moment, until)], 0, until)
            self._changed(moment, namespace)

    def set_terms(self, policy: str, moment: int, terms: HoursTerms | None) -> bool:
        """True if they are new."""
        if terms:
            self._zones[policy] = terms.time_zone
        if self.open.terms(policy, FOREVER) == terms:
            return False
        changes = self.open.limits.get(policy, {})
        self.open.limits[policy] = changes | {max([moment, *changes]): terms}
        self._changed(moment, None)
        return True

    def set_grants(self, existing: GrantRecords, moment: int) -> set[str]:
        """Takes every grant of hours, by uid. Returns the policies whose grants have changed."""
        known = self.past.grants | self.open.grants
        first = self._first_uids = self._first_uids | restored(known, existing)
        changed = changed_records(
            known, {first.get(uid, uid): each for uid, each in existing.items()}, moment
        )
        if changed:
            self.open.grants |= changed
            self._changed(moment, None)
        return {each.policy for key, new in changed.items() for each in (new, known.get(key, new))}

    def _changed(self, moment: int, namespace: str | None) -> None:
        self.unwritten.add(moment)
        self.on_change(namespace)

    def advance(self, through: int) -> None:
        """Makes the open page ready for its next write."""
        page = self.open
        page.through, page.sequence = max(page.through, through), page.sequence + 1
        del self.unwritten[: self.unwritten.bisect_right(page.through)]
        most = max(_EXACT_CHANGES // max(len(page.accounts), 1), _FEWEST_CHANGES)
        for account, series in page.accounts.items():
            moments = sorted(at for at in series.changes if at <= page.through)
            if len(moments) > most:
                series.fold(moments[-most], self._cuts(account))

    @property
    def is_full(self) -> bool:
        """Accounts and changes are left out of it: the next page would begin with as many."""
        page = self.open
        totals = sum(series.total_count for series in page.accounts.values())
        others = len(page.gaps) + sum(each.end <= page.through for each in page.grants.values())
        others += sum(until < FOREVER for gaps in page.namespace_gaps.values() for _, until in gaps)
        others += sum(len(changes) - 1 for changes in page.limits.values())
        is_old = period_at("Month", UTC, page.since).end <= page.through
        is_large = totals > max(_MOST_TOTALS, 4 * len(page.accounts)) or others > _MOST_GAPS
        return is_old or (is_large and page.since < page.through)

    def seal(self) -> Page:
        """Returns the open page, sealed where it ends, and opens the next."""
        last, self.open = self.open, self._page_after(self.open)
        last.sealed = True
        for account, series in last.accounts.items():
            rest = HeldSeries()
            rest.change(last.through, series.level(last.through))
            rest.changes |= {at: parts for at, parts in series.changes.items() if at > last.through}
            if rest:
                self.open.accounts[account] = rest
        self._add_to_past(last)
        self.past = self.past.after(oldest_kept(last.through))
        self._index()
        return last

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
        daily = {
            key: each.by_day(time_zone(self._zones.get(key.policy)), self._created(key.namespace))
            for key, each in page.accounts.items()
        }
        self.past.append(replace(page, accounts=daily))
        for account in page.accounts:
            series = self.past.accounts.get(account)
            if series and len(series.changes) > _FEWEST_CHANGES:
                series.fold(page.through, self._cuts(account))

    def _cuts(self, account: Account) -> Callable[[int], int]:
        zone = time_zone(self._zones.get(account.policy))
        return partial(next_cut, zone=zone, created=self._created(account.namespace))

    def _index(self) -> None:
        self._spending.follow(self.past, self.open)
        self._series: dict[str, list[tuple[Account, HeldSeries]]] = {}
        for page in (self.past, self.open):
            for account, series in page.accounts.items():
                self._series.setdefault(account.namespace, []).append((account, series))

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
        return page
