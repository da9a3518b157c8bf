"""What a planned policy's `models` would mean for the pods and claims that are there now."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

from gpuquota.budget.model_table import UNSURE
from gpuquota.budget.scopes import matches_scopes
from gpuquota.gpu_models.admission import mutation_candidates, pod_fault
from gpuquota.gpu_models.use import Occupants, holdings
from gpuquota.model.pods import Pod
from gpuquota.model.share import NOTHING, Share
from gpuquota.policy.plan import PolicyPlan

_MOST_NAMED = 5


@dataclass(frozen=True, slots=True)
class ModelImpact:
    namespace: str
    model: str | None  # None: one that is not allowed, or cannot be told
    used: Share | None  # None: no pod was read
    budget: Fraction | None
    room: Fraction | None
    uncounted: int  # pods and claims that no cap would see

    @property
    def is_over(self) -> bool:
        return self.used is not None and self.budget is not None and self.used.gpus > self.budget


def refused_replacements(
    plan: PolicyPlan, occupants: Occupants, mutates: bool | None, now: float
) -> Iterator[str]:
    """A note on the workloads whose pods run today, and whose next pods the policy's models would refuse."""
    table, stuck, mendable = plan.rendered.rules.models, set[str](), set[str]()
    if not table or plan.rendered.spec.warn_only:
        return
    for each in (each for each in plan.quotas if each.action in ("create", "update")):
        for pod in occupants.holders(each.namespace) or ():
            if not (isinstance(pod, Pod) and pod.meta.owner and pod.is_charged(now)):
                continue
            # The scheduler gave it its node, and the next pod will come without one.
            spec = replace(pod.spec, scheduling=replace(pod.spec.scheduling, has_node_name=False))
            if matches_scopes(spec, plan.rendered.selector) and pod_fault(table, spec):
                name = f"{pod.meta.owner.kind}/{pod.meta.owner.name} in {each.namespace}"
                (mendable if mutates is not False and mutation_candidates(table, spec) else stuck).add(name)
    for found, unless in (
        (stuck, ""),
        (() if mutates else mendable, ", unless the cluster has gpuquota's mutation"),
    ):
        if found:
            more = f" and {len(found) - _MOST_NAMED} more" * (len(found) > _MOST_NAMED)
            yield (
                f"Under these models, {', '.join(sorted(found)[:_MOST_NAMED])}{more} could not replace a pod{unless}: "
                "running pods stay, and new ones like them are refused. Make each workload's template select an "
                "allowed model first. With enforcement: Warn, `gpuquota audit` shows how."
            )


def model_impacts(plan: PolicyPlan, occupants: Occupants, now: float) -> Iterator[ModelImpact]:
    rendered, table = plan.rendered, plan.rendered.rules.models
    parts = {each.model: each for each in rendered.parts}
    for namespace in (
        (each.namespace for each in plan.quotas if each.action not in ("delete", "conflict")) if table else ()
    ):
        assert table
        holders, whole = occupants.holders(namespace), NOTHING
        used: dict[str, Share] = defaultdict(lambda: NOTHING)
        unplaced = 0
        for each in holdings(table, rendered.selector, holders or (), occupants.nodes.get, now):
            cost, own = rendered.budget.weights.cost(each.amounts), parts.get(each.model)
            by_model = own.budget.weights.cost(each.amounts) if own else NOTHING
            used[each.model] += cost if by_model == NOTHING else by_model
            unplaced += cost != NOTHING and each.model == UNSURE
            whole += cost
        ceiling = rendered.limits.of(namespace).ceiling
        for model in table.models:
            cap = parts[model.name].limits.of(namespace).ceiling if model.name in parts else None
            rooms = [
                most - taken.gpus
                for most, taken in ((cap, used[model.name]), (ceiling, whole))
                if most is not None
            ]
            room = max(min(rooms), Fraction(0)) if rooms and holders is not None else None
            held = None if holders is None else used[model.name]
            yield ModelImpact(namespace, model.name, held, cap, room, 0)
        if unplaced:
            yield ModelImpact(namespace, None, used[UNSURE], None, None, unplaced)
