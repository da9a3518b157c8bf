"""What a planned policy's `models` would mean for the pods and claims that are there now."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from gpuquota.budget.model_table import UNSURE
from gpuquota.model.share import NOTHING, Share
from gpuquota.policy.model_use import Occupants, holdings
from gpuquota.policy.plan import PolicyPlan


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
