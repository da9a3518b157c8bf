"""Which GPU models a DeviceClass could select, on any node that might ever join."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from gpuquota.fleet.dra.selectors import LONGEST_SELECTOR, Failure, selector
from gpuquota.fleet.vendors import GPU_DRIVERS
from gpuquota.model.devices import DeviceClass, Shape

_STRING = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_TOKEN = re.compile(rf"{_STRING}|//.*|&&|\|\||(?<![.\[])\?|[()\[\]{{}}]")
_PRODUCT = re.compile(
    rf"""\bdevice\s*\.\s*(?:driver\b|attributes\s*\[\s*(?:{_STRING}|device\.driver)\s*\]\s*"""
    r"""(?:\.\??\s*productName\b|\[\??\s*["']productName["']\s*\]))"""
)
# A class that picks its model by a part of the name is tried on these, as well as on the cluster's own.
_NVIDIA = (
    "A2,A10,A10G,A16,A30,A40,A100-SXM4-40GB,A100-PCIE-40GB,A100-SXM4-80GB,A100 80GB PCIe,A800-SXM4-80GB,B200,"
    "B300 SXM6 AC,GB200,GB300,GH200 480GB,H20,H100 80GB HBM3,H100 PCIe,H100 NVL,H200,H200 NVL,H800,L2,L4,L20,L40,"
    "L40S,RTX A6000,RTX 6000 Ada Generation,RTX PRO 6000 Blackwell Server Edition,GeForce RTX 4090"
)
_USUAL = (
    *(f"NVIDIA {each}" for each in _NVIDIA.split(",")),
    *(
        "Tesla T4",
        "Tesla V100-SXM2-16GB",
        "Tesla V100-SXM2-32GB",
        "AMD Instinct MI250X",
        "AMD Instinct MI300X",
    ),
)
_NEVER_HEARD_OF = "Unheard-of 0"


def product_conditions(device_class: DeviceClass) -> tuple[str, ...]:
    """What a device must meet that depends on its driver and product alone.

    Any other condition, such as on memory or architecture, may hold for a model that is not here yet.
    """
    found = (
        each for text in device_class.selectors if len(text) <= LONGEST_SELECTOR for each in _conjuncts(text)
    )
    return tuple(
        each for each in found if not re.search(r"\bdevice\b", re.sub(_STRING, "", _PRODUCT.sub("", each)))
    )


def possible_products(conditions: tuple[str, ...], also_try: Iterable[str] = ()) -> frozenset[str] | None:
    """None if the conditions leave the model open."""
    if not any("productName" in each for each in conditions):
        return None
    if _may_hold(conditions, None) or _may_hold(conditions, _NEVER_HEARD_OF):
        return None
    spelt = {text[1:-1] for each in conditions for text in re.findall(_STRING, each)}
    return frozenset(each for each in {*_USUAL, *also_try, *spelt} if _may_hold(conditions, each)) or None


@lru_cache(maxsize=16384)
def _may_hold(conditions: tuple[str, ...], product: str | None) -> bool:
    selectors = [selector(each) for each in conditions]
    for driver in {*GPU_DRIVERS, *(domain for each in selectors for domain in each.domains)}:
        if any(each.rules_out(driver) for each in selectors):
            continue
        shape = Shape.of(driver, ((f"{driver}/productName", product),) if product else (), (), False)
        answers = (each.matches(shape) for each in selectors)
        if all(each is True or (isinstance(each, Failure) and not each.name_missing) for each in answers):
            return True
    return False


def _conjuncts(expression: str) -> Iterator[str]:
    """Its operands if it is a chain of &&; otherwise itself."""
    depth, start, operands = 0, 0, []
    for token in _TOKEN.finditer(expression):
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        if depth == 0 and token[0] in ("||", "?"):
            yield expression
            return
        if depth == 0 and token[0] == "&&":
            operands.append(expression[start : token.start()])
            start = token.end()
    yield from (each.strip() for each in (*operands, expression[start:]))
