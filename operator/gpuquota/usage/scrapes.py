"""Saved scrapes, in Prometheus' text format or OpenMetrics, as series of samples."""

import io
import math
import re
from array import array
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain
from pathlib import PurePath

from prometheus_client.parser import text_string_to_metric_families

from gpuquota.usage import dcgm, throughput
from gpuquota.usage.dcgm import Labels
from gpuquota.usage.metric_names import recognise
from gpuquota.usage.settings import Matcher

LONGEST_LINE = 16_384
UNTIMED = 0.0

_READ_LABELS = chain(
    dcgm.DEVICE_LABELS,
    dcgm.MODEL_LABELS,
    dcgm.NODE_LABELS,
    dcgm.DRA_LABELS,
    *dcgm.HOLDER_LABELS,
    ["gpu", "vgpu"],
)
_LABELS = {name.lower(): name for name in _READ_LABELS}
_PROBLEMS_A_FILE = 5
_NAME = re.compile(rb"\s*([A-Za-z_:][\w:]*)\s*([{\s]|$)")
_NO_VALUE = ("N/A", "")
_DATE_IN_NAME = re.compile(r"(20\d\d)-?(\d\d)-?(\d\d)[T_ -]?(\d\d)[:_.-]?(\d\d)(?:[:_.-]?(\d\d))?(?!\d)")
_EPOCH_IN_NAME = re.compile(r"(?<!\d)[12]\d{9}(?=(\d{3})?(?!\d))")


@dataclass(slots=True)
class Series:
    name: str
    labels: Labels
    times: "array[float]" = field(default_factory=lambda: array("d"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    scale: float = 1  # what to divide the values by, if the file has the metric under another name


@dataclass
class Scrapes:
    filters: tuple[Matcher, ...] = ()
    problems: list[str] = field(default_factory=list)
    # By the text before the value. The parser is slow, and every scrape repeats that text.
    _series: dict[bytes, Series | None] = field(default_factory=dict)

    @property
    def series(self) -> list[Series]:
        return [each for each in self._series.values() if each and each.times]

    def add(self, name: str, text: bytes) -> int:
        """Returns how many lines were of a metric that gpuquota reads. A bad line goes to `problems`."""
        taken, wanted, bad = time_in_name(name), 0, 0
        for number, line in enumerate(io.BytesIO(text), start=1):
            match = _NAME.match(line)
            if not match or not _wanted(match[1]):
                continue
            wanted += 1
            if problem := self._add_line(line.strip(), taken):
                bad += 1
                if bad <= _PROBLEMS_A_FILE:
                    self.problems.append(f"{name}:{number}: {problem}; fix or remove the line")
        if bad > _PROBLEMS_A_FILE:
            self.problems.append(f"{name}: {bad - _PROBLEMS_A_FILE} more lines could not be read")
        return wanted

    def _add_line(self, line: bytes, taken: float) -> str | None:
        if len(line) > LONGEST_LINE:
            return f"it is longer than {LONGEST_LINE} characters"
        head, brace, tail = line.rpartition(b"}")
        if not brace:
            if b"{" in line:
                return "its labels are not closed, as if the file were cut short"
            head, *rest = line.split(maxsplit=1)
            tail = b"".join(rest)
        try:
            if head not in self._series:
                self._series[head] = self._parse((head + brace).decode())
        except (ValueError, IndexError):
            return 'its labels are not of the form {name="value",...}'
        words = tail.partition(b"#")[0].decode().split() or [""]
        try:
            value = math.nan if words[0] in _NO_VALUE else float(words[0])
            moment = _seconds(float(words[1])) if len(words) > 1 else taken
        except ValueError:
            return (
                f"{' '.join(words)[:40]!r} is not a number such as 0.5, with an optional time in milliseconds"
            )
        if len(words) > 2:
            return "it has more than a value and a time"
        if series := self._series[head]:
            series.times.append(moment)
            series.values.append(value)
        return None

    def _parse(self, head: str) -> Series | None:
        (family,) = text_string_to_metric_families(f"{head} 0\n")
        sample = family.samples[0]
        labels = {name: value for name, value in sample.labels.items() if value}
        wanted = all(each.matches(labels) for each in self.filters)
        if not wanted or not (found := _wanted(head.partition("{")[0].strip().encode())):
            return None
        # A label in its usual spelling wins over the same in another.
        known = {_LABELS[name.lower()]: value for name, value in labels.items() if name.lower() in _LABELS}
        return Series(found[0], known | labels, scale=found[1])


@lru_cache(maxsize=4096)
def _wanted(name: bytes) -> tuple[str, float] | None:
    """A metric's own name and the scale of its values, if gpuquota reads it."""
    if stored := recognise(name.decode()):
        return stored.metric.name, stored.scale
    plain = name.decode().lower().removesuffix("_total")
    return (plain, 1) if plain in throughput.METRICS else None


def _seconds(stamp: float) -> float:
    """The text format counts milliseconds and OpenMetrics seconds; no scrape is from January 1970."""
    if not 0 <= stamp < 1e13:
        raise ValueError(stamp)
    return stamp if 1e9 <= stamp < 1e10 else stamp / 1000


def time_in_name(path: str) -> float:
    """When a scrape was taken, if its file's name says so, in UTC. Copying a file changes its own times."""
    name = PurePath(path).name
    if (match := _EPOCH_IN_NAME.search(name)) is not None:
        return float(match[0])
    if (match := _DATE_IN_NAME.search(name)) is None:
        return UNTIMED
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups())
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError:
        return UNTIMED
