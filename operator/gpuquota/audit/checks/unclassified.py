"""Dead keys for a name that is on offer and may be a GPU."""

from collections.abc import Iterator

from gpuquota.audit.fixes import quota_fix
from gpuquota.audit.tenant import Tenant
from gpuquota.fleet.classifier import ResourceKind
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.names import resource_key


def unclassified_keys(tenant: Tenant) -> Iterator[Finding]:
    """Whatever the device is, Kubernetes counts it only under `requests.`."""
    offers = tenant.offers
    for quota in tenant.quotas:
        for text, most in () if quota.policy else quota.hard.items():
            name = text.removeprefix("limits.")
            if (
                name in offers.known.other_resources
                and offers.classifier.kind(name) is ResourceKind.UNCLASSIFIED
                and not offers.key(text).names_a_device
                and (counted := resource_key(name)) not in quota.hard
            ):
                message = f"{text} is never counted, so it limits nothing. Use {counted}."
                fix = quota_fix(f"In place of {text}:", {counted: most}, quota.path)
                yield Finding(Code.DEAD_KEY, Severity.WARNING, quota.meta, text, message, fix)
