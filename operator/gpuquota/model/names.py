"""The names that gpuquota writes into a cluster, and the quota keys that Kubernetes counts."""

GROUP = "gpuquota.dev"
API_VERSION = f"{GROUP}/v1alpha1"
REPORT_NAME = "cluster"
QUOTA_PREFIX = "gpuquota-"
TRACE_PREFIX = "gpuquota.trace."
SYSTEM_NAMESPACE = "gpuquota-system"
LEASE_NAME = "gpuquota"
HEARTBEAT_NAME = "gpuquota-heartbeat"  # an empty LimitRange beside the Lease

POLICY_LABEL = f"{GROUP}/policy"
ENFORCEMENT_LABEL, WARN = f"{GROUP}/enforcement", "Warn"  # absent under Deny
MODELS_LABEL = f"{GROUP}/models"  # on the main quota of a policy with models
MODEL_LABEL = f"{GROUP}/model"  # on a capped model's quota
CARD_PARTS_LABEL = f"{GROUP}/card-parts"  # on a quota that has CARD_MEMORY_REPORT; it arms CARD_PART_GUARD
TRACE_LABEL = f"{GROUP}/trace"  # on the quota that records refused bare pods: see teams/calls.py
TWIN_LABEL = f"{GROUP}/twin-for"  # on a PriorityClass that gpuquota made
TWIN_GUARD_LABEL = f"{GROUP}/twin-guard"  # on one of those

BUDGETS_ANNOTATION = f"{GROUP}/budgets"
DETAILS_ANNOTATION = f"{GROUP}/details"  # of a GPULedger: hours by label, and the fleet's size
WEIGHTS_ANNOTATION = f"{GROUP}/weights"  # in place of budgets, where a policy has none
GOVERNS_ANNOTATION = f"{GROUP}/governs"
IGNORES_ANNOTATION = f"{GROUP}/ignores"
FREE_CLASSES_ANNOTATION = f"{GROUP}/free-classes"
ALIASES_ANNOTATION = f"{GROUP}/aliases"
TEAM_ANNOTATION = f"{GROUP}/team"
SCHEDULE_ANNOTATION = f"{GROUP}/schedule"
TERM_ANNOTATION = f"{GROUP}/term"
LIFTED_ANNOTATION = f"{GROUP}/lifted"
LIFTED_CAPS_ANNOTATION = f"{GROUP}/lifted-caps"
SURGE_ANNOTATION = f"{GROUP}/surge"
STRICT_ANNOTATION = f"{GROUP}/strict"
OTHER_MODELS_ANNOTATION = f"{GROUP}/other-models"
COUNTING_ANNOTATION = f"{GROUP}/counting-until"  # on the heartbeat
SILENCE_ANNOTATION = f"{GROUP}/ignore-findings"

# Annotations that say what the operator sees, as opposed to what the policy wants.
REPORT_PREFIX = f"status.{GROUP}/"
REST_OF_TEAM_REPORT = f"{REPORT_PREFIX}rest-of-team"
SERVED_REPORT = f"{REPORT_PREFIX}served"  # the name guards read it
UNCOUNTED_REPORT = f"{REPORT_PREFIX}uncounted"  # the guards add it to status.used
CARD_MEMORY_REPORT = f"{REPORT_PREFIX}card-memory"  # the name guard weighs gpu-memory by it
TRACED_REPORT = f"{REPORT_PREFIX}traced"  # when the name guards let a bare pod on to the trace
GRANTED_REPORT = f"{REPORT_PREFIX}granted"
HOURS_REPORT = f"{REPORT_PREFIX}hours"
FULL_MODELS_REPORT = f"{REPORT_PREFIX}full-models"
SURGE_REPORT = f"{REPORT_PREFIX}surge"
TRIAL_REPORT = f"{REPORT_PREFIX}trial"

# Kubernetes recounts a quota only when spec.hard changes. This key limits nothing.
RECOUNT_KEY = f"{GROUP}/recount"
# A limit that no request reaches, for a key that counts use and leaves the refusing to the guards.
LIFTED = 1_000_000_000

BUDGET_GUARD = "gpuquota-budget"
RECOUNT_GUARD = "gpuquota-recount"
CARD_PART_GUARD = "gpuquota-card-parts"
CLAIM_EDIT_GUARD = "gpuquota-claim-edits"
NAME_GUARD = "gpuquota-names"
CLAIM_GUARD = "gpuquota-claim-names"
QUOTA_GUARD = "gpuquota-quotas"
NEIGHBOUR_GUARD = "gpuquota-neighbours"
MODEL_GUARD = "gpuquota-models"
MODEL_CLAIM_GUARD = "gpuquota-model-claims"
MODEL_ROOM_MUTATION = "gpuquota-model-room"
TWIN_GUARD = "gpuquota-twins"
COVERAGE_GUARD = "gpuquota-coverage"
NEW_NAMESPACE_GUARD = "gpuquota-new-namespaces"
NEW_NAMESPACE_CLAIM_GUARD = "gpuquota-new-namespace-claims"
MARK_GUARD = "gpuquota-marks"
BUDGETED_ACCOUNT = "gpuquota-budgeted"  # a subject of the mark
INDEX_NAME = "cluster"  # of the GPUSelectorIndex
COVERAGE_MARK = "gpuquota-covered"
CLASS_PERMIT_PREFIX = "gpuquota-class."

RESOURCE_KEY_PREFIX = "requests."
CLASS_KEY_SUFFIX = ".deviceclass.resource.k8s.io/devices"
CLASS_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"


def quota_name(policy: str) -> str:
    return QUOTA_PREFIX + policy


def trace_name(part: str) -> str:
    return TRACE_PREFIX + part


def resource_key(name: str) -> str:
    return RESOURCE_KEY_PREFIX + name


def class_key(name: str) -> str:
    return name + CLASS_KEY_SUFFIX


def key_subject(key: str) -> str:
    """The resource or class that a key counts."""
    if key.endswith(CLASS_KEY_SUFFIX):
        return key.removesuffix(CLASS_KEY_SUFFIX)
    return key.removeprefix(RESOURCE_KEY_PREFIX)
