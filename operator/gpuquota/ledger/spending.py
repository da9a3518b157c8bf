"""What each policy and name has spent, and is spending. This is what budgets of hours ask."""

from collections.abc import Callable, Collection, Iterator
from datetime import UTC
from fractions import Fraction
from functools import lru_cache
from itertools import chain

from gpuquota.api.fields import GpuHours
from gpuquota.hours.balance import HoursGrant
from gpuquota.ledger.grant_history import grant_uid
from gpuquota.ledger.page import USER, Account, HoursTerms, Page, user_limits
from gpuquota.ledger.series import LONGEST_TOTAL, PARTS, HeldSeries, as_hours
from gpuquota.model.labels import OTHER
from gpuquota.model.periods import CalendarPeriod, period_at


class _Spenders:
    """Hours are rated: a GPU of a model with `rate: 4` spends four an hour. No name means all of a policy's."""

    def __init__(self) -> None:
        # Called with a policy and a name whose answers have changed. Listeners must be quick.
        self.listeners: list[Callable[[str, str], None]] = []
        self._pages: tuple[Page, ...] = ()
        self._series: dict[str, dict[str, list[tuple[Account, HeldSeries]]]] = {}

    def names(self, policy: str) -> Collection[str]:
        """Of those who have any hours."""
        return self._series.get(policy, {}).keys()

    def spent(self, policy: str, name: str | None, since: float, until: float) -> Fraction:
        """For a time still to come, what is running is taken to go on, unless it is being deleted."""
        return as_hours(
            sum(
                account.rate * series.held(int(since), int(until)).part_seconds
                for account, series in self._of(policy, name)
            )
        )

    def rate(self, policy: str, name: str | None, now: float) -> Fraction:
        """Hours spent in an hour, at present."""
        parts = sum(account.rate * series.level(int(now)) for account, series in self._of(policy, name))
        return Fraction(parts, PARTS)

    def limits(self, policy: str, shared: bool) -> list[tuple[int, GpuHours | None]]:
        """Its gpuHours from each moment on, oldest first. gpusWhenSpent is not recorded.

        A limit for each namespace was none for the team, and the other way round.
        """
        changes = {at: terms for page in self._pages for at, terms in page.limits.get(policy, {}).items()}
        return [
            (at, _as_spec(terms) if terms and terms.shared == shared else None)
            for at, terms in sorted(changes.items())
        ]

    def _add(self, name: str, account: Account, series: HeldSeries) -> None:
        self._series.setdefault(account.policy, {}).setdefault(name, []).append((account, series))

    def changed(self, policy: str, name: str) -> None:
        for listener in self.listeners:
            listener(policy, name)

    def _of(self, policy: str, name: str | None) -> Iterator[tuple[Account, HeldSeries]]:
        by_name = self._series.get(policy, {})
        for inside in by_name.values() if name is None else [by_name.get(name, [])]:
            yield from inside


class UserSpending(_Spenders):
    """By user, across a policy's namespaces. Nobody gains by being past the bound: those share their hours."""

    def spent(self, policy: str, name: str | None, since: float, until: float) -> Fraction:
        shared = (
            account.rate * series.held(max(month.start, int(since)), min(month.end, int(until))).part_seconds
            for account, series, month in self._shared(policy, name, since, until)
        )
        return super().spent(policy, name, since, until) + as_hours(sum(shared))

    def rate(self, policy: str, name: str | None, now: float) -> Fraction:
        shared = self._shared(policy, name, now, now + 1)
        parts = sum(account.rate * series.level(int(now)) for account, series, _ in shared)
        return super().rate(policy, name, now) + Fraction(parts, PARTS)

    def limits(self, policy: str, shared: bool = True) -> list[tuple[int, GpuHours | None]]:
        return super().limits(user_limits(policy), shared)

    def include(self, account: Account, series: HeldSeries) -> None:
        if (user := account.label(USER)) is not None:
            self._add(user, account, series)

    def follow(self, *pages: Page) -> None:
        self._pages, self._series = pages, {}
        for account, series in chain(*(page.details.items() for page in pages)):
            self.include(account, series)

    def _shared(
        self, policy: str, name: str | None, since: float, until: float
    ) -> Iterator[tuple[Account, HeldSeries, CalendarPeriod]]:
        """The hours of the users past a namespace's bound, in each month in which this may be one of them."""
        for account, series in self._of(policy, OTHER) if name and name != OTHER else ():
            own = [each for key, each in self._of(policy, name) if key.namespace == account.namespace]
            month = period_at("Month", UTC, max(since, self._pages[0].began))
            while month.start < min(until, self._pages[-1].through + LONGEST_TOTAL):
                if not any(each.held(*month).part_seconds for each in own):
                    yield account, series, month
                month = period_at("Month", UTC, month.end)


class Spending(_Spenders):
    """By namespace."""

    def __init__(self) -> None:
        super().__init__()
        # False until the ledger has been read, and whenever it cannot be. Nothing is known then.
        self.known = False
        self.users = UserSpending()

    def grants(self, policy: str) -> list[HoursGrant]:
        """Those that apply, and those that were deleted, edited or ceased to apply, which ended then."""
        records = {key: each for page in self._pages for key, each in page.grants.items()}
        return [
            HoursGrant(grant_uid(key), each.namespace, each.hours, each.since, each.end)
            for key, each in records.items()
            if each.policy == policy
        ]

    def follow(self, *pages: Page) -> None:
        """Answers from these from now on. An account that is added to one later must be included too."""
        self._pages, self._series = pages, {}
        for account, series in chain(*(page.accounts.items() for page in pages)):
            self.include(account, series)
        self.users.follow(*pages)

    def include(self, account: Account, series: HeldSeries) -> None:
        self._add(account.namespace, account, series)


@lru_cache(maxsize=256)
def _as_spec(terms: HoursTerms) -> GpuHours:
    return GpuHours.model_construct(limit=terms.limit, period=terms.period, time_zone=terms.time_zone)
