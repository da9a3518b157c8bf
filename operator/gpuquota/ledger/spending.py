"""What each policy and namespace has spent, and is spending. This is what budgets of hours ask."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import lru_cache

from gpuquota.api.policy import GpuHours
from gpuquota.hours.balance import HoursGrant
from gpuquota.ledger.grant_history import grant_uid
from gpuquota.ledger.page import Account, HoursTerms, Page
from gpuquota.ledger.series import PARTS, HeldSeries, as_hours


class Spending:
    """Hours are rated: a GPU of a model with `rate: 4` spends four an hour. No namespace means all of them."""

    def __init__(self) -> None:
        # False until the ledger has been read, and whenever it cannot be. Nothing is known then.
        self.known = False
        # Called with a policy and a namespace whose answers have changed. Listeners must be quick.
        self.listeners: list[Callable[[str, str], None]] = []
        self._pages: tuple[Page, ...] = ()
        self._series: dict[str, dict[str, list[tuple[Account, HeldSeries]]]] = {}

    def spent(self, policy: str, namespace: str | None, since: float, until: float) -> Fraction:
        """For a time still to come, what is running is taken to go on, unless it is being deleted."""
        return as_hours(
            sum(
                account.rate * series.held(int(since), int(until)).part_seconds
                for account, series in self._of(policy, namespace)
            )
        )

    def rate(self, policy: str, namespace: str | None, now: float) -> Fraction:
        """Hours spent in an hour, at present."""
        parts = sum(account.rate * series.level(int(now)) for account, series in self._of(policy, namespace))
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
        for page in pages:
            for account, series in page.accounts.items():
                self.include(account, series)

    def include(self, account: Account, series: HeldSeries) -> None:
        self._series.setdefault(account.policy, {}).setdefault(account.namespace, []).append(
            (account, series)
        )

    def changed(self, policy: str, namespace: str) -> None:
        for listener in self.listeners:
            listener(policy, namespace)

    def _of(self, policy: str, namespace: str | None) -> Iterator[tuple[Account, HeldSeries]]:
        by_namespace = self._series.get(policy, {})
        for inside in by_namespace.values() if namespace is None else [by_namespace.get(namespace, [])]:
            yield from inside


@lru_cache(maxsize=256)
def _as_spec(terms: HoursTerms) -> GpuHours:
    return GpuHours.model_construct(limit=terms.limit, period=terms.period, time_zone=terms.time_zone)
