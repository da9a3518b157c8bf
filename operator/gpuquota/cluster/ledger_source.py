"""The ledger as a report needs it: from a cluster, as far as the user's rights reach, or from a dump."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError, Client
from gpuquota.cluster.ledger_pages import ledger_pages
from gpuquota.cluster.live import list_kind
from gpuquota.cluster.parse.fields import Raw, section
from gpuquota.ledger.page import Confirmation, Page, accounts_ended, combined
from gpuquota.ledger.stored import (
    CONFIRMED_ANNOTATION,
    LABELS_STATEMENT_NAME,
    STATEMENT_NAME,
    NeedsDetails,
    PageReader,
    every_page,
)
from gpuquota.model.errors import GpuquotaError
from gpuquota.model.meta import Meta, format_time
from gpuquota.model.names import LEASE_NAME
from gpuquota.model.records import Document
from gpuquota.model.snapshot import Snapshot


def _parse_lease(meta: Meta, raw: Raw) -> Document | None:
    word = section(raw, "metadata", "annotations").get(CONFIRMED_ANNOTATION)
    return Document(meta, spec={"word": str(word)}) if meta.name == LEASE_NAME and word else None


LEASE = kinds.Kind(
    "Lease",
    "leases",
    "coordination.k8s.io",
    "leases",
    _parse_lease,
    True,
    field_selector=f"metadata.name={LEASE_NAME}",
)
DUMPED_KINDS = (kinds.LEDGER, kinds.STATEMENT, LEASE)


@dataclass
class FoundLedger:
    whole: Page | None
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    namespace: str | None = None  # if it is from that one's statement


async def read_ledger(client: Client, needs_details: NeedsDetails = every_page) -> FoundLedger:
    # The Lease first: its word on a page that has been written again since is of no use, but does no harm.
    words, reader = await _read_words(client), PageReader(needs_details)
    try:
        pages = [page async for page in ledger_pages(client, reader)]
    except ApiError as error:
        if error.status != 404:
            raise
        raise GpuquotaError(
            "this cluster has no ledger, because its CRD is not installed; upgrade gpuquota"
        ) from None
    return _from_pages(pages, words, reader)


async def read_statement(client: Client, namespace: str, by_label: bool = True) -> FoundLedger:
    try:
        raw = await client.find(kinds.STATEMENT.path(namespace, STATEMENT_NAME))
    except ApiError as error:
        if error.status != 403:
            raise
        raise GpuquotaError(
            f"no right to list gpuledgers, nor to get gpustatements in {namespace}. Pass -n for your own namespace."
        ) from None
    document = kinds.STATEMENT.parse(raw) if raw else None
    if not isinstance(document, Document):
        note = f"{namespace} has no statement of hours. The operator writes one once it has held a GPU."
        return FoundLedger(None, notes=[note])
    labels = await _read_labels(client, namespace) if by_label else None
    return _from_statement(document, labels, await _read_words(client))


async def _read_labels(client: Client, namespace: str) -> Document | None:
    try:
        raw = await client.find(kinds.STATEMENT.path(namespace, LABELS_STATEMENT_NAME))
    except ApiError as error:
        if error.status != 403:
            raise
        raise GpuquotaError(
            f"no right to see who held GPUs in {namespace}, which takes the role view there. "
            "Group by namespace, policy or model."
        ) from None
    document = kinds.STATEMENT.parse(raw) if raw else None
    return document if isinstance(document, Document) else None


def dumped_ledger(snapshot: Snapshot, needs_details: NeedsDetails = every_page) -> FoundLedger:
    words, reader = _words(snapshot.leases), PageReader(needs_details)
    hours = [each for each in snapshot.statements if each.meta.name != LABELS_STATEMENT_NAME]
    if not snapshot.ledger and len(hours) == 1:
        beside = (each for each in snapshot.statements if each.meta.namespace == hours[0].meta.namespace)
        return _from_statement(hours[0], next((each for each in beside if each not in hours), None), words)
    if not snapshot.ledger:
        raise GpuquotaError(
            "the input holds no ledger; save one with `kubectl get gpuledgers -o yaml`, "
            "or one namespace's hours with `kubectl get gpustatements -o yaml`"
        )
    # Of two dumps of one page, the later.
    ordered = sorted(snapshot.ledger, key=lambda each: (each.meta.name, str(each.spec.get("through"))))
    pages = [
        page for each in {each.meta.name: each for each in ordered}.values() if (page := reader.read(each))
    ]
    reader.finish()
    return _from_pages(pages, words, reader)


async def _read_words(client: Client) -> list[Confirmation]:
    try:
        leases = (await list_kind(client, LEASE, LEASE.path())).records
    except ApiError as error:
        if error.status != 403:
            raise
        return []
    return _words(each for each in leases if isinstance(each, Document))


def _words(leases: Iterable[Document]) -> list[Confirmation]:
    return [word for each in leases if (word := Confirmation.parse(each.spec["word"]))]


def _from_pages(pages: list[Page], words: list[Confirmation], reader: PageReader) -> FoundLedger:
    for word in words:
        pages = [page.confirmed(word) for page in pages]
    empty = "The ledger is empty. The operator begins it once there is a policy, or a GPU is held."
    return FoundLedger(combined(pages), reader.problems, [] if pages or reader.problems else [empty])


def _from_statement(document: Document, labels: Document | None, words: list[Confirmation]) -> FoundLedger:
    """A statement is written when its hours change, so its levels hold for as long as the ledger goes."""
    reader = PageReader()
    if (page := reader.read(document)) is None:
        return FoundLedger(None, reader.problems, namespace=document.meta.namespace)
    if labels and (labelled := reader.read(labels)):
        # An earlier operator may have written only the hours since.
        is_current = labelled.through >= page.through
        page.details = labelled.details if is_current else accounts_ended(labelled.details, labelled.through)
    through = max([page.through, *(word.through for word in words)])
    note = (
        f"From the statement of {document.meta.namespace}, a copy of the ledger made at {format_time(page.through)}. "
        "In a busy cluster, later changes take some minutes to reach it."
    )
    return FoundLedger(
        combined([replace(page, through=through)]), reader.problems, [note], document.meta.namespace
    )
