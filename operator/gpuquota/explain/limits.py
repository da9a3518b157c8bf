"""What bears on a request besides room: the coverage guard, a policy on trial, and pods that need each other."""

from collections.abc import Iterator

from gpuquota.audit.checks.gangs import never_whole
from gpuquota.audit.offers import Offers
from gpuquota.audit.tenant import Tenant
from gpuquota.budget.charges import Charge, ChargeRules
from gpuquota.explain.causes import Blockage, Cause, CauseReason
from gpuquota.model.devices import Claim
from gpuquota.model.pods import Pod, Workload
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.coverage import coverage_guard, gives_cover
from gpuquota.policy.promises import promises_of
from gpuquota.trial.records import in_words, refusals_if_enforced, stored_trial, telling_refusal

_UNCOVERED = "has no GPU quota in force"


def _no_cover(
    message: str, fix: str = "Ask a cluster administrator to put the namespace in a policy."
) -> Cause:
    return Cause(CauseReason.NOT_COVERED, message, fix)


def coverage_causes(snapshot: Snapshot, request: Charge) -> Iterator[Cause]:
    namespace, guard = request.meta.namespace, coverage_guard(snapshot, claims=request.spec is None)
    if guard is None or not guard.applies_in(namespace, snapshot) or not guard.takes_for_gpus(request):
        return
    quotas = [each for each in snapshot.quotas if each.meta.namespace == namespace]
    # A manifest of a policy has yet to get its quotas.
    is_known = "ResourceQuota" not in snapshot.unread and all(each.meta.uid for each in snapshot.policies)
    if not namespace or not is_known or any(map(gives_cover, quotas)):
        return
    message = f"The coverage guard refuses GPUs in {namespace}, because no policy is enforced there."
    if trial := next((each.policy for each in quotas if each.warn_only), None):
        fix = "Ask a cluster administrator to enforce it, or to add a policy with a large budget beside it."
        yield _no_cover(f"{message} Policy {trial} only warns, which does not count.", fix)
    else:
        yield _no_cover(message)


def reported_coverage(message: str) -> Cause | None:
    if "is not in force in namespace" in message:
        text = "The namespace had joined a policy, whose quota was not in force there yet."
        return _no_cover(text, "Retry. If it lasts, ask a cluster administrator whether the operator runs.")
    return (
        _no_cover("The coverage guard refused it, because no policy was enforced there.")
        if _UNCOVERED in message
        else None
    )


def trial_remark(subject: Pod | Workload | Claim, exists: bool, snapshot: Snapshot) -> str:
    """For what is admitted: whether that is only because a policy warns."""
    meta = subject.meta
    for quota in (
        each for each in snapshot.quotas if each.warn_only and each.meta.namespace == meta.namespace
    ):
        start = f". Policy {quota.policy} only warns; enforced, it would"
        record = stored_trial(quota)
        for each in (record.workloads or ()) if exists and record else ():
            if each.name == meta.ref:
                return f"{start} have refused it: {each.reason}"
        for request in () if exists else _requests(subject, snapshot):
            if refusals := refusals_if_enforced(quota, request):
                reason, sentence = in_words(telling_refusal(refusals))
                return f"{start} refuse it. {reason}: {sentence.removesuffix('.')}"
    return ""


def _requests(subject: Pod | Workload | Claim, snapshot: Snapshot) -> list[Charge]:
    if isinstance(subject, Workload):
        return [Charge.of_pod(subject.meta, spec) for _, spec in subject.templates]
    if isinstance(subject, Pod):
        return [Charge.of_pod(subject.meta, subject.spec)]
    return [ChargeRules.of(snapshot.kubernetes, snapshot.classes).of_claim(subject)]


def gang_blockages(workload: Workload, snapshot: Snapshot, offers: Offers, now: float) -> Iterator[Blockage]:
    namespace = workload.meta.namespace
    found_as = next((each for each in snapshot.namespaces if each.meta.name == namespace), None)
    quotas = [each for each in snapshot.quotas if each.meta.namespace == namespace]
    tenant = Tenant(namespace, offers, now, found_as, quotas)
    templates = (each for each in snapshot.claim_templates if each.meta.namespace == namespace)
    fix = "Use fewer or smaller workers, or ask for a larger budget."
    found = never_whole(
        workload, [*tenant.limits, *tenant.model_limits], templates, list(promises_of(snapshot)), offers.rules
    )
    if causes := tuple(Cause(CauseReason.EXCEEDS_BUDGET, each.message, fix) for each in found):
        yield Blockage((workload.meta,), "can never run whole", None, causes)
