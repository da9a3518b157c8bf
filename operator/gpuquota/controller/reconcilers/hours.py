"""Follows what each namespace or team has spent of its GPU-hours, and when its budget is to close and open.

Every pod that starts or ends moves that moment. A write to a quota can make a charge try again, so a moment
that is far off is written at leisure, and only one that is near is written at once.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain

from gpuquota.api.fields import GpuHours
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.schedule import ALWAYS_IN_FORCE, HoursSpentPeriod, hours_spent_periods
from gpuquota.cluster import kinds
from gpuquota.controller.state import LeaderState, PolicyState, subscribe
from gpuquota.controller.tasks import WorkQueue
from gpuquota.hours.balance import HoursGrant, Opening, balance, opening
from gpuquota.hours.report import HoursReport, stored_hours
from gpuquota.model.names import HOURS_REPORT, QUOTA_PREFIX
from gpuquota.model.records import Document, Quota

_DEBOUNCE, _DEBOUNCE_PER_NAMESPACE = 0.2, 0.002
_LONGEST_SLEEP = 60.0
_LEAST_PATIENCE, _QUOTAS_A_SECOND = 5.0, 5  # for what is not near
_NEAR = 120.0
_LATE_NEWS = 600  # for this long, the ledger may still learn something about the period before
_FIGURE_STEP, _OLDEST_FIGURE = Fraction(1, 100), 3600  # when the status is brought up to date
_ROUNDING = Fraction(1, 100_000)

_BalanceKey = tuple[str, str | None]  # a policy, and a namespace unless it is a team's


@dataclass(slots=True)
class _Balance:
    closures: tuple[HoursSpentPeriod, ...]  # what the quotas are to have
    report: HoursReport | None
    changed_at: float = float("-inf")
    terms: GpuHours | None = None  # that were last followed
    grants: list[HoursGrant] | None = None
    opened: Opening | None = None


class HoursKeeper:
    def __init__(self, leader: LeaderState) -> None:
        self._leader = leader
        self._balances: dict[_BalanceKey, _Balance] = {}
        self._grants: dict[str, list[HoursGrant]] = {}  # by policy, as far as they have been asked for
        self._queue: WorkQueue[_BalanceKey] = WorkQueue(self._look_again)
        subscribe(leader.hours.listeners, self._spending_changed, leader.cleanup)
        leader.listen(kinds.GRANT, self._grant_changed)
        leader.listen(kinds.QUOTA, lambda _old, new: self._publish(new))

    async def run(self) -> None:
        for quota in self._leader.store[kinds.QUOTA].all():
            self._publish(quota)
        await self._queue.run(1)

    def closures(self, state: PolicyState, namespace: str | None) -> tuple[HoursSpentPeriod, ...]:
        """While the ledger cannot be read, they stay as the quotas have them."""
        key, terms = (state.name, namespace), _terms(state, namespace)
        if terms is None:
            return ()
        if key not in self._balances:
            self._balances[key] = self._recall(state, namespace)
        found = self._balances[key]
        if found.terms != terms or found.grants is not self._grants.get(state.name):
            self._follow(state, key, terms)
        return found.closures

    def _recall(self, state: PolicyState, namespace: str | None) -> _Balance:
        quotas = self._quotas(state, namespace)
        closures = next(
            filter(None, (hours_spent_periods(stored_rules(each).schedule) for each in quotas)), ()
        )
        return _Balance(closures, stored_hours(quotas[0]) if quotas else None)

    def _quotas(self, state: PolicyState, namespace: str | None) -> list[Quota]:
        found = (
            self._leader.quota(state.name, each) for each in ([namespace] if namespace else state.members)
        )
        return [each for each in found if each and each.policy]

    def _grants_of(self, policy: str) -> list[HoursGrant]:
        """The ledger's record, so that one that is deleted leaves no debt, and one that is restored counts once."""
        if (found := self._leader.hours.grants(policy)) != self._grants.get(policy):
            self._grants[policy] = found
        return self._grants[policy]

    def _spending_changed(self, policy: str, namespace: str) -> None:
        for key in ((policy, namespace), (policy, None)):
            if key in self._balances:
                summed = (
                    len(state.members)
                    if key[1] is None and (state := self._leader.policies.get(policy))
                    else 1
                )
                self._queue.add_after(key, max(_DEBOUNCE, summed * _DEBOUNCE_PER_NAMESPACE))

    def _grant_changed(self, old: Document | None, new: Document | None) -> None:
        if (old and (old.revision, old.meta.deleted_at)) != (new and (new.revision, new.meta.deleted_at)):
            for each in filter(None, (old, new)):
                self._grants.pop(str(each.spec.get("policy")), None)

    async def _look_again(self, key: _BalanceKey) -> None:
        state = self._leader.policies.get(key[0])
        if state and key in self._balances and (terms := _terms(state, key[1])):
            self._follow(state, key, terms)
            return
        self._balances.pop(key, None)
        if state:
            state.latest_hours.pop(key[1], None)
        if state and state.hours.pop(key[1], None):
            self._leader.enqueue_status(state.name)
            for quota in self._quotas(state, key[1]):
                self._publish(quota)

    def _follow(self, state: PolicyState, key: _BalanceKey, terms: GpuHours) -> None:
        leader, held = self._leader, self._balances[key]
        if not leader.hours.known:
            held.opened = None
            self._grants.pop(state.name, None)
            if state.hours.pop(key[1], None):
                leader.enqueue_status(state.name)
            self._queue.add_after(key, 1.0)
            return
        grants, exact_now = self._grants_of(state.name), leader.server_now()
        if held.terms != terms or held.grants is not grants:
            held.opened = None
        was_edited = held.terms is not None and (held.terms, held.grants) != (terms, grants)
        held.terms, held.grants, now = terms, grants, int(exact_now)
        report, closures = self._work_out(state, key[1], held, now)
        state.latest_hours[key[1]] = report
        patience = max(_LEAST_PATIENCE, len(state.members) / _QUOTAS_A_SECOND)
        wait = 0.0 if was_edited else _wait(held, report, closures, patience, leader.clock.monotonic())
        if wait == 0:
            held.report, held.closures, held.changed_at = report, closures, leader.clock.monotonic()
            leader.enqueue_limits(state, key[1])
            for quota in self._quotas(state, key[1]):
                self._publish(quota)
        shown = state.hours.get(key[1])
        if wait == 0 or shown is None or _has_moved_on(shown, report, patience):
            state.hours[key[1]] = report
            leader.enqueue_status(state.name)
        edges = (
            report.period_end,
            *(edge for each in grants for edge in (each.start, each.end)),
            *chain(*closures),
        )
        delays = [
            min(each for each in edges if each > now) - exact_now,
            _LONGEST_SLEEP,
            wait or _LONGEST_SLEEP,
        ]
        if report.rate:
            delays.append(max(float(_figure_step(report) / report.rate) * 3600, patience))
        self._queue.add_after(key, min(delays))

    def _work_out(
        self, state: PolicyState, namespace: str | None, held: _Balance, now: int
    ) -> tuple[HoursReport, tuple[HoursSpentPeriod, ...]]:
        hours, terms, opened = self._leader.hours, held.terms, held.opened
        assert terms and state.rendered
        spent = partial(hours.spent, state.name, namespace)
        if opened is None or not opened.period.start + _LATE_NEWS <= now < opened.period.end:
            grants = (
                each for each in held.grants or () if not namespace or each.namespace in (None, namespace)
            )
            history = [
                *(each for each in hours.limits(state.name, namespace is None) if each[0] <= now),
                (now, terms),
            ]
            opened = held.opened = opening(history, grants, spent, now)
        return balance(terms, opened, spent, hours.rate(state.name, namespace, now), now)

    def _publish(self, quota: Quota | None) -> None:
        state = self._leader.policies.get(quota.meta.name.removeprefix(QUOTA_PREFIX)) if quota else None
        if quota is None or state is None or state.rendered is None:
            return
        namespace = None if state.shared else quota.meta.namespace
        held = self._balances.get((state.name, namespace))
        if _terms(state, namespace) is None:
            self._leader.publish(quota, HOURS_REPORT, None)
        elif held and held.report:
            self._leader.publish(quota, HOURS_REPORT, held.report.text)


def _terms(state: PolicyState, namespace: str | None) -> GpuHours | None:
    """Hours are a team's, or else each namespace's."""
    is_bounded = namespace is None if state.shared else namespace in state.members
    return (
        state.rendered.spec.gpu_hours if state.rendered and is_bounded and not state.rendered.model else None
    )


def _wait(
    held: _Balance, new: HoursReport, closures: tuple[HoursSpentPeriod, ...], patience: float, now: float
) -> float | None:
    """How long the quotas can stay as they are; None if they are right."""
    old = held.report
    if old is None or old.period_end != new.period_end or abs(old.allowed - new.allowed) > _ROUNDING:
        return 0.0
    before, after = (_first(each, new.at) for each in (held.closures, closures))
    if before != after and min(each.start for each in (before, after) if each) < new.at + _NEAR + patience:
        return 0.0
    if (
        before == after
        and abs(old.rate - new.rate) <= _ROUNDING
        and abs(old.spent_by(new.at) - new.spent) <= _ROUNDING * (1 + Fraction(new.at - old.at, 3600))
        and (old.is_running_out(old.at), old.is_spent(old.at))
        == (new.is_running_out(new.at), new.is_spent(new.at))
    ):
        return None
    return 0.0 if old.is_spent(old.at) != new.is_spent(new.at) else max(held.changed_at + patience - now, 0.0)


def _first(closures: tuple[HoursSpentPeriod, ...], now: int) -> HoursSpentPeriod | None:
    found = next((each for each in closures if each.end > now), None)
    return found._replace(start=ALWAYS_IN_FORCE) if found and found.start <= now else found


def _figure_step(report: HoursReport) -> Fraction:
    return max(report.limit + report.granted, report.spent) * _FIGURE_STEP


def _has_moved_on(shown: HoursReport, report: HoursReport, patience: float) -> bool:
    age, more = report.at - shown.at, report.spent - shown.spent
    return more > 0 and (age >= _OLDEST_FIGURE or (age >= patience and more >= _figure_step(report)))
