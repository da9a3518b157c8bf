"""The functions that Kubernetes adds to CEL for device selectors.

The CEL runtime has no custom types, so quantities and versions travel as tagged bytes. Equal values
have equal bytes, which makes == work.
"""

import operator
import re
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

from gpuquota.model.devices import Amount
from gpuquota.model.quantity import parse_quantity

_NUMBER = r"(0|[1-9][0-9]*)"
_SEMVER = re.compile(rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-([0-9A-Za-z.-]+))?)(?:\+[0-9A-Za-z.-]+)?")


def as_quantity(amount: Amount) -> bytes:
    return f"q{amount}".encode()


def as_version(text: str) -> bytes:
    match = _SEMVER.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a semantic version")
    return f"v{match[1]}".encode()


def _amount(tagged: bytes) -> Fraction:
    if tagged[:1] != b"q":
        raise ValueError("a quantity was expected")
    return Fraction(tagged[1:].decode())


def _precedence(tagged: bytes) -> tuple[Any, ...]:
    match = _SEMVER.fullmatch(tagged[1:].decode()) if tagged[:1] == b"v" else None
    if not match:
        raise ValueError("a version was expected")
    words = match[5].split(".") if match[5] else []
    early = [(0, int(each), "") if each.isdigit() else (1, 0, each) for each in words]
    return (int(match[2]), int(match[3]), int(match[4]), not early, early)


def _compare(left: bytes, right: bytes) -> int:
    read: Callable[[bytes], Any] = _amount if left[:1] == b"q" else _precedence
    return int(read(left) > read(right)) - int(read(left) < read(right))


def _normalised(text: str, normalise: bool) -> bytes:
    match = re.fullmatch(r"v?([0-9]+)(?:\.([0-9]+))?(?:\.([0-9]+)([-+].*)?)?", text) if normalise else None
    if match:
        text = ".".join(str(int(each or 0)) for each in match.groups()[:3]) + (match[4] or "")
    return as_version(text)


def _integer(tagged: bytes) -> int:
    if _amount(tagged).denominator != 1:
        raise ValueError("the quantity is not a whole number")
    return int(_amount(tagged))


def _succeeds(function: Callable[..., object]) -> Callable[..., bool]:
    def attempt(*arguments: object) -> bool:
        try:
            function(*arguments)
        except ValueError:
            return False
        return True

    return attempt


# A leading dot marks a method, whose receiver is the first parameter.
_FUNCTIONS: tuple[tuple[str, str, str, Callable[..., object]], ...] = (
    ("quantity", "STRING", "BYTES", lambda text: as_quantity(parse_quantity(text))),
    ("isQuantity", "STRING", "BOOL", _succeeds(parse_quantity)),
    ("semver", "STRING", "BYTES", as_version),
    ("semver", "STRING BOOL", "BYTES", _normalised),
    ("isSemver", "STRING", "BOOL", _succeeds(as_version)),
    ("isSemver", "STRING BOOL", "BOOL", _succeeds(_normalised)),
    (".compareTo", "BYTES BYTES", "INT", _compare),
    (".isLessThan", "BYTES BYTES", "BOOL", lambda left, right: _compare(left, right) < 0),
    (".isGreaterThan", "BYTES BYTES", "BOOL", lambda left, right: _compare(left, right) > 0),
    (".major", "BYTES", "INT", lambda version: _precedence(version)[0]),
    (".minor", "BYTES", "INT", lambda version: _precedence(version)[1]),
    (".patch", "BYTES", "INT", lambda version: _precedence(version)[2]),
    (".isInteger", "BYTES", "BOOL", _succeeds(_integer)),
    (".asInteger", "BYTES", "INT", _integer),
    (".asApproximateFloat", "BYTES", "DOUBLE", lambda amount: float(_amount(amount))),
    (".add", "BYTES BYTES", "BYTES", lambda left, right: as_quantity(_amount(left) + _amount(right))),
    (".add", "BYTES INT", "BYTES", lambda left, right: as_quantity(_amount(left) + right)),
    (".sub", "BYTES BYTES", "BYTES", lambda left, right: as_quantity(_amount(left) - _amount(right))),
    (".sub", "BYTES INT", "BYTES", lambda left, right: as_quantity(_amount(left) - right)),
    *((".includes", f"{kind} {kind}", "BOOL", operator.eq) for kind in ("STRING", "INT", "BOOL", "BYTES")),
    *(
        (".includes", f"LIST {kind}", "BOOL", operator.contains)
        for kind in ("STRING", "INT", "BOOL", "BYTES")
    ),
)


@cache
def environment() -> Any:
    # Imported here: a cluster without device classes never needs it.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    overloads: dict[str, list[Any]] = {}
    for name, parameters, result, function in _FUNCTIONS:
        types = [getattr(cel.Type, each) for each in parameters.split()]
        overload = cel.Overload(
            f"{name} {parameters}", getattr(cel.Type, result), types, name[0] == ".", function
        )
        overloads.setdefault(name.lstrip("."), []).append(overload)
    return cel.NewEnv(
        variables={"device": cel.Type.DYN},
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
    )
