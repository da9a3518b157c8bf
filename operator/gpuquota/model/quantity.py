"""Exact numbers: Kubernetes quantities, amounts of GPUs and durations."""

import re
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, ROUND_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache
from math import ceil

from gpuquota.model.errors import InputError

_LONGEST = 64
_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d+)|([KMGTPE])i|([numkMGTPE]))?", re.ASCII)
_EXACT = Context(MAX_PREC, ROUND_UP, MIN_EMIN, MAX_EMAX)
_NANO = Decimal("1e-9")
_LARGEST_BINARY = 2**63 - 1
# Kubernetes stores 1e999999999. Above this, amounts are all alike, so that sums stay cheap and fit a float.
LARGEST_QUANTITY = 10**200
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}

GPU_AMOUNT_PATTERN = r"^([0-9]{1,12}(\.[0-9]{1,9})?|\.[0-9]{1,9}|[0-9]{1,12}m|[0-9]{1,12}/[1-9][0-9]{0,8})$"


def parse_quantity(value: object) -> Fraction:
    """A Kubernetes quantity, written as a string or as a number. It is rounded and capped as Kubernetes does."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"a {type(value).__name__} is not a quantity; write one like 2, 500m or 16Gi")
    text = str(value)
    return _parse_short(text) if len(text) <= _LONGEST else _parse_text(text)


def _parse_text(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text.strip())
    written = Decimal(match[2] or 0) if match else None
    if match is None or written is None or not -(2**63) <= written < 2**63:
        raise InputError(f"{text[:_LONGEST]!r} is not a quantity; write one like 2, 500m or 16Gi")
    number, binary, decimal = Decimal(match[1]), match[3], match[4]
    if binary:
        amount = _EXACT.multiply(number, 1024 ** ("KMGTPE".index(binary) + 1))
    else:
        exponent = (int(written) + 2**31) % 2**32 - 2**31  # Kubernetes keeps its low 32 bits
        amount = _EXACT.scaleb(number, 3 * "num kMGTPE".index(decimal) - 9 if decimal else exponent)
    most = _LARGEST_BINARY if binary else LARGEST_QUANTITY
    if not -most < amount < most:
        return Fraction(most if amount > 0 else -most)
    return Fraction(_EXACT.quantize(amount, _NANO))


_parse_short = lru_cache(maxsize=4096)(_parse_text)


def format_quantity(amount: Fraction | int) -> str:
    """Text that Kubernetes stores as this amount. It has no suffix for 10^21, and would store that as 1."""
    if amount.denominator != 1:
        return f"{ceil(amount * 10**9)}e-9"
    return str(amount) if -(10**21) < amount < 10**21 else f"{amount}e0"


def parse_gpus(value: object) -> Fraction:
    """An amount of physical GPUs: 8, "8", 0.5, 500m or "1/7"."""
    return _parse_amount(value, "GPUs", '8, 0.5, 500m or "1/7"')


def parse_hours(value: object) -> Fraction:
    return _parse_amount(value, "GPU-hours", "5000 or 12.5")


def _parse_amount(value: object, unit: str, examples: str) -> Fraction:
    if isinstance(value, str) and re.fullmatch(GPU_AMOUNT_PATTERN, value):
        return Fraction(value) if "/" in value else parse_quantity(value)
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e18:
        return Fraction(str(value))
    meant = _number_meant(str(value)[:_LONGEST])
    advice = meant if re.fullmatch(GPU_AMOUNT_PATTERN, meant) else f"one like {examples}"
    raise InputError(f"{value!r:.64} is not an amount of {unit}; write {advice}")


def _number_meant(text: str) -> str:
    """Without the unit, the separators or the k that people write a number with."""
    text = re.sub(r"(?i)\s*(gpus?|(gpu[- ]?)?(h|hrs?|hours?))$", "", text.strip())
    if re.fullmatch(r"[1-9][0-9]{0,2}([,_'\s][0-9]{3})+(\.[0-9]+)?", text):
        return re.sub(r"[^0-9.]", "", text)
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,3})?[kK]", text):
        return str(Fraction(text[:-1]) * 1000)
    return text.replace(",", ".")


def format_gpus(amount: Fraction) -> str:
    """Two decimals at most, for people. A small amount never reads as 0."""
    if abs(amount) >= 10**15:
        return f"{float(amount):.3g}"
    return f"{float(amount):.2f}".rstrip("0").rstrip(".") if abs(amount) >= 0.01 else f"{float(amount):.1g}"


def parse_duration(text: str) -> float:
    """Seconds in a duration such as 90s, 1h30m or 7d."""
    if not re.fullmatch(r"(\d{1,9}(\.\d{1,9})?[smhdw]){1,5}", text, re.ASCII):
        raise InputError(f"{text[:_LONGEST]!r} is not a duration; write one like 90s, 10m, 6h or 7d")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"([\d.]+)([a-z])", text))


def format_duration(seconds: float) -> str:
    """The largest unit that fits twice, as kubectl prints ages."""
    unit = next((unit for unit in "dhm" if seconds >= 2 * _SECONDS[unit]), "s")
    return f"{int(seconds // _SECONDS[unit])}{unit}"
