"""Stores the ledger.

Each write holds the whole open page and names the version that it replaces. So a write can be repeated, and of
two leaders only one extends a page; the other reads the ledger again, and meters from where that ends.
"""

import asyncio
import logging
import math
import secrets
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress

from prometheus_client.core import GaugeMetricFamily, Metric

from gpuquota.api.ledger import FORMAT
from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError
from gpuquota.cluster.ledger_pages import ledger_pages, stored_objects
from gpuquota.cluster.watch import CRD_MISSING, DISCOVERY_INTERVAL
from gpuquota.cluster.writes import is_stale
from gpuquota.controller.heartbeat import Heartbeat
from gpuquota.controller.reconcilers.metering import Metering
from gpuquota.controller.reconcilers.statements import Statements
from gpuquota.controller.state import LeaderState, subscribe
from gpuquota.controller.tasks import backoff, woken
from gpuquota.ledger.book import Book, oldest_kept
from gpuquota.ledger.page import Confirmation, Page
from gpuquota.ledger.series import DAY
from gpuquota.ledger.stored import PAGE_LABEL, PageReader, details_objects, ledger_objects, page_name
from gpuquota.ledger.stored_details import DETAILS_SUFFIX
from gpuquota.ledger.stored_series import size_of
from gpuquota.model.errors import GpuquotaError
from gpuquota.model.meta import Json
from gpuquota.model.records import Namespace

log = logging.getLogger(__name__)

PAUSE = 1.0  # after every write, of a page or a statement
_SHORT_PAUSE = 0.02  # between statements that a new leader or policy has made stale
CHECK_INTERVAL = 60.0  # for a page that was deleted or restored
_PAGE_REST, _BYTES_A_SECOND = 2.0, 50_000  # etcd keeps every version for some minutes
_LAST_WRITE_SECONDS = 2.0


class _Superseded(GpuquotaError):
    """The stored ledger has something that this leader has not read."""


class LedgerKeeper:
    def __init__(self, leader: LeaderState, heartbeat: Heartbeat) -> None:
        self._leader, self._heartbeat = leader, heartbeat
        self._writer: _Writer | None = None
        self._problem = ""

    def collect(self) -> Iterator[Metric]:
        word = self._writer and self._writer.confirmation()
        is_idle = word is None and not self._leader.policies
        yield GaugeMetricFamily(
            "gpuquota_ledger_lag_seconds",
            "How far the stored ledger is behind; +Inf while it cannot be read, or has never been written.",
            max(self._leader.server_now() - word.through, 0) if word else 0 if is_idle else math.inf,
        )

    async def run(self) -> None:
        while True:
            try:
                with ExitStack() as cleanup:
                    self._writer = _Writer(self._leader, self._heartbeat)
                    cleanup.callback(setattr, self, "_writer", None)
                    await self._writer.start(cleanup)
                    self._problem = ""
                    await self._writer.run()
            except _Superseded as error:
                log.warning("reading the ledger again: %s", error)
                await asyncio.sleep(PAUSE)
            except ApiError as error:
                problem = CRD_MISSING if error.status == 404 else str(error)
                if problem != self._problem:
                    log.warning("no hours are metered, because gpuledgers cannot be read: %s", problem)
                self._problem = problem
                await asyncio.sleep(DISCOVERY_INTERVAL)


class _Writer:
    """From one reading of the ledger to the next."""

    def __init__(self, leader: LeaderState, heartbeat: Heartbeat) -> None:
        self._leader, self._heartbeat = leader, heartbeat
        self._name = f"{leader.identity}/{secrets.token_hex(4)}"
        self._reader = PageReader()
        self._ends: dict[str, int] = {}  # of the pages before the open one
        self._outbox: deque[Json] = deque()
        self._garbage: list[str] = []
        self._details: dict[str, list[str]] = {}  # by page: the objects that were last posted for it
        self._wake = asyncio.Event()
        self._confirmed: Confirmation | None = None
        self._must_write = False
        self._resting_until = self._checked_at = 0.0
        self._failures = 0

    async def start(self, cleanup: ExitStack) -> None:
        leader, now = self._leader, int(self._leader.server_now())
        created = (int(state.document.meta.created or now) for state in leader.policies.values())
        self._book = book = Book(leader.hours, now, min(created, default=now), self._created)
        async for page in ledger_pages(leader.client, self._reader):
            book.read(page)
            self._ends[page.name] = page.through
            await asyncio.sleep(0)
        for problem in self._reader.problems:
            log.warning("passed over a page of the ledger: %s", problem)
        since = book.start(self._heartbeat.found)
        self._inherited = (book.open.name, book.open.sequence)
        self._checked_at = leader.server_now()
        self._statements = Statements(leader, book)
        self._metering = Metering(leader, book, since)
        book.on_change = self._changed
        await self._metering.start(cleanup)
        self._statements.refresh(book.namespaces())
        subscribe(leader.store[kinds.NAMESPACE].listeners, self._namespace_changed, cleanup)  # type: ignore[misc]
        subscribe(leader.on_coverage, lambda _: self._wake.set(), cleanup)
        self._heartbeat.current, leader.hours.known = self.confirmation, True
        cleanup.callback(setattr, self._heartbeat, "current", lambda: None)
        cleanup.callback(setattr, leader.hours, "known", False)
        for state in leader.policies.values():
            for namespace in state.members:
                leader.hours.changed(state.document.meta.name, namespace)

    def _created(self, name: str) -> int:
        namespace: Namespace | None = self._leader.store[kinds.NAMESPACE].get(name)
        return int(namespace.meta.created or 0) if namespace else 0

    def _changed(self, namespace: str | None, stale: Iterable[str]) -> None:
        self._statements.refresh(stale)
        # A leader may start before its pods are listed. It is blind until they all are.
        if namespace and (self._metering.is_catching_up or self._metering.is_blind):
            self._statements.refresh([namespace])
        elif namespace:
            self._statements.changed(namespace, self._leader.server_now())
        self._wake.set()

    def _namespace_changed(self, old: Namespace | None, new: Namespace | None) -> None:
        self._statements.namespace_changed(old, new)
        self._wake.set()

    def confirmation(self) -> Confirmation | None:
        """How far the page, as it is stored, is known to be true."""
        if self._confirmed and not self._outbox and not self._must_write:
            through = min([self._metering.settled(), *self._book.unwritten[:1]])
            self._confirmed = self._confirmed._replace(through=max(through, self._book.open.through))
        return self._confirmed

    async def run(self) -> None:
        try:
            while True:
                await self._take_turn()
        except asyncio.CancelledError:
            # A leader that is stopped still holds its Lease. One that has lost it is refused by its client.
            with suppress(GpuquotaError, TimeoutError):
                async with asyncio.timeout(_LAST_WRITE_SECONDS):
                    await self._flush()
            raise

    @property
    def _has_begun(self) -> bool:
        return bool(self._book.is_stored or self._leader.policies or self._book.open.accounts)

    async def _flush(self) -> None:
        while self._outbox:
            await self._send()
        if self._has_begun:
            self._post(self._metering.settled(late=0))
        while self._outbox:
            await self._send()

    async def _take_turn(self) -> None:
        try:
            pause, self._failures = await self._do_what_is_due(), 0
        except ApiError as error:
            self._failures += 1
            pause = max(PAUSE, backoff(self._failures + 2))
            if self._failures == 3:
                log.warning("cannot write the ledger: %s; metering goes on in memory", error)
        await asyncio.sleep(pause)

    async def _do_what_is_due(self) -> float:
        """Makes one write at most, and says how long to pause."""
        now, metering, statements = self._leader.server_now(), self._metering, self._statements
        page_at, check_at = self._page_due_at(), self._checked_at + CHECK_INTERVAL
        is_busy = metering.is_behind or self._leader.has_backlog()
        statement_at = math.inf if metering.is_blind else statements.due_at(now + PAUSE * is_busy)
        if page_at <= now and not self._outbox:
            self._post(metering.settled())
        if self._outbox or self._garbage:
            await (self._send() if self._outbox else self._delete())
            return PAUSE
        if check_at <= now:
            await self._check()
        elif statement_at > now:
            await woken(self._wake, min(page_at, statement_at, check_at) - now + 0.01)
        else:
            pause = _SHORT_PAUSE if statements.only_stale_ones_wait else PAUSE
            return pause * await statements.write_one(metering.settled())
        return 0

    def _page_due_at(self) -> float:
        book, metering = self._book, self._metering
        if not self._has_begun:
            return math.inf
        if self._must_write or self._confirmed is None:
            return self._resting_until
        # Once a day too, so that a backup or a dump of steady use is no older than that.
        moment = min([(book.open.through // DAY + 1) * DAY, *book.unwritten[:1]])
        if metering.is_blind and moment > metering.settled():
            return math.inf
        delay = 0 if metering.is_blind else metering.now() - metering.settled()
        return max(moment + delay, self._resting_until)

    def _post(self, through: int) -> None:
        """Puts the open page in the outbox. What is there is sent, unchanged, until it is stored."""
        self.confirmation()
        book = self._book
        book.details_are_due |= self._must_write
        self._must_write = False
        book.advance(through)
        if book.is_full:
            self._post_page(last := book.seal())
            self._ends[last.name] = last.through
            book.details_are_due = True
            book.advance(through)
        self._post_page(book.open)
        # Time for each object, for the one that it replaces, and for a statement.
        self._resting_until = self._leader.server_now() + max(
            _PAGE_REST * len(self._outbox), size_of(list(self._outbox)) / _BYTES_A_SECOND
        )

    def _post_page(self, page: Page) -> None:
        # A page that this version cannot read keeps its name, and is never written over.
        while page.sequence == 1 and page.name in self._reader.versions:
            page.name += "x"
        page.writer = self._name
        if self._book.details_are_due:
            details, self._book.details_are_due = details_objects(page), False
            self._details[page.name] = [each["metadata"]["name"] for each in details]
            self._outbox += details
        self._outbox += ledger_objects(page)

    async def _send(self) -> None:
        client, versions = self._leader.client, self._reader.versions
        metadata, spec = self._outbox[0]["metadata"], self._outbox[0]["spec"]
        name = metadata["name"]
        try:
            if name in versions:
                body = self._outbox[0] | {"metadata": metadata | {"resourceVersion": versions[name]}}
                stored = await client.write("PUT", kinds.LEDGER.path(name=name), body)
            else:
                stored = await client.write("POST", kinds.LEDGER.path(), self._outbox[0])
        except ApiError as error:
            if not is_stale(error) or not await self._reread(name):
                raise
            return
        versions[name] = stored["metadata"]["resourceVersion"]
        self._outbox.popleft()
        if "continues" in spec:
            self._reader.continuations.setdefault(spec["continues"], []).append(name)
        else:
            self._stored(name, spec)

    async def _reread(self, name: str) -> bool:
        """After a conflict. True if the write can now be tried again."""
        found = await self._leader.client.find(kinds.LEDGER.path(name=name))
        if found is None:
            return self._reader.versions.pop(name, None) is not None
        spec = found.get("spec", {})
        # Its own write whose answer was lost, or an older copy from a backup: the page in memory has all of it.
        is_older = name == self._inherited[0] and 0 < spec.get("sequence", 0) <= self._inherited[1]
        if spec.get("format") != FORMAT or not (
            spec.get("writer") == self._name or is_older or "continues" in spec
        ):
            raise _Superseded(f"{spec.get('writer') or 'somebody else'} has written the page {name}")
        self._reader.versions[name] = found["metadata"]["resourceVersion"]
        return True

    def _stored(self, name: str, spec: Json) -> None:
        book, continuations = self._book, self._reader.continuations
        book.is_stored = True
        self._ends.pop(book.open.name, None)
        if not spec.get("sealed"):
            self._confirmed = Confirmation(name, spec["sequence"], book.open.through)
        for key, in_use in (
            (name, spec.get("continuedIn", [])),
            (name + DETAILS_SUFFIX, self._details[name]),
        ):
            self._garbage += [each for each in continuations.get(key, ()) if each not in in_use]
            continuations[key] = list(in_use)
        horizon = oldest_kept(book.open.through)
        for old in [each for each, end in self._ends.items() if end < horizon]:
            del self._ends[old]
            self._details.pop(old, None)
            self._garbage += [old, *continuations.pop(old, ())]
        # Also those whose page an earlier operator has deleted.
        for key in [
            each for each in continuations if each.endswith(DETAILS_SUFFIX) and each < page_name(horizon)
        ]:
            if key.removesuffix(DETAILS_SUFFIX) not in self._reader.versions.keys() - set(self._garbage):
                self._garbage += continuations.pop(key)

    async def _delete(self) -> None:
        name = self._garbage.pop(0)  # after a failure, the next leader finds it again
        if version := self._reader.versions.pop(name, None):
            options = {"preconditions": {"resourceVersion": version}}
            await self._leader.client.write("DELETE", kinds.LEDGER.path(name=name), options)

    async def _check(self) -> None:
        self._checked_at, versions = self._leader.server_now(), self._reader.versions
        objects = stored_objects(self._leader.client, f"{PAGE_LABEL}=open")
        found = {each.meta.name: each.meta.version async for each in objects}
        if new := found.keys() - versions.keys():
            await self._flush()
            raise _Superseded(f"the page {min(new)} has appeared")
        name = self._book.open.name
        self._must_write |= found.get(name) != versions.get(name)
