"""Roles and their bindings, as far as they say who may create pods. What has the wrong shape gives no right."""

from gpuquota.cluster.parse.fields import Raw
from gpuquota.model.meta import Meta
from gpuquota.users.trust import POD_MAKERS, AccessBinding, AccessRole, RoleSubject


def _mappings(value: object) -> list[Raw]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _has(rule: Raw, field: str, *wanted: str) -> bool:
    listed = rule.get(field)
    return isinstance(listed, list) and any(each in listed for each in ("*", *wanted))


def _makes_pods(rule: Raw) -> bool:
    """An edit of a pod makes no new one, and the label of one that holds GPUs is fixed."""
    return any(
        _has(rule, "apiGroups", group)
        and _has(rule, "resources", plural)
        and _has(rule, "verbs", "create", *(() if plural == "pods" else ("update", "patch")))
        for group, plurals in POD_MAKERS.items()
        for plural in plurals
    )


def parse_role(meta: Meta, raw: Raw) -> AccessRole:
    return AccessRole(meta, makes_pods=any(map(_makes_pods, _mappings(raw.get("rules")))))


def parse_binding(meta: Meta, raw: Raw) -> AccessBinding | None:
    subjects = (
        RoleSubject(str(each.get("kind")), str(each.get("name"))) for each in _mappings(raw.get("subjects"))
    )
    for role in _mappings([raw.get("roleRef")]):
        return AccessBinding(
            meta, role=(str(role.get("kind")), str(role.get("name"))), subjects=tuple(subjects)
        )
    return None
