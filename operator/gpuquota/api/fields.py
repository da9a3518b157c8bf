"""The amounts and names that the parts of a spec are written in."""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import Annotated, Any

from pydantic import (
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    field_validator,
)

from gpuquota.api.base import ApiModel
from gpuquota.model.errors import InputError
from gpuquota.model.periods import CalendarPeriod, PeriodKind, period_at, time_zone
from gpuquota.model.quantity import GPU_AMOUNT_PATTERN, parse_gpus, parse_hours

MOST_GPUS = 1_000_000
MOST_HOURS = 100_000_000_000
SMALLEST_AMOUNT = Fraction(1, 10**9)  # above 0; the least that can be written as text, too

DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_NAME = rf"{DNS_LABEL}(\.{DNS_LABEL})*"
LABEL_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


def _bounded(value: object, most: int, excess: str, parse: Callable[[object], Fraction]) -> Fraction:
    amount = parse(value)
    if amount > most:
        raise InputError(f"{value} is {excess}; write at most {most}")
    # The CRD refuses a smaller number, but an object that it took before must go on working.
    return amount and max(amount, SMALLEST_AMOUNT)


def _bounded_gpus(value: object) -> Fraction:
    return _bounded(value, MOST_GPUS, "more than the guard can count", parse_gpus)


def _bounded_hours(value: object) -> Fraction:
    return _bounded(value, MOST_HOURS, "more hours than can be counted", parse_hours)


def _amount_schema(most: int) -> WithJsonSchema:
    """No type: that is the only way for a CRD to take integers, decimals and strings alike."""
    bounds = {"minimum": 0, "maximum": most, "pattern": GPU_AMOUNT_PATTERN}
    not_tiny = {"anyOf": [{"minimum": float(SMALLEST_AMOUNT)}, {"maximum": 0}]}
    return WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True, **bounds, "allOf": [not_tiny]})


def _as_written(amount: Fraction) -> int | float | str:
    if amount.denominator == 1:
        return amount.numerator
    if re.fullmatch(GPU_AMOUNT_PATTERN, str(amount)):
        return str(amount)
    whole, billionths = divmod(amount * 10**9, 10**9)
    return f"{whole}.{int(billionths):09}" if billionths.denominator == 1 else float(amount)


def rules(*rules: tuple[str, str]) -> ConfigDict:
    checks: list[Any] = [{"rule": rule, "message": message} for rule, message in rules]
    return ConfigDict(json_schema_extra={"x-kubernetes-validations": checks})


_AS_WRITTEN = PlainSerializer(_as_written)
Gpus = Annotated[Fraction, PlainValidator(_bounded_gpus), _AS_WRITTEN, _amount_schema(MOST_GPUS)]
Hours = Annotated[Fraction, PlainValidator(_bounded_hours), _AS_WRITTEN, _amount_schema(MOST_HOURS)]
NamespaceName = Annotated[str, Field(max_length=63, pattern=f"^{DNS_LABEL}$")]
LabelKey = Annotated[str, Field(max_length=317, pattern=f"^({DNS_NAME}/)?{LABEL_NAME}$")]


class SpecModel(ApiModel):
    model_config = ConfigDict(extra="forbid", validate_by_name=False)


class GpuHours(SpecModel):
    limit: Hours
    """GPU-hours for each period: what pods and claims hold, by share of a card, times the model's rate."""
    period: PeriodKind
    """A calendar period. A Week starts on Monday, and Once never ends."""
    time_zone: str | None = Field(default=None, max_length=64)
    """Where periods begin and end, such as Europe/Paris. Default: UTC."""
    gpus_when_spent: Gpus | None = None
    """The budget while the hours are spent. Default: 0. Running pods go on, unless there is reclaim.overBudget."""

    @field_validator("time_zone")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        time_zone(name)
        return name

    def period_at(self, moment: float) -> CalendarPeriod:
        return period_at(self.period, time_zone(self.time_zone), moment)
