"""The guards: ValidatingAdmissionPolicies, which the API server runs itself. Their rules are in cel/.

The API server converts the object anew for a policy's match conditions, validations, messages and
audit annotations, and works out every message even when nothing is refused. So a match condition
sifts the requests, and one that plainly passes pays for one conversion and one short expression.
"""

import json
from collections.abc import Sequence
from itertools import chain

from gpuquota.fleet.vendors import GPU_NAMES, NOT_GPU_NAMES
from gpuquota.guards.admission import guard, on
from gpuquota.guards.programs import program
from gpuquota.guards.users import user_guards
from gpuquota.guards.warnings import warning_guard
from gpuquota.model import names
from gpuquota.model.card_parts import RESERVATION_NAMESPACES
from gpuquota.model.meta import Json


def _labelled(operator: str) -> Json:
    return {"matchExpressions": [{"key": names.POLICY_LABEL, "operator": operator}]}


def enforcing(*labels: str) -> Json:
    """Managed quotas, other than those whose policy only warns. They must also have these labels."""
    denies = {"key": names.ENFORCEMENT_LABEL, "operator": "NotIn", "values": [names.WARN]}
    return {
        "matchExpressions": [
            *_labelled("Exists")["matchExpressions"],
            denies,
            *({"key": each, "operator": "Exists"} for each in labels),
        ]
    }


def _for_each_quota(name: str, rule: Json, source: str, selector: Json, **more: str) -> list[Json]:
    spec = {"paramKind": {"apiVersion": "v1", "kind": "ResourceQuota"}, **program(source), **more}
    return guard(name, [rule], spec, {"paramRef": {"parameterNotFoundAction": "Allow", "selector": selector}})


def _pods() -> Json:
    return on("", "pods", "CREATE")


def _claims() -> Json:
    return on("resource.k8s.io", "resourceclaims", "CREATE")


def budget_guard() -> list[Json]:
    rule = on("", "resourcequotas/status", "UPDATE")
    return guard(names.BUDGET_GUARD, [rule], program("budget_guard"), objectSelector=_labelled("Exists"))


def recount_guard(home: str) -> list[Json]:
    """It also sees every charge, so an error admits: the quota is then recounted as a plain one."""
    heartbeat = {"name": names.HEARTBEAT_NAME, "namespace": home, "parameterNotFoundAction": "Allow"}
    spec = {
        "paramKind": {"apiVersion": "v1", "kind": "LimitRange"},
        **program("recount_guard"),
        "failurePolicy": "Ignore",
    }
    rule = on("", "resourcequotas/status", "UPDATE")
    return guard(names.RECOUNT_GUARD, [rule], spec, {"paramRef": heartbeat}, objectSelector=enforcing())


def name_guard() -> list[Json]:
    return _for_each_quota(names.NAME_GUARD, _pods(), "name_guard", enforcing())


def claim_guard() -> list[Json]:
    return _for_each_quota(names.CLAIM_GUARD, _claims(), "claim_guard", enforcing())


def claim_edit_guard() -> list[Json]:
    rule = on("resource.k8s.io", "resourceclaims", "CREATE", "UPDATE")
    return _for_each_quota(names.CLAIM_EDIT_GUARD, rule, "claim_edit_guard", enforcing())


def card_part_guard() -> list[Json]:
    rule = on("", "pods", "UPDATE")
    return _for_each_quota(names.CARD_PART_GUARD, rule, "card_part_guard", enforcing(names.CARD_PARTS_LABEL))


def _namespaces(operator: str, values: Sequence[str]) -> Json:
    by_name = {"key": "kubernetes.io/metadata.name", "operator": operator, "values": list(values)}
    return {"matchExpressions": [by_name]}


def neighbour_guard() -> list[Json]:
    """It only repeats Kubernetes' own check, and sees namespaces without a policy, so an error admits."""
    strangers = _labelled("DoesNotExist")
    strangers["matchExpressions"].append({"key": names.TRACE_LABEL, "operator": "DoesNotExist"})
    return _for_each_quota(
        names.NEIGHBOUR_GUARD, _pods(), "neighbour_guard", strangers, failurePolicy="Ignore"
    )


def model_guard() -> list[Json]:
    return _for_each_quota(names.MODEL_GUARD, _pods(), "model_guard", enforcing(names.MODELS_LABEL))


def model_claim_guard() -> list[Json]:
    rule = on("resource.k8s.io", "resourceclaims", "CREATE", "UPDATE")
    return _for_each_quota(names.MODEL_CLAIM_GUARD, rule, "model_claim_guard", enforcing(names.MODELS_LABEL))


def twin_guard() -> list[Json]:
    """It reads nothing from its parameter, which is there so that a cluster without twins never runs it."""
    spec = {
        "paramKind": {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"},
        **program("twin_guard"),
    }
    armed = {"matchExpressions": [{"key": names.TWIN_GUARD_LABEL, "operator": "Exists"}]}
    return guard(
        names.TWIN_GUARD,
        [_pods()],
        spec,
        {"paramRef": {"parameterNotFoundAction": "Allow", "selector": armed}},
    )


def quota_guard() -> list[Json]:
    rule = on("", "resourcequotas", "CREATE", "UPDATE", "DELETE")
    return guard(names.QUOTA_GUARD, [rule], program("quota_guard"))


def mark_guard() -> list[Json]:
    rule = on("rbac.authorization.k8s.io", "rolebindings", "CREATE", "UPDATE")
    return guard(names.MARK_GUARD, [rule | {"resourceNames": [names.COVERAGE_MARK]}], program("mark_guard"))


def new_namespace_guards() -> list[Json]:
    """An error admits. Otherwise every pod in the cluster would be refused while the index's CRD is not served."""
    index = {
        "paramKind": {"apiVersion": names.API_VERSION, "kind": "GPUSelectorIndex"},
        "failurePolicy": "Ignore",
    }
    binding = {"paramRef": {"name": names.INDEX_NAME, "parameterNotFoundAction": "Allow"}}
    return [
        *guard(
            names.NEW_NAMESPACE_GUARD,
            [_pods()],
            index | program("new_namespace_guard"),
            binding,
            namespaceSelector=_namespaces("NotIn", RESERVATION_NAMESPACES),
        ),
        *guard(
            names.NEW_NAMESPACE_CLAIM_GUARD,
            [_claims()],
            index | program("new_namespace_claim_guard"),
            binding,
        ),
    ]


def guards(home: str = names.SYSTEM_NAMESPACE) -> list[Json]:
    """`home` is the namespace of the operator's Lease."""
    on_requests = (
        name_guard(),
        claim_guard(),
        claim_edit_guard(),
        model_guard(),
        model_claim_guard(),
        card_part_guard(),
    )
    return [
        *budget_guard(),
        *recount_guard(home),
        *chain(*on_requests),
        *neighbour_guard(),
        *twin_guard(),
        *quota_guard(),
        *mark_guard(),
        *new_namespace_guards(),
        *user_guards(),
        *chain(*map(warning_guard, on_requests)),
    ]


def guard_names(coverage: bool = False) -> list[str]:
    """Each is the name of a policy and of its binding."""
    found = [*guards(), *(coverage_guards((), ()) if coverage else ())]
    return list(dict.fromkeys(each["metadata"]["name"] for each in found))


def coverage_guards(exempt_namespaces: Sequence[str], free_classes: Sequence[str]) -> list[Json]:
    """These are opt-in."""
    free = json.dumps(list(free_classes))
    spec = program("coverage_guard", free_classes=free, gpu_names=GPU_NAMES, not_gpu_names=NOT_GPU_NAMES)
    # Apart, so that the chart can fill in the first.
    lists = (_namespaces("NotIn", each) for each in (exempt_namespaces, RESERVATION_NAMESPACES) if each)
    where = {"namespaceSelector": {"matchExpressions": [each["matchExpressions"][0] for each in lists]}}
    return [
        *guard(names.COVERAGE_GUARD, [_pods()], spec, None, **where),
        *guard(f"{names.COVERAGE_GUARD}-claims", [_claims()], spec, None, **where),
    ]
