"""A namespace's use and room, model by model. The operator, `status` and `plan` all count it here."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil

from gpuquota.budget.annotations import stored_rules, stored_use
from gpuquota.budget.charges import Charge, KeyAmounts
from gpuquota.budget.desired_quota import Rendered
from gpuquota.budget.model_table import UNSURE, AllowedModel, ModelTable
from gpuquota.budget.namespace_room import namespace_room
from gpuquota.budget.scopes import matches_scopes
from gpuquota.budget.uncounted import stored_uncounted
from gpuquota.gpu_models.admission import confined_to, is_subject
from gpuquota.model.devices import Claim
from gpuquota.model.names import class_key
from gpuquota.model.pods import Pod
from gpuquota.model.priority import twin_of
from gpuquota.model.records import Node, Quota, Scope
from gpuquota.model.share import NOTHING, Share
from gpuquota.model.snapshot import Snapshot

FindNode = Callable[[str], Node | None]


@dataclass(frozen=True, slots=True)
class ModelUse:
    name: str
    used: Share | None  # None: unknown
    room: Fraction | None  # under the model's cap and every other limit; None: unknown, or nothing limits it
    budget: Fraction | None = None  # None: it has no cap
    team_budget: Fraction | None = None
    uncounted: int = 0  # pods and claims that are older than its cap, until the operator has recorded them


@dataclass(frozen=True, slots=True)
class UseByModel:
    models: tuple[ModelUse, ...]
    unplaced: int | None  # pods and claims whose model is not allowed, or not known; None: they were not read
    warn_only: bool = False


@dataclass(frozen=True, slots=True)
class ModelHolding:
    model: str  # or UNSURE
    amounts: KeyAmounts
    is_counted: bool  # by the model's own quota


def use_by_model(
    main: Quota,
    quotas: Collection[Quota],
    holders: Collection[Pod | Claim] | None,
    find_node: FindNode,
    now: float,
) -> UseByModel | None:
    """`quotas` and `holders` are the namespace's. None if the policy has no models."""
    rules = stored_rules(main)
    if rules.models is None or rules.budget is None:
        return None
    held: dict[str, Share] = defaultdict(lambda: NOTHING)
    uncounted: Counter[str] = Counter()
    without_twin: dict[str, list[KeyAmounts]] = defaultdict(list)
    for each in holdings(rules.models, main.all_scopes, holders or (), find_node, now):
        if not each.is_counted and (cost := rules.budget.weights.cost(each.amounts)) != NOTHING:
            held[each.model] += cost
            uncounted[each.model] += 1
            without_twin[each.model].append(each.amounts)
    whole_room = namespace_room(main, quotas).gpus
    models = (
        _capped(
            each,
            [one for one in quotas if (one.policy, one.model) == (main.policy, each.name)],
            quotas,
            whole_room,
            0 if main.warn_only else uncounted[each.name],
            without_twin[each.name] if main.warn_only else (),
        )
        if each.capped
        else ModelUse(each.name, None if holders is None else held[each.name], whole_room)
        for each in rules.models.models
    )
    if main.warn_only and holders is None:
        return UseByModel(tuple(replace(each, used=None, room=None) for each in models), None, True)
    return UseByModel(tuple(models), None if holders is None else uncounted[UNSURE], main.warn_only)


def holdings(
    table: ModelTable,
    scopes: tuple[Scope, ...],
    holders: Collection[Pod | Claim],
    find_node: FindNode,
    now: float,
) -> Iterator[ModelHolding]:
    """A pod without a twin is placed by its selectors or its node, and a claim by its class or its pod's node."""
    by_class = {class_key(name): model for model in table.models for name in model.classes}
    nodes = {each.meta.name: each.node for each in holders if isinstance(each, Pod) and each.spec.claims}
    for each in holders:
        if isinstance(each, Claim):
            node = max(
                (nodes.get(one.name, "") for one in each.consumers if one.resource == "pods"), default=""
            )
            for key, count in () if scopes else Charge.of_claim(each).amounts.items():
                if model := by_class.get(key):
                    yield ModelHolding(model.name, {key: count}, model.capped)
                elif not each.for_a_name:  # the pod that the scheduler made it for is counted
                    yield ModelHolding(_node_model(table, find_node(node)), {key: count}, False)
        elif each.is_charged(now) and is_subject(table, each.spec) and matches_scopes(each.spec, scopes):
            amounts, twin = Charge.of_pod(each.meta, each.spec).amounts, twin_of(each.spec.priority_class)
            if twin and (model := table.named(twin.model)) and model.capped:
                yield ModelHolding(model.name, amounts, True)
                continue
            kept_to = confined_to(table, each.spec.scheduling)
            yield ModelHolding(
                kept_to.name if kept_to else _node_model(table, find_node(each.node)), amounts, False
            )


def _node_model(table: ModelTable, node: Node | None) -> str:
    labels = node.labels if node else {}
    found = (table.model_of(key, labels[key]) for key in table.labels if key in labels)
    return next((each for each in found if each != UNSURE), UNSURE)


def older_than_the_cap(
    main: Rendered, part: str, holders: Collection[Pod | Claim], find_node: FindNode, now: float
) -> Iterator[KeyAmounts]:
    """What is held of a capped model and that its quotas do not match, as charges to the one named `part`."""
    own = next((each for each in main.parts if each.part == part), None)
    if own is None or main.rules.models is None:
        return
    sides = [each for each in main.parts if each.model == own.model]
    for holding in holdings(main.rules.models, main.selector, holders, find_node, now):
        for key, count in (
            holding.amounts.items() if holding.model == own.model and not holding.is_counted else ()
        ):
            if key in own.shares:
                yield {key: count}
            elif key in main.shares and own is sides[0] and not any(key in each.shares for each in sides):
                yield _worth_as_much(main.shares[key] * int(count), own.shares)


def _worth_as_much(held: Share, shares: Mapping[str, Share]) -> KeyAmounts:
    """A class of several models has no key in a model's quota, so the key that comes closest stands in for it."""
    counts = {
        key: ceil(max(held.compute / each.compute, held.memory / each.memory)) for key, each in shares.items()
    }
    key = min(counts, key=lambda key: (shares[key].gpus * counts[key], counts[key], key))
    return {key: Fraction(counts[key])}


def _capped(
    model: AllowedModel,
    own: Collection[Quota],
    quotas: Collection[Quota],
    whole_room: Fraction | None,
    uncounted: int,
    on_trial: Iterable[KeyAmounts],
) -> ModelUse:
    """It has two quotas where its cap is split between pods and claims.

    Under Warn nothing gives a pod its twin, so the quota misses what is `on_trial`.
    """
    uses, rooms = [stored_use(each) for each in own], [namespace_room(each, quotas).gpus for each in own]
    rules = [stored_rules(each) for each in own]
    if not own or not all(uses) or None in rooms:
        return ModelUse(model.name, None, None, uncounted=uncounted)
    if any(map(stored_uncounted, own)):
        uncounted = 0
    missed = sum(
        (each.budget.weights.cost(amounts) for amounts in on_trial for each in rules if each.budget), NOTHING
    )
    room = max(sum(filter(None, rooms), Fraction(0)) - missed.gpus, Fraction(0))
    return ModelUse(
        model.name,
        sum(filter(None, uses), missed),
        room if whole_room is None else min(room, whole_room),
        sum((each.ceiling for each in rules if each.ceiling), NOTHING).gpus,
        next((each.team.budget for each in rules if each.team), None),
        uncounted,
    )


class Occupants:
    """A snapshot's pods, claims and quotas by namespace, and its nodes by name."""

    def __init__(self, snapshot: Snapshot, quotas: Iterable[Quota] = ()) -> None:
        self.nodes = {each.meta.name: each for each in snapshot.nodes}
        self.quotas: dict[str, list[Quota]] = defaultdict(list)
        self._holders: dict[str, list[Pod | Claim]] = defaultdict(list)
        self._is_known = bool(snapshot.pods) or "Pod" in snapshot.complete
        for quota in quotas:
            self.quotas[quota.meta.namespace].append(quota)
        holders: tuple[Pod | Claim, ...] = (*snapshot.pods, *snapshot.claims)
        for each in holders:
            self._holders[each.meta.namespace].append(each)

    def holders(self, namespace: str) -> list[Pod | Claim] | None:
        return self._holders[namespace] if self._is_known else None
