"""Moves allowance between a team's quotas, by the rules of policy/transfers.py."""

import asyncio
import logging
import time
from dataclasses import dataclass, field, replace

from gpuquota.budget.amounts import Units, fits
from gpuquota.budget.annotations import Notice, stored_rules
from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import ApiError
from gpuquota.cluster.live import list_kind
from gpuquota.controller.reconcilers.demand import Demands
from gpuquota.controller.state import WRITES_AT_ONCE, LeaderState, PolicyState
from gpuquota.controller.tasks import WorkQueue, rest_after
from gpuquota.model.names import POLICY_LABEL
from gpuquota.model.records import Quota
from gpuquota.model.share import Share
from gpuquota.policy.namespaces import is_current, stored_allowance
from gpuquota.policy.render import Rendered
from gpuquota.teams.lending import Layout, Member, Terms, lay_out
from gpuquota.teams.transfers import AllowanceMover, Holding, Move

log = logging.getLogger(__name__)

_RETRY_STUCK = 2.0
_LONGEST_REST = 1.0
# A team that hovers at its budget would otherwise rewrite every quota's notice with every pod.
_NOTICE_DELAY = 1.0


@dataclass
class _Team:
    steward: AllowanceMover
    rendered: Rendered | None = None
    holdings: dict[str, tuple[Quota, Holding]] = field(default_factory=dict)
    listed: set[str] = field(default_factory=set)  # where the last list found quotas, members or not
    stuck_until: dict[str, float] = field(default_factory=dict)
    layout: Layout | None = None
    spent: bool = False
    differs_since: float | None = None


def terms_of(rendered: Rendered) -> Terms:
    weights, limits = rendered.budget.weights, rendered.limits
    amounts = (limits.team, limits.ceiling, limits.guarantee, 1)
    return Terms(*(weights.in_units(Share.of(amount or 0)) for amount in amounts))


class Teams:
    def __init__(self, term: LeaderState) -> None:
        self._term = term
        self._teams: dict[str, _Team] = {}
        self._queue: WorkQueue[str] = WorkQueue(self._step)
        self._demands = Demands(term)
        term.enqueue_team = self._queue.add

    async def run(self) -> None:
        await asyncio.gather(self._queue.run(4), self._demands.run())

    async def _step(self, policy: str) -> None:
        term, state = self._term, self._term.policies.get(policy)
        if state is None or state.rendered is None or not state.shared or state.document.meta.deleted_at:
            self._teams.pop(policy, None)
            return
        if term.unreadable:
            return
        rendered, now = state.rendered, time.monotonic()
        team = self._teams.setdefault(policy, _Team(AllowanceMover(term.identity)))
        missing = self._read_holdings(state, rendered, team)
        terms, waits = terms_of(rendered), self._demands.queue_of(policy)

        def aim(members: list[Member]) -> dict[str, Units]:
            team.layout = lay_out(terms, members, [wait.demand(rendered.budget.weights) for wait in waits])
            return team.layout.allowances

        holdings = [holding for _, holding in team.holdings.values()]
        team.stuck_until = {name: until for name, until in team.stuck_until.items() if until > now}
        if team.stuck_until:
            self._queue.add_after(policy, _RETRY_STUCK)
        moves = team.steward.decide(terms.budget, holdings, missing, aim, team.stuck_until)
        for name in state.failures.keys() - team.stuck_until.keys() - {move.namespace for move in moves}:
            del state.failures[name]  # the write has since gone through, or is no longer needed
            term.enqueue_quota(policy, name)
        assert team.layout is not None
        for index, wait in enumerate(waits):
            wait.held_up = index in team.layout.waiting
        self._follow_spending(policy, rendered, team, now)
        held_up = {wait.namespace for wait in waits if wait.held_up}
        limits = rendered.limits
        assert limits.team is not None and limits.ceiling is not None
        either = [Notice(limits.team, limits.ceiling, spent) for spent in (False, True)]
        notices = {name: either[team.spent or name in held_up] for name in (*team.holdings, *missing)}

        if not moves and team.steward.needs_listing:
            await self._list(policy, team)
            return
        if not moves:
            self._note_rest(
                state, team, settled=not missing and all(each.use and each.current for each in holdings)
            )
            moves = [
                Move("fence", name, holding.allowance)
                for name, (quota, holding) in team.holdings.items()
                if not notices[name].is_on(quota) and name not in team.stuck_until
            ][:WRITES_AT_ONCE]  # a few at a time, so that a real move never waits for long
        if moves:
            await self._write_all(state, rendered, team, moves, notices)
            self._queue.add(policy)
        elif any(each.use is None for each in holdings):
            # Nothing can be given yet, and each count that arrives would cost a pass over the whole team.
            await asyncio.sleep(rest_after(time.monotonic() - now, _LONGEST_REST))

    async def _write_all(
        self,
        state: PolicyState,
        rendered: Rendered,
        team: _Team,
        moves: list[Move],
        notices: dict[str, Notice],
    ) -> None:
        waiting = iter(moves)

        async def work() -> None:
            for move in waiting:
                await self._write(state, rendered, team, move, notices[move.namespace])

        self._term.team_writes_waiting += len(moves)
        try:
            await asyncio.gather(*(work() for _ in moves[:WRITES_AT_ONCE]))
        finally:
            self._term.team_writes_waiting -= len(moves)

    def _read_holdings(self, state: PolicyState, rendered: Rendered, team: _Team) -> list[str]:
        """Returns the namespaces that have no quota yet."""
        term, weights = self._term, rendered.budget.weights
        known = team.holdings if team.rendered is rendered else {}
        names = state.members | team.holdings.keys() | team.listed
        team.rendered, team.holdings, missing = rendered, {}, []
        for name in sorted(names):
            quota, namespace = term.quota(state.name, name), term.store[kinds.NAMESPACE].get(name)
            staying = name in state.members and namespace is not None and namespace.meta.deleted_at is None
            if quota is None or quota.policy != state.name:
                missing += [name] if staying and quota is None else []
                continue
            if name in known and known[name][0] is quota:
                holding = known[name][1]
            else:
                counted = rendered.hard.keys() <= quota.used.keys() and quota.selector == rendered.selector
                holding = Holding(
                    name,
                    stored_allowance(rendered, quota),
                    weights.total(quota.used) if counted else None,
                    stored_rules(quota).epoch,
                    is_current(rendered, quota),
                )
            team.holdings[name] = (
                quota,
                holding if holding.leaving != staying else replace(holding, leaving=not staying),
            )
        return missing

    def _follow_spending(self, policy: str, rendered: Rendered, team: _Team, now: float) -> None:
        assert team.layout is not None
        weights, free = rendered.budget.weights, team.layout.free
        spent = not any(
            fits(weights.in_units(rendered.shares[key]), free) for key, most in rendered.hard.items() if most
        )
        if spent == team.spent:
            team.differs_since = None
        elif team.differs_since is not None and now - team.differs_since >= _NOTICE_DELAY:
            team.spent, team.differs_since = spent, None
        else:
            team.differs_since = team.differs_since or now
            self._queue.add_after(policy, _NOTICE_DELAY)

    def _note_rest(self, state: PolicyState, team: _Team, settled: bool) -> None:
        assert team.layout is not None
        facts = (state.team_settled or settled, team.layout.unguaranteed if settled else state.unguaranteed)
        if facts != (state.team_settled, state.unguaranteed):
            state.team_settled, state.unguaranteed = facts
            self._term.enqueue_status(state.name)

    async def _list(self, policy: str, team: _Team) -> None:
        """From the server, not the cache: a deposed leader may have left a quota that no watch has shown."""
        term = self._term
        listing = await list_kind(
            term.client, kinds.QUOTA, kinds.QUOTA.path(), labels=f"{POLICY_LABEL}={policy}"
        )
        quotas = [each for each in listing.records if isinstance(each, Quota) and each.policy == policy]
        for quota in quotas:
            term.store[kinds.QUOTA].learn(quota)
        team.listed = {each.meta.namespace for each in quotas}
        team.steward.listed([stored_rules(each).epoch for each in quotas])
        self._queue.add(policy)

    async def _write(
        self, state: PolicyState, rendered: Rendered, team: _Team, move: Move, notice: Notice
    ) -> None:
        term, name = self._term, move.namespace
        old = team.holdings[name][0] if name in team.holdings else None
        annotations = rendered.annotations_for(move.allowance, notice, team.steward.term)
        try:
            manifest = rendered.manifest(name, annotations)
            await writes.write_quota(term.client, term.store[kinds.QUOTA], manifest, old, rendered.selector)
        except ApiError as error:
            if error.may_have_landed and move.kind in ("give", "create"):
                team.steward.start_new_epoch()
            if error.status != 409:
                team.stuck_until[name] = time.monotonic() + _RETRY_STUCK
            if not writes.is_stale(error):
                state.failures[name] = str(error)
                term.enqueue_quota(state.name, name)
            return
        if move.kind != "fence":
            allowance = rendered.budget.weights.in_gpus(move.allowance)
            facts = {"policy": state.name, "namespace": name, "move": move.kind}
            log.info(
                "set an allowance",
                extra=facts | {"compute": str(allowance.compute), "memory": str(allowance.memory)},
            )
