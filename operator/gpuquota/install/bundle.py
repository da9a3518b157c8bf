"""Everything that an install holds, in an order in which it can be applied."""

from collections.abc import Sequence

from gpuquota.guards.policies import guards
from gpuquota.install.crds import crds
from gpuquota.install.ledger import ledger_roles
from gpuquota.install.rbac import namespace, rbac
from gpuquota.install.teams import team_roles
from gpuquota.install.workload import IMAGE, workload
from gpuquota.model.meta import Json
from gpuquota.model.names import SYSTEM_NAMESPACE


def rights(home: str = SYSTEM_NAMESPACE) -> list[Json]:
    return [*rbac(home), *ledger_roles(home), *team_roles()]


def foundation(home: str = SYSTEM_NAMESPACE) -> list[Json]:
    """All that an operator needs, wherever it runs."""
    # Any other namespace may be shared, so an install must not relabel it, nor a removal delete it.
    own = [namespace(home)] if home == SYSTEM_NAMESPACE else []
    return [*crds(), *own, *rights(home), *guards(home)]


def bundle(home: str = SYSTEM_NAMESPACE, image: str = IMAGE, flags: Sequence[str] = ()) -> list[Json]:
    return [*foundation(home), *workload(home, image, flags)]
