"""Slim records of nodes, namespaces, quotas, events and gpuquota's own objects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from gpuquota.model.meta import Meta, Owner
from gpuquota.model.names import (
    BUDGETS_ANNOTATION,
    LIFTED,
    POLICY_LABEL,
    QUOTA_PREFIX,
    RECOUNT_KEY,
    WEIGHTS_ANNOTATION,
)
from gpuquota.model.parts import model_part
from gpuquota.model.schedulers import SchedulerQueue
from gpuquota.model.scheduling import Expressions


@dataclass(frozen=True, slots=True)
class Hardware:
    """What a node says about its devices. Hashable, so that alike nodes are weighed once."""

    labels: tuple[tuple[str, str], ...] = ()
    allocatable: tuple[tuple[str, int], ...] = ()  # extended resources only
    capacity: tuple[tuple[str, int], ...] = ()
    hami: bool = False
    hami_slots: int = 0  # on all its cards, by HAMi's annotation


@dataclass(frozen=True, slots=True)
class Node:
    meta: Meta
    hardware: Hardware
    unschedulable: bool = False
    taints: tuple[str, ...] = ()  # key=value:effect
    shared_labels: tuple[tuple[str, str | None], ...] = ()  # None stands for the node's name
    host_resources: tuple[tuple[str, int], ...] = ()  # allocatable CPU, memory and the like, in thousandths

    @property
    def labels(self) -> dict[str, str]:
        return {key: self.meta.name if value is None else value for key, value in self.shared_labels}


@dataclass(frozen=True, slots=True)
class Volume:
    """A bound PersistentVolume that only some nodes can reach."""

    meta: Meta
    claim: tuple[str, str]  # namespace and name
    node_affinity: tuple[Expressions, ...]


@dataclass(frozen=True, slots=True)
class Namespace:
    meta: Meta
    labels: Mapping[str, str] = field(default_factory=dict)
    queues: tuple[SchedulerQueue, ...] = ()  # what its annotations tell a batch scheduler


@dataclass(frozen=True, slots=True)
class Scope:
    name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Quota:
    meta: Meta
    hard: Mapping[str, Fraction]  # spec.hard
    enforced: Mapping[str, Fraction] | None = None  # status.hard; None where there is no status
    used: Mapping[str, Fraction] = field(default_factory=dict)
    scopes: tuple[Scope, ...] = ()  # spec.scopes, immutable
    selector: tuple[Scope, ...] = ()  # spec.scopeSelector
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)  # gpuquota's own only
    owners: tuple[Owner, ...] = ()
    path: str = "spec.hard"  # of `hard` in the object
    status_changed: float | None = field(default=None, compare=False)
    lifted: frozenset[str] = frozenset()  # keys that are stored without their limit: see budget/lifted.py
    warn_only: bool = False  # it refuses nothing, and the rest is as under Deny: see budget/warn_only.py
    reports: Mapping[str, str] = field(default_factory=dict)  # annotations that say what the operator sees
    has_managed_fields: bool = True  # they are the guards' clock

    @property
    def all_scopes(self) -> tuple[Scope, ...]:
        return self.scopes + self.selector

    @property
    def synced(self) -> bool:
        """Admission reads status.hard, so a limit binds only once it has been copied there.

        In a managed quota, the operator then moves it: see budget/status_limits.py.
        """
        if self.enforced is None or self.enforced == self.hard:
            return self.enforced is not None or not self.hard
        enforced, hard = ({**each, RECOUNT_KEY: Fraction(0)} for each in (self.enforced, self.hard))
        if self.policy is None or enforced.keys() != hard.keys():
            return enforced == hard
        return all(limit <= hard[key] or limit == LIFTED for key, limit in enforced.items())

    @property
    def policy(self) -> str | None:
        """The policy that gpuquota created this quota for; None for anybody else's quota.

        Either mark is enough, so that an edit which strips the other can be repaired.
        """
        if not self.meta.name.startswith(QUOTA_PREFIX):
            return None
        name = self.meta.name.removeprefix(QUOTA_PREFIX)
        if self._is_of(name):
            return name
        return part.policy if (part := model_part(name)) and self._is_of(part.policy) else None

    @property
    def part(self) -> str | None:
        """Which of its policy's quotas it is: see model/parts.py. None for anybody else's quota."""
        return self.meta.name.removeprefix(QUOTA_PREFIX) if self.policy else None

    @property
    def model(self) -> str | None:
        """The capped model that it counts; None for a policy's main quota."""
        part = model_part(self.meta.name.removeprefix(QUOTA_PREFIX))
        return part.model if part and part.policy == self.policy else None

    def _is_of(self, policy: str) -> bool:
        weighed = BUDGETS_ANNOTATION in self.annotations or WEIGHTS_ANNOTATION in self.annotations
        owned = any(owner.kind == "GPUQuotaPolicy" and owner.name == policy for owner in self.owners)
        return owned or (weighed and self.labels.get(POLICY_LABEL) == policy)


@dataclass(frozen=True, slots=True)
class Event:
    meta: Meta
    about: Owner
    reason: str
    message: str
    first_seen: float | None = None
    last_seen: float | None = None
    count: int = 1
    about_group: str = ""  # Volcano, for one, has a Job of its own


@dataclass(frozen=True, slots=True)
class Document:
    """An object of which there are few, kept whole: a policy, the report or a guard.

    Its spec is validated by whoever uses it, so that an invalid one can still be reported on.
    """

    meta: Meta
    generation: int = 0
    spec: Mapping[str, Any] = field(default_factory=dict)
    status: Mapping[str, Any] = field(default_factory=dict)

    @property
    def revision(self) -> tuple[str, int]:
        """Changes with the spec, and when the object is deleted and created again."""
        return self.meta.uid, self.generation


@dataclass(frozen=True, slots=True)
class Classification:
    """An administrator's word on which extended resources are GPUs."""

    meta: Meta
    gpus: frozenset[str] = frozenset()
    others: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Mark:
    """The RoleBinding that tells the guards that a namespace has a quota in force."""

    meta: Meta
    owners: tuple[Owner, ...] = ()
    intact: bool = True
    covered: bool = True
    permits: frozenset[str] = frozenset()  # see gpu_models/permits.py
    budgeted: bool = False  # a quota in force there has a budget for all pods
