"""The queues of Volcano, YuniKorn and KAI Scheduler that cap a namespace's pods."""

from collections.abc import Iterable, Iterator

from gpuquota.audit.tenant import Tenant
from gpuquota.model.custom import CustomObject
from gpuquota.model.schedulers import QueueName, Scheduler, SchedulerQueue

_DEFAULT_QUEUES = {Scheduler.VOLCANO: "default", Scheduler.KAI: "default-queue"}


class SchedulerQueues:
    def __init__(self, objects: Iterable[CustomObject] = ()) -> None:
        self._queues = {(each.scheduler, each.name): each for holder in objects for each in holder.queues}

    def of(self, tenant: Tenant) -> list[SchedulerQueue]:
        """Those that its pods are in, with their parents, and those on the namespace itself."""
        found = list(tenant.namespace.queues if tenant.namespace else ())
        by_namespace = {each.scheduler: each.parent for each in found}
        for named in sorted({pod.spec.queue for pod, _ in tenant.charged if pod.spec.queue}):
            found += self._chain(
                named.scheduler, _start(named, tenant.name, by_namespace.get(named.scheduler))
            )
        return list({id(each): each for each in found if each.caps}.values())

    def _chain(self, scheduler: Scheduler, name: str) -> Iterator[SchedulerQueue]:
        seen = set()
        while name and name not in seen:
            seen.add(name)
            queue = self._queues.get((scheduler, name))
            yield from [queue] if queue else ()
            # YuniKorn makes a queue that is not in its configuration, below one that is.
            made_below = name.rpartition(".")[0] if scheduler is Scheduler.YUNIKORN else ""
            name = queue.parent if queue else made_below


def _start(named: QueueName, namespace: str, of_namespace: str | None) -> str:
    if named.scheduler is Scheduler.YUNIKORN:
        return f"root.{(named.name.lower() or namespace).removeprefix('root.')}"
    if named.group:
        return f"{namespace}/{named.group}"
    return named.name or of_namespace or _DEFAULT_QUEUES[named.scheduler]
