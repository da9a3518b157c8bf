"""What `gpuquota why` reads beyond a snapshot: objects of any kind, their Events, and LimitRanges."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from gpuquota.model.meta import Meta, Owner
from gpuquota.model.records import Event

ResourceAmounts = Mapping[str, Fraction]


@dataclass(frozen=True, slots=True)
class Progress:
    """What a status says, going by the conventions that controllers share."""

    refusals: tuple[str, ...] = ()  # the API server's words for a create that it refused
    complaints: tuple[str, ...] = ()  # any other sign that it is held up
    ended: bool = False
    content: bool = False  # it has succeeded, is ready, or wants no pod


@dataclass(frozen=True, slots=True)
class Related:
    meta: Meta
    group: str
    owners: tuple[Owner, ...] = ()  # and what it scales
    progress: Progress = Progress()
    replicas: int = 0  # of its templates that ask for GPUs
    pod_group: str = ""
    queue: str = ""
    needs: ResourceAmounts = field(default_factory=dict)  # all at once
    # Of a queue, or an autoscaler's pool.
    caps: ResourceAmounts = field(default_factory=dict)
    used: ResourceAmounts = field(default_factory=dict)
    chosen_model: str = ""  # POLICY/MODEL, if the mutation added the pod's affinity


@dataclass(frozen=True, slots=True)
class SourcedEvent:
    event: Event
    source: str  # the component that wrote it
    warning: bool


@dataclass(frozen=True, slots=True)
class LimitRule:
    """One entry of a LimitRange, with the API server's defaults."""

    meta: Meta
    per_pod: bool
    least: ResourceAmounts
    most: ResourceAmounts
    default_limits: ResourceAmounts
    default_requests: ResourceAmounts
    ratios: ResourceAmounts


@dataclass(frozen=True, slots=True)
class Surroundings:
    objects: tuple[Related, ...] = ()
    events: tuple[SourcedEvent, ...] = ()
    limit_rules: tuple[LimitRule, ...] = ()
    problems: tuple[str, ...] = ()  # LimitRanges that could not be read
