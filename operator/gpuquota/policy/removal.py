"""What it means for a namespace when a policy stops limiting it: by an edit, or because the policy is removed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpuquota.model.records import Document, Quota
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.coverage import coverage_guard, gives_cover
from gpuquota.policy.plan import PolicyPlan


@dataclass(frozen=True, slots=True)
class Removal:
    """A stored policy that is not among those to apply. Kubernetes collects its quotas."""

    policy: str
    quotas: tuple[Quota, ...]


def removals(snapshot: Snapshot, kept: Iterable[Document]) -> Iterator[Removal]:
    quotas = defaultdict(list)
    for quota in sorted(snapshot.quotas, key=lambda each: (each.meta.namespace, each.meta.name)):
        quotas[quota.policy].append(quota)
    for name in sorted({each.meta.name for each in snapshot.policies} - {each.meta.name for each in kept}):
        yield Removal(name, tuple(quotas[name]))


def uncovered(snapshot: Snapshot, plans: Sequence[PolicyPlan], removed: Sequence[Removal]) -> set[str]:
    """The namespaces that these changes touch, and in which the coverage guard would then refuse every GPU."""
    if (guard := coverage_guard(snapshot)) is None:
        return set()
    changing = {*(each.rendered.name for each in plans), *(each.policy for each in removed)}
    covered = {
        each.meta.namespace for each in snapshot.quotas if gives_cover(each) and each.policy not in changing
    }
    touched = {quota.meta.namespace for each in removed for quota in each.quotas}
    for plan in plans:
        for quota in plan.quotas:
            enforces = quota.action not in ("delete", "conflict") and not plan.rendered.spec.warn_only
            (covered if enforces else touched).add(quota.namespace)
    return {name for name in touched - covered if guard.applies_in(name, snapshot)}
