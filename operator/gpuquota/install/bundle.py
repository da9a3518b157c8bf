"""Everything that an install holds, in an order in which it can be applied."""

from collections.abc import Iterable, Sequence

from gpuquota.guards.policies import guards
from gpuquota.install.crds import crds, ledger_crd
from gpuquota.install.ledger import ledger_roles
from gpuquota.install.rbac import namespace, rbac
from gpuquota.install.teams import team_roles
from gpuquota.install.workload import IMAGE, workload
from gpuquota.model.meta import Json
from gpuquota.model.names import SYSTEM_NAMESPACE


def removable(objects: Iterable[Json]) -> list[Json]:
    """Whatever installs a CRD can delete it, and its objects with it. So the operator applies the ledger's."""
    ledger = ledger_crd()
    return [each for each in objects if each != ledger]


def rights(home: str = SYSTEM_NAMESPACE, reader_groups: Sequence[str] = ()) -> list[Json]:
    return [*rbac(home), *ledger_roles(home), *team_roles(reader_groups)]


def foundation(home: str = SYSTEM_NAMESPACE, reader_groups: Sequence[str] = ()) -> list[Json]:
    """All that an operator needs, wherever it runs."""
    # Any other namespace may be shared, so an install must not relabel it, nor a removal delete it.
    own = [namespace(home)] if home == SYSTEM_NAMESPACE else []
    return [*crds(), *own, *rights(home, reader_groups), *guards(home)]


def bundle(
    home: str = SYSTEM_NAMESPACE,
    image: str = IMAGE,
    flags: Sequence[str] = (),
    reader_groups: Sequence[str] = (),
) -> list[Json]:
    return removable([*foundation(home, reader_groups), *workload(home, image, flags)])
