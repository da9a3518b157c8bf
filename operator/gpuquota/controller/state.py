"""What a leader knows, shared by its tasks."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from gpuquota.api.trial import TrialStatus
from gpuquota.budget.charges import Charge, ChargeRules
from gpuquota.budget.hours_report import HoursReport
from gpuquota.budget.recount import charges_at
from gpuquota.budget.uncounted import never_stopping, uncounted_text
from gpuquota.cluster import kinds
from gpuquota.cluster.client import Client
from gpuquota.cluster.kinds import Kind
from gpuquota.cluster.store import Store
from gpuquota.controller.board import Board
from gpuquota.controller.clock import SYSTEM_CLOCK, Clock
from gpuquota.controller.events import Events
from gpuquota.fleet.inventory import FleetSettings, Inventory
from gpuquota.hours.spending import Spending
from gpuquota.model.devices import Claim
from gpuquota.model.names import UNCOUNTED_REPORT, quota_name
from gpuquota.model.parts import ModelPart, model_part
from gpuquota.model.pods import Pod
from gpuquota.model.records import Document, Quota
from gpuquota.policy.hours_status import with_spent_hours
from gpuquota.policy.model_use import UseByModel, older_than_the_cap
from gpuquota.policy.namespaces import NamespaceTable
from gpuquota.policy.promises import Subscription
from gpuquota.policy.render import Rendered

T = TypeVar("T")

# No quota is written unless the caches of all of these are in step with the cluster.
ESSENTIAL = (*(kind for kind in kinds.FLEET if kind is not kinds.REPORT), kinds.NAMESPACE, kinds.GRANT)
HOLDERS = (kinds.POD, kinds.CLAIM)
WRITES_AT_ONCE = 16


@dataclass(slots=True)
class WriteAttempts:
    """The latest run of attempts to write the same thing to one quota."""

    content: int  # a hash
    began: float
    latest: float
    writes: int = 0
    conflicts: int = 0  # since the last write


@dataclass
class PolicyState:
    document: Document
    rendered: Rendered | None = None
    invalid: str = ""  # what is wrong with the spec; `rendered` is then from the last good one, if any
    ledger: NamespaceTable = field(default_factory=NamespaceTable)
    members: set[str] = field(default_factory=set)  # the namespaces that it selects
    missing: dict[str, None] = field(default_factory=dict)  # listed, and not there
    unvisited: set[str] = field(default_factory=set)  # not looked at since `rendered` changed
    failures: dict[str, str] = field(default_factory=dict)  # why a namespace's quota cannot be written
    team_settled: bool = False
    unguaranteed: int = 0
    last_good_spec: Mapping[str, Any] | None = None
    model_use: dict[str, UseByModel] = field(default_factory=dict)  # by namespace
    attempts: dict[str, WriteAttempts] = field(default_factory=dict)  # by namespace
    hours: dict[str | None, HoursReport] = field(
        default_factory=dict
    )  # as its status shows them; None: the team
    settled_for: Rendered | None = (
        None  # the limits for which a team's allowances, coming ones too, were in place
    )

    @property
    def name(self) -> str:
        """That of the policy, or of a model's part."""
        return self.rendered.part if self.rendered else self.document.meta.name

    @property
    def split(self) -> bool:
        return self.rendered is not None and self.rendered.split

    @property
    def shared(self) -> bool:
        return self.rendered is not None and self.rendered.limits.team is not None


@dataclass
class LeaderState:
    client: Client
    store: Store
    settings: FleetSettings
    identity: str
    events: Events
    cleanup: ExitStack
    inventory: Inventory = field(default_factory=Inventory)
    board: Board = field(default_factory=Board)
    policies: dict[str, PolicyState] = field(default_factory=dict)
    team_writes_waiting: int = 0
    # Set by the tasks that serve them.
    enqueue_quota: Callable[[str, str], None] = lambda _policy, _namespace: None
    enqueue_team: Callable[[str], None] = lambda _policy: None
    enqueue_status: Callable[[str], None] = lambda _policy: None
    quotas_waiting: Callable[[], int] = lambda: 0
    enqueue_report: Callable[[], None] = lambda: None
    enqueue_split: Callable[[ModelPart, str], None] = lambda _part, _namespace: None
    clock: Clock = SYSTEM_CLOCK
    parts: dict[str, PolicyState] = field(default_factory=dict)  # of capped models: see model/parts.py
    permits: dict[str, frozenset[str]] = field(default_factory=dict)  # by namespace, as its mark has them
    twin_problems: Mapping[str, str] = field(default_factory=dict)  # by model
    on_twins: list[Callable[[], None]] = field(default_factory=list)  # called when the inventory's change
    subscription: Callable[[], Subscription | None] = lambda: None
    trial_status: Callable[[str], TrialStatus | None] = lambda _policy: None
    # Sets or, with None, removes one of a quota's reports.
    publish: Callable[[Quota, str, str | None], None] = lambda _quota, _name, _text: None
    is_calm: Callable[[str], bool] = lambda _namespace: True  # see controller/traffic.py
    hours: Spending = field(default_factory=Spending)
    server_now: Callable[[], float] = SYSTEM_CLOCK.now
    # Told of namespaces whose policies may have changed.
    on_coverage: list[Callable[[Collection[str]], None]] = field(default_factory=list)
    # `rendered` with grants and GPU-hours, for a namespace or for the whole policy. Quotas are written from this.
    timed: Callable[[PolicyState, str | None], Rendered | None] = lambda state, _namespace: state.rendered
    hours_now: Callable[[str, str | None], HoursReport | None] = lambda _policy, _namespace: None

    @property
    def unreadable(self) -> str:
        return next(self.store.problems(ESSENTIAL), "")

    def has_backlog(self) -> bool:
        """Whether quotas wait their turn to be written. Reports can then wait too."""
        return self.quotas_waiting() + self.team_writes_waiting > WRITES_AT_ONCE

    def state_of(self, part: str) -> PolicyState | None:
        return self.policies.get(part) or self.parts.get(part)

    def policy_of(self, part: str) -> str:
        found = None if part in self.policies else model_part(part)
        return found.policy if found else part

    def parts_of(self, state: PolicyState) -> list[PolicyState]:
        """Those of a policy's capped models."""
        return [self.parts[each.part] for each in state.rendered.parts] if state.rendered else []

    def quota(self, policy: str, namespace: str) -> Quota | None:
        """Whichever quota has the policy's name; it may be a stranger's."""
        found: Quota | None = self.store[kinds.QUOTA].get(quota_name(policy), namespace)
        return found

    def holders_in(self, namespace: str) -> list[Pod | Claim]:
        return [each for kind in HOLDERS for each in self.store[kind].inside(namespace)]

    def charge_rules(self) -> ChargeRules:
        return ChargeRules.of(self.store.kubernetes, self.store[kinds.DEVICE_CLASS].all())

    def charges_in(self, namespace: str) -> list[Charge]:
        return charges_at(self.server_now(), self.charge_rules(), self.holders_in(namespace))

    def uncounted(self, quota: Quota) -> str | None:
        """What a managed quota's record of GPUs that Kubernetes leaves out should be."""
        holders, policy = self.holders_in(quota.meta.namespace), self.policies.get(quota.policy or "")
        amounts = list(never_stopping(quota, holders))
        if quota.model:
            if not (policy and policy.rendered):
                return quota.reports.get(UNCOUNTED_REPORT)  # nothing says which model a pod has
            amounts += older_than_the_cap(
                policy.rendered, quota.part or "", holders, self.store[kinds.NODE].get, self.server_now()
            )
        return uncounted_text(quota, amounts)

    def coverage_changed(self, namespaces: Collection[str]) -> None:
        for listener in self.on_coverage:
            listener(namespaces)

    def states_of(self, policy: str) -> list[PolicyState]:
        """The policy's own, and those of its capped models."""
        state = self.policies.get(policy)
        return [state, *self.parts_of(state)] if state else []

    def present(self, state: PolicyState) -> Rendered | None:
        """With the limits that each of the policy's namespaces has now. It is for showing, not for writing."""
        rendered = self.timed(state, None)
        if rendered is None or not state.hours:
            return rendered
        return replace(
            rendered, limits=with_spent_hours(rendered.limits, rendered.spec.gpu_hours, state.hours)
        )

    def enqueue_limits(self, state: PolicyState, namespace: str | None) -> None:
        """The limits of a namespace have changed, or those of the whole policy."""
        if namespace:
            self.enqueue_quota(state.name, namespace)
        self.enqueue_team(state.name)
        self.enqueue_status(state.name)

    def listen(self, kind: Kind, listener: Callable[[Any, Any], None]) -> None:
        subscribe(self.store[kind].listeners, listener, self.cleanup)

    def on_health(self, callback: Callable[[], None]) -> None:
        subscribe(self.store.on_health, callback, self.cleanup)


def subscribe(subscribers: list[T], subscriber: T, until: ExitStack) -> None:
    subscribers.append(subscriber)
    until.callback(subscribers.remove, subscriber)
