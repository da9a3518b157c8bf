"""The ResourceFlavors of a policy's models: one for each value of a node label that names an allowed model."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache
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


class Flavors:
    """The nodes are read once for each modelLabel, however many policies there are."""

    def __init__(self, nodes: Sequence[Node], classifier: Classifier) -> None:
        self._nodes, self._classifier = nodes, classifier
        self._alike = cache(self._count_alike)

    def of(self, spec: PolicySpec) -> list[Flavor]:
        """In the policy's order of preference, which is the order in which Kueue tries them."""
        rules, found = spec.models or [], dict[tuple[str, str], Flavor]()
        for (label, model, name, gpus), count in self._alike(spec.model_label).items() if rules else ():
            if rule := matching_rule(rules, model):
                flavor = found.setdefault(label, Flavor(label, rule))
                flavor.gpus += gpus * count
                flavor.offered[name] += count
        return sorted(found.values(), key=lambda each: (rules.index(each.rule), each.label))

    def _count_alike(
        self, model_label: str | None
    ) -> Counter[tuple[tuple[str, str], str | None, str, Fraction]]:
        """Devices, by their node's label and model, and their name and share."""
        counts = Counter[tuple[tuple[str, str], str | None, str, Fraction]]()
        for node in self._nodes:
            key = model_label or next(filter(node.labels.get, MODEL_LABELS), None)
            if key and key in node.labels:
                label, model = (key, node.labels[key]), node_model(node, model_label)
                for offer in node_offers(node.hardware, self._classifier):
                    counts[label, model, offer.name, offer.reading.share.gpus] += offer.count
        return counts


def divide(total: Fraction, sizes: Mapping[str, Fraction | int]) -> dict[str, Fraction]:
    """In whole numbers, by size. The largest gets what is left, so that the parts add up exactly."""
    whole = sum(sizes.values())
    parts = {name: Fraction(floor(total * size / whole) if whole else 0) for name, size in sizes.items()}
    if parts:
        parts[max(sizes, key=sizes.__getitem__)] += total - sum(parts.values())
    return parts
