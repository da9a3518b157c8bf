"""What a quota key's text means to Kubernetes, and what its author meant by it."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from gpuquota.audit.names import (
    HAMI_RESOURCES,
    NOTHING_KNOWN,
    USUAL_RESOURCES,
    Known,
    Meaning,
    class_meaning,
    resource_meaning,
)
from gpuquota.audit.spelling import distance, nearest
from gpuquota.fleet.classifier import accelerator_meaning
from gpuquota.model.names import (
    CLASS_KEY_SUFFIX,
    CLASS_RESOURCE_PREFIX,
    RESOURCE_KEY_PREFIX,
    class_key,
    resource_key,
)
from gpuquota.policy.applying import USUAL_CLASSES

IMPLICIT_KEY_PREFIX = RESOURCE_KEY_PREFIX + CLASS_RESOURCE_PREFIX
IMPLICIT_KEYS_SINCE = (1, 35)
# Claims are charged to such a key only with the gate DRAExtendedResource, which is off until this version.
GATE_ON_SINCE = (1, 36)

_LONGEST_KEY = 317
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_QUALIFIED = re.compile(
    rf"(?=[^/]{{1,253}}/){_LABEL}(\.{_LABEL})*/[A-Za-z0-9]([-\w.]{{0,61}}[A-Za-z0-9])?", re.ASCII
)
_FIRST_WORD = re.compile(r"([A-Za-z]+)[-._:/ ]+")
_CLASS_FORMS = (
    re.compile(r"device-?class(?:es)?(?:\.resources?)?(?:\.(?:k8s|kubernetes)\.io)?/(.+)"),
    re.compile(r"(.+?)[./]device-?class(?:es)?\b.*"),
    re.compile(r"(.+?)(?:\.resources?\.(?:k8s|kubernetes)\.io)?/devices?"),
)


class Fault(Enum):
    """Why Kubernetes never holds anything to a key."""

    INVALID = auto()  # the API server refuses the whole quota
    BARE = auto()
    LIMITS = auto()
    PREFIX = auto()
    CLASS_FORM = auto()
    TOO_NEW = auto()  # a form that this version does not count yet
    HAMI = auto()  # enforced by HAMi's scheduler, where there is one


@dataclass(frozen=True, slots=True)
class Key:
    text: str
    names_a_gpu: bool = False  # if it names no device, the other fields say nothing
    subject: str = ""  # the resource or class, as it is written
    meant: str = ""  # the same, unless it looks misspelt
    is_class: bool = False
    fault: Fault | None = None
    certain: bool = True  # False: only a cluster can tell whether the subject is misspelt
    names_an_accelerator: bool = False  # one that is not a GPU

    @property
    def names_a_device(self) -> bool:
        return self.names_a_gpu or self.names_an_accelerator

    @property
    def is_counted(self) -> bool:
        """Kubernetes holds whatever asks for `subject` to this key."""
        return self.names_a_device and self.fault is None

    @property
    def misspelt(self) -> bool:
        return self.meant != self.subject

    @property
    def is_implicit(self) -> bool:
        return self.text.startswith(IMPLICIT_KEY_PREFIX)

    @property
    def counts(self) -> str:
        """The usual key for the subject as it is written."""
        return class_key(self.subject) if self.is_class else resource_key(self.subject)

    @property
    def corrected(self) -> str:
        """The key that limits what the author meant, on every version."""
        return class_key(self.meant) if self.is_class else resource_key(self.meant)


@lru_cache(maxsize=8192)
def classify(text: str, kubernetes: tuple[int, int] | None = None, known: Known = NOTHING_KNOWN) -> Key:
    """Where the version is unknown, a form that some version counts is taken as counted."""
    if len(text) > _LONGEST_KEY:
        return Key(text)
    prefix, rest = _split_prefix(text, known)
    if prefix == "limits." and rest in HAMI_RESOURCES:
        return Key(text, True, rest, rest, fault=Fault.HAMI)
    if (name := _class_in(prefix, rest, known)) is not None:
        if text == IMPLICIT_KEY_PREFIX + name:
            fault = Fault.TOO_NEW if kubernetes and kubernetes < IMPLICIT_KEYS_SINCE else None
        else:
            fault = None if text == class_key(name) else Fault.CLASS_FORM
        return _key(text, name, class_meaning(name, known), True, fault)
    if prefix == "count/":
        # Any other count/ key counts objects, whatever they are called.
        vendors = {each.partition("/")[0]: each for each in sorted(USUAL_RESOURCES, reverse=True)}
        if "/" not in rest and rest not in vendors:
            return Key(text)
        rest = vendors.get(rest, rest)
    faults = {RESOURCE_KEY_PREFIX: None, "": Fault.BARE, "limits.": Fault.LIMITS}
    fault = faults.get(prefix, Fault.PREFIX)
    return _key(text, rest, resource_meaning(rest, known), False, fault)


def _key(text: str, subject: str, meaning: Meaning | None, is_class: bool, fault: Fault | None) -> Key:
    if meaning is None:
        return Key(text)
    fault = fault if _QUALIFIED.fullmatch(text) else Fault.INVALID
    is_gpu = is_class or not accelerator_meaning(meaning.name)
    return Key(text, is_gpu, subject, meaning.name, is_class, fault, meaning.certain, not is_gpu)


def _split_prefix(text: str, known: Known) -> tuple[str, str]:
    """Whatever stands where `requests.` belongs, and the rest."""
    if text.removesuffix(CLASS_KEY_SUFFIX) in known.classes | known.other_classes:
        return "", text
    start = 0
    while word := _FIRST_WORD.match(text, start):
        if text[start:] in known.resources or text[start:] in known.other_resources:
            break
        spelt = word[1].lower()
        if spelt not in ("count", "hard", "req") and not nearest(spelt, ("requests", "limits"), 2):
            break
        start = word.end()
    prefix, rest = text[:start], text[start:]
    if prefix != RESOURCE_KEY_PREFIX and rest not in known.resources and rest not in known.other_resources:
        vendor = re.search(r"(nvidia\.com|amd\.com|gpu\.intel\.com|habana\.ai)/", rest)
        if vendor and not rest.endswith(("/devices", "/device")):
            return prefix + rest[: vendor.start()], rest[vendor.start() :]
    return prefix, rest


def _class_in(prefix: str, rest: str, known: Known) -> str | None:
    """The class in a class key, however the key is put together."""
    if rest.endswith(CLASS_KEY_SUFFIX):
        return rest.removesuffix(CLASS_KEY_SUFFIX)
    if rest in known.resources or rest in known.other_resources:
        return None
    if rest in USUAL_CLASSES or rest in known.classes:
        return rest
    if prefix == "count/" and "/" not in rest:
        return None
    size = len(CLASS_KEY_SUFFIX)
    tails = [
        (distance(rest[-length:].lower(), CLASS_KEY_SUFFIX, 2), abs(length - size), length)
        for length in range(size - 2, min(size + 3, len(rest)))
    ]
    if tails and min(tails)[0] <= 2:
        return rest[: -min(tails)[2]]
    for form in _CLASS_FORMS:
        if match := form.fullmatch(rest):
            return match[1]
    domain, _, name = rest.partition("/")
    return name if distance(domain.lower() + "/", CLASS_RESOURCE_PREFIX, 2) <= 2 else None
