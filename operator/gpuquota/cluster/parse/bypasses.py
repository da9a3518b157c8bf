"""The settings by which a pod reaches GPUs without asking for a resource."""

from sys import intern

from gpuquota.cluster.parse.fields import Raw
from gpuquota.model.pods import Bypass

# Each vendor's container runtime mounts the devices that its variable names.
_VARIABLES = ("NVIDIA_VISIBLE_DEVICES", "AMD_VISIBLE_DEVICES", "HABANA_VISIBLE_DEVICES")
_NO_DEVICES = ("", "none", "void")
_KAI_ANNOTATIONS = ("gpu-fraction", "gpu-memory")
_KAI_SUFFIX = ".gpu-memory.request"
_LONGEST_VALUE = 80


def parse_bypasses(spec: Raw, metadata: object) -> tuple[Bypass, ...]:
    """Every pod in a cluster is asked, so a field of an odd shape is passed over, and is no error."""
    found = []
    for container in _mappings(spec.get("initContainers")) + _mappings(spec.get("containers")):
        if env := container.get("env"):
            # The last of several settings wins. One from valueFrom is unknown, and is how KAI hands out cards.
            values = {
                each["name"]: each.get("value") for each in _mappings(env) if each.get("name") in _VARIABLES
            }
            found += [
                Bypass(name, _text(value), str(container.get("name", "")))
                for name, value in values.items()
                if value is not None and str(value).strip().lower() not in _NO_DEVICES
            ]
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    if isinstance(annotations, dict):
        found += [
            Bypass(name, _text(value))
            for name, value in annotations.items()
            if value and isinstance(name, str) and (name in _KAI_ANNOTATIONS or name.endswith(_KAI_SUFFIX))
        ]
    return tuple(found)


def _mappings(value: object) -> list[Raw]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _text(value: object) -> str:
    return intern(str(value)[:_LONGEST_VALUE])
