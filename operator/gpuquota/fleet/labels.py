"""The numbers in a node's labels."""

import re
from collections.abc import Mapping

from gpuquota.fleet import vendors

MOST_REPLICAS = 1_000_000

NodeLabels = Mapping[str, str]


def label_number(text: str | None) -> int | None:
    """None unless it is from 1 to MOST_REPLICAS."""
    is_number = text and re.fullmatch(r"[0-9]{1,7}", text) and 0 < int(text) <= MOST_REPLICAS
    return int(text) if text and is_number else None


def matching(labels: NodeLabels, pattern: re.Pattern[str]) -> list[str]:
    return [value for label, value in labels.items() if pattern.fullmatch(label)]


def provider_cards(labels: NodeLabels) -> int | None:
    """The physical cards that the cloud provider says the node has."""
    return next(filter(None, map(label_number, matching(labels, vendors.PROVIDER_COUNT))), None)


def discovered_cards(labels: NodeLabels) -> int | None:
    """By GPU Feature Discovery, whose count is of instances, not cards, under the single MIG strategy."""
    if "-MIG-" in labels.get(f"{vendors.DEFAULT_RESOURCE}.product", ""):
        return None
    return label_number(labels.get(f"{vendors.DEFAULT_RESOURCE}.count"))


def physical_cards(labels: NodeLabels) -> int | None:
    return discovered_cards(labels) or provider_cards(labels)


def intel_cards(labels: NodeLabels) -> int | None:
    listed = "".join(matching(labels, vendors.INTEL_CARDS)).count("card")
    return listed or sum(label_number(each) or 0 for each in matching(labels, vendors.INTEL_COUNT)) or None
