"""Runs the trials of policies that only warn: keeps their records, and tells each workload by an Event."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial

from gpuquota.api.trial import TrialRecord, TrialStatus
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.charges import Charge
from gpuquota.cluster import kinds
from gpuquota.controller.desired_quotas import DesiredQuotas
from gpuquota.controller.owners import workload_of
from gpuquota.controller.state import HOLDERS, LeaderState
from gpuquota.controller.tasks import WorkQueue, woken
from gpuquota.fleet.card_memory import on_card
from gpuquota.model.devices import Claim
from gpuquota.model.meta import Meta, Owner
from gpuquota.model.names import QUOTA_PREFIX, TRIAL_REPORT
from gpuquota.model.pods import Pod
from gpuquota.model.records import Quota
from gpuquota.recount.count import charge_of
from gpuquota.trial.following import Trial, TrialTerms, Watermarks
from gpuquota.trial.models import model_of_pod, with_claims, without_twins
from gpuquota.trial.records import (
    TrialRefusal,
    in_words,
    is_lost,
    record_text,
    stored_team_trials,
    stored_trial,
    trial_status,
)

EVENT_REASON = "WouldBeRefused"
_DELAY = 0.2
_CHECKPOINT = 30.0  # while something is over its limit
_EVENT_LIFETIME = 3600
_MOST_WAITING = 2000

WarnedKey = tuple[str, str, Owner]  # the quota's name, the namespace, and what made the pod or claim


@dataclass
class _Running:
    policy: str
    model: str | None
    trial: Trial
    limits: dict[str, object] = field(default_factory=dict)  # by namespace: what it is being judged by
    published: dict[str, TrialRecord | None] = field(default_factory=dict)  # by namespace, less its time
    team: TrialRecord | None = None
    checkpoint: float = 0.0


def _limits(quota: Quota) -> object:
    """All that a trial goes by. A team's allowance is not among it."""
    rules = stored_rules(quota)
    unmoving = replace(rules, budget=None, team=None, epoch=(0, ""), schedule=())
    team = (rules.team.budget, rules.hours_spent) if rules.team else rules.schedule
    return quota.hard, quota.all_scopes, rules.budget and rules.budget.weights, rules.ceiling, team, unmoving


class Trials:
    def __init__(self, leader: LeaderState, desired: DesiredQuotas) -> None:
        self._desired = desired
        self._leader, self._now = leader, leader.clock.now
        self._running: dict[str, _Running] = {}  # by the quotas' name
        self._records: WorkQueue[str] = WorkQueue(self._publish)
        self._warnings: WorkQueue[WarnedKey] = WorkQueue(self._warn)
        self._warned: dict[WarnedKey, tuple[Meta, TrialRefusal]] = {}
        self._endings: WorkQueue[tuple[str, str]] = WorkQueue(self._end)
        self._told: set[WarnedKey] = set()  # in this hour, which is how long Kubernetes keeps an Event
        self._hour, self._started = 0, False

    async def run(self) -> None:
        leader, healthy = self._leader, asyncio.Event()
        if not self._started:
            leader.on_health(healthy.set)
            while any(leader.store.problems(HOLDERS)):
                await woken(healthy)
            self._start()
        await asyncio.gather(self._records.run(1), self._warnings.run(4), self._endings.run(1))

    def _start(self) -> None:
        """Catches up on what was created while no operator led."""
        leader, self._started = self._leader, True
        for quota in leader.store[kinds.QUOTA].all():
            if tried := self._as_tried(quota):
                self._join(tried, stored_trial(quota))
            elif quota.policy:
                leader.publish(quota, TRIAL_REPORT, None)
        for name, running in self._running.items():
            charges = [
                each for namespace in running.trial.namespaces for each in self._charges(running, namespace)
            ]
            for charge, refusal in running.trial.replay(charges, judge=True):
                self._note(name, charge.meta, refusal)
            leader.enqueue_status(running.policy)
        leader.listen(kinds.QUOTA, self._quota_changed)
        for kind in HOLDERS:
            leader.listen(kind, self._holder_changed)

    def _as_tried(self, quota: Quota | None) -> Quota | None:
        """None if it is not on trial. A model's claims are tried together with its pods."""
        if quota is None or not quota.warn_only or not quota.policy:
            return None
        leader, state = self._leader, self._leader.parts.get(quota.part or "")
        part = state.rendered.model_part if state and state.rendered and state.split_part else None
        if state is None or part is None:
            return without_twins(quota)
        other, namespace = leader.parts.get(str(part.other)), quota.meta.namespace
        pods, claims = (
            self._desired.of(state, namespace),
            self._desired.of(other, namespace) if other else None,
        )
        return (
            with_claims(without_twins(quota), pods, claims)
            if part.counts == "model" and pods and claims
            else None
        )

    def _join(self, quota: Quota, record: TrialRecord | None) -> _Running:
        name, policy, now = quota.meta.name, quota.policy or "", self._now()
        if name not in self._running:
            stored = self._stored_teams(policy) if record else ()
            team = next((each for each in stored if each.model == quota.model), None)
            trial = Trial(partial(self._terms, name), Watermarks.resumed(team, now))
            self._running[name] = _Running(policy, quota.model, trial, team=team)
        running = self._running[name]
        running.trial.join(quota, Watermarks.resumed(record, now))
        running.limits[quota.meta.namespace] = _limits(quota)
        running.published[quota.meta.namespace] = record and _timeless(record)
        self._records.add_after(name, _DELAY)
        return running

    def _stored_teams(self, policy: str) -> list[TrialRecord]:
        document = self._leader.store[kinds.POLICY].get(policy)
        return stored_team_trials(document) if document else []

    def _terms(self, name: str, namespace: str) -> TrialTerms:
        state = self._leader.state_of(name.removeprefix(QUOTA_PREFIX))
        timed = self._desired.of(state, namespace) if state else None
        if state is None or state.rendered is None or timed is None:
            return TrialTerms()
        written, present, none = state.rendered.limits, timed.limits, Fraction(0)
        return TrialTerms(
            present.of(namespace).guarantee or none,
            max((present.of(namespace).ceiling or none) - (written.of(namespace).ceiling or none), none),
            max((present.team or none) - (written.team or none), none),
        )

    def _charges(self, running: _Running, namespace: str) -> Iterator[Charge]:
        for kind in HOLDERS:
            holders = self._leader.store[kind].inside(namespace)
            yield from (
                _as_created(each, self._leader)
                for each in holders
                if self._holds(each) and self._counts(running, each)
            )

    def _counts(self, running: _Running, holder: Pod | Claim) -> bool:
        """A claim names its model by its class, which the quota's keys tell."""
        if running.model is None or isinstance(holder, Claim):
            return True
        state, node = (
            self._leader.policies.get(running.policy),
            self._leader.store[kinds.NODE].get(holder.node),
        )
        main = state.rendered if state else None
        return main is not None and model_of_pod(holder, main.rules.models, main.spec, node) == running.model

    def _holds(self, holder: Pod | Claim) -> bool:
        if not isinstance(holder, Pod):
            return True
        # No event marks the end of a pod's grace period.
        if (left := (holder.charged_until or 0) - self._now()) >= 0:
            self._endings.add_after((holder.meta.namespace, holder.meta.name), left + _DELAY)
        return holder.is_charged(self._now())

    async def _end(self, key: tuple[str, str]) -> None:
        if pod := self._leader.store[kinds.POD].get(key[1], key[0]):
            self._holder_changed(pod, pod)

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        meta = (new or old).meta  # type: ignore[union-attr]
        name, namespace, running = meta.name, meta.namespace, self._running.get(meta.name)
        tried = self._as_tried(new)
        if not running or namespace not in running.published:
            if tried:
                running = self._join(tried, None)
                list(running.trial.replay(self._charges(running, namespace), judge=False))
            return
        if old and tried:
            if running.limits[namespace] != (limits := _limits(tried)):
                running.trial.follow(tried, self._now())
                self._told.clear()
                running.limits[namespace] = limits
                running.published[namespace] = None  # what came before was judged by other limits
            elif old.reports == tried.reports:
                return
            running.trial.changed.add(namespace)
        else:
            running.trial.leave(namespace, self._now())
            self._told.clear()
            del running.published[namespace], running.limits[namespace]
            if new:
                self._leader.publish(new, TRIAL_REPORT, None)
            if not running.published:
                del self._running[name]
        self._records.add_after(name, _DELAY)
        self._leader.enqueue_status(running.policy)

    def _holder_changed(self, old: Pod | Claim | None, new: Pod | Claim | None) -> None:
        if not self._running:
            return
        namespace, now = (new or old).meta.namespace, self._now()  # type: ignore[union-attr]
        for name in (each.meta.name for each in self._leader.store[kinds.QUOTA].inside(namespace)):
            if (running := self._running.get(name)) is None or namespace not in running.published:
                continue
            is_new = new is not None and (old is None or old.meta.uid != new.meta.uid)
            if old and (new is None or is_new):
                running.trial.depart(namespace, old.meta.uid, now)
            if new and not self._holds(new):
                running.trial.depart(namespace, new.meta.uid, now)
            elif new and (is_new or running.model) and self._counts(running, new):
                # One that is counted only once it has a node would have been refused for naming no model.
                refusal = running.trial.arrive(_as_created(new, self._leader), now)
                if refusal and is_new:
                    self._note(name, new.meta, refusal)
            self._records.add_after(name, _DELAY)

    def _note(self, name: str, meta: Meta, refusal: TrialRefusal) -> None:
        key = (name, meta.namespace, meta.owner or Owner(meta.kind, meta.name, meta.uid))
        hour = int(self._now() // _EVENT_LIFETIME)
        if hour != self._hour or len(self._told) > _MOST_WAITING:
            self._hour, self._told = hour, set()
        if key not in self._told and key not in self._warned and len(self._warned) < _MOST_WAITING:
            self._told.add(key)
            self._warned[key] = (meta, refusal)
            self._warnings.add(key)

    async def _warn(self, key: WarnedKey) -> None:
        leader, (name, namespace, _), (meta, refusal) = self._leader, key, self._warned[key]
        workload = await workload_of(leader, meta)
        del self._warned[key]
        running = self._running.get(name)
        if running is None or (marks := running.trial.marks(namespace)) is None:
            return
        about, (reason, sentence) = (
            Meta(workload.kind, workload.name, namespace, workload.uid),
            in_words(refusal),
        )
        marks.add_workload(about.ref, reason)
        running.trial.changed.add(namespace)
        self._records.add_after(name, _DELAY)
        of_model = f", for its model {running.model}" if running.model else ""
        message = f"Policy {running.policy} only warns. Enforced, it would have refused {meta.ref}{of_model}."
        message += f" {reason}: {sentence}"
        once = f"{running.policy} {reason} {self._hour}"
        leader.events.emit(about, EVENT_REASON, message, True, once, workload.api_version)

    async def _publish(self, name: str) -> None:
        leader, now = self._leader, self._now()
        if (running := self._running.get(name)) is None:
            return
        trial = running.trial
        if now >= running.checkpoint:
            running.checkpoint = now + _CHECKPOINT
            trial.changed.update(each for each, record in running.published.items() if record and record.over)
        for namespace in trial.changed & running.published.keys():
            marks, quota = trial.marks(namespace), leader.store[kinds.QUOTA].get(name, namespace)
            assert marks is not None
            record, last = marks.record(now, running.model), running.published[namespace]
            is_due = last is not None and record.seconds_over - last.seconds_over >= _CHECKPOINT / 2
            stored = stored_trial(quota)
            if is_due or _is_news(last, record) or stored is None or is_lost(stored):
                running.published[namespace] = _timeless(record)
                leader.publish(quota, TRIAL_REPORT, record_text(record))
        trial.changed.clear()
        team = trial.team.record(now, running.model) if trial.is_shared else None
        if (team and _timeless(team)) != (running.team and _timeless(running.team)):
            running.team = team
            leader.enqueue_status(running.policy)
        if trial.team.over or any(each and each.over for each in running.published.values()):
            self._records.add_after(name, running.checkpoint - now)

    def status(self, policy: str) -> TrialStatus:
        """From the quotas, so that it shows nothing that a restart would lose."""
        quotas = self._leader.store[kinds.QUOTA]
        if not self._started:
            tried = (each for each in quotas.all() if each.policy == policy and self._as_tried(each))
            return trial_status(tried, self._stored_teams(policy))
        own = {name: each for name, each in self._running.items() if each.policy == policy}
        found = (quotas.get(name, namespace) for name in own for namespace in own[name].published)
        return trial_status(found, [each.team for each in own.values() if each.team])


def _as_created(holder: Pod | Claim, leader: LeaderState) -> Charge:
    """Without the node that the scheduler has given it since."""
    if isinstance(holder, Pod) and holder.spec.card_part:
        holder = replace(holder, spec=on_card(holder.spec, leader.inventory.card_mebibytes))
    if isinstance(holder, Pod) and holder.scheduled_at is not None:
        scheduling = replace(holder.spec.scheduling, has_node_name=False)
        return Charge.of_pod(holder.meta, replace(holder.spec, scheduling=scheduling))
    return charge_of(holder)


def _timeless(record: TrialRecord) -> TrialRecord:
    return record.model_copy(update={"observed_at": "", "namespace": None})


def _is_news(last: TrialRecord | None, record: TrialRecord) -> bool:
    """Time that passes while it stays over is not: readers add it."""
    if last and last.over and record.over:
        record = record.model_copy(update={"seconds_over": last.seconds_over})
    return last != _timeless(record)
