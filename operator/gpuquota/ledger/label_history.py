"""Each namespace's hours by label on the sealed pages, as far as a statement could hold them."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC

from gpuquota.ledger.page import Account, Accounts, accounts_after
from gpuquota.ledger.series import DAY, Cuts, HeldSeries
from gpuquota.model.periods import FOREVER, period_at

_BY_DAY = 93 * DAY  # older hours are kept by the month
_HEAVIEST = 60_000  # of a namespace: its totals, and each account as two


class LabelHistory:
    def __init__(self, months: Callable[[Account], Cuts]) -> None:
        self._months = months
        self._accounts: dict[str, Accounts] = defaultdict(dict)  # by namespace

    def of(self, namespace: str) -> Accounts:
        return self._accounts.get(namespace, {})

    def add(self, accounts: Iterable[tuple[Account, HeldSeries]]) -> None:
        touched = set()
        for account, series in accounts:
            self._accounts[account.namespace].setdefault(account, HeldSeries()).add(series)
            touched.add(account.namespace)
        for namespace in touched:
            self._accounts[namespace] = self.within(self._accounts[namespace], _is_light)

    def age(self, now: int, oldest: int) -> None:
        for namespace, accounts in list(self._accounts.items()):
            self._accounts[namespace] = self._by_month(accounts_after(accounts, oldest), now - _BY_DAY)
            if not self._accounts[namespace]:
                del self._accounts[namespace]

    def within(self, accounts: Accounts, fits: Callable[[Accounts], bool]) -> Accounts:
        """As they are; or else by the month, and without as many of the oldest months as it takes."""
        if fits(accounts):
            return accounts
        accounts = self._by_month(accounts, FOREVER)
        months = {period_at("Month", UTC, each.start).end for each in accounts.values()}
        latest = max(each.end for each in accounts.values())
        cut = min(months)
        while not fits(accounts):
            accounts = accounts_after(accounts, cut) if cut <= latest else {}
            cut = period_at("Month", UTC, cut).end
        return accounts

    def _by_month(self, accounts: Accounts, before: int) -> Accounts:
        return {key: series.merged(self._months(key), before) for key, series in accounts.items()}


def _is_light(accounts: Accounts) -> bool:
    return sum(series.total_count + 2 for series in accounts.values()) <= _HEAVIEST
