"""How an account and its series are written, in a page and in its details."""

import re
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from math import gcd
from operator import add
from typing import TypeVar

import msgspec

from gpuquota.api.ledger import EXACT_PATTERN, LedgerAccount
from gpuquota.ledger.page import Account, Gap
from gpuquota.ledger.series import DAY, LARGEST_TOTAL, PARTS, HeldSeries
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Json, parse_time

T = TypeVar("T")

LATEST = 2**32 - 1  # in 2106
_CHANGES = re.compile(r"(?: *+-?\d{1,10}:[-+]?\d{1,19}(?= |$))*+ *", re.ASCII)
_TOTALS = re.compile(r"(?: *+-?\d{1,10}/\d{1,7}:-?\d{1,19}(?= |$))*+ *", re.ASCII)


def size_of(value: object) -> int:
    return len(msgspec.json.encode(value))


def exact_text(amount: Fraction) -> str:
    """One entry that the CRD refused would block the whole page, so a longer fraction is rounded."""
    return str(amount if re.fullmatch(EXACT_PATTERN, str(amount)) else amount.limit_denominator(10**18))


def parse_moment(text: str, where: str) -> int:
    try:
        moment = parse_time(text)
    except (ValueError, OverflowError):
        moment = None
    if moment is None or not 0 <= moment <= LATEST:
        raise InputError(f"spec.{where}: {text!r} is not a time; write one like 2026-11-01T00:00:00Z")
    return int(moment)


def account_json(account: Account) -> Json:
    fields = {
        "namespace": account.namespace,
        "policy": account.policy,
        "model": account.model,
        "rate": account.rate != 1 and exact_text(account.rate),
        "repeat": account.repeat,
    }
    return {key: value for key, value in fields.items() if value}


def parse_account(stored: LedgerAccount) -> Account:
    rate = Fraction(stored.rate or 1)
    return Account(stored.namespace, stored.policy, stored.model or "", rate, bool(stored.repeat))


def series_json(series: HeldSeries, since: int, through: int) -> Json:
    """Empty if nothing was held by then."""
    changes = sorted(each for each in series.changes.items() if each[0] <= through)
    totals = list(series.totals())
    unit = gcd(PARTS, *(each[-1] for each in chain(changes, totals)))
    fields = {
        "partsPerGPU": unit != PARTS and PARTS // unit,
        "changes": " ".join(f"{at - since}:{parts // unit:+}" for at, parts in changes),
        "totals": " ".join(f"{at - since}/{end - at}:{amount // unit}" for at, end, amount in totals),
    }
    return {key: value for key, value in fields.items() if value}


def parse_series(
    parts_per_gpu: int | None, changes: str | None, totals: str | None, span: Gap, longest: int = DAY
) -> HeldSeries:
    (since, through), (unit, rest) = span, divmod(PARTS, parts_per_gpu or 1)
    if rest:
        raise InputError(f"partsPerGPU: it must divide {PARTS}")
    offsets, lengths, amounts = _columns(totals, _TOTALS, 3, "totals")
    starts = [since + each for each in offsets]
    ends = list(map(add, starts, lengths))
    if offsets and not (
        starts[0] >= 0
        and max(ends) <= through
        and 0 < min(lengths) <= max(lengths) <= longest
        and starts == sorted(starts)
        and max(map(abs, amounts)) * unit <= LARGEST_TOTAL
    ):
        length = "day" if longest == DAY else "month"
        raise InputError(f"totals: they must be in order, inside the page, and of a {length} at most")
    series = HeldSeries.of_totals(starts, ends, [each * unit for each in amounts])
    for offset, parts in zip(*_columns(changes, _CHANGES, 2, "changes"), strict=True):
        if not 0 <= since + offset <= through or abs(parts * unit) > LARGEST_TOTAL:
            raise InputError(f"changes: {offset}:{parts} is out of range")
        series.change(since + offset, parts * unit)
    return series


def in_lots(entries: Iterable[T], most_bytes: int) -> list[list[T]]:
    """At least one."""
    lots: list[list[T]] = [[]]
    size = 0
    for entry in entries:
        own = size_of(entry) + 1
        if lots[-1] and size + own > most_bytes:
            lots.append([])
            size = 0
        lots[-1].append(entry)
        size += own
    return lots


def _columns(text: str | None, form: re.Pattern[str], count: int, where: str) -> list[list[int]]:
    """In bulk, because a new leader reads a million of them."""
    if text and not form.fullmatch(text):
        raise InputError(f"{where}: it is not in the form that `kubectl explain gpuledger` gives")
    numbers = list(map(int, (text or "").replace(":", " ").replace("/", " ").split()))
    return [numbers[column::count] for column in range(count)]
