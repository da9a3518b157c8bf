"""Whether a resource or class name is a GPU's, and which one a misspelt name was meant to be."""

import re
from dataclasses import dataclass
from functools import lru_cache

from gpuquota.audit.spelling import distance, nearest, squash
from gpuquota.fleet.cards import profile_share
from gpuquota.fleet.classifier import accelerator_meaning
from gpuquota.fleet.vendors import DEFAULT_RESOURCE, MODIFIERS, USUAL_ACCELERATORS, is_gpu_name
from gpuquota.policy.applying import USUAL_CLASSES

USUAL_RESOURCES = frozenset(
    (
        DEFAULT_RESOURCE,
        f"{DEFAULT_RESOURCE}.shared",
        "amd.com/gpu",
        "gpu.intel.com/i915",
        "gpu.intel.com/xe",
        "habana.ai/gaudi",
    )
)
# HAMi's scheduler enforces `limits.` keys for these two, and for no other name.
HAMI_RESOURCES = frozenset(("nvidia.com/gpumem", "nvidia.com/gpucores"))

_MIG = "nvidia.com/mig-"
# A letter away from a GPU's name, and no accelerator that is known.
_OTHER_DEVICES = re.compile(r"nvidia\.com/dpu|(?!nvidia\.com/).*/[cdntvx]pu")
_ANY_VENDORS_GPU = re.compile(r"[^/]+/v?gpus?", re.IGNORECASE)
_GPU_WORD = re.compile(r"(^|[-.])(v?gpus?|mig|gaudi)([-.]|$)", re.IGNORECASE)
_PROFILE = re.compile(r"(?:mig[-._]?)?([1-7])g[-._]?(\d{1,4})(?:gb?|gib?)((?:[-+.][a-z]+)*)")


@dataclass(frozen=True, slots=True)
class Known:
    """Names seen in a cluster. None of them is ever taken for a misspelling."""

    resources: frozenset[str] = frozenset()  # GPUs and other accelerators
    classes: frozenset[str] = frozenset()  # GPUs
    other_resources: frozenset[str] = frozenset()
    other_classes: frozenset[str] = frozenset()
    declared_others: frozenset[str] = frozenset()  # no GPUs, whatever they look like


NOTHING_KNOWN = Known()


@dataclass(frozen=True, slots=True)
class Meaning:
    name: str  # the name itself, unless it looks misspelt
    certain: bool = True  # False: somebody could have chosen the name as it is written


@lru_cache(maxsize=4096)
def resource_meaning(name: str, known: Known = NOTHING_KNOWN) -> Meaning | None:
    """None if it is not about a GPU or another accelerator."""
    if name in known.declared_others or modifier_meant(name, known):
        return None
    if name in known.resources or name in USUAL_RESOURCES or name in USUAL_ACCELERATORS:
        return Meaning(name)
    if name in known.other_resources:
        return Meaning(name) if _ANY_VENDORS_GPU.fullmatch(name) else None
    domain, _, short = name.rpartition("/")
    if is_gpu_name(name) and not name.startswith(_MIG):
        # Any domain may name a card by its model, so a slip in NVIDIA's is still a GPU's name.
        slipped = distance(domain, "nvidia.com", 1) == 1
        return Meaning(f"nvidia.com/{short}", certain=False) if slipped else Meaning(name)
    if accelerator_meaning(name):
        return Meaning(name)
    if _OTHER_DEVICES.fullmatch(name):
        return None
    if short.lower() == "vgpu":
        return Meaning(name)
    candidates = known.resources | USUAL_RESOURCES | USUAL_ACCELERATORS
    from_nvidia = not domain or distance(domain.lower().partition(".")[0], "nvidia", 1) <= 1
    if from_nvidia and (profile := _PROFILE.fullmatch(short.lower())):
        spelt = f"{profile[1]}g.{profile[2]}gb{profile[3].replace('+', '.')}"
        if profile_share(spelt) or _MIG + spelt != name:
            return Meaning(_MIG + spelt)
    for each in sorted(candidates):
        if squash(name) in (squash(each), squash(each) + "s"):
            return Meaning(each)
    if from_nvidia and short.lower() in ("gpu", "gpus"):
        return Meaning(DEFAULT_RESOURCE)
    if close := nearest(name.lower(), candidates, 1 if len(name) < 16 else 2):
        return Meaning(close, certain=sorted(close) == sorted(name.lower()))
    if domain and from_nvidia and distance(short.lower(), "gpu", 1) <= 1:
        return Meaning(DEFAULT_RESOURCE, certain=False)
    return Meaning(name) if is_gpu_name(name) or _ANY_VENDORS_GPU.fullmatch(name) else None


@lru_cache(maxsize=4096)
def modifier_meant(name: str, known: Known = NOTHING_KNOWN) -> str | None:
    """The name, if it sizes a shared card as nvidia.com/gpumem does; or the one that it misspells."""
    if name in MODIFIERS:
        return name
    if name in known.resources or name in known.other_resources or is_gpu_name(name):
        return None
    stems = {_modifier_stem(each): each for each in MODIFIERS}
    close = nearest(_modifier_stem(name), stems, 1)
    return stems[close] if close else None


def _modifier_stem(name: str) -> str:
    return re.sub(r"(?<=mem)ory|(?<=core)s|(?<=percent)age", "", squash(name))


@lru_cache(maxsize=4096)
def class_meaning(name: str, known: Known = NOTHING_KNOWN) -> Meaning | None:
    """None if it is not about a GPU. A class can be called anything, so no misspelling is certain."""
    if name in known.other_classes:
        return None
    if name in known.classes or name in USUAL_CLASSES:
        return Meaning(name)
    # One profile's class is a digit away from the next one's.
    digits = re.findall(r"\d+", name)
    for candidates in (known.classes, USUAL_CLASSES):
        alike = [
            each for each in candidates if not re.search(r"\d", each) or re.findall(r"\d+", each) == digits
        ]
        if close := nearest(name.lower(), alike, 1 if len(name) < 10 else 2):
            return Meaning(close, certain=False) if _same_device(name, close) else None
    return Meaning(name) if _GPU_WORD.search(name) else None


def _same_device(name: str, close: str) -> bool:
    """nic.example.com and npu.example.com are not misspellings of gpu.example.com."""
    ours, theirs = name.lower().partition(".")[0], close.partition(".")[0]
    if len(ours) == len(theirs) == 3 and not close.endswith(".nvidia.com"):
        return distance(ours, theirs, 1) <= 1 and not re.fullmatch(r"[cdntvx]pu", ours)
    return True
