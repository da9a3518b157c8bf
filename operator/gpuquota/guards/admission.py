"""The pieces that every ValidatingAdmissionPolicy here is built from."""

import re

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


def one_line(expression: str) -> str:
    """As it is shipped, with `variables.x` written as `variables.?x.value()`.

    To run the first form, an older API server looks into a table that all policies share, and it crashes if it is
    just then compiling any policy (kubernetes/kubernetes#135757). The second form has the same type and value.
    """
    return re.sub(r"\bvariables\.(\w+)", r"variables.?\1.value()", " ".join(expression.split()))


def named(**expressions: str) -> list[Json]:
    return [{"name": name, "expression": one_line(text)} for name, text in expressions.items()]


def refuse_unless(expression: str, message: str) -> Json:
    return {"expression": one_line(expression), "reason": "Forbidden", "messageExpression": one_line(message)}
