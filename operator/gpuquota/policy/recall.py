"""The inventory of a snapshot, with everything that the cluster remembers."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gpuquota.budget.annotations import stored_budget
from gpuquota.fleet.classifier import Classifier
from gpuquota.fleet.dra.classes import ClassWeight, weigh_classes
from gpuquota.fleet.inventory import FleetSettings, Inventory, Resource, Source, take_inventory
from gpuquota.fleet.remembered import remembered, remembered_products
from gpuquota.fleet.vendors import is_gpu_name
from gpuquota.gpu_models.inventory import recalled_products, with_models
from gpuquota.model.names import CLASS_KEY_SUFFIX, REPORT_NAME, key_subject
from gpuquota.model.records import Document, Quota
from gpuquota.model.share import WHOLE, largest
from gpuquota.model.snapshot import Snapshot


def inventory_of(snapshot: Snapshot, now: float, settings: FleetSettings | None = None) -> Inventory:
    settings = settings or FleetSettings()
    classes, declared = class_weights(snapshot, settings), Classifier.of(snapshot.classifications)
    before = recall(snapshot)
    found = take_inventory(
        snapshot.nodes, classes, before, now, settings, keys_in_use(snapshot.quotas), declared
    )
    return with_models(found, before, snapshot, now, settings)


def keys_in_use(quotas: Iterable[Quota]) -> set[str]:
    return {key for quota in quotas for key, amount in quota.used.items() if amount}


def class_weights(snapshot: Snapshot, settings: FleetSettings) -> tuple[ClassWeight, ...]:
    return weigh_classes(snapshot.classes, snapshot.slices, settings.drivers, named_classes(snapshot))


def named_classes(snapshot: Snapshot) -> frozenset[str]:
    rules = (rule for policy in snapshot.policies for rule in _rules(policy))
    return frozenset(str(rule["deviceClass"]) for rule in rules if rule.get("deviceClass"))


def recall(snapshot: Snapshot) -> Inventory:
    """The report's inventory. Managed quotas fill in for it, so that losing the report loosens nothing."""
    resources, products = _from_quotas(snapshot), recalled_products(snapshot)
    for report in snapshot.reports:
        if report.meta.name == REPORT_NAME and report.status.get("resources"):
            resources = remembered(report.status)
            products = remembered_products(report.status) or products
    return Inventory(resources, products=products)


def _from_quotas(snapshot: Snapshot) -> dict[str, Resource]:
    pinned = {
        policy.meta.name: {
            str(rule.get("name") or rule.get("deviceClass")) for rule in _rules(policy) if "weight" in rule
        }
        for policy in snapshot.policies
    }
    budgets = {(quota.policy, stored_budget(quota)) for quota in snapshot.quotas if quota.policy}
    resources: dict[str, Resource] = {}
    for policy, budget in budgets:
        for key in budget.weights.keys if budget else ():
            name, is_class = key_subject(key), key.endswith(CLASS_KEY_SUFFIX)
            if budget is None or name in pinned.get(policy or "", ()) or not (is_class or is_gpu_name(name)):
                continue
            share = largest(
                [budget.weights.cost({key: 1}), *([resources[key].share] if key in resources else [])]
            )
            # A name that only some lines weigh is a class's other name, which no node offered.
            in_every_line = budget.weights.is_in_every_line(key)
            if share.fits(WHOLE) and (is_class or in_every_line):
                resources[key] = Resource(name, is_class, (Source(share, "as recorded in a managed quota"),))
    return resources


def _rules(policy: Document) -> Iterator[Mapping[str, Any]]:
    """Read leniently: an invalid policy's last good quota still has these keys."""
    rules = policy.spec.get("resources")
    return (rule for rule in (rules if isinstance(rules, list) else ()) if isinstance(rule, Mapping))
