"""The ResourceFlavors of a policy's models: one for each value of a node label that names an allowed model."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from math import floor

from gpuquota.api.policy import ModelRule, PolicySpec
from gpuquota.fleet.classifier import Classifier
from gpuquota.fleet.models import matching_rule, node_model
from gpuquota.fleet.nodes import node_offers
from gpuquota.fleet.vendors import MODEL_LABELS
from gpuquota.model.names import QUOTA_PREFIX
from gpuquota.model.records import Node


@dataclass
class Flavor:
    label: tuple[str, str]
    rule: ModelRule
    gpus: Fraction = Fraction(0)  # on its nodes
    offered: Counter[str] = field(default_factory=Counter)  # by name

    @property
    def name(self) -> str:
        """The digest tells apart labels that differ only in their key, or in case."""
        words = "-".join(re.findall(r"[a-z0-9]+", self.label[1].lower()))
        return f"{QUOTA_PREFIX}{words[:40].strip('-')}-{hashlib.sha256('='.join(self.label).encode()).hexdigest()[:4]}"


def model_flavors(spec: PolicySpec, nodes: Iterable[Node], classifier: Classifier) -> list[Flavor]:
    """In the policy's order of preference, which is the order in which Kueue tries them."""
    rules, found = spec.models or [], dict[tuple[str, str], Flavor]()
    for node in nodes if rules else ():
        rule = matching_rule(rules, node_model(node, spec.model_label))
        offers = node_offers(node.hardware, classifier)
        key = spec.model_label or next(filter(node.labels.get, MODEL_LABELS), None)
        if rule and key and offers:
            flavor = found.setdefault((key, node.labels[key]), Flavor((key, node.labels[key]), rule))
            for offer in offers:
                flavor.gpus += offer.reading.share.gpus * offer.count
                flavor.offered[offer.name] += offer.count
    return sorted(found.values(), key=lambda each: (rules.index(each.rule), each.label))


def divide(total: Fraction, sizes: Mapping[str, Fraction | int]) -> dict[str, Fraction]:
    """In whole numbers, by size. The largest gets what is left, so that the parts add up exactly."""
    whole = sum(sizes.values())
    parts = {name: Fraction(floor(total * size / whole) if whole else 0) for name, size in sizes.items()}
    if parts:
        parts[max(sizes, key=sizes.__getitem__)] += total - sum(parts.values())
    return parts
