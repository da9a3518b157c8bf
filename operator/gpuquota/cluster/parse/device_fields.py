"""GPUs that a custom kind asks for without `resources`. Its controller turns these forms into limits."""

import re
from collections import Counter

from gpuquota.audit.keys import classify
from gpuquota.cluster.parse.fields import Raw

_AMOUNT = re.compile(r"[1-9][0-9]{0,8}")
_SETTING = re.compile(r"(.*\bresource\.(\w+))\.amount")


def listed_devices(value: object) -> dict[str, int]:
    """A list with an entry for each device, as a virtual machine has."""
    entries = value if isinstance(value, list) else ()
    names = (each.get("deviceName") for each in entries if isinstance(each, dict))
    return Counter(name for name in names if isinstance(name, str) and _is_gpu(name))


def device_settings(settings: Raw) -> dict[str, dict[str, int]]:
    """By prefix, from flat pairs such as Spark's: PREFIX.resource.gpu.amount and PREFIX.resource.gpu.vendor."""
    found = {}
    for key, amount in settings.items():
        if str(key).endswith(".amount") and (match := _SETTING.fullmatch(key)):
            name = f"{settings.get(f'{match[1]}.vendor')}/{match[2]}"
            if f"{match[1]}.vendor" in settings and _is_gpu(name) and _AMOUNT.fullmatch(str(amount)):
                found[match[1]] = {name: int(amount)}
    return found


def _is_gpu(name: str) -> bool:
    return "/" in name and len(name) < 320 and classify(name).names_a_gpu
