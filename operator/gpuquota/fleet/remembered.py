"""The inventory as the cluster report stores it, and back."""

from collections.abc import Mapping
from typing import Any

from gpuquota.api.report import ProductReport, ResourceReport, SourceReport
from gpuquota.fleet.inventory import Resource, Source
from gpuquota.fleet.products import Product, is_plain_label
from gpuquota.model.meta import format_time, parse_time
from gpuquota.model.share import WHOLE, Share, stored_amount

_SAMPLE = 3


def describe(resource: Resource) -> ResourceReport:
    return ResourceReport(
        name=None if resource.is_class else resource.name,
        device_class=resource.name if resource.is_class else None,
        compute=str(resource.share.compute),
        memory=str(resource.share.memory),
        offered=resource.offered,
        absent_since=None if resource.absent_since is None else format_time(resource.absent_since),
        sources=[
            SourceReport(
                compute=str(source.share.compute),
                memory=str(source.share.memory),
                why=source.why,
                known=source.known,
                nodes=list(source.nodes[:_SAMPLE]),
                held_since=None if source.held_since is None else format_time(source.held_since),
            )
            for source in resource.sources
        ],
    )


def remembered(report_status: Mapping[str, Any]) -> dict[str, Resource]:
    """The resources in a stored report, by key. A damaged entry is passed over."""
    resources = {}
    entries = report_status.get("resources")
    for raw in entries if isinstance(entries, list) else ():
        try:
            resource = _restore(ResourceReport.model_validate(raw))
        except ValueError:
            continue
        resources[resource.key] = resource
    return resources


def describe_product(product: Product[Resource]) -> ProductReport:
    return ProductReport(
        name=product.name,
        model_label=product.read_from or None,
        nodes=len(product.nodes),
        labels=[f"{key}={value}" for key, value in sorted(product.labels)] or None,
        resources=[describe(each) for each in product.resources.values()] or None,
        most_on_a_node=dict(product.most_on_a_node) or None,
    )


def remembered_products(report_status: Mapping[str, Any]) -> tuple[Product[Resource], ...]:
    """A damaged entry is passed over."""
    products = []
    entries = report_status.get("models")
    for raw in entries if isinstance(entries, list) else ():
        try:
            entry = ProductReport.model_validate(raw)
            resources = {each.key: each for each in map(_restore, entry.resources or ())}
        except ValueError:
            continue
        pairs = (each.partition("=")[::2] for each in entry.labels or ())
        labels = frozenset(each for each in pairs if is_plain_label(*each))
        most = {
            name: count for name, count in (entry.most_on_a_node or {}).items() if is_plain_label(name, "0")
        }
        products.append(Product(entry.name, entry.model_label or "", labels, resources, most))
    return tuple(products)


def _restore(entry: ResourceReport) -> Resource:
    sources = tuple(
        Source(
            Share(stored_amount(each.compute), stored_amount(each.memory)),
            each.why,
            tuple(each.nodes or ()),
            each.known,
            parse_time(each.held_since),
        )
        for each in entry.sources or ()
    )
    name = entry.name or entry.device_class
    if not name or not all(
        each.share.compute and each.share.memory and each.share.fits(WHOLE) for each in sources
    ):
        raise ValueError(name)
    return Resource(name, entry.name is None, sources, entry.offered, parse_time(entry.absent_since))
