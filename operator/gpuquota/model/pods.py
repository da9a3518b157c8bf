"""Pods and the workloads that make them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal

from gpuquota.model.card_parts import CardPart
from gpuquota.model.meta import Meta
from gpuquota.model.schedulers import QueueName
from gpuquota.model.scheduling import ANYWHERE, PodDetail, Scheduling
from gpuquota.model.trouble import Trouble

QOS_RESOURCES = ("cpu", "memory")
_LONGEST_GRACE = 2**63 // 10**9


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    # bare: requests and limits that a custom kind keeps outside any pod spec
    role: Literal["main", "init", "sidecar", "bare"] = "main"
    requests: Mapping[str, Fraction] = field(default_factory=dict)  # as written, not defaulted
    limits: Mapping[str, Fraction] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class PodClaim:
    name: str
    claim: str | None = None
    template: str | None = None


@dataclass(frozen=True, slots=True)
class Bypass:
    """A setting by which a pod reaches GPUs without asking for a resource."""

    setting: str
    value: str
    container: str | None = None  # whose variable it is; None for an annotation of the pod


@dataclass(frozen=True, slots=True)
class PodSpec:
    containers: tuple[Container, ...]  # init containers and sidecars first, in order
    overhead: Mapping[str, Fraction] = field(default_factory=dict)
    claims: tuple[PodClaim, ...] = ()
    priority_class: str = ""
    has_deadline: bool = False
    cross_namespace_affinity: bool = False
    whole_pod: Container | None = None  # spec.resources, which replaces the containers' CPU and memory
    bypasses: tuple[Bypass, ...] = ()
    scheduling: Scheduling = ANYWHERE
    stored_qos: str = ""  # a pod's status.qosClass, which is what quotas go by
    ranked_by_kind: bool = False  # KAI schedules it, and no label gives its priority
    queue: QueueName | None = None  # under a batch scheduler
    card_part: CardPart | None = None

    @property
    def qos(self) -> str:
        """Of a template, as written: a LimitRange may add CPU and memory to its pods. GPUs play no part."""
        if self.stored_qos:
            return self.stored_qos
        pairs = [(request, limit) for _, _, request, limit in self.qos_amounts()]
        if not any(request or limit for request, limit in pairs):
            return "BestEffort"
        return "Guaranteed" if all(limit and request == limit for request, limit in pairs) else "Burstable"

    def qos_amounts(self) -> Iterator[tuple[Container, str, Fraction | None, Fraction | None]]:
        """(container, cpu or memory, request, limit), with a missing request defaulted."""
        for container in (self.whole_pod,) if self.whole_pod else self.containers:
            for name in QOS_RESOURCES:
                limit = container.limits.get(name)
                request = container.requests.get(name)
                if request is None and container is self.whole_pod:
                    request = self._peak().get(name)
                yield container, name, limit if request is None else request, limit

    @property
    def cost(self) -> dict[str, Fraction]:
        """The extended resources that Kubernetes charges a quota for this pod."""
        peak = self._peak(extended_only=True)
        for name, amount in self.overhead.items():
            if "/" in name:
                peak[name] = peak.get(name, 0) + amount
        return {name: amount for name, amount in peak.items() if amount}

    @property
    def requests(self) -> dict[str, Fraction]:
        """All that the scheduler reserves on a node."""
        peak = self._peak()
        if self.whole_pod:
            peak = {**self.whole_pod.limits, **peak, **self.whole_pod.requests}
        return {
            name: peak.get(name, 0) + self.overhead.get(name, Fraction(0))
            for name in {**peak, **self.overhead}
        }

    def _peak(self, extended_only: bool = False) -> dict[str, Fraction]:
        running: dict[str, Fraction] = {}
        peak: dict[str, Fraction] = {}
        for container in self.containers:
            for name, amount in {**container.limits, **container.requests}.items():
                if extended_only and "/" not in name:
                    continue
                total = running[name] + amount if name in running else amount
                peak[name] = max(peak[name], total) if name in peak else total
                if container.role != "init":
                    running[name] = total
        return peak


@dataclass(frozen=True, slots=True)
class Pod:
    meta: Meta
    spec: PodSpec
    node: str = ""
    phase: str = ""
    scheduled_at: float | None = None
    started_at: float | None = None
    unschedulable: str = ""  # the scheduler's message
    made_claims: tuple[tuple[str, str], ...] = ()  # (name in the pod, claim made from its template)
    detail: PodDetail | None = None
    # Only of a pod that has ended.
    finished_at: float | None = None  # its last container's end, by the node's clock
    status_changed: float | None = None  # the last recorded write of its status
    grace: int = 0  # deletionGracePeriodSeconds
    trouble: Trouble | None = None
    labels: Mapping[str, str] = field(default_factory=dict)  # in the operator, only those that policies name

    def trouble_at(self, now: float) -> Trouble | None:
        """What keeps it from working. One that is being deleted is on its way out, whatever its status."""
        if self.trouble is None or self.meta.deleted_at is not None:
            return None
        return None if self.trouble.until is not None and self.trouble.until <= now else self.trouble

    @property
    def has_finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def grace_overflowed(self) -> bool:
        """Kubernetes adds the grace period in int64 nanoseconds, so deletionTimestamp then means nothing."""
        return self.grace > _LONGEST_GRACE

    @property
    def charged_until(self) -> float | None:
        """When Kubernetes gives up on a pod that does not stop: a second grace period after the first."""
        if self.meta.deleted_at is None or self.grace_overflowed:
            return None
        return self.meta.deleted_at + self.grace

    def is_charged(self, now: float) -> bool:
        gone = self.charged_until is not None and self.charged_until < now
        return not self.has_finished and not gone


@dataclass(frozen=True, slots=True)
class Workload:
    """Any object with pod templates: a Deployment, a Job, a custom kind."""

    meta: Meta
    templates: tuple[tuple[str, PodSpec], ...]  # (path of the pod spec in the object, pod spec)
    missing_pods: int | None = None  # pods it wants and has not created; None where that is unknown
    finished: bool = False  # a Job that has ended, and will make no more pods
    replicas: int | None = None  # for a ReplicaSet, those of its Deployment
    at_once: tuple[int, ...] = ()  # for each template, if its pods must all run together: how many
    suspended: bool = False
    queue: str = ""  # the Kueue LocalQueue that its label names
    must_surge: bool = False  # a Deployment that lets no old pod go before a new one is ready
    scaling_deletes_volumes: bool = False
    revision: int = 0  # of a Deployment or its ReplicaSet, as its controller numbers them
    pod_labels: Mapping[str, str] | None = None  # None: a custom kind, whose controller may add any
