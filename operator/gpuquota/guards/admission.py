"""The pieces that every ValidatingAdmissionPolicy here is built from."""

from gpuquota.model.meta import Json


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
