"""Roles for the people who use gpuquota."""

from collections.abc import Sequence

from gpuquota.guards.policies import guard_names
from gpuquota.install.rbac import RBAC_GROUP, granted, role, rule
from gpuquota.ledger.stored import STATEMENT_NAME
from gpuquota.model.meta import Json
from gpuquota.model.names import GROUP, LEASE_NAME
from gpuquota.policy.readers import BUDGET_READER, PUBLIC_INFO, PUBLIC_INFO_FOR_TEAMS, BoundSubject

GRANTER = "gpuquota-granter"


def team_roles(reader_groups: Sequence[str] = ()) -> list[Json]:
    """A managed quota carries its budget and weights, so a team needs no right in another's namespace.

    Nothing is bound to the budget reader or the granter until an administrator does so.
    """
    return [
        role(
            BUDGET_READER,
            [
                rule("", "resourcequotas", "get list watch"),
                # The other statement names users, and is for those who may list the pods.
                rule(GROUP, "gpustatements", "get list watch", STATEMENT_NAME),
            ],
        ),
        role(
            GRANTER,
            [
                rule(GROUP, "gpugrants", "get list watch create update patch delete"),
                rule(GROUP, "gpuquotapolicies", "get list watch"),
            ],
        ),
        *_public_info(reader_groups),
    ]


def subject_manifest(subject: BoundSubject) -> Json:
    where = {"namespace": subject.namespace} if subject.namespace else {"apiGroup": RBAC_GROUP}
    return {"kind": subject.kind, "name": subject.name, **where}


def _public_info(groups: Sequence[str]) -> list[Json]:
    """The right to see whether budgets are enforced. These objects say nothing of any team."""
    guards = "validatingadmissionpolicies validatingadmissionpolicybindings"
    rules = [
        rule("admissionregistration.k8s.io", guards, "get", *guard_names(coverage=True)),
        rule("coordination.k8s.io", "leases", "list", LEASE_NAME),
    ]
    public, binding = granted(role(PUBLIC_INFO, rules), home="")
    public["metadata"]["labels"] = {f"{RBAC_GROUP}/aggregate-to-view": "true"}  # for a cluster's viewers
    del binding["subjects"]
    named = {"subjects": [subject_manifest(BoundSubject("Group", each)) for each in groups]} if groups else {}
    # The first is there even with no group: `kubectl apply` prunes nothing, and it once bound every user.
    # The operator fills in the second.
    return [public, binding | named, binding | {"metadata": {"name": PUBLIC_INFO_FOR_TEAMS}}]
