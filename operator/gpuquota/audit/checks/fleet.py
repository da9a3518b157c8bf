"""Names whose kind or share of a card is in doubt, nodes that contradict themselves, and misspelt policies."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from gpuquota.api.policy import PolicySpec, parse_spec
from gpuquota.audit.fixes import classification_fix, comment, weight_fix
from gpuquota.audit.offers import Offers
from gpuquota.fleet.inventory import Inventory, Resource, Source
from gpuquota.fleet.nodes import contradictions, mig_fault
from gpuquota.fleet.vendors import MIG_CONFIG
from gpuquota.model.errors import InputError
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.meta import Meta
from gpuquota.model.names import resource_key
from gpuquota.model.quantity import format_gpus
from gpuquota.model.snapshot import Snapshot


def fleet_findings(snapshot: Snapshot, inventory: Inventory, offers: Offers) -> Iterator[Finding]:
    specs = []
    for policy in snapshot.policies:
        with suppress(InputError):  # its status says so
            specs.append(parse_spec(policy.spec))
            yield from misspelt_rules(policy.meta, specs[-1], offers)
    budgets = [each for each in specs if each.ceiling is not None]
    yield from doubtful_shares(snapshot, inventory, budgets)
    yield from unclassified_resources(snapshot, inventory, budgets)
    yield from inconsistent_nodes(snapshot, inventory)


def unclassified_resources(
    snapshot: Snapshot, inventory: Inventory, budgets: Sequence[PolicySpec]
) -> Iterator[Finding]:
    """A policy that lists a name counts it, so it is settled once all of them do."""
    nodes = {each.meta.name: each.meta for each in snapshot.nodes} if inventory.unclassified else {}
    for each in inventory.unclassified:
        if budgets and all(any(rule.name == each.name for rule in spec.resources or ()) for spec in budgets):
            continue
        message = (
            f"{each.name} is on offer, and it is not known whether it is a GPU, so a budget counts it only if its "
            "policy lists it."
        )
        about = nodes.get(each.nodes[0]) or Meta("Node", each.nodes[0])
        severity = Severity.WARNING if budgets or "gpu" in each.name.lower() else Severity.INFO
        yield Finding(
            Code.UNCLASSIFIED_RESOURCE, severity, about, each.name, message, classification_fix(each.name)
        )


def inconsistent_nodes(snapshot: Snapshot, inventory: Inventory) -> Iterator[Finding]:
    fix = comment(
        "Restart the node's device plugin and whatever labels it. If an old entry stays, restart the kubelet."
    )
    for node in snapshot.nodes:
        if fault := mig_fault(node.hardware):
            message = f"{node.meta.name} {fault.problem}."
            yield Finding(
                Code.MIG_LAYOUT_INVALID, Severity.WARNING, node.meta, MIG_CONFIG, message, comment(fault.fix)
            )
        for name, how in contradictions(node.hardware, inventory.classifier):
            message = f"The node contradicts itself: {how}. What its GPUs are charged may be wrong."
            yield Finding(Code.NODE_INCONSISTENT, Severity.WARNING, node.meta, name, message, fix)


def doubtful_shares(
    snapshot: Snapshot, inventory: Inventory, budgets: Sequence[PolicySpec]
) -> Iterator[Finding]:
    """Overcharging harms nobody until a budget depends on the share, and a pinned weight settles it."""
    for resource in inventory.resources.values():
        if not resource.offered or not (resource.unknown or resource.ambiguous):
            continue
        charged = any(not _pins(each, resource) for each in budgets)
        if budgets and not charged:
            continue
        fix = weight_fix(resource.name, resource.is_class, resource.share.gpus)
        if resource.unknown:
            source = next(each for each in resource.sources if not each.known)
            message = (
                f"{resource.name} is charged as a whole GPU, because its share is unknown: {source.why}."
            )
            severity = Severity.WARNING if charged else Severity.INFO
            yield Finding(
                Code.UNKNOWN_SHARE, severity, _about(resource, source, snapshot), resource.name, message, fix
            )
        if resource.ambiguous:
            sizes = sorted((each for each in resource.sources if each.known), key=lambda each: each.share)
            message = (
                f"{resource.name} ranges from {sizes[0].why} to {sizes[-1].why}, and is always charged "
                f"as the largest ({format_gpus(resource.share.gpus)} of a GPU)."
            )
            about = _about(resource, sizes[-1], snapshot)
            yield Finding(Code.AMBIGUOUS_RESOURCE, Severity.INFO, about, resource.name, message, fix)


def misspelt_rules(policy: Meta, spec: PolicySpec, offers: Offers) -> Iterator[Finding]:
    """A policy may declare a name that nothing offers yet, so only a certain misspelling counts."""
    for name in (rule.name for rule in spec.resources or () if rule.name):
        key = offers.key(resource_key(name))
        if key.misspelt and key.certain:
            message = f"{name} is no GPU's name, so this entry has no effect. Did you mean {key.meant}?"
            fix = comment(f"In spec.resources, write {key.meant} in place of {name}.")
            yield Finding(Code.UNKNOWN_RESOURCE, Severity.ERROR, policy, name, message, fix)


def _pins(spec: PolicySpec, resource: Resource) -> bool:
    return any(
        rule.weight is not None and (rule.device_class if resource.is_class else rule.name) == resource.name
        for rule in spec.resources or ()
    )


def _about(resource: Resource, source: Source, snapshot: Snapshot) -> Meta:
    """The class, or the first node that gives the name this share."""
    if resource.is_class:
        kind, name, metas = "DeviceClass", resource.name, (each.meta for each in snapshot.classes)
    else:
        kind, name, metas = (
            "Node",
            min(source.nodes, default="unknown"),
            (each.meta for each in snapshot.nodes),
        )
    return next((meta for meta in metas if meta.name == name), Meta(kind, name))
