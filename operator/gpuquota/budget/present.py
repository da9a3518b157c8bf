"""A snapshot as the guards would read it at some time."""

from dataclasses import replace

from gpuquota.budget.annotations import quota_at
from gpuquota.model.snapshot import Snapshot


def snapshot_at(snapshot: Snapshot, now: float) -> Snapshot:
    """A step of a quota's schedule is in force from its time, whether or not an operator runs."""
    return replace(snapshot, now=now, quotas=tuple(quota_at(each, now) for each in snapshot.quotas))
