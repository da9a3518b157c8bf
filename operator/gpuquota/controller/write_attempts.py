"""A write that keeps being undone, or keeps conflicting, fails, so that it backs off and is reported."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from gpuquota.cluster.client import ApiError
from gpuquota.controller.clock import Clock
from gpuquota.model.meta import Json

_MOST_REWRITES = 5
_MOST_CONFLICTS, _CONFLICT_PATIENCE = 10, 10.0
_REMEMBERED = 30.0  # longer than any backoff


@dataclass(slots=True)
class _Run:
    """Of attempts to write the same thing to one quota."""

    content: int  # a hash
    began: float
    latest: float
    writes: int = 0
    conflicts: int = 0  # since the last write


class WriteAttempts:
    def __init__(self, clock: Clock) -> None:
        self._now = clock.monotonic
        self._runs: dict[tuple[str, str], _Run] = {}  # by namespace and name, oldest first

    @contextmanager
    def watching(self, manifest: Json, added: Sequence[str], counts: bool) -> Iterator[None]:
        """`added` are the stored keys that the manifest lacks. A write that undoes our own does not count."""
        now, content = self._now(), hash(repr(manifest))
        while self._runs and now - self._runs[oldest := next(iter(self._runs))].latest > _REMEMBERED:
            del self._runs[oldest]
        key = (manifest["metadata"]["namespace"], manifest["metadata"]["name"])
        run = self._runs.pop(key, None)
        run = self._runs[key] = run if run and run.content == content else _Run(content, now, now)
        run.latest = now
        try:
            yield
        except ApiError as error:
            run.conflicts += error.status == 409
            if (
                error.status == 409
                and run.conflicts > _MOST_CONFLICTS
                and now - run.began > _CONFLICT_PATIENCE
            ):
                raise ApiError(423, f"every write conflicts with another: {error}") from None
            raise
        run.writes, run.conflicts = run.writes + counts, 0
        if run.writes > _MOST_REWRITES:
            change = f"adds {', '.join(added)} to it" if added else "changes it"
            raise ApiError(
                423, f"something {change} after every write. Exempt it from that webhook or controller."
            )
