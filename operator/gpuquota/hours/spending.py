"""What each policy and namespace has spent, and is spending. This is what budgets of hours ask."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

from gpuquota.hours.series import PARTS, HeldSeries, as_hours


class Account(NamedTuple):
    """What hours are kept by."""

    namespace: str
    policy: str
    model: str = ""  # as the node or device names it; empty where that is unknown
    rate: Fraction = Fraction(1)
    repeat: bool = False  # the same pods and claims are in another policy's account too


class Spending:
    """Hours are rated: a GPU of a model with `rate: 4` spends four an hour. No namespace means all of them."""

    def __init__(self) -> None:
        # False until the ledger has been read, and whenever it cannot be. Nothing is known then.
        self.known = False
        # Called with a policy and a namespace whose answers have changed. Listeners must be quick.
        self.listeners: list[Callable[[str, str], None]] = []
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

    def include(self, account: Account, series: HeldSeries) -> None:
        self._series.setdefault(account.policy, {}).setdefault(account.namespace, []).append(
            (account, series)
        )

    def clear(self) -> None:
        self._series.clear()

    def changed(self, policy: str, namespace: str) -> None:
        for listener in self.listeners:
            listener(policy, namespace)

    def _of(self, policy: str, namespace: str | None) -> Iterator[tuple[Account, HeldSeries]]:
        by_namespace = self._series.get(policy, {})
        for inside in by_namespace.values() if namespace is None else [by_namespace.get(namespace, [])]:
            yield from inside
