"""A DeviceClass for each MIG profile and each GPU model on offer, so that a policy can tell what a claim gets."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from gpuquota.fleet.dra.profiles import mig_profile
from gpuquota.fleet.dra.stock import by_pool
from gpuquota.model.devices import DeviceClass, Shape, Slice
from gpuquota.model.meta import Meta

# Profiles that a class name spells without loss, once + has become a dot as in NVIDIA's resource names.
_PLAIN = re.compile(r"(\d+c\.)?\d+g\.\d+gb(\+[a-z]+(\.[a-z]+)?|-[a-z]+)?", re.ASCII)
_LONGEST_WORDS = 56


def mig_classes(slices: Iterable[Slice], drivers: Collection[str]) -> tuple[DeviceClass, ...]:
    offered = {(each.driver, profile) for each in _shapes(slices, drivers) if (profile := mig_profile(each))}
    return tuple(
        _class(profile_class_name(driver, profile), driver, profile=profile)
        for driver, profile in sorted(offered)
    )


def profile_class_name(driver: str, profile: str) -> str:
    if _PLAIN.fullmatch(profile):
        return f"mig-{profile.replace('+', '.')}.{driver.lower()}"
    words = "-".join(re.findall(r"[a-z0-9]+", profile.lower()))[:40]
    return f"mig-{words}-{hashlib.sha256(profile.encode()).hexdigest()[:6]}.{driver.lower()}"


def model_classes(
    slices: Iterable[Slice], drivers: Collection[str], profiles: bool = False
) -> Iterator[DeviceClass]:
    """With `profiles`, also one for each MIG profile of each model."""
    found: dict[tuple[str, str], set[Shape]] = defaultdict(set)
    for shape in _shapes(slices, drivers):
        if isinstance(product := shape.attribute("productName"), str) and product:
            found[shape.driver, product].add(shape)
    taken: set[str] = set()
    for (driver, product), shapes in sorted(found.items()):
        name = _name(driver, product, taken)
        taken.add(name)
        # A class is charged as its largest device, so where there are whole cards it has only those.
        whole = {"type": "gpu"} if any(each.attribute("type") == "gpu" for each in shapes) else {}
        yield _class(name, driver, productName=product, **whole)
        for profile in sorted(filter(None, set(map(mig_profile, shapes)))) if profiles else ():
            yield _class(profile_class_name(name, profile), driver, productName=product, profile=profile)


def _name(driver: str, product: str, taken: Collection[str]) -> str:
    words = "-".join(re.findall(r"[a-z0-9]+", product.lower()))
    if 0 < len(words) <= _LONGEST_WORDS and f"{words}.{driver.lower()}" not in taken:
        return f"{words}.{driver.lower()}"
    digest = hashlib.sha256(product.encode()).hexdigest()[:6]
    return f"{words[:_LONGEST_WORDS]}-{digest}.{driver.lower()}".lstrip("-")


def _class(name: str, driver: str, **attributes: str) -> DeviceClass:
    def text(value: str) -> str:
        # A JSON string is a CEL string, as long as it holds no escaped surrogate pair.
        return json.dumps(value, ensure_ascii=False)

    fields = {f"device.attributes[{text(driver)}].{key}": value for key, value in attributes.items()}
    conditions = (f"has({field}) &&\n{field} == {text(value)}" for field, value in fields.items())
    return DeviceClass(
        Meta("DeviceClass", name), (" &&\n".join([f"device.driver == {text(driver)}", *conditions]),)
    )


def _shapes(slices: Iterable[Slice], drivers: Collection[str]) -> set[Shape]:
    pools = by_pool(each for each in slices if each.driver in drivers)
    return {device.shape for pool in pools.values() for each in pool for device in each.devices}
