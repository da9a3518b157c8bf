"""The guards and the operator's Lease, read by name, which a team may do: see policy/readers.py."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError, Client
from gpuquota.model.meta import Json, parse_time
from gpuquota.model.names import LEASE_NAME, SYSTEM_NAMESPACE
from gpuquota.model.records import Document

_LEASES = "/apis/coordination.k8s.io/v1/leases"
_MOST_SKEW = 300.0
_LONGEST_WAIT = 5.0


@dataclass(frozen=True, slots=True)
class Liveness:
    running: bool | None  # None: the Lease cannot be read
    renewed: float | None = None


async def read_guards(client: Client, names: Iterable[str]) -> tuple[Document, ...] | None:
    """Those that exist, with their bindings. None if the user may not read them."""
    wanted = [(kind, name) for name in names for kind in (kinds.GUARD, kinds.GUARD_BINDING)]
    found = await asyncio.gather(
        *(client.find(kind.path(name=name)) for kind, name in wanted), return_exceptions=True
    )
    records = []
    for (kind, _), raw in zip(wanted, found, strict=True):
        if isinstance(raw, ApiError) and raw.status == 403:
            return None
        if isinstance(raw, BaseException):
            raise raw
        records.append(kind.parse(raw) if raw else None)
    return tuple(each for each in records if isinstance(each, Document))


async def read_liveness(client: Client, now: float) -> Liveness:
    try:
        lease = await _lease(client)
        renewed, duration = parse_time(lease.get("renewTime")), lease.get("leaseDurationSeconds") or 0
        if renewed is None or not lease.get("holderIdentity"):
            return Liveness(False, renewed)
        if not duration < now - renewed < _MOST_SKEW:
            return Liveness(now - renewed <= duration, renewed)
        # This machine's clock may be ahead. A leader renews seven times in each duration.
        await asyncio.sleep(min(duration / 5, _LONGEST_WAIT))
        return Liveness(await _lease(client) != lease, renewed)
    except ApiError as error:
        if error.status != 403:
            raise
        return Liveness(None)


async def _lease(client: Client) -> Json:
    """Its spec. The operator may be installed in any namespace."""
    leases = (await client.get(_LEASES, fieldSelector=f"metadata.name={LEASE_NAME}"))["items"] or ()
    ranked = sorted(
        leases,
        key=lambda each: (
            each["metadata"]["namespace"] == SYSTEM_NAMESPACE,
            each["spec"].get("renewTime") or "",
        ),
    )
    return dict(ranked[-1]["spec"]) if ranked else {}
