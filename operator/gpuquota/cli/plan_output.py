"""A plan as a diff for people, and as data."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import click

from gpuquota.audit.plan_review import PlanContext, Planned
from gpuquota.cli.output import print_table, printable, styled
from gpuquota.cli.plan_context import context_json, print_context, removal_json
from gpuquota.cli.plan_models import model_impact_json, print_model_impacts
from gpuquota.cli.prose import say, share_json
from gpuquota.model.names import key_subject, quota_name
from gpuquota.model.quantity import format_gpus
from gpuquota.model.wording import some
from gpuquota.policy.impact import Impact, Use
from gpuquota.policy.plan import Change, PolicyPlan

_MOST_NAMESPACES = 20
_SIGNS = {"create": ("+", "green"), "update": ("~", "yellow"), "delete": ("-", "red")}
_STATES = {"create": " (new)", "update": " (changed)", "none": " (unchanged)", None: ""}


def print_plans(planned: Sequence[Planned], wide: bool, context: PlanContext) -> None:
    most = None if wide else _MOST_NAMESPACES
    for each in planned:
        click.echo(
            styled(printable(f"Policy {each.plan.rendered.name}{_STATES[each.plan.action]}"), bold=True)
        )
        _print_changes(each.plan.changes, "  ")
        _print_quotas(each.plan, most, context)
        _print_use(each, most)
        print_model_impacts(each.models, most)
        _print_excesses(each.impacts)
        notes = [*_team_notes(each), *each.plan.notes]
        if notes:
            click.echo()
        for note in notes:
            say(note, "Note: ")
        click.echo()
    print_context(context, wide)
    counts = Counter(
        quota.action for each in planned for quota in (*each.plan.quotas, *each.plan.model_quotas)
    )
    counts["delete"] += sum(len(each.quotas) for each in context.removed)
    summary = ", ".join(f"{counts[action]} to {action}" for action in ("create", "update", "delete"))
    conflicts = f", {counts['conflict']} in conflict" if counts["conflict"] else ""
    differs = bool(context.removed) or any(each.plan.differs for each in planned)
    say(f"Quotas: {summary}, {counts['none']} unchanged{conflicts}." if differs else "No changes.")


def _print_quotas(plan: PolicyPlan, most: int | None, context: PlanContext) -> None:
    """Namespaces that change alike are shown once."""
    alike: dict[tuple[str, str, tuple[Change, ...]], list[str]] = defaultdict(list)
    for quota in (*plan.quotas, *plan.model_quotas):
        if quota.action != "none":
            alike[quota.part, quota.action, quota.changes].append(quota.namespace)
    for (part, action, changes), namespaces in alike.items():
        name = f"ResourceQuota/{quota_name(part or plan.rendered.name)}"
        click.echo()
        sign, colour = _SIGNS.get(action, ("!", "red"))
        say(f"{name} in {some(namespaces, most)}", f"{sign} ", colour=colour)
        if action == "conflict":
            say(
                "A quota of this name that is not gpuquota's is in the way. Remove it, or rename the policy.",
                "    ",
            )
        elif action == "delete" and part:
            say("This cap on a model would end.", "    ")
        elif action == "delete":
            locked = any(each in context.locked_out for each in namespaces)
            say(
                "The coverage guard would take over: see below."
                if locked
                else "The policy would no longer limit anything there.",
                "    ",
            )
        else:
            _print_changes(changes, "    ")


def _print_changes(changes: Sequence[Change], indent: str) -> None:
    # A key that comes or goes has its weight on the same line.
    whole = {each.key for each in changes if each.field == "hard" and None in (each.before, each.after)}
    weights = {each.key: each.after or each.before for each in changes if each.field == "weight"}
    for change in changes:
        if change.field == "weight" and change.key in whole:
            continue
        label = {"hard": change.key, "weight": f"each {key_subject(change.key)}"}.get(
            change.field, change.field
        )
        action = "create" if change.before is None else "delete" if change.after is None else "update"
        text = " -> ".join(each for each in (change.before, change.after) if each is not None)
        if change.key in whole and change.key in weights:
            text += f" (each {weights[change.key]})"
        sign, colour = _SIGNS[action]
        say(f"{label}: {text}", f"{indent}{sign} ", f"{indent}    ", colour)


def _print_use(planned: Planned, most: int | None) -> None:
    spec = planned.plan.rendered.spec
    if not planned.impacts:
        if not planned.plan.quotas:
            say("It matches no namespace.", "  ")
        return
    # Whoever is over budget is always shown.
    ranked = sorted(planned.impacts, key=lambda each: (not each.over_budget, -each.use.at_least.gpus))
    over = sum(bool(each.over_budget) for each in ranked)
    shown = ranked if most is None else ranked[: max(most, over)]
    ceilings = {each.namespace: planned.plan.rendered.limits.of(each.namespace).ceiling for each in shown}
    header = ["NAMESPACE", "GPUS IN USE", *(["ALLOWANCE NOW", "LIMIT"] if planned.team else ["BUDGET"]), ""]
    click.echo()
    print_table(
        header,
        (
            [
                each.namespace,
                _amount(each.use),
                *(
                    [format_gpus(each.allowance.gpus) if each.allowance else "none yet"]
                    if planned.team
                    else []
                ),
                "none" if (most_gpus := ceilings[each.namespace]) is None else format_gpus(most_gpus),
                "over budget" if each.over_budget else "with surge" if each.use.surge.gpus else "",
            ]
            for each in shown
        ),
    )
    if len(shown) < len(ranked):
        say(f"and {len(ranked) - len(shown)} more; -o wide shows all")
    team_over = planned.team is not None and planned.team.exceeds(spec.shared_gpus)
    if planned.team and spec.shared_gpus is not None:
        verdict = ", over budget" if team_over else ""
        say(f"Team: {_amount(planned.team)} of {format_gpus(spec.shared_gpus)} GPUs in use{verdict}.")
    if (over or team_over) and spec.warn_only:
        say("Over budget, new GPU pods and claims get a warning, and are admitted.")
    elif over or team_over:
        say("Over budget, new GPU pods and claims are refused until use falls. Only reclaim stops any.")


def _print_excesses(impacts: Sequence[Impact]) -> None:
    for title, is_zero in (("In use, and would get 0:", True), ("In use above its max:", False)):
        found = [(one, each) for one in impacts for each in one.excesses if (each.limit == 0) == is_zero]
        if found:
            click.echo()
            say(title, colour="red")
        for impact, excess in found:
            limit = "" if is_zero else f", max {excess.limit}"
            say(f"{excess.name} in {impact.namespace}: {excess.used} in use{limit}", "  ", "    ")


def _team_notes(planned: Planned) -> list[str]:
    spec, promised = planned.plan.rendered.spec, planned.guaranteed
    if spec.shared_gpus is None or not planned.members or promised <= spec.shared_gpus:
        return []
    return [
        f"The guarantees add up to {format_gpus(promised)} GPUs, more than the team budget, so not all can be "
        "kept. Lower guaranteedGPUs or raise sharedGPUs."
    ]


def _amount(use: Use) -> str:
    if use.exact:
        return format_gpus(use.at_least.gpus)
    return f"at least {format_gpus(use.at_least.gpus)}" if use.at_least.gpus else "unknown"


def plan_json(planned: Sequence[Planned], context: PlanContext) -> dict[str, Any]:
    return {
        "differs": bool(context.removed) or any(each.plan.differs for each in planned),
        "policies": [*map(_policy_json, planned), *(removal_json(each, context) for each in context.removed)],
        **context_json(context),
    }


def _policy_json(planned: Planned) -> dict[str, Any]:
    plan, shared = planned.plan, planned.plan.rendered.spec.shared_gpus
    impacts = {each.namespace: _impact_json(each) for each in planned.impacts}
    team = planned.team and {
        "budget": str(shared),
        **_use_json(planned.team),
        "overBudget": planned.team.exceeds(shared),
    }
    return {
        "name": plan.rendered.name,
        "action": plan.action,
        "changes": _changes_json(plan.changes),
        "team": team,
        "quotas": [
            {"namespace": each.namespace, "action": each.action, "changes": _changes_json(each.changes)}
            | impacts.get(each.namespace, {})
            for each in plan.quotas
        ],
        "notes": [*_team_notes(planned), *plan.notes],
    } | _models_json(planned)


def _models_json(planned: Planned) -> dict[str, Any]:
    quotas = [
        {
            "name": quota_name(each.part),
            "namespace": each.namespace,
            "action": each.action,
            "changes": _changes_json(each.changes),
        }
        for each in planned.plan.model_quotas
    ]
    return (
        {"models": list(map(model_impact_json, planned.models)), "modelQuotas": quotas}
        if quotas or planned.models
        else {}
    )


def _changes_json(changes: Sequence[Change]) -> list[dict[str, str | None]]:
    return [
        {"field": each.field, "key": each.key or None, "before": each.before, "after": each.after}
        for each in changes
    ]


def _impact_json(impact: Impact) -> dict[str, Any]:
    return {
        **_use_json(impact.use),
        "overBudget": impact.over_budget,
        "allowance": share_json(impact.allowance),
        "overLimit": [
            {"name": each.name, "used": str(each.used), "limit": each.limit} for each in impact.excesses
        ],
    }


def _use_json(use: Use) -> dict[str, Any]:
    known = share_json(use.at_least)
    return {"used": known} if use.exact else {"used": None, "usedAtLeast": known}
