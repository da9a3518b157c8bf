"""What `gpuquota plan` says of perUser."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from gpuquota.api.users import PerUser
from gpuquota.budget.desired_quota import Rendered
from gpuquota.model.labels import NO_VALUE
from gpuquota.model.quantity import format_gpus
from gpuquota.model.wording import some
from gpuquota.users.rules import UserRules
from gpuquota.users.use import UserCounter


def plan_facts(spec: PerUser | None) -> dict[tuple[str, str], str]:
    """Exact texts, so that equal texts mean no change."""
    if spec is None:
        return {}
    facts = {"label that names a user": spec.label}
    if spec.gpus is not None:
        facts["GPUs for each user"] = str(spec.gpus)
    if hours := spec.gpu_hours:
        facts["GPU-hours for each user"] = f"{hours.limit} ({hours.period}, {hours.time_zone or 'UTC'})"
        facts["GPUs for a user without hours"] = str(hours.gpus_when_spent or 0)
    return {(name, ""): text for name, text in facts.items()}


def users_over_their_limit(
    policy: Rendered, namespaces: Collection[str], counter: UserCounter
) -> Iterator[str]:
    rules = UserRules.of_policy(policy)
    if rules is None or not rules.spec.has_limits:
        return
    # What is spent by the present terms says nothing of the new ones.
    users = counter.count(replace(rules, spec=rules.spec.model_copy(update={"gpu_hours": None})), namespaces)
    if over := sorted(users.excesses(), key=lambda each: -each.held.gpus):
        named = [f"{rules.describe(each.user)} ({format_gpus(each.held.gpus)})" for each in over]
        yield f"Over perUser.gpus now, and so given no more until some of their pods end: {some(named)}."
    if count := len(users.holdings.pods_of(NO_VALUE)):
        yield f"GPU pods without the label {rules.spec.label} ({count} now) count together as one user."
