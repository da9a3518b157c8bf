"""A policy's models in its status."""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction

from gpuquota.api.models import ModelStatus, NamespaceModelStatus
from gpuquota.budget.desired_quota import Rendered
from gpuquota.gpu_models.use import UseByModel
from gpuquota.model.quantity import format_gpus
from gpuquota.model.share import NOTHING, Share, gpus_of


def model_statuses(
    rendered: Rendered,
    parts: Iterable[Rendered],
    uses: Mapping[str, UseByModel],
    namespaces: int,
    total: Share | None,
) -> Iterator[ModelStatus]:
    """`parts` have the limits of now. `uses` are by namespace. `total` is the use of the whole budget."""
    caps = {each.model: each.limits for each in parts}
    team = rendered.limits.team
    for rule in rendered.spec.models or ():
        rows = [each for use in uses.values() for each in use.models if each.name == rule.name]
        known = [each.used for each in rows if each.used]
        held = sum(known, NOTHING).gpus if len(known) >= namespaces and total else None
        limits = caps.get(rule.name)
        is_shared = (limits.team if limits else team) is not None
        used = held if is_shared or held is None else max((each.gpus for each in known), default=None)
        # A namespace's own room, in a team, is only the allowance of the moment.
        budget = (limits.team if is_shared else limits.ceiling) if limits else None
        bounds = [(budget, used)] if is_shared else [(each.budget, gpus_of(each.used)) for each in rows]
        bounds += (
            [(team, gpus_of(total))] if team is not None else [(each.room, Fraction(0)) for each in rows]
        )
        rooms = [
            max(most - taken, Fraction(0)) for most, taken in bounds if most is not None and taken is not None
        ]
        yield ModelStatus(
            name=rule.name,
            budget=_text(budget),
            used=_text(used),
            room=None if used is None else _text(min(rooms, default=None)),
            total_used=_text(held),
            uncounted=sum(each.uncounted for each in rows) or None,
        )


def namespace_models(use: UseByModel | None) -> list[NamespaceModelStatus] | None:
    if use is None:
        return None
    return [
        NamespaceModelStatus(name=each.name, used=_text(gpus_of(each.used)), room=_text(each.room))
        for each in use.models
    ]


def uncounted_notes(uses: Mapping[str, UseByModel]) -> Iterator[str]:
    counts: dict[str, int] = {}
    for each in (each for use in uses.values() for each in use.models if each.uncounted):
        counts[each.name] = counts.get(each.name, 0) + each.uncounted
    for name, count in counts.items():
        yield (
            f"{_pods(count)} on model {name} {'is' if count == 1 else 'are'} older than its cap, and not counted "
            "against it until the operator has recorded that. The whole budget counts every pod."
        )
    if unplaced := sum(use.unplaced or 0 for use in uses.values()):
        yield (
            f"{unplaced} GPU {'pod or claim is' if unplaced == 1 else 'pods or claims are'} not counted against any "
            "model, because the model is not allowed or cannot be told. They run on."
        )


def _pods(count: int) -> str:
    return f"{count} pod{'s' * (count != 1)}"


def _text(amount: Fraction | None) -> str | None:
    return None if amount is None else format_gpus(amount)
