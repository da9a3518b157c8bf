"""Shows the parts of a plan that depend on more than one policy: removals, lockouts, and findings about the result."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import click

from gpuquota.audit.plan_review import PlanContext
from gpuquota.budget.annotations import stored_use
from gpuquota.cli.output import print_table, printable, styled
from gpuquota.cli.prose import say, share_json
from gpuquota.model.quantity import format_gpus
from gpuquota.model.wording import some
from gpuquota.policy.removal import Removal

_MOST = 20


def print_context(context: PlanContext, wide: bool) -> None:
    most = None if wide else _MOST
    for removal in context.removed:
        click.echo(styled(printable(f"Policy {removal.policy} (removed)"), bold=True))
        if rows := list(_removal_rows(removal, context)):
            say("Its quotas would be deleted. Running pods are not touched.", "- ", colour="red")
            click.echo()
            print_table(["NAMESPACE", "GPUS IN USE", "THEN LIMITED BY"], rows[:most])
        if most and len(rows) > most:
            say(f"and {len(rows) - most} more; -o wide shows all")
        click.echo()
    if context.locked_out:
        say(
            f"The coverage guard would refuse every GPU pod and claim in {some(list(context.locked_out), most)}: no "
            "policy would be enforced there. To lift a limit, raise the budget instead.",
            "Locked out: ",
            "  ",
            "red",
        )
        click.echo()
    alike: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for finding in context.findings:
        alike[finding.severity, finding.code, finding.message] += filter(None, [finding.about.namespace])
    for (severity, code, message), namespaces in alike.items():
        where = f" in {some(list(dict.fromkeys(namespaces)), most)}" if namespaces else ""
        say(f"{code}{where}: {message}", f"{severity}: ", "  ", "yellow" if severity == "warning" else None)
    if alike:
        click.echo()


def _removal_rows(removal: Removal, context: PlanContext) -> Iterator[list[str]]:
    seen = set()
    for quota in removal.quotas:
        if (name := quota.meta.namespace) not in seen:
            seen.add(name)
            used = stored_use(quota)
            then = (
                "the coverage guard, to 0"
                if name in context.locked_out
                else ", ".join(context.limited_by(name))
            )
            yield [name, format_gpus(used.gpus) if used else "unknown", then or "nothing"]


def context_json(context: PlanContext) -> dict[str, Any]:
    """Only the parts that there are."""
    parts = {"lockedOut": list(context.locked_out), "findings": [each.as_json() for each in context.findings]}
    return {name: part for name, part in parts.items() if part}


def removal_json(removal: Removal, context: PlanContext) -> dict[str, Any]:
    quotas = [
        {
            "namespace": each.meta.namespace,
            "action": "delete",
            "changes": [],
            "used": share_json(stored_use(each)),
            "thenLimitedBy": context.limited_by(each.meta.namespace),
        }
        for each in removal.quotas
    ]
    return {
        "name": removal.policy,
        "action": "delete",
        "changes": [],
        "team": None,
        "quotas": quotas,
        "notes": [],
    }
