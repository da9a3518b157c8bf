"""A snapshot of a live cluster, as far as the user's rights reach."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from gpuquota.cluster.client import ApiError, Client
from gpuquota.cluster.custom_workloads import DEFINITIONS, KUEUE_CONFIG_MAP, WELL_KNOWN, defined_kind
from gpuquota.cluster.kinds import NAMESPACE, Kind, Unreadable, build_snapshot
from gpuquota.cluster.parse.decode import decode
from gpuquota.model.kueue import KUEUE
from gpuquota.model.snapshot import Forbidden, Record, Snapshot
from gpuquota.model.wording import some

OnProgress = Callable[[str, int], None]  # a kind's plural, and how many more of it have been read

_KINDS_AT_ONCE = 16


@dataclass
class Listing:
    records: list[Record] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    version: str = ""

    @property
    def problems(self) -> list[str]:
        return [each.problem for each in self.unreadable]

    def add(self, found: Record | Unreadable | None) -> None:
        if isinstance(found, Unreadable):
            self.unreadable.append(found)
        elif found is not None:
            self.records.append(found)


async def list_kind(
    client: Client, kind: Kind, path: str, progress: OnProgress | None = None, labels: str = ""
) -> Listing:
    listing = Listing()
    async for items, listing.version in client.pages(
        path, fieldSelector=kind.field_selector, labelSelector=labels or kind.label_selector
    ):
        for item in items:
            listing.add(kind.read(decode(item)))
        if progress:
            progress(kind.plural, len(items))
    return listing


async def _custom_kinds(client: Client) -> list[Kind]:
    return [
        kind
        async for items, _ in client.pages(DEFINITIONS)
        for item in items
        if (kind := defined_kind(bytes(item)))
    ]


async def read_cluster(
    client: Client,
    kinds: Iterable[Kind],
    namespace: str | None = None,
    progress: OnProgress | None = None,
    custom: bool = False,
) -> Snapshot:
    """A kind that cannot be listed ends up in `unread`; a cluster that cannot be reached raises.

    `custom`: also every custom kind that could hold a quota or ask for GPUs.
    """
    kubernetes = await client.kubernetes_version()
    unread: dict[str, str] = {}
    forbidden: list[str] = []
    turns = asyncio.Semaphore(_KINDS_AT_ONCE)

    async def read(kind: Kind) -> Listing:
        try:
            if kind is NAMESPACE and namespace:
                raw = await client.find(kind.path(name=namespace))
                listing = Listing()
                listing.add(kind.read(raw) if raw else None)
                return listing
            version = await client.served_version(kind)
            return (
                await list_kind(client, kind, kind.path(namespace, "", version), progress)
                if version
                else Listing()
            )
        except ApiError as error:
            if error.status == 401:
                raise
            if kind.field != "custom":
                unread[kind.name] = (
                    Forbidden(f"no right to list {kind.plural}") if error.status == 403 else str(error)
                )
            elif error.status == 403:
                forbidden.append(kind.plural)
                complete.discard(kind.name)
            elif error.status != 404:
                # With its group, because a custom kind can be called Node or Job.
                unread[f"{kind.name}.{kind.group}"] = str(error)
            return Listing()

    wanted = list(dict.fromkeys(kinds))
    complete = {kind.name for kind in wanted}

    async def read_in_turn(kind: Kind) -> Listing:
        async with turns:
            return await read(kind)

    if custom:
        try:
            wanted += await _custom_kinds(client)
        except ApiError as error:
            wanted += WELL_KNOWN
            reason = "no right to list customresourcedefinitions" if error.status == 403 else error
            text = f"{reason}, so only well-known kinds were tried"
            unread["Other custom"] = Forbidden(text) if error.status == 403 else text
    listings = await asyncio.gather(*map(read_in_turn, wanted))
    if custom and any(
        kind.group == KUEUE and each.records for kind, each in zip(wanted, listings, strict=True)
    ):
        wanted.append(KUEUE_CONFIG_MAP)
        listings.append(await read(KUEUE_CONFIG_MAP))
    complete -= {kind.name for kind, each in zip(wanted, listings, strict=True) if each.unreadable}
    if forbidden:
        unread["Custom"] = Forbidden(f"no right to list {some(sorted(forbidden), 5)}")
    return build_snapshot(
        (
            (kind, record)
            for kind, listing in zip(wanted, listings, strict=True)
            for record in listing.records
        ),
        complete=frozenset(complete - unread.keys()),
        unread=dict(sorted(unread.items())),
        problems=tuple(problem for listing in listings for problem in listing.problems),
        kubernetes=kubernetes,
    )
