"""Kinds that only one reconciler watches, and that no snapshot holds."""

from dataclasses import dataclass, replace

from gpuquota.cluster.kinds import MARK, Kind
from gpuquota.cluster.parse.fields import Raw, entries, parse_owners, section
from gpuquota.model import names
from gpuquota.model.meta import Meta, Owner
from gpuquota.model.records import Document
from gpuquota.policy.readers import PUBLIC_INFO_FOR_TEAMS, BoundSubject, lets_read_quotas


@dataclass(frozen=True, slots=True)
class StoredIndex(Document):
    owners: tuple[Owner, ...] = ()


@dataclass(frozen=True, slots=True)
class Binding(Document):
    subjects: tuple[BoundSubject, ...] = ()


def _parse_index(meta: Meta, raw: Raw) -> StoredIndex:
    return StoredIndex(meta, spec=section(raw, "spec"), owners=parse_owners(raw))


def _parse_binding(meta: Meta, raw: Raw) -> Binding:
    # A RoleBinding may leave out the namespace of its own accounts.
    subjects = (
        BoundSubject(
            kind, each["name"], (each.get("namespace") or meta.namespace) * (kind == "ServiceAccount")
        )
        for each in entries(raw, "subjects")
        if (kind := each["kind"])
    )
    return Binding(meta, subjects=tuple(subjects))


def _parse_team_binding(meta: Meta, raw: Raw) -> Binding | None:
    return _parse_binding(meta, raw) if lets_read_quotas(section(raw, "roleRef")["name"]) else None


SELECTOR_INDEX = Kind(
    "GPUSelectorIndex",
    "gpuselectorindexes",
    names.GROUP,
    "",
    _parse_index,
    versions=("v1alpha1",),
    optional=True,
    add_on=True,
)
TEAM_BINDING = replace(MARK, field="", parser=_parse_team_binding, field_selector="")
READERS_BINDING = Kind(
    "ClusterRoleBinding",
    "clusterrolebindings",
    MARK.group,
    "",
    _parse_binding,
    field_selector=f"metadata.name={PUBLIC_INFO_FOR_TEAMS}",
)
