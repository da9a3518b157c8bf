"""What the meter needs to know of a policy. One that has never been valid is metered plainly."""

from collections.abc import Collection

from gpuquota.fleet.inventory import Inventory
from gpuquota.hours.balance import hours_grants
from gpuquota.hours.meter import Tariff
from gpuquota.hours.page import GrantRecord, HoursTerms
from gpuquota.hours.stored import LATEST
from gpuquota.model.records import Document
from gpuquota.policy.notes import is_charged
from gpuquota.policy.render import Rendered


def tariff_of(policy: str, rendered: Rendered | None, inventory: Inventory) -> Tariff:
    if rendered is None:
        return Tariff(policy)
    spec = rendered.spec
    rules = [rule for rule in spec.resources or () if is_charged(rule, inventory)]
    return Tariff(
        policy,
        rendered.selector,
        {rule.name: rule.weight for rule in rules if rule.name},
        {rule.device_class: rule.weight for rule in rules if rule.device_class},
        tuple(spec.models or ()),
        spec.model_label,
    )


def hours_terms(rendered: Rendered | None) -> HoursTerms | None:
    if rendered is None or (hours := rendered.spec.gpu_hours) is None:
        return None
    is_shared = rendered.spec.shared_gpus is not None
    return HoursTerms(hours.limit, hours.period, hours.time_zone or "UTC", is_shared)


def grant_records(grants: Collection[Document]) -> dict[str, GrantRecord]:
    records = {}
    for document in grants:
        policy = str(document.spec.get("policy"))
        for each in hours_grants([document], policy):
            span = (min(max(moment, 0), LATEST) for moment in (each.start, each.end))
            records[each.uid] = GrantRecord(policy, document.meta.name, each.namespace, each.hours, *span)
    return records
