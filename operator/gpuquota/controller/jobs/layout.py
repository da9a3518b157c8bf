"""The side job that records LayoutMismatch. It does nothing while no pod waits for a MIG profile or a card."""

import asyncio

from gpuquota.audit.checks.layout import layout_mismatches
from gpuquota.cluster import kinds
from gpuquota.controller.jobs.context import Context
from gpuquota.controller.tasks import rest_after
from gpuquota.layout.waiting import asks_for_layout
from gpuquota.model.pods import Pod
from gpuquota.model.snapshot import Record

_SOURCE = "layout"


def _is_unschedulable(record: Record | None) -> bool:
    return isinstance(record, Pod) and bool(record.unschedulable) and asks_for_layout(record)


class LayoutJob:
    def __init__(self, context: Context, settle: float) -> None:
        self._context, self._settle = context, settle
        self._wake = asyncio.Event()
        self._waiting = {each.meta.uid for each in context.snapshot().pods if _is_unschedulable(each)}
        for kind in (kinds.POD, kinds.NODE, kinds.SLICE, kinds.CLAIM):
            context.listen(kind, self._on_change)

    async def run(self) -> None:
        while True:
            self._wake.clear()
            # Most pods wait only for a moment, and those are no finding.
            lasting = set(self._waiting)
            await asyncio.sleep(self._settle)
            start = self._context.clock.monotonic()
            await self._check(lasting)
            await asyncio.sleep(rest_after(self._context.clock.monotonic() - start))
            await self._wake.wait()

    async def _check(self, lasting: set[str]) -> None:
        context = self._context
        if not lasting & self._waiting:
            context.post_findings(_SOURCE, ())
            return
        snapshot, inventory, now = context.snapshot(), context.inventory, context.clock.now()
        if not {kinds.POD.name, kinds.NODE.name} <= snapshot.complete:
            self._wake.set()  # what was said last stands
            return
        findings = await asyncio.to_thread(lambda: list(layout_mismatches(snapshot, inventory, now)))
        context.post_findings(_SOURCE, (each for each in findings if each.about.uid in lasting))

    def _on_change(self, before: Record | None, after: Record | None) -> None:
        if self._waiting:
            self._wake.set()
        if before:
            self._waiting.discard(before.meta.uid)
        if after and _is_unschedulable(after):
            self._waiting.add(after.meta.uid)
            self._wake.set()
