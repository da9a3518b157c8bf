"""The annotations by which a pod asks for part of a card. guards/cel/card_part.cel reads them in the same way.

A value that cannot be read stands for a whole card, since the scheduler may make more of it than this does.
"""

import re
from collections.abc import Mapping

from gpuquota.cluster.parse.fields import Raw
from gpuquota.model.card_parts import MILLION, CardPart
from gpuquota.model.quantity import parse_quantity

_FRACTION = re.compile(r"0?\.(0{0,5}[1-9][0-9]{0,30})")
_MEBIBYTES = re.compile(r"[1-9][0-9]{0,8}")
_QUANTITY = re.compile(r"[0-9]{1,9}(\.[0-9]{1,3})?[MG]i?")
_DEVICES = re.compile(r"\+?0{0,9}[1-9][0-9]{0,3}")  # the scheduler places no pod with any other count
_ANY_CARD = 1_000_000_000  # MiB


def parse_card_part(spec: Raw, metadata: object) -> CardPart | None:
    """Either scheduler may be installed under any name, so only the default one is known to ignore these."""
    notes = metadata.get("annotations") if isinstance(metadata, dict) else None
    if (spec.get("schedulerName") or "default-scheduler") == "default-scheduler" or not isinstance(
        notes, dict
    ):
        return None
    texts = {str(name): str(value) for name, value in notes.items()}
    fraction = _millionths(texts["gpu-fraction"]) if "gpu-fraction" in texts else 0
    # Beside gpu-fraction, a container's annotation is the scheduler's own translation of it.
    mebibytes = 0 if fraction else _container_mebibytes(texts)
    if (text := texts.get("gpu-memory")) is not None:
        mebibytes = max(mebibytes, int(text) if _MEBIBYTES.fullmatch(text) else _ANY_CARD)
    devices = texts.get("gpu-fraction-num-devices", "")
    count = int(devices) if _DEVICES.fullmatch(devices) else 1
    return CardPart(fraction, mebibytes, count) if fraction or mebibytes else None


def _millionths(text: str) -> int:
    match = _FRACTION.fullmatch(text)
    return int(match[1].ljust(6, "0")[:6]) if match else MILLION


def _container_mebibytes(texts: Mapping[str, str]) -> int:
    """A container's limit stands in for a request that it lacks."""
    asked = {
        name.removesuffix(suffix): text
        for suffix in (".gpu-memory.limit", ".gpu-memory.request")
        for name, text in texts.items()
        if name.startswith("nvidia.com/container.") and name.endswith(suffix)
    }
    sizes = (parse_quantity(text) // 2**20 if _QUANTITY.fullmatch(text) else 0 for text in asked.values())
    return sum(size if 0 < size < _ANY_CARD else _ANY_CARD for size in sizes)
