"""What the operator writes. Each write is conditional on what was read, and its answer goes to the cache."""

import re
from collections.abc import Mapping, Set
from fractions import Fraction
from math import ceil
from typing import Any

from gpuquota.budget.lifted import lifting
from gpuquota.budget.status_limits import caps_among
from gpuquota.budget.warn_only import stored_annotation_names
from gpuquota.cluster.client import MERGE, ApiError, Client
from gpuquota.cluster.kinds import QUOTA
from gpuquota.cluster.store import Cache
from gpuquota.model.meta import Json
from gpuquota.model.names import (
    CARD_MEMORY_REPORT,
    CARD_PARTS_LABEL,
    ENFORCEMENT_LABEL,
    MODELS_LABEL,
    RECOUNT_KEY,
)
from gpuquota.model.quantity import format_quantity
from gpuquota.model.records import Document, Quota
from gpuquota.model.snapshot import Record

MANAGER = "gpuquota"
Reports = Mapping[str, str | None]  # annotations; None removes one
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
    client: Client,
    cache: Cache,
    manifest: Json,
    new: Quota,
    old: Quota | None,
    lifted: Set[str],
    reports: Reports,
) -> None:
    """Creates, or edits in place: deleting and recreating would open a gap. `new` is the manifest as read.

    Not server-side apply, which would adopt a stranger's quota and leave keys that others added.
    """
    metadata, spec = manifest["metadata"], manifest["spec"]
    hard, notes = lifting(spec["hard"], lifted, caps_among(new, lifted))
    annotations = {**metadata["annotations"], **notes, **reports}
    if old is None:
        annotations = {key: text for key, text in annotations.items() if text is not None}
        body = manifest | {"metadata": metadata | {"annotations": annotations}, "spec": spec | {"hard": hard}}
        await _write(
            client, cache, new.meta.name, new.meta.namespace, "POST", QUOTA.path(new.meta.namespace), body
        )
        return
    hard = dict.fromkeys(old.hard) | hard
    if old.selector != new.selector and RECOUNT_KEY not in old.hard:
        hard[RECOUNT_KEY] = "0"  # a new scope alone prompts no recount; the next write removes the key
    change = {
        "metadata": {
            **metadata,
            **({} if old.has_managed_fields else _RESTARTED),
            "resourceVersion": old.meta.version,
            "labels": {ENFORCEMENT_LABEL: None, MODELS_LABEL: None} | metadata["labels"],
            "annotations": dict.fromkeys(stored_annotation_names(old)) | annotations,
        },
        "spec": {"hard": hard, "scopeSelector": spec.get("scopeSelector")},
    }
    await _patch_quota(client, cache, old, change)


async def patch_quota(
    client: Client, cache: Cache, old: Quota, lifted: Set[str], counts: Reports, reports: Reports
) -> None:
    """Of one that is as its policy wants it. No guard reads `reports`, so a charge need not make those alone fail."""
    change: Json = {"metadata": {"uid": old.meta.uid, "annotations": {**counts, **reports}}}
    if CARD_MEMORY_REPORT in counts:
        change["metadata"]["labels"] = {CARD_PARTS_LABEL: "true"}
    if lifted != old.lifted:
        hard, notes = lifting(old.hard, lifted, caps_among(old, lifted))
        change["spec"] = {"hard": hard}
        change["metadata"]["annotations"] |= notes
    if counts or lifted != old.lifted:
        change["metadata"]["resourceVersion"] = old.meta.version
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


async def write_status(client: Client, cache: Cache, old: Document, status: Mapping[str, Any]) -> None:
    change = [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": old.meta.version},
        {"op": "add", "path": "/status", "value": status},
    ]
    name, namespace = old.meta.name, old.meta.namespace
    path = cache.kind.path(namespace, name) + "/status"
    await _write(client, cache, name, namespace, "PATCH", path, change, "application/json-patch+json")


async def create(client: Client, cache: Cache, manifest: Json) -> None:
    name, namespace = manifest["metadata"]["name"], manifest["metadata"].get("namespace", "")
    await _write(client, cache, name, namespace, "POST", cache.kind.path(namespace), manifest)


async def put(client: Client, cache: Cache, manifest: Json, old: Record | None) -> None:
    """Creates it, or replaces `old`."""
    name, namespace = manifest["metadata"]["name"], manifest["metadata"].get("namespace", "")
    if old:
        manifest = manifest | {"metadata": manifest["metadata"] | {"resourceVersion": old.meta.version}}
    path = cache.kind.path(namespace, name if old else "")
    await _write(client, cache, name, namespace, "PUT" if old else "POST", path, manifest)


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
