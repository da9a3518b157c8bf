"""UserOverLimit and UserLabelUntrusted."""

from collections import Counter
from collections.abc import Collection, Iterator

from gpuquota.audit.fixes import comment, in_gpus
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.labels import NO_VALUE
from gpuquota.model.records import Quota
from gpuquota.model.snapshot import Snapshot
from gpuquota.model.wording import some
from gpuquota.users.figures import PolicyUsers
from gpuquota.users.holdings import UserExcess
from gpuquota.users.rules import UserRules
from gpuquota.users.trust import label_setters
from gpuquota.users.use import UserCounter, limits_users


def user_findings(snapshot: Snapshot, quotas: Collection[Quota]) -> Iterator[Finding]:
    """`quotas` are those that apply, stored or not."""
    if not limits_users(quotas):
        return
    rules_in: dict[str, UserRules] = {}  # by namespace
    for seen in UserCounter(snapshot).of_quotas(quotas):
        if seen.users.rules.spec.has_limits:
            rules_in |= {each.meta.namespace: seen.users.rules for each in seen.quotas}
            yield from (_over_limit(seen.users.rules, each) for each in seen.users.excesses())
            yield from _unlabelled(seen.users, seen.quotas)
    for binding, people in label_setters(snapshot.access):
        if rules := rules_in.get(binding.meta.namespace):
            message = (
                f"It lets {some([f'{each.kind} {each.name}' for each in people])} create pods, and so give them any "
                f"{rules.spec.label}. They can get past the limit for each user of policy {rules.policy}, or use up "
                "another user's."
            )
            fix = comment(
                "Let only the hub create pods here, and give such people a namespace and a budget each."
            )
            yield Finding(
                Code.USER_LABEL_UNTRUSTED, Severity.WARNING, binding.meta, rules.spec.label, message, fix
            )


def describe_excess(rules: UserRules, excess: UserExcess) -> str:
    when = " while the GPU-hours are spent" if excess.hours_spent else ""
    return (
        f"Policy {rules.policy} allows {rules.describe(excess.user)} {in_gpus(excess.limit)}{when}, "
        f"and they hold {in_gpus(excess.held.gpus)}."
    )


def _over_limit(rules: UserRules, excess: UserExcess) -> Finding:
    fix = comment("Stop this pod, which is their newest, or set reclaim.overBudget to have that done.")
    about, message = excess.pods[0].pod.meta, describe_excess(rules, excess)
    return Finding(Code.USER_OVER_LIMIT, Severity.WARNING, about, excess.user, message, fix)


def _unlabelled(users: PolicyUsers, quotas: Collection[Quota]) -> Iterator[Finding]:
    label = users.rules.spec.label
    counts = Counter(each.pod.meta.namespace for each in users.holdings.pods_of(NO_VALUE))
    for quota in quotas:
        if count := counts[quota.meta.namespace]:
            message = (
                f"{count} GPU {'pod here lacks' if count == 1 else 'pods here lack'} the label {label}, so something "
                "other than the hub creates pods, or the hub uses another label. All such pods count as one user."
            )
            fix = comment("Compare perUser.label with `kubectl get pods --show-labels`.")
            yield Finding(Code.USER_LABEL_UNTRUSTED, Severity.WARNING, quota.meta, label, message, fix)
