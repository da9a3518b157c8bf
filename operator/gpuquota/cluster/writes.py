"""What the operator writes. Each write is conditional on what was read, and its answer goes to the cache."""

from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any

from gpuquota.budget.lifted import lifting
from gpuquota.budget.managed_fields import CLEARED, does_without, managed_fields_patch
from gpuquota.budget.status_limits import liftable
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
        await _write(client, cache, name, namespace, "POST", QUOTA.path(namespace), manifest)
        if does_without(metadata) and (created := cache.get(name, namespace)):
            with suppress(ApiError):  # a create always gets managedFields, and is only slower with them
                await _patch_quota(client, cache, created, {"metadata": CLEARED})
        return
    # Keys that are lifted stay so, or each edit would open the gap that lifting closes.
    new = cache.kind.parse(manifest) if old.lifted else None
    kept = liftable(new, old.lifted) if isinstance(new, Quota) else frozenset()
    limits, note = lifting(manifest["spec"]["hard"], kept)
    hard = dict.fromkeys(old.hard) | limits
    if old.selector != scopes and RECOUNT_KEY not in old.hard:
        hard[RECOUNT_KEY] = "0"  # a new scope alone prompts no recount; the next write removes the key
    change = {
        "metadata": {
            **metadata,
            **managed_fields_patch(metadata, old),
            "resourceVersion": old.meta.version,
            "labels": {ENFORCEMENT_LABEL: None, MODELS_LABEL: None} | metadata["labels"],
            "annotations": dict.fromkeys(stored_annotation_names(old)) | metadata["annotations"] | note,
        },
        "spec": {"hard": hard, "scopeSelector": manifest["spec"].get("scopeSelector")},
    }
    await _patch_quota(client, cache, old, change)


async def write_lifted_keys(client: Client, cache: Cache, old: Quota, keys: frozenset[str]) -> None:
    hard, note = lifting(old.hard, keys)
    change = {"metadata": {"resourceVersion": old.meta.version, "annotations": note}, "spec": {"hard": hard}}
    await _patch_quota(client, cache, old, change)


async def write_quota_status(
    client: Client, cache: Cache, old: Quota, hard: Mapping[str, Fraction], used: Mapping[str, Fraction]
) -> None:
    """Changes only the keys that are given."""
    parts = {"hard": hard, "used": used}
    status = {
        part: {key: format_quantity(count) for key, count in counts.items()}
        for part, counts in parts.items()
        if counts
    }
    change = {"metadata": {"resourceVersion": old.meta.version}, "status": status}
    await _patch_quota(client, cache, old, change, "/status")


async def write_reports(client: Client, cache: Cache, old: Quota, reports: Mapping[str, str | None]) -> None:
    """They limit nothing, so a charge in between need not make the write fail."""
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
