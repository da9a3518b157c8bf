"""A capped model on trial. Pods do not carry its PriorityClass yet, so they are counted by where they run."""

from dataclasses import replace
from fractions import Fraction

from gpuquota.api.policy import PolicySpec
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.desired_quota import Rendered
from gpuquota.budget.model_table import ModelTable
from gpuquota.budget.weights import Budget, Weights
from gpuquota.fleet.models import matching_rule, node_model
from gpuquota.gpu_models.admission import confined_to
from gpuquota.model.pods import Pod
from gpuquota.model.priority import twin_of
from gpuquota.model.records import Node, Quota
from gpuquota.model.share import Share


def model_of_pod(pod: Pod, table: ModelTable | None, spec: PolicySpec, node: Node | None) -> str | None:
    """None while nothing says which model it gets."""
    if twin := twin_of(pod.spec.priority_class):
        return twin.model
    if table and (kept_to := confined_to(table, pod.spec.scheduling)):
        return kept_to.name
    rule = matching_rule(spec.models or (), node_model(node, spec.model_label)) if node else None
    return rule.name if rule else None


def without_twins(quota: Quota) -> Quota:
    """A model's quota, counting whatever it is given that is in the policy's own scope."""
    return replace(quota, selector=quota.selector[:-1]) if quota.model else quota


def with_claims(quota: Quota, pods: Rendered, claims: Rendered) -> Quota:
    """One quota for a model whose cap is divided between its pods and its claims."""
    weights = Weights.of([{**pods.shares, **claims.shares}])
    cap = weights.in_units(Share.of(pods.limits.of(quota.meta.namespace).ceiling or 0))
    rules = replace(stored_rules(quota), budget=Budget(weights, cap), team=None, schedule=())
    hard = {key: Fraction(most) for key, most in {**pods.hard, **claims.hard}.items()}
    return replace(quota, hard=hard, annotations=rules.as_annotations())
