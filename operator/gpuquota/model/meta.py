"""What every record knows about the object it came from."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]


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


def format_time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(text: object) -> float | None:
    """Seconds since the epoch, or None where there is no time."""
    if not text:
        return None
    moment = text if isinstance(text, datetime) else datetime.fromisoformat(str(text))
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
