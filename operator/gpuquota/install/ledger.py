"""The rights that the ledger needs, and that reading it needs."""

from gpuquota.install.rbac import RBAC_GROUP, granted, role, rule
from gpuquota.model.meta import Json
from gpuquota.model.names import GROUP

LEDGER_READER, STATEMENT_READER = "gpuquota-ledger-reader", "gpuquota-statement-reader"


def ledger_roles(home: str) -> list[Json]:
    writing = [
        # By server-side apply, for which the right to create can be held to one name.
        rule("apiextensions.k8s.io", "customresourcedefinitions", "get create patch", f"gpuledgers.{GROUP}"),
        rule(GROUP, "gpuledgers", "get list create update delete"),
        rule(GROUP, "gpustatements", "get create patch"),
    ]
    # Whoever may view a namespace may see its hours.
    statements = role(STATEMENT_READER, [rule(GROUP, "gpustatements", "get list watch")])
    statements["metadata"]["labels"] = {f"{RBAC_GROUP}/aggregate-to-view": "true"}
    return [
        *granted(role("gpuquota-ledger", writing), home),
        role(LEDGER_READER, [rule(GROUP, "gpuledgers", "get list watch")]),
        statements,
    ]
