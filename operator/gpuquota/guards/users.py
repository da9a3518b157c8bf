"""The guards on each user's GPUs. They run only in a namespace that has a GPUUserLimit."""

from gpuquota.guards.admission import guard, on
from gpuquota.guards.programs import program
from gpuquota.guards.warnings import warning_guard
from gpuquota.model import names
from gpuquota.model.meta import Json
from gpuquota.users.figures import LETTERS

USER_GUARD = "gpuquota-users"
USER_LABEL_GUARD = "gpuquota-user-labels"


def user_guards() -> list[Json]:
    """An error admits. Otherwise every pod in the cluster would be refused while the CRD is not served."""
    spec = {"paramKind": {"apiVersion": names.API_VERSION, "kind": "GPUUserLimit"}, "failurePolicy": "Ignore"}
    denies = {"key": names.ENFORCEMENT_LABEL, "operator": "NotIn", "values": [names.WARN]}
    binding = {"paramRef": {"parameterNotFoundAction": "Allow", "selector": {"matchExpressions": [denies]}}}
    refusing = [
        guard(USER_GUARD, [on("", "pods", "CREATE")], spec | program("user_guard", letters=LETTERS), binding),
        guard(USER_LABEL_GUARD, [on("", "pods", "UPDATE")], spec | program("user_label_guard"), binding),
    ]
    return [each for pair in (*refusing, *map(warning_guard, refusing)) for each in pair]
