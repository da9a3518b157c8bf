"""A length of time in a spec, written as `--for` takes it."""

from typing import Annotated

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from gpuquota.model.errors import InputError
from gpuquota.model.quantity import parse_duration

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_LONGEST = 3650 * 86400


def _seconds(value: object) -> int:
    seconds = parse_duration(str(value))
    if seconds > _LONGEST:
        raise InputError(f"{value} is over ten years; write at most {exact_duration(_LONGEST)}")
    if 0 < seconds < 1:
        raise InputError(f"{value} is under a second; write at least 1s")
    return round(seconds)


def exact_duration(seconds: int) -> str:
    """Such as 1h30m."""
    text = ""
    for unit, length in _UNITS:
        count, seconds = divmod(seconds, length)
        text += f"{count}{unit}" if count else ""
    return text or "0s"


Seconds = Annotated[
    int,  # seconds
    PlainValidator(_seconds),
    PlainSerializer(exact_duration),
    WithJsonSchema(
        {"type": "string", "maxLength": 100, "pattern": r"^([0-9]{1,9}(\.[0-9]{1,9})?[smhdw]){1,5}$"}
    ),
]
