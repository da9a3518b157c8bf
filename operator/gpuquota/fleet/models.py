"""Which GPU model a node or device is, and which entry of a policy's `models` that falls under."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from gpuquota.api.policy import ModelRule
from gpuquota.fleet.vendors import MODEL_LABELS
from gpuquota.model.devices import Shape
from gpuquota.model.products import product_name, product_words
from gpuquota.model.records import Node

_MIG_PRODUCT = re.compile(r"nvidia\.com/mig-.+\.product")


def node_model(node: Node, label: str | None = None) -> str | None:
    """The product as the node's labels spell it, such as NVIDIA-H100-PCIe. None while no label says.

    `label` is a policy's modelLabel. No other label is read then.
    """
    if label:
        return product_name(node.labels.get(label, "")) or None
    return _labelled_model(node.hardware.labels)


@lru_cache(maxsize=1024)
def _labelled_model(pairs: tuple[tuple[str, str], ...]) -> str | None:
    labels = dict(pairs)
    values = [labels.get(each) for each in MODEL_LABELS]
    # A node that is all partitions may name its product only beside each profile.
    values += [value for key, value in pairs if _MIG_PRODUCT.fullmatch(key)]
    return next(filter(None, (product_name(each or "") for each in values)), None)


def model_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Those of a node's labels that name its model."""
    return {key: labels[key] for key in MODEL_LABELS if labels.get(key)}


def device_model(shape: Shape) -> str | None:
    """The product of a DRA device; None if its driver does not say."""
    product = shape.attribute("productName")
    return product_name(product) or None if isinstance(product, str) else None


def matching_rule(rules: Iterable[ModelRule], model: str | None) -> ModelRule | None:
    """The entry that names the model most fully, and of those the first. None: it is not allowed, or not known.

    So `*` takes what no other entry does, wherever it stands in the list.
    """
    words = product_words(model or "")
    fits = [(len(each), rule) for rule in rules for each in rule.word_sets if words and each <= words]
    return max(fits, key=lambda fit: fit[0])[1] if fits else None
