"""The pieces that every ValidatingAdmissionPolicy here is built from."""

from gpuquota.model import names
from gpuquota.model.meta import Json

CONTAINERS = "(dyn(object).spec.containers + dyn(object).spec.?initContainers.orValue([]))"
# A claim with no requests has null there.
CLAIM_REQUESTS = (
    "(dyn(object).spec.?devices.?requests.orValue(null) == null ? [] : dyn(object).spec.devices.requests)"
)
# Of the request `p`. v1beta1 has no `exactly`.
ALTERNATIVES = "p.?firstAvailable.orValue([p.?exactly.orValue(p)])"


def guard(
    name: str, rules: list[Json], spec: Json, binding: Json | None = None, **constraints: Json
) -> list[Json]:
    """A policy and its binding."""
    head = {"apiVersion": "admissionregistration.k8s.io/v1"}
    return [
        head
        | {
            "kind": "ValidatingAdmissionPolicy",
            "metadata": {"name": name},
            "spec": {
                "failurePolicy": "Fail",
                "matchConstraints": {"resourceRules": rules, **constraints},
                **spec,
            },
        },
        head
        | {
            "kind": "ValidatingAdmissionPolicyBinding",
            "metadata": {"name": name},
            "spec": {"policyName": name, "validationActions": ["Deny"], **(binding or {})},
        },
    ]


def on(group: str, resource: str, *operations: str) -> Json:
    return {
        "apiGroups": [group],
        "apiVersions": ["*"] if group else ["v1"],
        "operations": list(operations),
        "resources": [resource],
        "scope": "*",  # the default; left out, it would look like drift to kubectl and Argo CD
    }


def named(**expressions: str) -> list[Json]:
    return [{"name": name, "expression": " ".join(text.split())} for name, text in expressions.items()]


def refuse_unless(expression: str, message: str) -> Json:
    return {
        "expression": " ".join(expression.split()),
        "reason": "Forbidden",
        "messageExpression": " ".join(message.split()),
    }


def annotation(obj: str, name: str, default: str = "") -> str:
    return f"{obj}.metadata.?annotations[?'{name}'].orValue('{default}')"


def policy_of(obj: str) -> str:
    return f"{obj}.metadata.?labels[?'{names.POLICY_LABEL}'].orValue('')"
