"""What the ledger's writer says in the Lease. That is renewed anyway, so steady use needs no other write."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from gpuquota.ledger.page import Confirmation
from gpuquota.ledger.stored import CONFIRMED_ANNOTATION
from gpuquota.model.meta import Json


@dataclass
class Heartbeat:
    found: Confirmation | None = None  # as last read, from whichever leader
    current: Callable[[], Confirmation | None] = lambda: None
    namespace: str | None = None  # of the Lease
    has_news: asyncio.Event = field(default_factory=asyncio.Event)  # the next renewal must not wait

    def exchange(self, lease: Json, is_leading: bool) -> None:
        """Reads a Lease that is about to be renewed, and adds to it. A new leader leaves the last one's word."""
        annotations = lease["metadata"].setdefault("annotations", {})
        if is_leading and (word := self.current()):
            annotations[CONFIRMED_ANNOTATION] = str(word)
        self.found = Confirmation.parse(annotations.get(CONFIRMED_ANNOTATION, ""))
