"""Gives each namespace a copy of its own hours, since a tenant cannot read the ledger."""

import logging
import math
from collections.abc import Iterable

from gpuquota.cluster import kinds
from gpuquota.cluster.client import MERGE, ApiError
from gpuquota.controller.state import LeaderState
from gpuquota.ledger.book import Book
from gpuquota.ledger.stored import statement_objects
from gpuquota.ledger.stored_series import size_of
from gpuquota.model.meta import Json
from gpuquota.model.records import Namespace

log = logging.getLogger(__name__)

_SETTLING = 2  # for the ledger to have got as far as a change
_SHORTEST_REST, _RETRY = 5, 60
_BYTES_A_SECOND = 20_000  # for one namespace; etcd keeps every version for some minutes


class Statements:
    def __init__(self, leader: LeaderState, book: Book) -> None:
        self._leader, self._book = leader, book
        self._due: dict[str, float] = {}  # by namespace: when
        # After a new leader or policy. These wait until no tenant's change is due, in order of when they can go.
        self._stale: dict[str, float] = {}
        self._rests_until: dict[str, float] = {}
        self._existing: dict[str, set[str]] = {}  # by namespace: the statements that are known to be there
        self._problem = ""

    def changed(self, namespace: str, moment: float) -> None:
        due = max(moment + _SETTLING, self._rests_until.get(namespace, 0))
        self._due[namespace] = min(due, self._due.get(namespace, due))

    def refresh(self, namespaces: Iterable[str]) -> None:
        due = self._leader.server_now() + _SETTLING
        for name in namespaces:
            self._stale.pop(name, None)
            self._stale[name] = due

    def namespace_changed(self, old: Namespace | None, new: Namespace | None) -> None:
        if new and (old is None or old.meta.uid != new.meta.uid) and self._book.knows(new.meta.name):
            self.changed(new.meta.name, self._leader.server_now())

    def due_at(self, stale_from: float) -> float:
        stale = max(next(iter(self._stale.values()), math.inf), stale_from)
        return min([stale, *self._due.values()])

    @property
    def only_stale_ones_wait(self) -> bool:
        """Those come to an end, whereas tenants' changes may not."""
        return bool(self._stale) and not self._due

    async def write_one(self, through: int) -> int:
        """One namespace's. Returns how many objects it has."""
        now = self._leader.server_now()
        name = min(self._due, key=self._due.__getitem__, default="")
        if not name or self._due[name] > now:
            name = next(iter(self._stale), "")
        self._due.pop(name, None)
        self._stale.pop(name, None)
        if self._leader.store[kinds.NAMESPACE].problem:  # the name may be another team's by now
            self.changed(name, now)
            return 0
        namespace: Namespace | None = self._leader.store[kinds.NAMESPACE].get(name)
        if namespace is None or namespace.meta.deleted_at is not None:
            self._rests_until.pop(name, None)
            self._existing.pop(name, None)
            return 0
        page = self._book.statement(name, through)
        statements, existing = statement_objects(name, page), self._existing.setdefault(name, set())
        self._rests_until[name] = now + max(_SHORTEST_REST, size_of(statements) / _BYTES_A_SECOND)
        coming = [at for series in page.accounts.values() for at in series.changes if at > page.through]
        if coming:
            self.changed(name, min(coming))
        try:
            for statement in statements:
                await self._send(statement, existing)
            self._problem = ""
        except ApiError as error:
            if error.status == 409 or (error.status == 404 and statement["metadata"]["name"] in existing):
                self._due[name] = now  # the other way, in its turn
            else:
                self.changed(name, now + _RETRY)
                if not self._problem:
                    log.warning("cannot write a statement of hours: %s", error, extra={"namespace": name})
                self._problem = str(error)
            existing.clear()
        return len(statements)

    async def _send(self, statement: Json, existing: set[str]) -> None:
        namespace, name = statement["metadata"]["namespace"], statement["metadata"]["name"]
        client, path = self._leader.client, kinds.STATEMENT.path(namespace, name)
        if name not in existing and await client.find(path) is None:
            await client.write("POST", kinds.STATEMENT.path(namespace), statement)
        else:
            await client.write("PATCH", path, statement, MERGE)
        existing.add(name)
