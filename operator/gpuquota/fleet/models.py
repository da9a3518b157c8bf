"""Which GPU model a node or device is, and which entry of a policy's `models` that falls under."""

import re
from collections.abc import Iterable
from functools import lru_cache

from gpuquota.api.policy import ModelRule
from gpuquota.fleet.vendors import GKE_ACCELERATOR, MODEL_LABELS
from gpuquota.model.devices import Shape
from gpuquota.model.products import product_name, product_words
from gpuquota.model.records import Node

_MIG_PRODUCT = re.compile(r"nvidia\.com/mig-.+\.product")
_GKE_VALUES = (
    *(f"nvidia-tesla-{each}" for each in ("p4", "p100", "t4", "v100", "a100")),
    *(
        f"nvidia-{each}"
        for each in ("a100-80gb", "l4", "h100-80gb", "h100-mega-80gb", "h200-141gb", "b200", "gb200")
    ),
)
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?")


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


def usual_values(label: str, rule: ModelRule) -> list[str]:
    """What a label would say of a model that no node has had yet, where that can be told. Some may not match it."""
    texts = [each for each in rule.match or [rule.name] if _LABEL_VALUE.fullmatch(each)]
    if label == GKE_ACCELERATOR:
        return [
            each
            for each in _GKE_VALUES
            if any(words and words <= product_words(each) for words in rule.word_sets)
        ]
    if label.endswith("/instance-gpu-name"):
        return [each.lower() for each in texts if each.isalnum()]
    # A vendor's own label has the whole product name, which `match` may have spelt out.
    vendor = {"nvidia.com/gpu.product": ("NVIDIA-", "Tesla-"), "amd.com/gpu.product-name": ("AMD_",)}
    return [each for each in texts if label not in MODEL_LABELS or each.startswith(vendor.get(label, ()))]
