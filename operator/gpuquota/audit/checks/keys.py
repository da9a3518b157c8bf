"""Keys that limit nothing: DeadKey, UnknownResource and StaleKey."""

from collections.abc import Iterator
from fractions import Fraction

from gpuquota.audit.fixes import quota_fix
from gpuquota.audit.keys import GATE_ON_SINCE, Fault, Key
from gpuquota.audit.limits import gpu_keys
from gpuquota.audit.offers import Offers
from gpuquota.audit.suggest import instead, is_misspelling
from gpuquota.audit.tenant import Tenant
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.names import key_subject
from gpuquota.model.records import Quota
from gpuquota.model.wording import some

_WHY_DEAD = {
    Fault.BARE: "is never counted without `requests.` before it",
    Fault.LIMITS: "is never counted, because GPUs are counted only under `requests.`",
    Fault.PREFIX: "is never counted, because its prefix is not `requests.`",
    Fault.CLASS_FORM: "is not the form under which claims are counted",
    Fault.TOO_NEW: "is counted only from Kubernetes 1.35",
}


def check_keys(tenant: Tenant) -> Iterator[Finding]:
    """gpuquota keeps keys for names that are gone on purpose, so its own quotas are passed over."""
    for quota in tenant.quotas:
        for key in () if quota.policy else gpu_keys(quota, tenant.offers):
            if finding := _dead_key(key, quota, tenant) or _unoffered_key(key, quota, tenant):
                yield finding


def _dead_key(key: Key, quota: Quota, tenant: Tenant) -> Finding | None:
    offers, most = tenant.offers, quota.hard[key.text]

    def found(severity: Severity, message: str, fix: str) -> Finding:
        return Finding(Code.DEAD_KEY, severity, quota.meta, key.text, f"{key.text} {message}", fix)

    replacement = quota_fix(f"In place of {key.text}:", {key.corrected: most}, quota.path)
    if key.fault is Fault.HAMI:
        if offers.hami or not offers.listed.nodes:
            return None
        message = "is enforced only by HAMi, which runs on no node, so it limits nothing."
        return found(Severity.ERROR, message, quota_fix(f"Install HAMi, or remove {key.text}."))
    if key.fault is Fault.INVALID:
        message = "is not a valid key, so the API server refuses the whole quota."
        if not offers.key(key.corrected).is_counted:
            names = [
                each for each in sorted(offers.on_offer) if each.startswith(key.corrected.partition("*")[0])
            ]
            note = f"In place of {key.text}, write a key for each name."
            return found(Severity.ERROR, message, quota_fix(note, dict.fromkeys(names, most), quota.path))
        return found(Severity.ERROR, f"{message} Use {key.corrected}.", replacement)

    if key.is_implicit and key.fault is None and (gap := _implicit_key_gap(key, quota, tenant)):
        return gap
    if key.is_class and quota.all_scopes and not (key.is_implicit and key.fault is None):
        why, advice = "is in a scoped quota, which no claim matches", "Move it to a quota without scopes."
        replacement = quota_fix("In a ResourceQuota without scopes:", {key.corrected: most})
    elif key.fault:
        why, advice = _WHY_DEAD[key.fault], f"Use {key.corrected}."
    elif key.is_implicit and offers.kubernetes is None and key.text not in quota.used:
        message = f"{_WHY_DEAD[Fault.TOO_NEW]}; {key.corrected} works on every version."
        return found(Severity.INFO, message, replacement)
    else:
        return None

    beside = [
        limit
        for limit in tenant.limits
        if key.corrected in limit.hard and set(limit.scopes) <= set(() if key.is_class else quota.all_scopes)
    ]
    if not beside:
        return found(Severity.ERROR, f"{why}, so it limits nothing. {advice}", replacement)
    where = "" if any(limit.about == quota.meta for limit in beside) else f" in {beside[0].about.ref}"
    message = f"{why}; only {key.corrected}{where} has any effect. Remove it."
    kept = None if where else {key.corrected: quota.hard.get(key.corrected, most)}
    return found(
        Severity.WARNING,
        message,
        quota_fix(f"Remove {key.text}{'.' if where else ', and keep:'}", kept, quota.path),
    )


def _implicit_key_gap(key: Key, quota: Quota, tenant: Tenant) -> Finding | None:
    """The key limits pods that ask by the class's implicit name, and may miss claims."""
    offers, hard = tenant.offers, {key.corrected: quota.hard[key.text]}
    if any(key.corrected in each.hard and not each.all_scopes for each in tenant.quotas):
        return None
    pods_only = f"{key.text} limits only pods that ask for {key_subject(key.text)}"
    if quota.all_scopes:
        since = "" if offers.kubernetes or key.text in quota.used else ", from Kubernetes 1.35"
        message = f"{pods_only}{since}. No claim matches a scoped quota, so claims for the class pass it."
        fix = quota_fix("To limit claims too, in a ResourceQuota without scopes:", hard)
        return Finding(Code.SCOPE_GAP, Severity.WARNING, quota.meta, key.text, message, fix)
    # The API server keeps a class's extendedResourceName only if the gate is on.
    if offers.kubernetes and offers.kubernetes < GATE_ON_SINCE and not (offers.listed.live and offers.served):
        message = (
            f"{pods_only}, unless the gate DRAExtendedResource is on: it charges claims to this key, and is off by "
            f"default until 1.36. {key.corrected} limits claims on every version."
        )
        return Finding(
            Code.DEAD_KEY, Severity.WARNING, quota.meta, key.text, message, quota_fix("Add:", hard)
        )
    return None


def _unoffered_key(key: Key, quota: Quota, tenant: Tenant) -> Finding | None:
    offers, most = tenant.offers, quota.hard[key.text]
    if not key.is_counted or not (key.misspelt or offers.lacks(key)):
        return None
    # Pods that run with a name show that something unseen offers it.
    if key.counts in tenant.held and key.counts not in offers.former:
        return None
    corrected = instead(key, offers)
    if corrected and corrected not in quota.hard:
        fix = quota_fix(f"In place of {key.text}:", {corrected: most}, quota.path)
    elif is_misspelling(key):
        fix = quota_fix(f"Remove {key.text}.")
    else:
        # Not removed: the name would have no limit if it came back.
        fix = quota_fix("Unless nodes or devices with it are to come:", {key.text: Fraction(0)}, quota.path)
    # A limit of 0 on a name that may turn up is a precaution.
    severity = Severity.WARNING if most else Severity.INFO
    if key.counts in offers.former:
        message = f"{key.text} limits a {_noun(key)} that was on offer and no longer is.{_on_offer(offers)}"
        return Finding(Code.STALE_KEY, severity, quota.meta, key.text, message, fix)
    cause = (
        "no such class exists"
        if key.is_class
        else f"no node offers {key.subject}"
        if offers.lacks(key)
        else f"{key.subject} is no GPU's name"
    )
    hint = f" Did you mean {corrected}?" if corrected else _on_offer(offers)
    message = f"{key.text} is counted, but {cause}, so it limits nothing.{hint}"
    severity = Severity.ERROR if is_misspelling(key) else severity
    return Finding(Code.UNKNOWN_RESOURCE, severity, quota.meta, key.text, message, fix)


def _noun(key: Key) -> str:
    return "class" if key.is_class else "name"


def _on_offer(offers: Offers) -> str:
    names = sorted(offers.key(each).subject for each in offers.on_offer)
    return f" On offer: {some(names, 3)}." if names else ""
