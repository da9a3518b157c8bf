"""What a leader knows, shared by its tasks."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gpuquota.api.conditions import Verdict
from gpuquota.budget.charges import Charge, ChargeRules
from gpuquota.budget.desired_quota import Rendered
from gpuquota.cluster import kinds
from gpuquota.cluster.client import Client
from gpuquota.cluster.kinds import Kind
from gpuquota.cluster.store import Store
from gpuquota.controller.board import Board
from gpuquota.controller.clock import Clock
from gpuquota.controller.events import Events
from gpuquota.controller.tasks import KeyQueue
from gpuquota.fleet.inventory import FleetSettings, Inventory
from gpuquota.gpu_models.use import UseByModel
from gpuquota.hours.report import HoursReport
from gpuquota.ledger.spending import Spending
from gpuquota.model.devices import Claim
from gpuquota.model.names import REPORT_NAME, quota_name
from gpuquota.model.parts import ModelPart, model_part
from gpuquota.model.pods import Pod
from gpuquota.model.records import Document, Quota
from gpuquota.policy.namespaces import NamespaceTable
from gpuquota.recount.count import charges_at
from gpuquota.users.figures import PolicyUsers

T = TypeVar("T")

# No quota is written unless the caches of all of these are in step with the cluster.
ESSENTIAL = (*(kind for kind in kinds.FLEET if kind is not kinds.REPORT), kinds.NAMESPACE, kinds.GRANT)
HOLDERS = (kinds.POD, kinds.CLAIM)
WRITES_AT_ONCE = 16
DEBOUNCE, _BUSY_DEBOUNCE = 0.1, 1.0


@dataclass
class WorkQueues:
    """Work that waits. Anyone adds to it, and one reconciler serves each."""

    namespaces: KeyQueue[str] = field(default_factory=KeyQueue)
    quotas: dict[str, set[str]] = field(default_factory=dict)  # by namespace: the parts that may differ
    teams: KeyQueue[str] = field(default_factory=KeyQueue)
    statuses: KeyQueue[str] = field(default_factory=KeyQueue)  # of policies
    report: KeyQueue[str] = field(default_factory=KeyQueue)
    team_writes: int = 0


@dataclass
class PolicyState:
    document: Document
    rendered: Rendered | None = None
    invalid: str = ""  # what is wrong with the spec; `rendered` is then from the last good one, if any
    namespaces: NamespaceTable = field(default_factory=NamespaceTable)
    members: set[str] = field(default_factory=set)  # the namespaces that it selects
    missing: dict[str, None] = field(default_factory=dict)  # listed, and not there
    unvisited: set[str] = field(default_factory=set)  # not looked at since `rendered` changed
    failures: dict[str, str] = field(default_factory=dict)  # why a namespace's quota cannot be written
    team_settled: bool = False
    unguaranteed: int = 0
    reclaiming: Verdict | None = None  # under spec.reclaim
    last_good_spec: Mapping[str, Any] | None = None
    model_use: dict[str, UseByModel] = field(default_factory=dict)  # by namespace
    latest_hours: dict[str | None, HoursReport] = field(default_factory=dict)  # for the metrics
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
    def split_part(self) -> ModelPart | None:
        """If it is one side of a cap that is split."""
        return self.rendered.model_part if self.rendered and self.rendered.split else None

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
    clock: Clock
    server_now: Callable[[], float]
    inventory: Inventory = field(default_factory=Inventory)
    board: Board = field(default_factory=Board)
    queues: WorkQueues = field(default_factory=WorkQueues)
    policies: dict[str, PolicyState] = field(default_factory=dict)
    parts: dict[str, PolicyState] = field(default_factory=dict)  # of capped models: see model/parts.py
    permits: dict[str, frozenset[str]] = field(default_factory=dict)  # by namespace, as its mark has them
    twin_problems: Mapping[str, str] = field(default_factory=dict)  # by model
    hours: Spending = field(default_factory=Spending)
    on_inventory: list[Callable[[], None]] = field(default_factory=list)  # called when it changes
    on_twins: list[Callable[[], None]] = field(default_factory=list)  # called when the inventory's change
    # Told of namespaces whose policies may have changed.
    on_coverage: list[Callable[[Collection[str]], None]] = field(default_factory=list)
    # By policy, where it limits users and their pods and hours are known. The listeners are told its name.
    users: dict[str, PolicyUsers] = field(default_factory=dict)
    on_users: list[Callable[[str], None]] = field(default_factory=list)
    _reports: dict[str, dict[str, str | None]] = field(
        default_factory=dict
    )  # by a quota's uid, until written

    @property
    def unreadable(self) -> str:
        return next(self.store.problems(ESSENTIAL), "")

    def has_backlog(self) -> bool:
        """Whether quotas wait their turn to be written. Reports can then wait too."""
        return len(self.queues.quotas) + self.queues.team_writes > WRITES_AT_ONCE

    def enqueue_quota(self, part: str, namespace: str) -> None:
        self.queues.quotas.setdefault(namespace, set()).add(part)
        self.queues.namespaces.add(namespace)

    def look_at(self, namespace: str, delay: float) -> None:
        """Something other than a policy has changed there."""
        if any(each.policy for each in self.store[kinds.QUOTA].inside(namespace)):
            self.queues.namespaces.add_after(namespace, delay)

    def enqueue_team(self, part: str) -> None:
        self.queues.teams.add(part)

    def enqueue_status(self, part: str) -> None:
        self.queues.statuses.add_after(
            self.policy_of(part), _BUSY_DEBOUNCE if self.has_backlog() else DEBOUNCE
        )

    def enqueue_report(self) -> None:
        self.queues.report.add_after(REPORT_NAME, DEBOUNCE)

    def publish(self, quota: Quota, name: str, text: str | None) -> None:
        """Asks for an annotation that a namespace's users read, and no guard. None removes it."""
        if quota.meta.uid in self._reports or quota.reports.get(name) != text:
            self._reports.setdefault(quota.meta.uid, {})[name] = text
            self.look_at(quota.meta.namespace, DEBOUNCE)

    def reports_due(self, quota: Quota) -> dict[str, str | None]:
        wanted = self._reports.get(quota.meta.uid, {})
        if not (due := {name: text for name, text in wanted.items() if quota.reports.get(name) != text}):
            self.drop_reports(quota)
        return due

    def drop_reports(self, quota: Quota) -> None:
        self._reports.pop(quota.meta.uid, None)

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

    def coverage_changed(self, namespaces: Collection[str]) -> None:
        for listener in self.on_coverage:
            listener(namespaces)

    def states_of(self, policy: str) -> list[PolicyState]:
        """The policy's own, and those of its capped models."""
        state = self.policies.get(policy)
        return [state, *self.parts_of(state)] if state else []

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
