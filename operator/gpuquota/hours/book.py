"""The leader's ledger in memory: the sealed pages added up, and the open page with what is not yet stored."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from sortedcontainers import SortedSet

from gpuquota.hours.page import Account, Confirmation, GrantRecord, HoursTerms, Page, merged_gaps
from gpuquota.hours.series import DAY, HeldSeries, next_cut
from gpuquota.hours.spending import Spending
from gpuquota.hours.stored import MOST_BYTES, page_name, page_spec, size_of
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

    def __init__(self, spending: Spending, now: int, oldest_policy: int) -> None:
        began = min(oldest_policy, now)
        self.past = Page(began, began, began)
        self.open = Page(began, now, now, name=page_name(now), first=True)
        self.is_stored = False
        self.unwritten: SortedSet[int] = SortedSet()  # the moments of changes that no write has taken yet
        self.on_change: Callable[[str | None], None] = lambda _namespace: None
        self._spending = spending
        self._zones: dict[str, str] = {}

    def read(self, page: Page) -> None:
        if not self.is_stored:
            self.past, self.open, self.is_stored = Page(page.began, page.began, page.began), page, True
        elif page.through >= self.open.through:
            self._add_to_past(self.open)
            self.open = page

    def start(self, word: Confirmation | None) -> int:
        """Returns the moment from which to meter. All that was held ends then, unless the meter finds it still."""
        if self.open.sealed:
            self._add_to_past(self.open)
            self.open = self._page_after(self.open)
        self.open = self.open.confirmed(word).beyond(self.past)
        for account, series in self.open.accounts.items():
            self.open.accounts[account] = HeldSeries()
            self.open.accounts[account].add(series, self.open.through)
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

    def set_grants(self, existing: Mapping[str, GrantRecord], moment: int) -> set[str]:
        """Takes every grant of hours, by uid. Returns the policies whose grants have changed."""
        known, current = self.past.grants | self.open.grants, {}
        # One that comes back from a backup has a new uid, and must not give its hours again.
        alike = {each._replace(since=0, deleted=None): uid for uid, each in known.items()}
        for uid, grant in existing.items():
            earlier = None if uid in known else alike.get(grant._replace(since=0))
            current[earlier or uid] = grant._replace(since=known[earlier].since) if earlier else grant
        for uid, grant in known.items():
            if uid not in current and grant.deleted is None and moment < grant.until:
                current[uid] = grant._replace(deleted=moment)
        changed = {uid: grant for uid, grant in current.items() if known.get(uid) != grant}
        if changed:
            self.open.grants |= changed
            self._changed(moment, None)
        return {grant.policy for grant in changed.values()}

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
                series.fold(moments[-most], self._cuts(account.policy))

    @property
    def is_full(self) -> bool:
        """Accounts and changes are left out of it: the next page would begin with as many."""
        page = self.open
        totals = sum(series.total_count for series in page.accounts.values())
        others = len(page.gaps) + sum(
            (each.deleted or each.until) <= page.through for each in page.grants.values()
        )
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
            grants={uid: each for uid, each in last.grants.items() if (each.deleted or each.until) > end},
            gaps=merged_gaps(last.gaps, end, FOREVER),
            limits={policy: {since: terms} for policy, (since, terms) in latest.items() if terms},
        )

    def _add_to_past(self, page: Page) -> None:
        for policy in page.limits:
            if terms := page.terms(policy, FOREVER):
                self._zones[policy] = terms.time_zone
        page = page.beyond(self.past)
        # Memory holds 25 months, and budgets ask only for whole days of them.
        daily = {
            key: each.by_day(time_zone(self._zones.get(key.policy))) for key, each in page.accounts.items()
        }
        self.past.append(replace(page, accounts=daily))
        for account in page.accounts:
            series = self.past.accounts.get(account)
            if series and len(series.changes) > _FEWEST_CHANGES:
                series.fold(page.through, self._cuts(account.policy))

    def _cuts(self, policy: str) -> Callable[[int], int]:
        return partial(next_cut, zone=time_zone(self._zones.get(policy)))

    def _index(self) -> None:
        self._spending.follow(self.past, self.open)
        self._series: dict[str, list[tuple[Account, HeldSeries]]] = {}
        for page in (self.past, self.open):
            for account, series in page.accounts.items():
                self._series.setdefault(account.namespace, []).append((account, series))

    def namespaces(self) -> Iterable[str]:
        return self._series.keys()

    def statement(self, namespace: str, through: int) -> Page:
        """One namespace's part of the whole ledger, as far back as one object holds."""
        page = Page(self.past.began, self.past.since, max(through, self.open.through))
        for account, series in self._series.get(namespace, ()):
            page.accounts.setdefault(account, HeldSeries()).add(series)
        gaps = [*self.past.gaps, (self.past.through, self.open.since), *self.open.gaps]
        page.gaps = merged_gaps(gaps, page.since, page.through)
        for policy in {account.policy for account in page.accounts}:
            page.limits[policy] = self.past.limits.get(policy, {}) | self.open.limits.get(policy, {})
        page.grants = {
            uid: each
            for uid, each in (self.past.grants | self.open.grants).items()
            if each.policy in page.limits and each.namespace in (None, namespace)
        }
        while size_of(page_spec(page)) > MOST_BYTES and page.through - page.since > DAY:
            page = page.after(page.since + (page.through - page.since) // 4)
        return page
