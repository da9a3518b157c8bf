"""What other controllers say holds a workload up: in their objects' status, their Events and their caps."""

from collections.abc import Iterable, Iterator, Sequence

from gpuquota.explain.causes import Blockage, Cause, CauseReason
from gpuquota.explain.family import Relative, latest
from gpuquota.explain.inquiry import Inquiry
from gpuquota.explain.limit_ranges import in_units
from gpuquota.explain.nodes import complaints_in
from gpuquota.model.pods import Pod
from gpuquota.model.related import Related, ResourceAmounts, SourcedEvent

_MOST_QUOTED = 3


def held_up(inquiry: Inquiry, member: Relative, with_events: bool) -> Blockage | None:
    """An Event outlives its cause, so warnings count only beside another sign, or `with_events`."""
    meta, complaints = member.meta, member.progress.complaints
    warnings = (each.event for each in inquiry.relations.events(meta) if each.warning)
    last = latest(warnings) if complaints or with_events else None
    if not (complaints or last):
        return None
    kind = ".".join(filter(None, (meta.kind.lower(), member.related.group if member.related else "")))
    fix = f"See `kubectl describe {kind} {meta.name}`, and ask whoever runs its controller."
    said = f"Its status says: {'; '.join(complaints[:_MOST_QUOTED])}." if complaints else "It has a warning."
    causes = list(_queue_causes(member.related, inquiry.around.objects)) if member.related else []
    causes.append(Cause(CauseReason.REPORTED, said, "" if causes else fix))
    state = "has failed" if member.has_ended else "held up"
    return Blockage((meta,), state, None, tuple(causes), last.message if last else "")


def _queue_causes(group: Related, objects: Iterable[Related]) -> Iterator[Cause]:
    for queue in (each for each in objects if each.caps and each.meta.name == group.queue):
        if queue.meta.kind.endswith("Queue") and (lack := _lack(queue, group.needs)):
            fix = f"Ask for less, use another queue, or have the cap of {queue.meta.ref} raised."
            yield Cause(CauseReason.OTHER_LIMIT, lack, fix)


def _lack(capped: Related, needs: ResourceAmounts) -> str:
    for name in sorted(needs.keys() & capped.caps.keys(), key=lambda name: ("/" not in name, name)):
        used = capped.used.get(name)
        if needs[name] + (used or 0) > capped.caps[name]:
            wanted, most = in_units(name, needs[name]), in_units(name, capped.caps[name])
            beside = f", with {in_units(name, used)} in use" if used else ""
            return f"It needs {wanted} {name}, and {capped.meta.ref} allows {most}{beside}."
    return ""


def autoscaler_causes(inquiry: Inquiry, pod: Pod, events: Sequence[SourcedEvent]) -> Iterator[Cause]:
    """For a pending pod: the latest word of each component but the scheduler, and node pools at their limit."""
    said = {
        each.source: each.event.message
        for each in sorted(events, key=lambda each: each.event.last_seen or 0)
        if not is_the_schedulers(each, pod) and each.event.reason != "FailedResourceClaimCreation"
    }
    words = {word.strip("()\"',.;:") for text in said.values() for word in text.replace("=", " ").split()}
    pools = [each for each in inquiry.around.objects if each.caps and not each.meta.kind.endswith("Queue")]
    for_gpus = [each for each in pools if each.caps.keys() & pod.spec.cost.keys()]
    # While one pool may still grow, another that is full explains nothing.
    all_full = all(_lack(each, pod.spec.requests) for each in for_gpus)
    for pool in pools:
        blamed = pool.meta.name in words or (all_full and pool in for_gpus)
        if blamed and (lack := _lack(pool, pod.spec.requests)):
            message = f"{pool.meta.ref} is at its limit, so it adds no node. {lack}"
            yield Cause(CauseReason.OTHER_LIMIT, message, f"Have the limit of {pool.meta.ref} raised.")
    for source, text in list(said.items())[-_MOST_QUOTED:]:
        yield Cause(CauseReason.REPORTED, f"{source or 'Another controller'} said: {text}")


def is_the_schedulers(each: SourcedEvent, pod: Pod) -> bool:
    message = each.event.message
    if each.source.endswith("scheduler") or message == pod.unschedulable or complaints_in(message):
        return True
    return not each.source and not pod.unschedulable and each.event.reason == "FailedScheduling"
