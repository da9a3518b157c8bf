"""Who can set the label that names a pod's user: anyone who can create a pod in the namespace."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpuquota.model.records import Document

# By API group. Whoever creates or edits one of these chooses the labels of new pods.
POD_MAKERS: Mapping[str, Collection[str]] = {
    "": ("pods", "replicationcontrollers"),
    "apps": ("deployments", "replicasets", "statefulsets", "daemonsets"),
    "batch": ("jobs", "cronjobs"),
}
_BUILT_IN = ("cluster-admin", "admin", "edit")
# Every pod has the first unless it names another, and Kubeflow gives its notebooks the second.
_ACCOUNTS_OF_USERS = ("default", "default-editor")


class RoleSubject(NamedTuple):
    kind: str
    name: str


@dataclass(frozen=True, slots=True)
class AccessRole(Document):
    """A Role or a ClusterRole."""

    makes_pods: bool = False


@dataclass(frozen=True, slots=True)
class AccessBinding(Document):
    """A RoleBinding."""

    role: tuple[str, str] = ("", "")  # kind and name
    subjects: tuple[RoleSubject, ...] = ()


def label_setters(access: Collection[Document]) -> Iterator[tuple[AccessBinding, list[RoleSubject]]]:
    """The bindings that let people create pods. Any other service account is taken to be a hub's or a pipeline's."""
    roles = {
        (each.meta.kind, each.meta.name, each.meta.namespace * (each.meta.kind == "Role")): each.makes_pods
        for each in access
        if isinstance(each, AccessRole)
    }
    for binding in access:
        if not isinstance(binding, AccessBinding):
            continue
        kind, name = binding.role
        is_built_in = kind == "ClusterRole" and name in _BUILT_IN
        people = [
            each
            for each in binding.subjects
            if each.kind != "ServiceAccount" or each.name in _ACCOUNTS_OF_USERS
        ]
        if people and roles.get((kind, name, binding.meta.namespace * (kind == "Role")), is_built_in):
            yield binding, people
