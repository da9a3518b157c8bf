"""Reading the ledger from a cluster. No cache holds it: it is large, and only its last page changes."""

from collections.abc import AsyncIterator

import msgspec

from gpuquota.cluster.client import Client
from gpuquota.cluster.kinds import LEDGER
from gpuquota.ledger.page import Page
from gpuquota.ledger.stored import PageReader
from gpuquota.model.records import Document

_OBJECTS_AT_ONCE = "4"


async def stored_objects(client: Client, labels: str = "") -> AsyncIterator[Document]:
    async for items, _ in client.pages(LEDGER.path(), limit=_OBJECTS_AT_ONCE, labelSelector=labels):
        for item in items:
            document = LEDGER.parse(msgspec.json.decode(item))
            assert isinstance(document, Document)
            yield document


async def ledger_pages(client: Client, reader: PageReader) -> AsyncIterator[Page]:
    """Oldest first, because a page is named after its start."""
    async for document in stored_objects(client):
        if page := reader.read(document):
            yield page
    reader.finish()
