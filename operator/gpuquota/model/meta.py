"""What every record knows about the object it came from."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]

# Kubernetes stores years that Python has no date for. These two have one in every time zone.
_EARLIEST = datetime(1, 1, 3, tzinfo=UTC).timestamp()
_LATEST = datetime(9999, 12, 29, tzinfo=UTC).timestamp()
_FAR_YEAR = re.compile(r"(?:(-[0-9]{4,12}|0000)|[0-9]{5,12})-[0-9]{2}-[0-9]{2}T[-+0-9:.Z]{9,24}")


@dataclass(frozen=True, slots=True)
class Origin:
    """Where an object stands in a file."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass(frozen=True, slots=True)
class Owner:
    kind: str
    name: str
    uid: str = ""
    api_version: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class Meta:
    kind: str
    name: str
    namespace: str = ""
    uid: str = ""
    created: float | None = None
    deleted_at: float | None = None  # deletionTimestamp, which already includes the grace period
    owner: Owner | None = None
    silenced: frozenset[str] = frozenset()  # finding codes
    origin: Origin | None = None
    # Left out of comparisons, so that a heartbeat is not a change.
    version: str = field(default="", compare=False)

    @property
    def ref(self) -> str:
        return f"{self.kind}/{self.name}"


def _within_dates(moment: float) -> float:
    return min(max(moment, _EARLIEST), _LATEST)


def format_time(moment: float) -> str:
    return datetime.fromtimestamp(_within_dates(moment), UTC).isoformat(timespec="seconds")[:-6] + "Z"


def parse_time(text: object) -> float | None:
    """Seconds since the epoch, or None where there is no time. Years beyond 1 to 9999 read as those."""
    if not text:
        return None
    if far := _FAR_YEAR.fullmatch(str(text)):
        return _EARLIEST if far[1] else _LATEST
    moment = text if isinstance(text, datetime) else datetime.fromisoformat(str(text))
    return _within_dates((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())
