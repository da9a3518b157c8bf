"""What the guards on new namespaces read: see guards/cel/new_namespace.cel.

A namespace waits, and is refused GPUs, from when it joins an indexed policy until that policy's quota is in
force there. Those that were members before the policy was indexed never wait, so neither an upgrade nor a
new policy stops a team that fits.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction

from gpuquota.api.policy import LabelSelector
from gpuquota.api.selector_index import IndexedPolicy, IndexedRequirement, SelectorIndexSpec
from gpuquota.budget.desired_quota import Rendered
from gpuquota.budget.limits import PolicyLimits
from gpuquota.fleet.inventory import Inventory
from gpuquota.fleet.vendors import GPU_NAMES
from gpuquota.model.quantity import format_gpus
from gpuquota.model.records import Namespace, Quota
from gpuquota.policy.coverage import gives_cover

# Enough to tell a namespace from an earlier one of its name. Nobody chooses a UID.
_UID_START = 8

# Whichever quota has a policy's name in a namespace.
QuotaOf = Callable[[str, str], Quota | None]


def is_indexed(policy: Rendered) -> bool:
    return policy.limits.ceiling is not None and not policy.spec.warn_only


def ends_the_wait(quota: Quota | None) -> bool:
    """Where a stranger's quota has the name, the policy's own will never come."""
    return quota is not None and (quota.policy is None or gives_cover(quota))


def selector_index(
    policies: Sequence[tuple[Rendered, Iterable[Namespace]]],
    inventory: Inventory,
    quota_of: QuotaOf,
    stored: SelectorIndexSpec | None,
) -> SelectorIndexSpec:
    """`policies` are those that are indexed, each with the namespaces that it selects."""
    entries, by_no_label = {}, []
    by_namespace: dict[str, list[str]] = defaultdict(list)
    by_label: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for policy, members in sorted(policies, key=lambda each: each[0].name):
        selector = policy.spec.namespace_selector
        requirements = None if selector is None else list(_requirements(selector))
        entries[policy.name] = IndexedPolicy(
            uid=policy.owner.uid,
            requirements=requirements,
            budget=_in_words(policy.limits),
            limits_claims=not policy.selector,
            settled={
                each.meta.name: each.meta.uid[:_UID_START]
                for each in members
                if not waits(stored, policy, each) or ends_the_wait(quota_of(policy.name, each.meta.name))
            },
        )
        for name in policy.listed:
            by_namespace[name].append(policy.name)
        if needed := next((each for each in requirements or () if each.wanted and each.values), None):
            for value in set(needed.values or ()):
                by_label[needed.key][value].append(policy.name)
        elif requirements is not None:
            by_no_label.append(policy.name)
    return SelectorIndexSpec(
        policies=entries,
        by_namespace=by_namespace,
        by_label=by_label,
        by_no_label=by_no_label,
        keys={key: True for policy, _ in policies for key in policy.shares},
        governs=GPU_NAMES,
        ignores=inventory.classifier.ignores,
        free_classes=sorted(inventory.free_classes),
    )


def _in_words(limits: PolicyLimits) -> str:
    gpus, whose = (limits.ceiling, "each namespace") if limits.team is None else (limits.team, "the team")
    return f"{format_gpus(gpus or Fraction(0))} GPU{'' if gpus == 1 else 's'} for {whose}"


def _requirements(selector: LabelSelector) -> Iterator[IndexedRequirement]:
    for key, value in sorted((selector.match_labels or {}).items()):
        yield IndexedRequirement(key=key, values=[value], wanted=True)
    for each in selector.match_expressions or ():
        yield IndexedRequirement(
            key=each.key, values=each.values or None, wanted=each.operator in ("In", "Exists")
        )


def waits(stored: SelectorIndexSpec | None, policy: Rendered, namespace: Namespace) -> bool:
    """Whether the guards, by the stored index, hold the namespace for this policy."""
    entry, meta = stored.policies.get(policy.name) if stored else None, namespace.meta
    if stored is None or entry is None or entry.uid != policy.owner.uid:
        return False
    selected = policy.name in stored.by_namespace.get(meta.name, ()) or (
        entry.requirements is not None and all(_holds(each, namespace.labels) for each in entry.requirements)
    )
    return selected and entry.settled.get(meta.name) != meta.uid[:_UID_START]


def _holds(requirement: IndexedRequirement, labels: Mapping[str, str]) -> bool:
    value = labels.get(requirement.key)
    return requirement.wanted == (value in requirement.values if requirement.values else value is not None)
