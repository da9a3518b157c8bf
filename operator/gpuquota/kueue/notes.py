"""What Kueue cannot be made to follow, and what happens then."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction

from gpuquota.budget.desired_quota import Rendered
from gpuquota.kueue.flavors import Flavor
from gpuquota.kueue.queues import Queues, nominal
from gpuquota.kueue.weights import KueueWeights
from gpuquota.model.snapshot import Snapshot
from gpuquota.schedule.grants import Grants


def why_left_out(policy: Rendered) -> str | None:
    if policy.spec.warn_only:
        return "it has enforcement: Warn, and Kueue would enforce it."
    if policy.selector:
        return "it has a scopeSelector, and a queue counts every workload in it. The policy still holds."
    return None


def policy_notes(
    policy: Rendered, flavors: Sequence[Flavor], missing: Collection[str], grants: Grants, snapshot: Snapshot
) -> list[str]:
    return [
        f"Policy {policy.name}: {each}" for each in _policy_notes(policy, flavors, missing, grants, snapshot)
    ]


def _policy_notes(
    policy: Rendered, flavors: Sequence[Flavor], missing: Collection[str], grants: Grants, snapshot: Snapshot
) -> Iterator[str]:
    spec = policy.spec
    if missing:
        yield f"no queue is printed for {', '.join(sorted(missing)[:5])}: there is no such namespace."
    if spec.namespace_selector is not None:
        found = "those that it matches now" if snapshot.namespaces else "none, because no Namespace was read"
        yield f"its namespaceSelector cannot be mirrored. Queues are printed for {found}; run this again for new ones."
    if spec.gpu_hours:
        yield "gpuHours cannot be mirrored. Once the hours are spent, Kueue admits Jobs whose pods are refused."
    if lasting := sorted(meta.name for meta, each in grants.of(policy.name) if each.until > snapshot.now):
        yield (
            f"a GPUGrant ({', '.join(lasting[:5])}) cannot be mirrored, because a queue's quota never expires. "
            "Jobs wait within the standing budget."
        )
    if spec.shared_gpus is not None and not spec.optimistic:
        yield "allowance moves only after a refusal, so a Job that Kueue admits may be refused briefly. It retries."
    by_model = Counter(each.rule.name for each in flavors)
    for rule in spec.models or ():
        if not by_model[rule.name]:
            yield f"no node is labelled as the model {rule.name}, so it has no flavor, and Kueue admits nothing to it."
        elif by_model[rule.name] > 1 and rule.ceiling is not None:
            yield (
                f"the budget of the model {rule.name} is divided among its {by_model[rule.name]} flavors by their "
                "size, because Kueue has no limit across flavors."
            )
    if capped := [each.name for each in spec.models or () if each.ceiling is not None]:
        yield (
            f"a pod of the capped model {capped[0]} needs that model's PriorityClass, which a flavor cannot give. "
            "Unless the cluster adds it to pods, Jobs must name both the model and the class."
        )
    for each in spec.resources or ():
        if each.max is not None and sum(each.name in flavor.offered for flavor in flavors) > 1:
            yield f"the max of {each.name} is divided among the flavors that offer it."
    if spec.models and snapshot.slices:
        yield "its models cannot be mirrored for claims, which get no flavor."


def overlap_notes(namespace: str, policies: Sequence[Rendered]) -> Iterator[str]:
    teams = [each.name for each in policies if each.limits.team is not None]
    if len(teams) > 1:
        yield (
            f"{namespace} is in the teams {' and '.join(teams)}, and a queue has one cohort: only the sharedGPUs of "
            f"{teams[0]} is mirrored there."
        )
    choosers = [each.name for each in policies if each.spec.models]
    if len(choosers) > 1:
        yield f"{namespace} has the models of {' and '.join(choosers)}: only those of {choosers[0]} are mirrored there."


def other_queue_notes(
    queues: Queues, ours: Collection[str], namespaces: Collection[str], weights: KueueWeights
) -> Iterator[str]:
    """On the ClusterQueues that are there already."""
    added = [*weights.budget(Fraction(0)), *(weights.budget(Fraction(0), True) if weights.by_model else ())]
    gpus = {each["input"] for each in weights.configuration()["transformations"]}
    others = {
        name: nominal(each).keys() for name, each in sorted(queues.cluster_queues.items()) if name not in ours
    }
    with_gpus = [name for name, covered in others.items() if covered & gpus]
    lenient = queues.config is not None and queues.config.ignores_undeclared
    if (broken := [name for name in with_gpus if not others[name] >= set(added)]) and not lenient:
        yield (
            f"With this configuration, ClusterQueue {', '.join(broken[:5])} admits no GPUs until it covers "
            f"{' and '.join(added)}. Add those to it, or set resources.quotaCheckStrategy: IgnoreUndeclared."
        )
    for namespace in sorted(namespaces):
        if beside := [each.name for each in queues.of(namespace) if each.name in with_gpus]:
            yield (
                f"{namespace} can also use ClusterQueue {beside[0]}, so Kueue can admit more than its budget. "
                "Remove the LocalQueue that leads there."
            )
