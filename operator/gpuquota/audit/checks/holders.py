"""StuckHolder: pods that keep GPUs, or a part of a limit, from others, and do no work."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from gpuquota.audit.excess import exceeds
from gpuquota.audit.fixes import comment
from gpuquota.audit.tenant import Tenant
from gpuquota.budget.charges import KeyAmounts, total
from gpuquota.budget.scopes import matches_scopes
from gpuquota.model.card_parts import RESERVATION_NAMESPACES
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.names import key_subject
from gpuquota.model.pods import Pod
from gpuquota.model.trouble import PodFailure, Trouble

# A new node, or a registry that is briefly away, takes a few minutes.
PATIENCE = 600.0
# By then the kubelet's back-offs alone have taken as long.
_RESTARTS = 6

_FIXES = {
    PodFailure.UNSCHEDULABLE: "`gpuquota why pod/{}` says what it waits for. Make it fit, or delete it.",
    PodFailure.CANNOT_PULL: "Correct the image or its pull secret, or delete it. See `kubectl describe pod {}`.",
    PodFailure.CRASH_LOOPING: "Mend it, or stop its workload. See `kubectl logs --previous {}`.",
    PodFailure.CANNOT_START: "Mend it, or stop its workload. See `kubectl describe pod {}`.",
}


def stuck_holders(tenant: Tenant) -> Iterator[Finding]:
    """The pods of one owner that fail in the same way are one finding."""
    alike: dict[tuple[object, PodFailure], list[tuple[Pod, KeyAmounts]]] = defaultdict(list)
    claims = {claim.meta.name: cost for claim, cost in tenant.claimed}
    for pod, cost in () if tenant.name in RESERVATION_NAMESPACES else tenant.charged:
        trouble = pod.trouble_at(tenant.now)
        if trouble and _counts_from(trouble) <= tenant.now and (gpus := _gpus(pod, cost, claims, tenant)):
            alike[pod.meta.owner or pod.meta, trouble.failure].append((pod, gpus))
    for (_, failure), pods in alike.items():
        pod, cost = min(pods, key=lambda each: each[0].meta.name)
        held, subject = total(gpus for _, gpus in pods), key_subject(min(cost))
        amounts = " and ".join(f"{held[key]} {key_subject(key)}" for key in sorted(held))
        owner = pod.meta.owner
        more = f", like {len(pods) - 1} more of {owner.kind}/{owner.name}" if owner and pods[1:] else ""
        they = "they hold" if more else "it holds"
        severity, message = Severity.WARNING, f"It {failure}{more}, and {they} {amounts} meanwhile."
        if failure is PodFailure.UNSCHEDULABLE:
            limits = [
                each
                for each in tenant.limits
                if not each.hard.keys().isdisjoint(cost) and matches_scopes(pod.spec, each.scopes)
            ]
            if not limits:
                continue  # it is charged to nothing
            full = [each for each in limits if exceeds(each, total([tenant.recount(each.scopes), cost]))]
            # Waiting for a node is normal for as long as it keeps nothing out.
            severity = Severity.WARNING if full else Severity.INFO
            message = f"It {failure}{more}, yet {they} {amounts} of what {(full or limits)[0].owner} allows."
        fix = comment(_FIXES[failure].format(pod.meta.name))
        yield Finding(Code.STUCK_HOLDER, severity, pod.meta, subject, message, fix)


def moments_of_change(pod: Pod) -> tuple[float | None, ...]:
    """When a pod comes to count as stuck, or as recovered. No event marks either."""
    return (_counts_from(pod.trouble), pod.trouble.until) if pod.trouble and pod.trouble.since else ()


def _counts_from(trouble: Trouble) -> float:
    if trouble.restarts >= _RESTARTS:
        return 0.0
    return float("inf") if trouble.since is None else trouble.since + PATIENCE


def _gpus(pod: Pod, cost: KeyAmounts, claims: Mapping[str, KeyAmounts], tenant: Tenant) -> KeyAmounts:
    names = {each.claim for each in pod.spec.claims} | {name for _, name in pod.made_claims}
    claimed = (claims.get(name or "", {}) for name in names)
    every = total([cost, *claimed])
    return {key: amount for key, amount in every.items() if tenant.offers.key(key).names_a_device}
