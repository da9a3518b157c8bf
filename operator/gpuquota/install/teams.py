"""Roles for the people who use gpuquota. Nothing is bound to them until an administrator does so."""

from gpuquota.install.rbac import role, rule
from gpuquota.model.meta import Json

BUDGET_READER = "gpuquota-budget-reader"


def team_roles() -> list[Json]:
    """A managed quota carries its budget and weights, so a team needs no right outside its namespace."""
    return [role(BUDGET_READER, [rule("", "resourcequotas", "get list watch")])]
