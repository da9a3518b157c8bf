"""PriorityClasses and their twins.

A quota cannot see which nodes a pod may run on, but it can be scoped to the pod's PriorityClass. So a capped
model has a twin of each class, with the same value and preemption policy, and a quota scoped to those twins.
"""

from dataclasses import dataclass
from typing import NamedTuple

from gpuquota.model.meta import Meta

TWIN_PREFIX = "gpuquota."
# Kubernetes stores a quota with a longer name in its scopes, and then refuses every pod in the namespace.
LONGEST_SCOPE_VALUE = 63
PREEMPTS = "PreemptLowerPriority"


@dataclass(frozen=True, slots=True)
class PriorityClass:
    meta: Meta
    value: int = 0
    preemption: str = PREEMPTS
    is_default: bool = False
    is_twin: bool = False  # gpuquota made it
    arms_guard: bool = False  # the twin guard runs only while some twin has this mark


class Twin(NamedTuple):
    model: str
    original: str  # empty: it stands for having no class

    @property
    def name(self) -> str:
        return TWIN_PREFIX + ".".join(filter(None, self))


def twin_of(name: str) -> Twin | None:
    if not name.startswith(TWIN_PREFIX):
        return None
    model, _, original = name.removeprefix(TWIN_PREFIX).partition(".")
    return Twin(model, original)


def original_of(name: str) -> str:
    return twin.original if (twin := twin_of(name)) else name
