"""A DeviceClass for each MIG profile on offer."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable

from gpuquota.fleet.dra.profiles import mig_profile
from gpuquota.fleet.dra.stock import by_pool
from gpuquota.model.devices import DeviceClass, Slice
from gpuquota.model.meta import Meta

# Profiles that a class name spells without loss, once + has become a dot as in NVIDIA's resource names.
_PLAIN = re.compile(r"(\d+c\.)?\d+g\.\d+gb(\+[a-z]+(\.[a-z]+)?|-[a-z]+)?", re.ASCII)


def mig_classes(slices: Iterable[Slice], drivers: Collection[str]) -> tuple[DeviceClass, ...]:
    pools = by_pool(each for each in slices if each.driver in drivers)
    shapes = {device.shape for pool in pools.values() for each in pool for device in each.devices}
    offered = {(shape.driver, profile) for shape in shapes if (profile := mig_profile(shape))}
    return tuple(
        DeviceClass(Meta("DeviceClass", profile_class_name(driver, profile)), (_selector(driver, profile),))
        for driver, profile in sorted(offered)
    )


def profile_class_name(driver: str, profile: str) -> str:
    if _PLAIN.fullmatch(profile):
        return f"mig-{profile.replace('+', '.')}.{driver.lower()}"
    words = "-".join(re.findall(r"[a-z0-9]+", profile.lower()))[:40]
    return f"mig-{words}-{hashlib.sha256(profile.encode()).hexdigest()[:6]}.{driver.lower()}"


def _selector(driver: str, profile: str) -> str:
    # A JSON string is a CEL string, as long as it holds no escaped surrogate pair.
    name, wanted = (json.dumps(each, ensure_ascii=False) for each in (driver, profile))
    attribute = f"device.attributes[{name}].profile"
    return f"device.driver == {name} &&\nhas({attribute}) &&\n{attribute} == {wanted}"
