"""Quota keys for the names that size a shared card, such as HAMi's nvidia.com/gpumem."""

from collections.abc import Iterator
from fractions import Fraction

from gpuquota.audit.fixes import number, quota_fix
from gpuquota.audit.names import HAMI_RESOURCES, modifier_meant
from gpuquota.audit.tenant import Tenant
from gpuquota.budget.scopes import matches_scopes
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.names import RESOURCE_KEY_PREFIX, resource_key
from gpuquota.model.records import Quota

_HAMI_PREFIX = "limits."


def modifier_keys(tenant: Tenant) -> Iterator[Finding]:
    for quota in tenant.quotas:
        for text in () if quota.policy else quota.hard:
            name = text.removeprefix(RESOURCE_KEY_PREFIX).removeprefix(_HAMI_PREFIX)
            if meant := modifier_meant(name, tenant.offers.known):
                yield from _check(tenant, quota, text, name, meant)


def _check(tenant: Tenant, quota: Quota, text: str, name: str, meant: str) -> Iterator[Finding]:
    by_hami = meant in HAMI_RESOURCES
    is_counted = text == resource_key(name)
    corrected = _HAMI_PREFIX + meant if by_hami and not is_counted else resource_key(meant)
    fix = quota_fix(f"In place of {text}:", {corrected: quota.hard[text]})
    if name != meant:
        message = f"{text} matches nothing that pods ask for, so it limits nothing. Did you mean {corrected}?"
        code = Code.UNKNOWN_RESOURCE if is_counted else Code.DEAD_KEY
        yield Finding(code, Severity.ERROR, quota.meta, text, message, fix)
    elif text != corrected:
        message = f"{text} is never counted, so it limits nothing. Use {corrected}."
        yield Finding(Code.DEAD_KEY, Severity.ERROR, quota.meta, text, message, fix)
    elif is_counted and by_hami and _HAMI_PREFIX + name not in quota.hard:
        counted, real = _per_card(tenant, quota, name)
        if real > counted:
            message = (
                f"{name} is per card, and Kubernetes counts it once for a container however many cards that has: "
                f"pods hold {number(real)} in all, and {text} counts {number(counted)}."
            )
            note = "HAMi's scheduler multiplies by the cards, and enforces this key:"
            fix = quota_fix(note, {_HAMI_PREFIX + name: quota.hard[text]})
            yield Finding(Code.USAGE_DRIFT, Severity.WARNING, quota.meta, text, message, fix)


def _per_card(tenant: Tenant, quota: Quota, name: str) -> tuple[Fraction, Fraction]:
    """What Kubernetes counts of the name, and what the pods really hold."""
    counted = real = Fraction(0)
    pods = (pod for pod, _ in tenant.charged if matches_scopes(pod.spec, quota.all_scopes))
    for container in (each for pod in pods for each in pod.spec.containers if each.role != "init"):
        asked = {**container.limits, **container.requests}
        cards = (count for each, count in asked.items() if tenant.offers.classifier.is_gpu(each))
        counted += asked.get(name, 0)
        real += asked.get(name, 0) * max(cards, default=1)
    return counted, real
