"""What the operator writes. Each write is conditional on what was read, and its answer goes to the cache."""

import re
from collections.abc import Mapping
from fractions import Fraction
from math import ceil
from typing import Any

from gpuquota.budget.lifted import lifting
from gpuquota.budget.status_limits import caps_among, liftable
from gpuquota.budget.warn_only import stored_annotation_names
from gpuquota.cluster.client import MERGE, ApiError, Client
from gpuquota.cluster.kinds import QUOTA
from gpuquota.cluster.store import Cache
from gpuquota.model.meta import Json
from gpuquota.model.names import ENFORCEMENT_LABEL, MODELS_LABEL, RECOUNT_KEY
from gpuquota.model.quantity import format_quantity
from gpuquota.model.records import Document, Quota, Scope
from gpuquota.model.snapshot import Record

MANAGER = "gpuquota"
_BYTES = re.compile(r"^(requests\.|limits\.)?(memory|ephemeral-storage|hugepages-[^/]+)$")
# managedFields are the guards' clock. Once they have been cleared, Kubernetes records no write until there is an entry.
_ENTRY = {"operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {}}}
_RESTARTED = {"managedFields": [{"manager": MANAGER, **_ENTRY}]}


def is_stale(error: ApiError) -> bool:
    """The object was not as it had been read."""
    return error.status in (404, 409)


async def reread(client: Client, cache: Cache, name: str, namespace: str = "") -> Any:
    """The record as it is now, or None."""
    before = cache.get(name, namespace)
    raw = await client.find(cache.kind.path(namespace, name))
    record = cache.kind.parse(raw) if raw else None
    if record:
        cache.learn(record)
    elif before:
        cache.forget(before)
    return record


async def write_quota(
    client: Client, cache: Cache, manifest: Json, old: Quota | None, scopes: tuple[Scope, ...]
) -> None:
    """Creates, or edits in place: deleting and recreating would open a gap.

    Not server-side apply, which would adopt a stranger's quota and leave keys that others added.
    """
    metadata = manifest["metadata"]
    namespace, name = metadata["namespace"], metadata["name"]
    if old is None:
        annotations = {key: text for key, text in metadata["annotations"].items() if text is not None}
        manifest = manifest | {"metadata": metadata | {"annotations": annotations}}
        await _write(client, cache, name, namespace, "POST", QUOTA.path(namespace), manifest)
        return
    # Keys that are lifted stay so, or each edit would open the gap that lifting closes.
    new = cache.kind.parse(manifest) if old.lifted else None
    kept = liftable(new, old.lifted) if isinstance(new, Quota) else frozenset()
    limits, note = lifting(
        manifest["spec"]["hard"], kept, caps_among(new, kept) if isinstance(new, Quota) else ()
    )
    hard = dict.fromkeys(old.hard) | limits
    if old.selector != scopes and RECOUNT_KEY not in old.hard:
        hard[RECOUNT_KEY] = "0"  # a new scope alone prompts no recount; the next write removes the key
    change = {
        "metadata": {
            **metadata,
            **({} if old.has_managed_fields else _RESTARTED),
            "resourceVersion": old.meta.version,
            "labels": {ENFORCEMENT_LABEL: None, MODELS_LABEL: None} | metadata["labels"],
            "annotations": dict.fromkeys(stored_annotation_names(old)) | metadata["annotations"] | note,
        },
        "spec": {"hard": hard, "scopeSelector": manifest["spec"].get("scopeSelector")},
    }
    await _patch_quota(client, cache, old, change)


async def write_lifted_keys(client: Client, cache: Cache, old: Quota, keys: frozenset[str]) -> None:
    hard, note = lifting(old.hard, keys, caps_among(old, keys))
    change = {"metadata": {"resourceVersion": old.meta.version, "annotations": note}, "spec": {"hard": hard}}
    await _patch_quota(client, cache, old, change)


async def prompt_recount(client: Client, cache: Cache, old: Quota) -> None:
    """Kubernetes recounts at any change of spec.hard."""
    hard = {RECOUNT_KEY: None if RECOUNT_KEY in old.hard else "0"}
    await _patch_quota(client, cache, old, {"metadata": {"uid": old.meta.uid}, "spec": {"hard": hard}})


async def write_quota_status(
    client: Client,
    cache: Cache,
    old: Quota,
    hard: Mapping[str, Fraction | None],
    used: Mapping[str, Fraction | None],
) -> None:
    """Changes only the keys that are given. None removes one."""
    status = {
        part: {key: None if count is None else _quantity(key, count) for key, count in counts.items()}
        for part, counts in {"hard": hard, "used": used}.items()
        if counts
    }
    change = {"metadata": {"resourceVersion": old.meta.version}, "status": status}
    await _patch_quota(client, cache, old, change, "/status")


def _quantity(key: str, count: Fraction) -> str:
    """In a unit that makes the API server store 17Gi and 250m, as Kubernetes' own count would."""
    if _BYTES.search(key) and count and count % 1024 == 0 and count < 2**63:
        return f"{count // 1024}Ki"
    return format_quantity(count) if count.denominator == 1 else f"{ceil(count * 10**9)}n"


async def write_reports(client: Client, cache: Cache, old: Quota, reports: Mapping[str, str | None]) -> None:
    """None is worked out from status.used, so a charge in between need not make the write fail."""
    await _patch_quota(client, cache, old, {"metadata": {"uid": old.meta.uid, "annotations": reports}})


async def write_status(client: Client, cache: Cache, old: Document, status: Mapping[str, Any]) -> None:
    change = [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": old.meta.version},
        {"op": "add", "path": "/status", "value": status},
    ]
    path = cache.kind.path(name=old.meta.name) + "/status"
    await _write(client, cache, old.meta.name, "", "PATCH", path, change, "application/json-patch+json")


async def create(client: Client, cache: Cache, manifest: Json) -> None:
    await _write(client, cache, manifest["metadata"]["name"], "", "POST", cache.kind.path(), manifest)


async def delete(client: Client, cache: Cache, old: Record) -> None:
    meta = old.meta
    options = {"preconditions": {"uid": meta.uid, "resourceVersion": meta.version}}
    try:
        await client.write("DELETE", cache.kind.path(meta.namespace, meta.name), options)
    except ApiError as error:
        if error.status != 404:
            raise
    cache.forget(old)


async def _patch_quota(client: Client, cache: Cache, old: Quota, change: Json, subresource: str = "") -> None:
    name, namespace = old.meta.name, old.meta.namespace
    path = QUOTA.path(namespace, name) + subresource
    await _write(client, cache, name, namespace, "PATCH", path, change, MERGE)


async def _write(
    client: Client,
    cache: Cache,
    name: str,
    namespace: str,
    method: str,
    path: str,
    body: object,
    content_type: str = "application/json",
) -> None:
    try:
        stored = cache.kind.parse(await client.write(method, path, body, content_type, fieldManager=MANAGER))
    except ApiError as error:
        if is_stale(error):
            await reread(client, cache, name, namespace)
        raise
    if stored:
        cache.learn(stored)
