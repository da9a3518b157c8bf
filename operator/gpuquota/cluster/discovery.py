"""The custom kinds that a cluster serves. Unlike its CustomResourceDefinitions, any user may read this."""

import asyncio
from dataclasses import dataclass, replace

from gpuquota.cluster.client import ApiError, Client
from gpuquota.cluster.custom_workloads import any_kind
from gpuquota.cluster.kinds import Kind
from gpuquota.model import names
from gpuquota.model.meta import Json


@dataclass(frozen=True)
class CustomKinds:
    spellings: dict[Kind, frozenset[str]]  # as kubectl takes each
    unread: list[str]  # groups that did not answer


async def discover(client: Client) -> CustomKinds:
    groups = (await client.get("/apis")).get("groups") or []
    # The preferred version of a group comes first, and may lack some of its kinds.
    served = [
        (group["name"], each["version"])
        for group in groups
        if "." in group["name"] and not group["name"].endswith(".k8s.io") and group["name"] != names.GROUP
        for each in group["versions"]
    ]
    unread: list[str] = []

    async def resources(group: str, version: str) -> list[Json]:
        try:
            return (await client.get(f"/apis/{group}/{version}")).get("resources") or []
        except ApiError:
            unread.append(group)
            return []

    found: dict[tuple[str, str], tuple[Kind, frozenset[str]]] = {}
    listings = await asyncio.gather(*(resources(*each) for each in served))
    for (group, version), listing in zip(served, listings, strict=True):
        for each in listing:
            if "/" not in each["name"] and "list" in (each.get("verbs") or ()):
                kind = any_kind(f"{group}/{version}", each["kind"])
                kind = replace(kind, plural=each["name"], versions=(version,), namespaced=each["namespaced"])
                words = frozenset((kind.name.lower(), kind.plural, *(each.get("shortNames") or ())))
                found.setdefault((group, kind.name), (kind, words))
    return CustomKinds(dict(found.values()), sorted(set(unread)))
