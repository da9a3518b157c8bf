"""The CustomResourceDefinitions, from the pydantic models."""

from pydantic import BaseModel

from gpuquota.api.classification import ClassificationSpec
from gpuquota.api.grant import GrantSpec, GrantStatus
from gpuquota.api.ledger import LedgerSpec, StatementSpec
from gpuquota.api.policy import LONGEST_POLICY_NAME, PolicySpec
from gpuquota.api.reclaim import VALIDATIONS, ReclaimSpec, ReclaimStatus
from gpuquota.api.report import ReportStatus
from gpuquota.api.selector_index import SelectorIndexSpec
from gpuquota.api.status import PolicyStatus
from gpuquota.api.user_limits import UserLimitSpec
from gpuquota.model.meta import Json
from gpuquota.model.names import API_VERSION, GROUP, INDEX_NAME, REPORT_NAME


def structural_schema(model: type[BaseModel]) -> Json:
    schema = model.model_json_schema(by_alias=True)
    return _structural(schema, schema.pop("$defs", {}))


def _structural(schema: Json, definitions: Json) -> Json:
    """Kubernetes takes no references, titles or unions with null."""
    schema = dict(schema)
    if "anyOf" in schema:
        (only,) = (each for each in schema.pop("anyOf") if each.get("type") != "null")
        schema = only | schema
    if "$ref" in schema:
        schema = definitions[schema.pop("$ref").rpartition("/")[2]] | schema
    # The API server would write a default into the object, and Argo CD would see drift.
    result = {key: value for key, value in schema.items() if key not in ("title", "default", "x-default")}
    if "x-default" in schema:
        result["default"] = schema["x-default"]
    if "properties" in schema:
        result["properties"] = {
            name: _structural(each, definitions) for name, each in schema["properties"].items()
        }
        result.pop("additionalProperties", None)
    for key in ("items", "additionalProperties"):
        if isinstance(result.get(key), dict):
            result[key] = _structural(result[key], definitions)
    return result


def _column(name: str, path: str, kind: str = "string", wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


def _condition(name: str, field: str = "status") -> str:
    return f'.status.conditions[?(@.type=="{name}")].{field}'


def _crd(
    kind: str, plural: str, short: list[str], schema: Json, columns: list[Json], scope: str = "Cluster"
) -> Json:
    standard = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    version = {
        "name": API_VERSION.partition("/")[2],
        "served": True,
        "storage": True,
        **({"subresources": {"status": {}}} if "status" in schema["properties"] else {}),
        "additionalPrinterColumns": [*columns, _column("Age", ".metadata.creationTimestamp", "date")],
        "schema": {
            "openAPIV3Schema": {"type": "object", **schema, "properties": standard | schema["properties"]}
        },
    }
    names = {"kind": kind, "plural": plural, "singular": kind.lower(), "shortNames": short}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        # Deleting a CRD deletes its objects, so `helm uninstall` must leave it.
        "metadata": {"name": f"{plural}.{GROUP}", "annotations": {"helm.sh/resource-policy": "keep"}},
        "spec": {"group": GROUP, "scope": scope, "names": names, "versions": [version]},
    }


def _grant_crd() -> Json:
    schema = {
        "description": "More GPUs or GPU-hours for a policy, until a time.",
        "required": ["spec"],
        "properties": {
            "spec": structural_schema(GrantSpec),
            "status": structural_schema(GrantStatus) | {"default": {"observedGeneration": -1}},
        },
    }
    columns = [
        _column("Policy", ".spec.policy"),
        _column("Namespace", ".spec.namespace"),
        _column("Model", ".spec.model", wide=True),
        _column("GPUs", ".spec.gpus"),
        _column("Hours", ".spec.gpuHours"),
        _column("From", ".spec.from", wide=True),
        _column("Until", ".spec.until"),
        _column("Phase", ".status.phase"),
        _column("Reason", _condition("Ready", "reason")),
        _column("Message", _condition("Ready", "message"), wide=True),
    ]
    return _crd("GPUGrant", "gpugrants", ["gpug"], schema, columns)


def _reclaim_crd() -> Json:
    schema = {
        "description": "Notice that a workload is to be stopped to free its GPUs. The operator creates it.",
        "required": ["spec"],
        "properties": {
            "spec": structural_schema(ReclaimSpec),
            "status": structural_schema(ReclaimStatus) | {"default": {"phase": "Pending"}},
        },
        "x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in VALIDATIONS],
    }
    columns = [
        _column("Kind", ".spec.workload.kind"),
        _column("Workload", ".spec.workload.name"),
        _column("Reason", ".spec.reason"),
        _column("GPUs", ".spec.gpus"),
        _column("After", ".spec.after"),
        _column("Phase", ".status.phase"),
        _column("State", ".status.state"),
        _column("Policy", ".spec.policy", wide=True),
        _column("Message", ".status.message", wide=True),
    ]
    return _crd("GPUReclaim", "gpureclaims", ["gpurc"], schema, columns, "Namespaced")


def _only_a_spec(model: type[BaseModel], description: str) -> Json:
    return {
        "description": description,
        "required": ["spec"],
        "properties": {"spec": structural_schema(model)},
    }


def _span() -> list[Json]:
    return [_column("Since", ".spec.since"), _column("Through", ".spec.through")]


def ledger_crd() -> Json:
    """No install holds it, so that no removal deletes the ledger. The operator applies it."""
    ledger = _crd(
        "GPULedger",
        "gpuledgers",
        ["gpul"],
        _only_a_spec(
            LedgerSpec,
            "A page of the record of GPU-hours. The operator writes it, and `gpuquota report` reads it.",
        ),
        [*_span(), _column("Sealed", ".spec.sealed", "boolean")],
    )
    # For a sync that holds it, or once did. Git can bring policies back, but not these.
    ledger["metadata"]["annotations"] |= {
        "argocd.argoproj.io/sync-options": "Delete=false,Prune=false",
        "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    }
    return ledger


def _statement_crd() -> Json:
    copy = _only_a_spec(
        StatementSpec, "A copy of one namespace's GPU-hours, for those who may not read the ledger."
    )
    return _crd("GPUStatement", "gpustatements", ["gpust"], copy, _span(), "Namespaced")


def _index_crd() -> Json:
    about = f"What the guards on new namespaces know of the policies. The operator writes one, named {INDEX_NAME}."
    return _crd(
        "GPUSelectorIndex", "gpuselectorindexes", ["gpusi"], _only_a_spec(SelectorIndexSpec, about), []
    )


def _user_limit_crd() -> Json:
    about = "What the guard knows of a policy's users, in all of its namespaces. The operator writes it."
    columns = [_column("Label", ".spec.label"), _column("Held-Until", ".spec.heldUntil")]
    schema = _only_a_spec(UserLimitSpec, about)
    return _crd("GPUUserLimit", "gpuuserlimits", ["gpuul"], schema, columns, "Namespaced")


def crds() -> list[Json]:
    policy = {
        "description": "A GPU budget for namespaces, in physical GPUs, whatever the GPUs are called.",
        "required": ["spec"],
        "properties": {
            "spec": structural_schema(PolicySpec),
            "status": structural_schema(PolicyStatus) | {"default": {"observedGeneration": -1}},
        },
        "x-kubernetes-validations": [
            {
                "rule": f"size(self.metadata.name) <= {LONGEST_POLICY_NAME}",
                "message": f"the name becomes a label value; use at most {LONGEST_POLICY_NAME} characters",
            }
        ],
    }
    policy_columns = [
        _column("Enforced", _condition("Enforced")),
        _column("Used", ".status.used"),
        _column("Budget", ".status.budget"),
        _column("Namespaces", ".status.namespaceCount", "integer"),
        _column("Reason", _condition("Ready", "reason")),
        _column("Hours-Left", ".status.gpuHours.left", wide=True),
        _column("Healthy", _condition("QuotasHealthy"), wide=True),
        _column("Message", _condition("Ready", "message"), wide=True),
    ]
    report = {
        "description": "The cluster's GPU inventory, pools and findings. The operator writes it.",
        "properties": {"status": structural_schema(ReportStatus)},
        "x-kubernetes-validations": [
            {
                "rule": f"self.metadata.name == '{REPORT_NAME}'",
                "message": f"there is one report, named {REPORT_NAME}",
            }
        ],
    }
    report_columns = [
        _column("Resources", ".status.resourceCount", "integer"),
        _column("Errors", ".status.totals.error", "integer"),
        _column("Warnings", ".status.totals.warning", "integer"),
    ]
    classification = {
        "description": "Says once, for the cluster, that an extended resource is or is not a GPU.",
        "required": ["spec"],
        "properties": {"spec": structural_schema(ClassificationSpec)},
    }
    classification_columns = [_column("GPUs", ".spec.gpuNames"), _column("Others", ".spec.otherNames")]
    return [
        _crd("GPUQuotaPolicy", "gpuquotapolicies", ["gqp", "gpuquota"], policy, policy_columns),
        _crd("GPUClusterReport", "gpuclusterreports", ["gpureport"], report, report_columns),
        _crd("GPUClassification", "gpuclassifications", ["gpuc"], classification, classification_columns),
        _grant_crd(),
        ledger_crd(),
        _statement_crd(),
        _index_crd(),
        _user_limit_crd(),
        _reclaim_crd(),
    ]
