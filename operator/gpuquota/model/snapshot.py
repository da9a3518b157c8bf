"""Everything that a decision may look at."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuquota.model.custom import CustomObject
from gpuquota.model.devices import Claim, DeviceClass, Slice, TaintRule
from gpuquota.model.periods import FOREVER
from gpuquota.model.pods import Pod, Workload
from gpuquota.model.priority import PriorityClass
from gpuquota.model.records import Classification, Document, Event, Mark, Namespace, Node, Quota, Volume

Record = (
    Node
    | Namespace
    | Quota
    | Pod
    | Workload
    | Event
    | Document
    | Classification
    | Mark
    | DeviceClass
    | Slice
    | Claim
    | TaintRule
    | Volume
    | PriorityClass
    | CustomObject
)


class Forbidden(str):
    """A reason in `Snapshot.unread`: the user may not read that kind."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    nodes: tuple[Node, ...] = ()
    namespaces: tuple[Namespace, ...] = ()
    quotas: tuple[Quota, ...] = ()
    pods: tuple[Pod, ...] = ()  # only those with an extended resource or a claim
    workloads: tuple[Workload, ...] = ()  # likewise
    events: tuple[Event, ...] = ()
    policies: tuple[Document, ...] = ()
    reports: tuple[Document, ...] = ()
    guards: tuple[Document, ...] = ()  # admission policies and their bindings
    marks: tuple[Mark, ...] = ()
    classes: tuple[DeviceClass, ...] = ()
    slices: tuple[Slice, ...] = ()
    claims: tuple[Claim, ...] = ()
    claim_templates: tuple[Claim, ...] = ()
    taint_rules: tuple[TaintRule, ...] = ()

    # Kinds of which every object in scope is here. A kind that the cluster does not serve is one.
    complete: frozenset[str] = frozenset()
    # Kinds that could not be listed, with the reason.
    unread: Mapping[str, str] = field(default_factory=dict)
    # Files and objects that could not be read, one message each.
    problems: tuple[str, ...] = ()
    # (major, minor) of the API server; None for files.
    kubernetes: tuple[int, int] | None = None

    classifications: tuple[Classification, ...] = ()
    # Objects of other kinds that hold a quota, a Kueue queue, or GPU amounts that cannot be judged.
    custom: tuple[CustomObject, ...] = ()
    # Files that were passed over, and are no error.
    skipped: tuple[str, ...] = ()
    volumes: tuple[Volume, ...] = ()
    grants: tuple[Document, ...] = ()
    ledger: tuple[Document, ...] = ()
    statements: tuple[Document, ...] = ()
    leases: tuple[Document, ...] = ()  # the operator's
    priority_classes: tuple[PriorityClass, ...] = ()
    mutations: tuple[Document, ...] = ()  # mutating admission policies
    user_limits: tuple[Document, ...] = ()
    access: tuple[Document, ...] = ()  # roles and their bindings: see users/trust.py
    # When it was read, in seconds since 1970; for a cluster, by the API server's clock. Unset, no grant counts.
    now: float = field(default=FOREVER, compare=False)

    @property
    def is_live(self) -> bool:
        """Read from a cluster, not from files."""
        return bool(self.complete or self.unread)
