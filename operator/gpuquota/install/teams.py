"""Roles for the people who use gpuquota."""

from gpuquota.guards.policies import guard_names
from gpuquota.install.rbac import RBAC_GROUP, granted, role, rule
from gpuquota.model.meta import Json
from gpuquota.model.names import GROUP, LEASE_NAME

BUDGET_READER = "gpuquota-budget-reader"
GRANTER = "gpuquota-granter"
PUBLIC_INFO = "gpuquota-public-info"


def team_roles() -> list[Json]:
    """A managed quota carries its budget and weights, so a team needs no right in another's namespace.

    Nothing is bound to the budget reader or the granter until an administrator does so.
    """
    return [
        role(
            BUDGET_READER,
            [rule("", "resourcequotas", "get list watch"), rule(GROUP, "gpustatements", "get list watch")],
        ),
        role(
            GRANTER,
            [
                rule(GROUP, "gpugrants", "get list watch create update patch delete"),
                rule(GROUP, "gpuquotapolicies", "get list watch"),
            ],
        ),
        *_public_info(),
    ]


def _public_info() -> list[Json]:
    """Lets every user see whether budgets are enforced. These objects say nothing of any team."""
    guards = "validatingadmissionpolicies validatingadmissionpolicybindings"
    rules = [
        rule("admissionregistration.k8s.io", guards, "get", *guard_names(coverage=True)),
        rule("coordination.k8s.io", "leases", "list", LEASE_NAME),
    ]
    public, binding = granted(role(PUBLIC_INFO, rules), home="")
    everyone = {"apiGroup": RBAC_GROUP, "kind": "Group", "name": "system:authenticated"}
    return [public, binding | {"subjects": [everyone]}]
