"""Says of a finding's figure that it counts HAMi's slots."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpuquota.audit.tenant import Tenant
from gpuquota.fleet.slots import explain_slots
from gpuquota.model.findings import Finding


def with_slots_explained(findings: Iterable[Finding], tenant: Tenant) -> Iterator[Finding]:
    for each in findings:
        if tenant.offers.hami:
            yield replace(each, message=f"{each.message} {explain_slots(tenant.pods)}")
        else:
            yield each
