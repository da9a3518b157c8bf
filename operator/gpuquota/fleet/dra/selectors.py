"""Device selectors, evaluated once for all the devices that a selector cannot tell apart."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from gpuquota.fleet.dra.selector_library import as_quantity, as_version, environment
from gpuquota.model.devices import Attributes, Device, Shape, Value, Version, qualified

LONGEST_SELECTOR = 10 * 1024

_TEXT = r"""(?:"[\w./-]*"|'[\w./-]*')"""
_DOMAIN = re.compile(rf"\bdevice\s*\.\s*(attributes|capacity)\s*\[\s*({_TEXT}|device\.driver)\s*\]")
_DOMAIN_TEST = re.compile(rf"({_TEXT})\s+in\s+device\s*\.\s*(?:attributes|capacity)\b(?!\s*[.\[])")
_BOUND = re.compile(r"\bcel\.bind\(\s*(\w+)\s*,\s*@\s*,")
# The uses of a domain's map, written @, that look at one name which the text spells out.
_ONE_NAME = re.compile(
    rf"@\s*(?:\.\??\s*\w+\b(?!\s*\()|\[\??\s*{_TEXT}\s*\])"
    rf"|(?:^|(?<=[(&|,?:]))\s*{_TEXT}\s+in\s+@(?=\s*(?:$|[)&|,?]))"
)
_PLAIN_FIELD = re.compile(r"\bdevice\s*\.\s*(?:driver|allowMultipleAllocations)\b")


@dataclass(frozen=True, slots=True)
class Failure:
    """A selector gave neither true nor false."""

    reason: str
    # The device lacks a name that the selector reads. Kubernetes fails too, so it never allocates that device.
    name_missing: bool = False


SelectorResult = bool | Failure


@dataclass(frozen=True, slots=True, eq=False)
class Selector:
    program: Any  # or the Failure to compile it
    words: frozenset[str] | None  # it reads no attribute whose name is not among these; None: it may read any
    domains: frozenset[str]  # those that it spells out
    tested_domains: frozenset[str] = frozenset()  # those of which it asks only whether the device has them
    is_spelt_out: bool = False  # it looks at no domain but these

    def reads(self, attribute: str) -> bool:
        return self.words is None or attribute.rpartition("/")[2] in self.words

    def matches(self, shape: Shape, own: Attributes = ()) -> SelectorResult:
        return _matches(self, shape, tuple(each for each in own if self.reads(each[0])))

    def rules_out(self, driver: str) -> bool:
        """Whether it is false for every device of a driver. In CEL, false && error is false."""
        return _rules_out(self, driver)


@lru_cache(maxsize=2048)
def selector(expression: str) -> Selector:
    if len(expression) > LONGEST_SELECTOR:
        return Selector(
            Failure("it is longer than the 10 KiB that Kubernetes allows"), frozenset(), frozenset()
        )
    domains = frozenset(name.strip("'\"") for _, name in _DOMAIN.findall(expression))
    # In Kubernetes, a domain that the device lacks is an empty map.
    lenient = _DOMAIN.sub(r"device.\1[?\2].orValue({})", expression)
    try:
        # Unchecked, so that a function missing here spoils only the branch that calls it.
        program = environment().compile(lenient, disable_check=True)
    except (RuntimeError, TypeError) as error:
        program = _failure(error)
    except UnicodeError:  # the library's message stops in the middle of a character
        program = Failure("it is not valid CEL")
    tested = frozenset(name.strip("'\"") for name in _DOMAIN_TEST.findall(expression))
    # Any attribute shows that its domain is there, so a selector that tests for one may read them all.
    is_spelt_out = _words(_DOMAIN_TEST.sub("true", expression)) is not None
    return Selector(program, _words(expression), domains, tested, is_spelt_out)


def matches(expressions: Iterable[str], device: Device) -> SelectorResult:
    """As the scheduler has it: in order, up to the first that is not true."""
    answers = (selector(each).matches(device.shape, device.own) for each in expressions)
    return next((each for each in answers if each is not True), True)


def _words(expression: str) -> frozenset[str] | None:
    rest = _DOMAIN.sub("@", expression)
    variables = _BOUND.findall(rest)
    rest = _BOUND.sub("(", rest)
    for name in variables:
        rest = re.sub(rf"""(?<![\w.'"]){name}\b""", "@", rest)
    rest = _PLAIN_FIELD.sub("", _ONE_NAME.sub("", rest))
    return None if re.search(r"@|\bdevice\b", rest) else frozenset(re.findall(r"\w+", expression))


@lru_cache(maxsize=4096)
def _rules_out(chosen: Selector, driver: str) -> bool:
    probes = ({"driver": driver, "allowMultipleAllocations": each} for each in (False, True))
    return all(_run(chosen, each) is False for each in probes)


@lru_cache(maxsize=8192)
def _matches(chosen: Selector, shape: Shape, own: Attributes) -> SelectorResult:
    try:
        attributes = [(name, _plain(value)) for name, value in shape.attributes + own if chosen.reads(name)]
    except ValueError as error:
        return Failure(str(error))
    capacity = [(qualified(shape.driver, each.name), as_quantity(each.value)) for each in shape.capacity]
    device = {
        "driver": shape.driver,
        "allowMultipleAllocations": shape.shareable,
        "attributes": _by_domain(attributes),
        "capacity": _by_domain(capacity),
    }
    answer = _run(chosen, device)
    if isinstance(answer, Failure) and chosen.words is not None and answer.reason.startswith("Key not found"):
        return Failure(f"the device has no {answer.reason.rpartition(': ')[2]}", name_missing=True)
    return answer


def _plain(value: Value) -> object:
    if isinstance(value, tuple):
        return [_plain(each) for each in value]
    if isinstance(value, str) and "\0" in value:  # the CEL library would cut it short there
        raise ValueError("an attribute holds a NUL character")
    return as_version(value.text) if isinstance(value, Version) else value


def _by_domain(values: Iterable[tuple[str, object]]) -> dict[str, dict[str, object]]:
    domains: dict[str, dict[str, object]] = {}
    for full, value in values:
        domain, _, name = full.partition("/")
        domains.setdefault(domain, {})[name] = value
    return domains


def _run(chosen: Selector, device: dict[str, Any]) -> SelectorResult:
    if isinstance(chosen.program, Failure):
        return chosen.program
    try:
        result = chosen.program.eval(data={"device": device})
        value = result.value()
    except (RuntimeError, ValueError) as error:
        return _failure(error)
    if isinstance(value, bool):
        return value
    return _failure(value) if result.type().name() == "ERROR" else Failure("it gives neither true nor false")


def _failure(error: object) -> Failure:
    first_line = str(error).partition("\n")[0]
    return Failure(re.sub(r"^([A-Z_]+: )+(<input>:\S+ )?| \[[A-Z_]+\]$", "", first_line)[:120])
