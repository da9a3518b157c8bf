"""The mutating policies that choose a pod's GPU model. They are a convenience: the guards have the last word."""

from gpuquota.guards.admission import on
from gpuquota.guards.policies import enforcing
from gpuquota.guards.programs import statements
from gpuquota.model import names
from gpuquota.model.meta import Json

# Kubernetes 1.34 and 1.35 serve the first if it is turned on, and 1.36 serves the second.
MUTATION_VERSIONS = ("v1beta1", "v1")


def mutations(version: str) -> list[Json]:
    return [
        *_mutation(names.MODEL_GUARD, "model_mutation", names.MODELS_LABEL, version, "IfNeeded"),
        *_mutation(names.MODEL_ROOM_MUTATION, "model_room", names.MODEL_LABEL, version, "Never"),
    ]


def _mutation(name: str, source: str, label: str, version: str, reinvocation: str) -> list[Json]:
    """It leaves a pod alone under Warn, where no pod may be made to wait."""
    head, parts = {"apiVersion": f"admissionregistration.k8s.io/{version}"}, statements(source)
    policy = {
        "failurePolicy": "Ignore",
        "reinvocationPolicy": reinvocation,
        "paramKind": {"apiVersion": "v1", "kind": "ResourceQuota"},
        "matchConstraints": {"resourceRules": [on("", "pods", "CREATE")]},
        # A pod has no creation time yet. The sieve then takes every step of a schedule to have begun.
        "matchConditions": [
            each | {"expression": each["expression"].replace("object.metadata.creationTimestamp", "'9'")}
            for each in parts["match"]
        ],
        "variables": parts["let"],
        "mutations": [
            {"patchType": "JSONPatch", "jsonPatch": {"expression": each["expression"]}}
            for each in parts["patch"]
        ],
    }
    binding = {
        "policyName": name,
        "paramRef": {"parameterNotFoundAction": "Allow", "selector": enforcing(label)},
    }
    return [
        head | {"kind": "MutatingAdmissionPolicy", "metadata": {"name": name}, "spec": policy},
        head | {"kind": "MutatingAdmissionPolicyBinding", "metadata": {"name": name}, "spec": binding},
    ]
