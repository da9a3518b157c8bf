"""Kueue's objects, as far as they bear on GPUs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from gpuquota.model.meta import Owner

KUEUE = "kueue.x-k8s.io"
KUEUE_CONFIG = f"config.{KUEUE}"
QUEUE_LABEL = f"{KUEUE}/queue-name"


@dataclass(frozen=True, slots=True)
class FlavorQuota:
    nominal: Fraction
    borrowing: Fraction | None = None  # None: no limit
    lending: Fraction | None = None


FlavorQuotas = Mapping[tuple[str, str], FlavorQuota]  # by flavor and resource


@dataclass(frozen=True, slots=True)
class ClusterQueue:
    name: str
    quotas: FlavorQuotas
    cohort: str = ""
    namespace_selector: Mapping[str, Any] | None = None
    covered: frozenset[str] = frozenset()  # every resource that it has a quota for, CPU and memory too


@dataclass(frozen=True, slots=True)
class Cohort:
    name: str
    quotas: FlavorQuotas
    cohort: str = ""  # its parent


@dataclass(frozen=True, slots=True)
class LocalQueue:
    cluster_queue: str


@dataclass(frozen=True, slots=True)
class KueueConfig:
    """The `resources` part of Kueue's configuration."""

    # For each name that is transformed: all that one of it is charged, itself included if it is retained.
    charges: Mapping[str, Mapping[str, Fraction]] = field(default_factory=dict)
    excluded_prefixes: tuple[str, ...] = ()
    class_resources: Mapping[str, str] = field(
        default_factory=dict
    )  # what a device of each class is charged as
    ignores_undeclared: bool = False  # a resource that a queue does not cover is free, not refused


@dataclass(frozen=True, slots=True)
class QueuedWorkload:
    """The Workload that Kueue makes for a job, a pod or a group of pods."""

    owners: tuple[Owner, ...]
    local_queue: str
    active: bool = True
    reserved: bool = False
    admitted: bool = False
    finished: bool = False
    evicted: str = ""  # Kueue's words, as is `message`
    message: str = ""
    awaited_checks: tuple[str, ...] = ()


KueueObject = ClusterQueue | Cohort | LocalQueue | KueueConfig | QueuedWorkload
