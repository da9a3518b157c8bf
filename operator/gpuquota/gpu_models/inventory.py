"""The part of the inventory that `models` needs: products, what classes can select, and twins."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from gpuquota.api.policy import MODEL_NAME_PATTERN
from gpuquota.budget.annotations import stored_rules
from gpuquota.fleet.dra.class_models import product_conditions
from gpuquota.fleet.dra.served import Served, served_by_name
from gpuquota.fleet.inventory import FleetSettings, Inventory, Resource, take_inventory
from gpuquota.fleet.products import Product, ServedCard, find_products
from gpuquota.fleet.twins import Twins, plan_twins
from gpuquota.model.meta import Meta
from gpuquota.model.names import MODEL_GUARD, MODELS_LABEL, class_key
from gpuquota.model.priority import PriorityClass, twin_of
from gpuquota.model.products import product_name
from gpuquota.model.records import Document, Node, Quota
from gpuquota.model.snapshot import Snapshot

_MUTATION_SINCE = (1, 34)
_TWINS_DEPEND_ON = {"PriorityClass", "ValidatingAdmissionPolicy"}


def with_models(
    inventory: Inventory, before: Inventory, snapshot: Snapshot, now: float, settings: FleetSettings
) -> Inventory:
    gpu_classes = (each for each in snapshot.classes if inventory.device_class(each.meta.name))
    served: dict[str, list[Served]] = defaultdict(list)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for one in served_by_name(gpu_classes, snapshot.slices, settings.drivers):
        served[one.node].append(one)
        counts[one.node][one.name] += one.devices

    def weigh(nodes: list[Node], old: Mapping[str, Resource]) -> dict[str, Resource]:
        earlier = Inventory(old, unsettled=before.unsettled)
        found = take_inventory(nodes, (), earlier, now, settings, declared=inventory.classifier)
        # A class is weighed for the whole cluster. Here it only records that it serves these nodes.
        classes = {each.device_class for node in nodes for each in served.get(node.meta.name, ())}
        classes |= {each.name for each in old.values() if each.is_class}
        return {key: each for key, each in found.resources.items() if each.sources} | {
            class_key(name): Resource(name, is_class=True) for name in sorted(classes)
        }

    labels = [each.spec.get("modelLabel") for each in snapshot.policies if uses_models(each)]
    products: list[Product[Resource]] = []
    unknown = {}
    for label in sorted({"", *(each for each in labels if isinstance(each, str))}):
        found, unknown[label] = find_products(
            snapshot.nodes, label, before.products, inventory.classifier, weigh, counts
        )
        products += (replace(each, served=_cards_on(each, served)) for each in found)
    held = (
        source.held_since
        for each in products
        if each.nodes
        for one in each.resources.values()
        for source in one.sources
    )
    deadlines = [
        inventory.changes_at or now,
        *(since + settings.grace for since in held if since is not None),
    ]
    shapes = {device.shape for each in snapshot.slices for device in each.devices} if labels else ()
    return replace(
        inventory,
        changes_at=min((at for at in deadlines if at > now), default=None),
        products=tuple(products),
        unknown_nodes={label: tuple(names) for label, names in unknown.items() if names},
        class_conditions={each.meta.name: product_conditions(each) for each in snapshot.classes if labels},
        device_products=frozenset(str(name) for each in shapes if (name := each.attribute("productName"))),
        twins=_twins(snapshot),
    )


def _cards_on(product: Product[Resource], served: Mapping[str, list[Served]]) -> frozenset[ServedCard]:
    """A product without nodes keeps what it had."""
    found = (each for node in (*product.nodes, "") for each in served.get(node, ()))
    cards = frozenset(
        ServedCard(each.device_class, each.product, bool(each.node)) for each in found if each.product
    )
    return cards if product.nodes else cards | product.served


def recalled_products(snapshot: Snapshot) -> tuple[Product[Resource], ...]:
    """From the quotas, for want of the report. They know how to select a model, and no more."""
    labels = {each.meta.name: str(each.spec.get("modelLabel") or "") for each in snapshot.policies}
    tables = {
        (labels.get(each.policy or "", ""), table)
        for each in snapshot.quotas
        if MODELS_LABEL in each.labels and (table := stored_rules(each).models)
    }
    found: dict[tuple[str, str], Product[Resource]] = {}
    for read_from, table in tables:
        for model in (each for each in table.models if each.offers):
            for label, values in model.selectors:
                for value in values:
                    name = product_name(value)
                    old = found.get((read_from, name)) or Product(
                        name, read_from, most_on_a_node=dict(model.offers)
                    )
                    found[read_from, name] = replace(old, labels=old.labels | {(label, value)})
    return tuple(each for _, each in sorted(found.items()))


def has_mutation(snapshot: Snapshot) -> bool | None:
    """Whether the cluster chooses a model for a pod that names none. None: that was not seen."""
    if any(each.meta.name == MODEL_GUARD for each in snapshot.mutations):
        return True
    is_too_old = snapshot.kubernetes is not None and snapshot.kubernetes < _MUTATION_SINCE
    return False if is_too_old or "MutatingAdmissionPolicy" in snapshot.complete else None


def uses_models(policy: Document | None) -> bool:
    return bool(policy and policy.spec.get("models"))


def rendering_inputs(inventory: Inventory) -> object:
    """All that `render` reads of this part. Nodes coming and going seldom change it."""
    has_a_cordon = any(each.is_cordoned for each in inventory.products)
    products = [
        (
            replace(each, nodes=(), resources={}),
            has_a_cordon and bool(each.nodes),
            {key: (one.share, one.known_share) for key, one in each.resources.items()},
        )
        for each in inventory.products
    ]
    return (
        products,
        inventory.unknown_nodes,
        inventory.class_conditions,
        inventory.device_products,
        inventory.twins,
    )


def listed_models(policies: Iterable[Document]) -> set[str]:
    return {rule["name"] for rule in _rules(policies)}


def _rules(policies: Iterable[Document]) -> Iterator[Mapping[str, Any]]:
    """Read leniently, since the policy may be invalid in another field."""
    for policy in policies:
        rules = policy.spec.get("models")
        for rule in rules if isinstance(rules, list) else ():
            if isinstance(rule, Mapping) and re.fullmatch(MODEL_NAME_PATTERN, str(rule.get("name", ""))):
                yield {**rule, "name": str(rule["name"])}


def _twins(snapshot: Snapshot) -> Twins:
    caps = ("gpus", "sharedGPUs")
    capped = {
        rule["name"] for rule in _rules(snapshot.policies) if any(rule.get(each) is not None for each in caps)
    }
    if known := snapshot.complete >= _TWINS_DEPEND_ON:
        return replace(plan_twins(snapshot.priority_classes, capped, snapshot.guards), known=known)
    recalled = () if "PriorityClass" in snapshot.complete else _as_quotas_recall(snapshot.quotas)
    classes = {each.meta.name: each for each in (*recalled, *snapshot.priority_classes)}
    return plan_twins(classes.values(), capped, snapshot.guards)


def _as_quotas_recall(quotas: Iterable[Quota]) -> Iterator[PriorityClass]:
    """So that no quota stops counting a twin merely because the classes cannot be read."""
    scopes = {each.selector[-1] for each in quotas if each.selector and each.model}
    for name in {value for scope in scopes for value in scope.values if twin_of(value)}:
        yield PriorityClass(Meta("PriorityClass", name), is_twin=True)
    for names in {
        table.priorities
        for each in quotas
        if MODELS_LABEL in each.labels and (table := stored_rules(each).models)
    }:
        for name in filter(None, names):
            yield PriorityClass(Meta("PriorityClass", name), is_default="" not in names)
