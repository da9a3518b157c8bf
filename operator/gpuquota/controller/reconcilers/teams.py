"""Moves allowance between a team's quotas, as teams/planner.py decides."""

import asyncio
import logging
from collections.abc import Set
from dataclasses import dataclass, field, replace
from functools import partial

from gpuquota.budget.amounts import Units, beyond, higher, lower, plus
from gpuquota.budget.annotations import counted, has_offer, quota_at, stored_rules, without_offer
from gpuquota.budget.desired_quota import Rendered, is_current, stored_allowance
from gpuquota.budget.places import kept, stored_places, surging
from gpuquota.budget.schedule import ALWAYS_IN_FORCE, Basis, BudgetStage
from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import ApiError
from gpuquota.cluster.live import list_kind
from gpuquota.controller.desired_quotas import DesiredQuotas
from gpuquota.controller.reconcilers.demand import Demands
from gpuquota.controller.reconcilers.namespace import NamespaceReconciler
from gpuquota.controller.reconcilers.probe import GuardProbe
from gpuquota.controller.reconcilers.traces import Traces
from gpuquota.controller.state import HOLDERS, WRITES_AT_ONCE, LeaderState, PolicyState
from gpuquota.controller.tasks import NotYet, rest_after
from gpuquota.model.names import GRANTED_REPORT, POLICY_LABEL, SCHEDULE_ANNOTATION, quota_name
from gpuquota.model.records import Quota
from gpuquota.recount.count import sum_in_scope
from gpuquota.teams.granted import stored_grants
from gpuquota.teams.lending import Terms
from gpuquota.teams.offers import TeamOffers
from gpuquota.teams.outlook import Outlook
from gpuquota.teams.planner import TeamPlanner, terms_in_units
from gpuquota.teams.transfers import Holding, Move

log = logging.getLogger(__name__)

_LONGEST_REST = 1.0
_REVIEW_PAUSE = 0.01  # for each namespace. Coming allowances are safe as they are, and follow use at leisure.


@dataclass
class _Team:
    planner: TeamPlanner
    rendered: Rendered | None = None
    holdings: dict[str, tuple[Quota, Holding]] = field(default_factory=dict)
    listed: set[str] = field(default_factory=set)  # where the last list found quotas, members or not
    unreadable: set[str] = field(default_factory=set)  # namespaces, when `holdings` were read
    outlook: Outlook | None = None  # of the latest decision, if the budget is to change
    reviewed_for: Rendered | None = None  # the limits under which its coming allowances were last laid out
    review_at: float = 0.0
    offers: TeamOffers | None = None  # likewise, if there are or were any


def terms_of(rendered: Rendered) -> Terms:
    return terms_in_units(rendered.limits, rendered.budget.weights)


def _holding(rendered: Rendered, own: Quota, present: Quota, now: float, is_readable: bool) -> Holding:
    """`own` is a quota without its offer, and `present` is that at its current step."""
    weights, allowance = rendered.budget.weights, stored_allowance(rendered, present)
    is_counted = rendered.hard.keys() <= own.used.keys() and own.selector == rendered.selector
    use = weights.total(counted(own)) if is_counted and is_readable else None
    if use and (surge := surging(own, now)):  # it lies beyond the budget, so the siblings do not pay for it
        use = higher(lower(use, allowance), beyond(use, weights.total(surge)))
    return Holding(
        own.meta.namespace,
        allowance,
        use,
        stored_rules(own).epoch,
        present is own and is_current(rendered, own),
        kept=weights.total(places) if (places := kept(own, now)) else None,
    )


def _outlook(rendered: Rendered, team: _Team, now: float) -> Outlook | None:
    quotas = {name: without_offer(quota) for name, (quota, _) in team.holdings.items()}
    if not rendered.stages and not any(SCHEDULE_ANNOTATION in each.annotations for each in quotas.values()):
        return None
    return Outlook(
        rendered.stages or (BudgetStage(ALWAYS_IN_FORCE, rendered.limits, Basis.POLICY),),
        rendered.budget.weights,
        [holding for _, holding in team.holdings.values()],
        {name: stored_rules(quota).at(now) for name, quota in quotas.items()},
        team.planner.grants,
    )


def _offers(rendered: Rendered, team: _Team, failing: Set[str], now: float) -> TeamOffers | None:
    planner, holdings = team.planner, team.holdings
    stored = {name: stored_rules(quota).schedule for name, (quota, _) in holdings.items() if has_offer(quota)}
    is_open = planner.optimistic and not (rendered.stages and rendered.stages[0].basis == Basis.HOURS_SPENT)
    if not is_open and not stored:
        return None
    # While a failed write is tried again, the layout counts on its going through.
    may_raise = planner.mover.knows_what_is_free and failing <= planner.stuck_until.keys()
    return TeamOffers(planner.layout.offers if is_open else {}, stored, may_raise, now)


class Teams:
    def __init__(
        self, leader: LeaderState, desired: DesiredQuotas, writer: NamespaceReconciler, probe: GuardProbe
    ) -> None:
        self._desired = desired
        self._leader, self._writer, self._queue = leader, writer, leader.queues.teams
        self._teams: dict[str, _Team] = {}
        self._demands = Demands(leader)
        self._traces = Traces(leader, self._demands, probe)

    async def run(self) -> None:
        await asyncio.gather(self._queue.serve(self._step, 4), self._demands.run(), self._traces.run())

    async def _step(self, policy: str) -> None:
        leader, state = self._leader, self._leader.state_of(policy)
        if state is None or state.rendered is None or not state.shared or state.document.meta.deleted_at:
            self._teams.pop(policy, None)
            return
        if leader.unreadable:
            return
        # In this order, so that no step of a quota is taken to have begun before its stage has.
        server_now, now = leader.server_now(), leader.clock.monotonic()
        rendered = self._desired.of(state, None) or state.rendered
        is_new = policy not in self._teams
        team = self._teams.setdefault(policy, _Team(TeamPlanner(leader.identity)))
        planner, missing = team.planner, self._read_holdings(state, rendered, team, server_now)
        holdings = [holding for _, holding in team.holdings.values()]
        waits = [*self._demands.of(policy), *self._traces.calls_on(policy)]
        waits.sort(key=lambda each: each.queued_at)
        allowed = {rendered.shares[key] for key, most in rendered.hard.items() if most}
        might_hold = partial(self._might_hold, rendered, team)
        planner.optimistic = rendered.spec.optimistic
        if unreadable := self._unreadable_quotas(policy):
            planner.stuck_until |= dict.fromkeys(unreadable, now + _LONGEST_REST)
        if is_new:
            planner.grants = stored_grants(quota for quota, _ in team.holdings.values())
        moves = planner.decide(
            rendered.limits, rendered.budget.weights, allowed, holdings, missing, waits, now, might_hold
        )
        for name, (quota, _) in team.holdings.items():
            if name in planner.grants or GRANTED_REPORT in quota.reports:
                leader.publish(
                    quota, GRANTED_REPORT, planner.grants[name].text if name in planner.grants else None
                )
        team.outlook = _outlook(rendered, team, server_now)
        rests = team.outlook is not None and team.reviewed_for is rendered and now < team.review_at
        if rests:
            self._queue.add_after(policy, team.review_at - now)
        elif team.outlook:
            moves = team.outlook.amend(moves, planner.stuck_until, planner.mover.may_give)
            if team.outlook.is_reviewed:
                team.reviewed_for, team.review_at = rendered, now + len(holdings) * _REVIEW_PAUSE
        team.offers = _offers(rendered, team, state.failures.keys(), server_now)
        if team.offers and (moves or not planner.mover.needs_listing):
            moves = team.offers.amend(moves, holdings, planner.stuck_until)
        if team.offers and (renew_at := team.offers.renew_at):
            self._queue.add_after(policy, renew_at - server_now)
        if planner.look_again_at:
            self._queue.add_after(policy, planner.look_again_at - now)
        for name in state.failures.keys() - planner.stuck_until.keys() - {move.namespace for move in moves}:
            del state.failures[name]  # the write has since gone through, or is no longer needed
            leader.enqueue_quota(policy, name)
            self._queue.add(policy)

        if not moves and planner.mover.needs_listing:
            await self._list(policy, team)
            return
        if not moves:
            if not rests and all(each.use for each in holdings):
                state.settled_for = rendered
            self._note_rest(state, team, not missing and all(each.use and each.current for each in holdings))
            moves = [
                Move("fence", name, holding.allowance)
                for name, (quota, holding) in team.holdings.items()
                if not planner.notices[name].is_on(quota) and name not in planner.stuck_until
            ][:WRITES_AT_ONCE]  # a few at a time, so that a real move never waits for long
        if moves:
            await self._write_all(state, rendered, team, moves)
            self._queue.add(policy)
        elif any(each.use is None for each in holdings):
            # Nothing can be given yet, and each count that arrives would cost a pass over the whole team.
            await asyncio.sleep(rest_after(leader.clock.monotonic() - now, _LONGEST_REST))

    async def _write_all(
        self, state: PolicyState, rendered: Rendered, team: _Team, moves: list[Move]
    ) -> None:
        waiting = iter(moves)

        async def work() -> bool:
            return all([await self._write(state, rendered, team, move) == 409 for move in waiting])

        self._leader.queues.team_writes += len(moves)
        try:
            only_conflicts = await asyncio.gather(*(work() for _ in moves[:WRITES_AT_ONCE]))
        finally:
            self._leader.queues.team_writes -= len(moves)
        if all(only_conflicts):
            raise NotYet("the quotas changed while they were being written")

    def _read_holdings(self, state: PolicyState, rendered: Rendered, team: _Team, now: float) -> list[str]:
        """Returns the namespaces that have no quota yet."""
        leader = self._leader
        # Where something cannot be read, use is taken as not counted: the namespace neither gives nor gets.
        unreadable = leader.store.namespaces_with_unreadable()
        unreadable.update(leader.store[kinds.NAMESPACE].unreadable.get("", ()))
        known = team.holdings if team.rendered is rendered and team.unreadable == unreadable else {}
        names = state.members | team.holdings.keys() | team.listed
        team.rendered, team.unreadable, team.holdings, missing = rendered, unreadable, {}, []
        for name in sorted(names):
            quota, namespace = leader.quota(state.name, name), leader.store[kinds.NAMESPACE].get(name)
            staying = name in state.members and namespace is not None and namespace.meta.deleted_at is None
            if quota is None or quota.part != state.name:
                missing += [name] if staying and quota is None else []
                continue
            own = without_offer(quota)
            present = quota_at(own, now)
            if name in known and known[name][0] is quota and present is own and not stored_places(quota):
                holding = known[name][1]
            else:
                holding = _holding(rendered, own, present, now, name not in unreadable)
            team.holdings[name] = (
                quota,
                holding if holding.leaving != staying else replace(holding, leaving=not staying),
            )
        return missing

    def _unreadable_quotas(self, policy: str) -> list[str]:
        """Their namespaces. They cannot be written, and nobody knows what they allow."""
        unreadable = self._leader.store[kinds.QUOTA].unreadable
        return [namespace for namespace, names in unreadable.items() if quota_name(policy) in names]

    def _might_hold(self, rendered: Rendered, team: _Team, namespace: str) -> Units | None:
        """For a quota that Kubernetes has not counted, the operator's own caches tell what is there."""
        store, weights = self._leader.store, rendered.budget.weights
        if any(store.problems(HOLDERS)) or namespace in self._unreadable_quotas(rendered.part):
            return None
        quota, holding = team.holdings.get(namespace, (None, None))
        known = counted(quota) if quota and quota.selector == rendered.selector else {}
        if store.unreadable_in(namespace) and not rendered.hard.keys() <= known.keys():
            return None
        there = sum_in_scope(self._leader.charges_in(namespace), rendered.selector)
        # The guards refuse a key until it is counted, but let the others fill the allowance beside it.
        unseen = weights.total({key: count for key, count in there.items() if key not in known})
        return plus(higher(holding.allowance, weights.total(known)), unseen) if holding else unseen

    def _note_rest(self, state: PolicyState, team: _Team, settled: bool) -> None:
        facts = (
            state.team_settled or settled,
            team.planner.layout.unguaranteed if settled else state.unguaranteed,
        )
        if facts != (state.team_settled, state.unguaranteed):
            state.team_settled, state.unguaranteed = facts
            self._leader.enqueue_status(state.name)

    async def _list(self, policy: str, team: _Team) -> None:
        """From the server, not the cache: a deposed leader may have left a quota that no watch has shown."""
        leader = self._leader
        listing = await list_kind(
            leader.client,
            kinds.QUOTA,
            kinds.QUOTA.path(),
            labels=f"{POLICY_LABEL}={leader.policy_of(policy)}",
        )
        if any(each.name == quota_name(policy) for each in listing.unreadable):
            raise NotYet("one of the team's quotas cannot be read, so nothing is known to be free")
        quotas = [each for each in listing.records if isinstance(each, Quota) and each.part == policy]
        for quota in quotas:
            leader.store[kinds.QUOTA].learn(quota)
        team.listed = {each.meta.namespace for each in quotas}
        team.planner.mover.listed([stored_rules(each).epoch for each in quotas])
        self._queue.add(policy)

    async def _write(self, state: PolicyState, rendered: Rendered, team: _Team, move: Move) -> int | None:
        """Returns the HTTP status of a failure."""
        leader, planner, name = self._leader, team.planner, move.namespace
        old = team.holdings[name][0] if name in team.holdings else None
        schedule = team.outlook.schedule(name, move.allowance) if team.outlook else ()
        if team.offers:
            schedule = team.offers.schedule(name, move.allowance, schedule)
        annotations = rendered.annotations_for(
            move.allowance, planner.notices[name], planner.mover.epoch, schedule
        )
        try:
            await self._writer.write(rendered, annotations, name, old)
        except ApiError as error:
            if error.status != 409:
                planner.failed(move, error.may_have_landed, leader.clock.monotonic())
            if not writes.is_stale(error):
                state.failures[name] = str(error)
                leader.enqueue_quota(state.name, name)
            return error.status
        planner.written(move)
        if move.kind != "fence":
            allowance = rendered.budget.weights.in_gpus(move.allowance)
            facts = {"policy": state.name, "namespace": name, "move": move.kind}
            log.info(
                "set an allowance",
                extra=facts | {"compute": str(allowance.compute), "memory": str(allowance.memory)},
            )
        return None
