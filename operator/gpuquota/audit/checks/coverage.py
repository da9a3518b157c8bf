"""Ways around a limit: UncappedResource, ScopeGap, NoQuota, and the StaleKey that pods have moved away from."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from math import ceil

from gpuquota.audit.arrivals import STEADY, Arrivals
from gpuquota.audit.fixes import comment, in_gpus, number, policy_fix, quota_fix
from gpuquota.audit.keys import Fault
from gpuquota.audit.limits import Limit, gpu_keys
from gpuquota.audit.offers import Offers
from gpuquota.audit.scheduler_caps import SchedulerQueues
from gpuquota.audit.tenant import Tenant
from gpuquota.budget.scopes import ANY_OTHER_CLASS, Traits, unmatched
from gpuquota.kueue.queues import nominal
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.kueue import ClusterQueue
from gpuquota.model.names import CLASS_KEY_SUFFIX, key_subject, resource_key
from gpuquota.model.schedulers import SchedulerQueue
from gpuquota.model.share import NOTHING, WHOLE
from gpuquota.model.wording import some


def uncapped_resources(tenant: Tenant) -> Iterator[Finding]:
    """A policy that leaves names alone says so with `unlisted: Allow`; only other quotas do it unawares."""
    limit = next((each for each in tenant.limits if not each.policy), None)
    mended: set[str] = set()
    if limit is None:
        limit, mended = _intended_limit(tenant)
    if limit is None or not tenant.has_all_limits:
        return
    path = next(each.path for each in tenant.quotas if each.meta == limit.about)
    for key in sorted((tenant.offers.on_offer | tenant.held.keys()) - mended):
        if not tenant.is_unlimited(key):
            continue
        is_class, held = key.endswith(CLASS_KEY_SUFFIX), tenant.held.get(key, Fraction(0))
        what = f"The class {key_subject(key)}" if is_class else key_subject(key)
        message = (
            f"{what} is on offer and has no key, so {'claims' if is_class else 'pods'} can take any number"
        )
        if held:
            message += f"; {_amount(key, held, tenant.offers)} already went that way"
        elif tenant.offers.listed.claims if is_class else tenant.offers.listed.pods:
            message += "; none has yet"
        place = "In a ResourceQuota without scopes, add" if limit.scopes else "Add"
        note = f"{place} a key, or use a GPUQuotaPolicy to give all names one budget:"
        fix = quota_fix(note, {key: held}, path)
        yield Finding(
            Code.UNCAPPED_RESOURCE, Severity.ERROR, limit.about, key_subject(key), f"{message}.", fix
        )


def _intended_limit(tenant: Tenant) -> tuple[Limit | None, set[str]]:
    """A quota whose GPU keys are all dead or misspelt, and the keys that mending those would give."""
    keys = [
        (quota, key)
        for quota in tenant.quotas
        for key in (() if quota.policy else gpu_keys(quota, tenant.offers))
        if key.fault is not Fault.HAMI
    ]
    limit = Limit(keys[0][0].meta, {}, keys[0][0].all_scopes) if keys else None
    return limit, {key.corrected for _, key in keys}


def abandoned_keys(tenant: Tenant, arrivals: Arrivals, flat_after: float) -> Iterator[Finding]:
    """Pods that merely prefer another name with a key of its own are no fault, so only uncapped names count."""
    foreign = [limit for limit in tenant.limits if not limit.policy]
    if not foreign or not tenant.has_all_limits:
        return
    offers = tenant.offers
    arrivals.note((*tenant.pods, *tenant.claims))
    others = sorted(key for key in arrivals.times if key in offers.on_offer and tenant.is_unlimited(key))
    for limit in foreign if others else ():
        for key, most in limit.hard.items():
            moved = [each for each in (limit.about.created, arrivals.last(key)) if each is not None]
            if not most or not moved or offers.lacks(offers.key(key)):
                continue
            since = arrivals.since(max(moved), others)
            if len(since) >= STEADY and since[-1] - max(moved) >= flat_after:
                busy = [each for each in others if arrivals.since(max(moved), [each])]
                message = (
                    f"Nothing new asks for {key_subject(key)}, while GPU pods keep arriving under "
                    f"{_few(busy)}, which no key limits."
                )
                fix = quota_fix("Limit the names now in use too:", dict.fromkeys(busy, most))
                yield Finding(Code.STALE_KEY, Severity.WARNING, limit.about, key, message, fix)


def scope_gaps(tenant: Tenant) -> Iterator[Finding]:
    if not tenant.has_all_limits:
        return
    scoped = [limit for limit in tenant.limits if limit.scopes]
    for limit, keys in _gaps(tenant, scoped):
        gap = next(unmatched([each.scopes for each in tenant.covering(keys[0])]))
        escaped = sum(
            any(
                key in cost
                and not any(Traits.of(pod.spec).match(each.scopes) for each in tenant.covering(key))
                for key in keys
            )
            for pod, cost in tenant.charged
        )
        message = (
            f"Only scoped quotas limit {_few(keys)}, so {_describe(gap, scoped)} matches none and has no limit"
            + (f"; {escaped} {'pod does' if escaped == 1 else 'pods do'} so now." if escaped else ".")
        )
        most = {key: sum((each.hard.get(key, Fraction(0)) for each in scoped), Fraction(0)) for key in keys}
        fix = (
            quota_fix("To limit the other pods too, add a GPUQuotaPolicy without a scopeSelector.")
            if limit.policy
            else quota_fix("In a further ResourceQuota, without scopes:", most)
        )
        # A scoped policy was written to do just this.
        severity = Severity.INFO if limit.policy else Severity.WARNING
        yield Finding(Code.SCOPE_GAP, severity, limit.about, key_subject(keys[0]), message, fix)


def _gaps(tenant: Tenant, scoped: list[Limit]) -> Iterator[tuple[Limit, list[str]]]:
    """Each key that some pod can get around, under the first quota that has it."""
    done: set[str] = set()
    for limit in sorted(scoped, key=lambda each: bool(each.policy)):
        keys = [
            key
            for key in sorted(limit.hard.keys() - done)
            if not key.endswith(CLASS_KEY_SUFFIX)
            and next(unmatched([each.scopes for each in tenant.covering(key)]), None)
        ]
        done.update(limit.hard)
        if keys:
            yield limit, keys


def _describe(pod: Traits, limits: list[Limit]) -> str:
    """In terms of the scopes in use only."""
    used = {scope.name.removeprefix("Not") for limit in limits for scope in limit.scopes}
    priority = {"": "no priority class", ANY_OTHER_CLASS: "another priority class"}
    words = {
        "PriorityClass": priority.get(pod.priority_class, f"the priority class {pod.priority_class}"),
        "Terminating": f"{'' if pod.has_deadline else 'no '}activeDeadlineSeconds",
        "BestEffort": f"{'no ' if pod.best_effort else 'a '}CPU or memory request",
        "CrossNamespacePodAffinity": f"{'' if pod.cross_namespace_affinity else 'no '}cross-namespace affinity",
    }
    traits = [text for scope, text in words.items() if scope in used]
    return f"a pod with {' and '.join(traits)}" if traits else "a pod"


def no_quota(tenant: Tenant, schedulers: SchedulerQueues | None = None) -> Iterator[Finding]:
    if not tenant.name or not tenant.has_all_limits or tenant.limits or not tenant.held:
        return
    if tenant.meta.deleted_at is not None:  # its quotas go before its pods do
        return
    offers, keys = tenant.offers, sorted(tenant.held)
    if offers.hami and any(
        offers.key(text).fault is Fault.HAMI for each in tenant.quotas for text in each.hard
    ):
        return
    weighed = all(key in offers.shares for key in keys)
    gpus = _gpus(tenant.held, offers)
    what = f"{in_gpus(gpus)} ({_few(keys)})" if weighed else f"GPUs ({_few(keys)})"
    message = f"The namespace holds {what}, and nothing limits how many more it takes."
    caps = {"Kueue": [_kueue_cap(queue, offers) for queue in tenant.queues]}
    for each in (schedulers or SchedulerQueues()).of(tenant):
        caps.setdefault(each.scheduler, []).append(_scheduler_cap(each, offers))
    if capping := {who: " and ".join(filter(None, found)) for who, found in caps.items() if any(found)}:
        message = (
            f"The namespace holds {what}. {'; '.join(f'{who} caps {cap}' for who, cap in capping.items())}, "
            f"but no quota stops a pod that {' or '.join(capping)} does not manage."
        )
    fix = policy_fix(tenant.name, ceil(gpus))
    if trial := next((each.policy for each in tenant.trial_limits), None):
        message += f" Policy {trial} only warns."
        fix = comment(f"When its trial is over, set enforcement: Deny in policy {trial}.")
    yield Finding(Code.NO_QUOTA, Severity.WARNING, tenant.meta, key_subject(keys[0]), message, fix)


def _kueue_cap(queue: ClusterQueue, offers: Offers) -> str:
    quotas = {resource_key(name): amount for name, amount in nominal(queue).items() if "/" in name}
    gpus = {key: amount for key, amount in quotas.items() if offers.key(key).names_a_gpu}
    # Kueue's configuration can charge GPUs to resources of its own, which no node offers.
    made = {key: amount for key, amount in quotas.items() if key not in gpus and key not in offers.existing}
    borrowed = ", plus what it borrows" * bool(queue.cohort)
    return f"ClusterQueue/{queue.name} at {_cap(gpus | made, offers)}{borrowed}" if gpus or made else ""


def _scheduler_cap(queue: SchedulerQueue, offers: Offers) -> str:
    caps = {resource_key(name): amount for name, amount in queue.caps.items()}
    gpus = {key: amount for key, amount in caps.items() if offers.key(key).names_a_gpu}
    return f"{queue.title} at {_cap(gpus, offers)}" if gpus else ""


def _cap(caps: Mapping[str, Fraction], offers: Offers) -> str:
    amounts = " and ".join(f"{number(amount)} {key_subject(key)}" for key, amount in caps.items())
    return f"{in_gpus(_gpus(caps, offers))} ({amounts})" if caps.keys() <= offers.shares.keys() else amounts


def _gpus(amounts: Mapping[str, Fraction], offers: Offers) -> Fraction:
    return sum((offers.shares.get(key, WHOLE) * amount for key, amount in amounts.items()), NOTHING).gpus


def _amount(key: str, count: Fraction, offers: Offers) -> str:
    if key not in offers.shares:
        return number(count)
    gpus = _gpus({key: count}, offers)
    return in_gpus(gpus) if gpus == count else f"{number(count)} ({in_gpus(gpus)})"


def _few(keys: list[str]) -> str:
    return some([key_subject(each) for each in keys], 2)
