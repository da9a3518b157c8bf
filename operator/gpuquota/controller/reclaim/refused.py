"""The workloads that a policy's quotas refuse now. An Event names one, and the workload must bear it out."""

from collections.abc import AsyncIterator
from fractions import Fraction
from http import HTTPStatus

from gpuquota.budget.charges import pod_cost
from gpuquota.budget.refusals import BudgetRefusal, KeyRefusal, parse_refusal
from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError
from gpuquota.cluster.parse.shortfall import POD_CREATORS, parse_shortfall
from gpuquota.controller.state import LeaderState
from gpuquota.model.names import QUOTA_PREFIX
from gpuquota.model.pods import Pod, Workload
from gpuquota.model.records import Event
from gpuquota.reclaim.waiting import Refused
from gpuquota.teams.waits import Shortfall, refusal_times

_MOST_IN_A_NAMESPACE = 20  # a tenant can write any number of Events
_BELIEVED_UNREAD = 120.0  # a workload that cannot be read waits for this long after its Event


async def refused_in(leader: LeaderState, policy: str, namespace: str) -> AsyncIterator[Refused]:
    now = leader.server_now()
    events = sorted(
        leader.store[kinds.REFUSALS].inside(namespace), key=lambda each: refusal_times(each, now)[1]
    )
    latest = {each.about: each for each in events}
    for event in list(latest.values())[-_MOST_IN_A_NAMESPACE:]:
        refusal = parse_refusal(event.message)
        if isinstance(refusal, BudgetRefusal):
            part, gpus, amounts = refusal.part, refusal.requested, {}
        elif isinstance(refusal, KeyRefusal) and refusal.quota.startswith(QUOTA_PREFIX):
            part, gpus, amounts = refusal.quota.removeprefix(QUOTA_PREFIX), Fraction(0), refusal.requested
        else:
            continue
        state = leader.state_of(part)
        if not (state and state.rendered and state.rendered.name == policy):
            continue
        family, shortfall = await _shortfall(leader, event, now)
        if shortfall and shortfall.missing:
            amounts = (pod_cost(shortfall.template) if shortfall.template else {}) or amounts
            gpus = state.rendered.budget.weights.cost(amounts).gpus or gpus
            yield Refused(
                namespace, part, frozenset(family), gpus, amounts, shortfall.missing, shortfall.gang
            )


async def _shortfall(leader: LeaderState, event: Event, now: float) -> tuple[set[str], Shortfall | None]:
    namespace, about, pods = event.meta.namespace, event.about, leader.store[kinds.POD]
    if about.kind == kinds.POD.name:  # its claim was refused
        pod: Pod | None = pods.get(about.name, namespace)
        if pod is None or pod.node or about.uid not in ("", pod.meta.uid) or pod.meta.deleted_at is not None:
            return set(), None
        return {pod.meta.uid, *([pod.meta.owner.uid] if pod.meta.owner else ())}, Shortfall(None, 1)
    unread = Shortfall(None, int(now - refusal_times(event, now)[1] < _BELIEVED_UNREAD))
    if (kind := POD_CREATORS.get((event.about_group, about.kind))) is None:
        return {about.uid}, unread
    try:
        raw = await leader.client.find(kind.path(namespace, about.name))
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return {about.uid}, unread
    workload = kind.read(raw) if raw else None
    if not (raw and isinstance(workload, Workload)) or about.uid not in ("", workload.meta.uid):
        return set(), None
    family = {workload.meta.uid, *([workload.meta.owner.uid] if workload.meta.owner else ())}
    charged = [each for each in pods.inside(namespace) if each.is_charged(now)]
    return family, parse_shortfall(workload, raw, charged) or unread
