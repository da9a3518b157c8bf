"""Who may read the guards and the Lease, and so see whether a budget is enforced: whoever may read its quota.

Those objects are outside a team's namespace, so its own roles cannot reach them.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

PUBLIC_INFO = "gpuquota-public-info"
PUBLIC_INFO_FOR_TEAMS = f"{PUBLIC_INFO}-teams"
BUDGET_READER = "gpuquota-budget-reader"

# The API server goes through a ClusterRoleBinding's subjects for every request, and tenants write these.
MOST_READERS, MOST_OF_A_NAMESPACE = 2000, 100
_LONGEST_NAME = 256
# The built-in roles, and such as kubeflow-edit.
_ROLES = re.compile(rf"(.+-)?(view|edit|admin)|{BUDGET_READER}")


class BoundSubject(NamedTuple):
    kind: str
    name: str
    namespace: str = ""  # of a ServiceAccount


def lets_read_quotas(role: str) -> bool:
    return _ROLES.fullmatch(role) is not None


def readers(teams: Iterable[Iterable[BoundSubject]]) -> tuple[BoundSubject, ...]:
    """`teams` has each namespace's subjects. They take turns, groups first, so that none crowds out another."""
    turns = sorted(
        (turn, subject)
        for team in teams
        for turn, subject in enumerate(sorted(filter(_may_be_bound, set(team)))[:MOST_OF_A_NAMESPACE])
    )
    return tuple(sorted(list(dict.fromkeys(subject for _, subject in turns))[:MOST_READERS]))


def _may_be_bound(subject: BoundSubject) -> bool:
    """No tenant can make it bind system:authenticated or the like."""
    size = len(f"{subject.name}{subject.namespace}".encode(errors="replace"))
    return size <= _LONGEST_NAME and not subject.name.startswith("system:")
