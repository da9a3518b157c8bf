"""What `gpuquota plan` adds for policies with reclaim."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import click

from gpuquota.api.stops import Way
from gpuquota.cli.output import print_table
from gpuquota.cli.prose import say
from gpuquota.cli.source import Input
from gpuquota.cli.usage_options import PERIOD_FLAGS, server_of, settings_of
from gpuquota.fleet.inventory import FleetSettings, Inventory
from gpuquota.model.meta import Meta, Owner
from gpuquota.model.quantity import format_gpus
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.plan import PolicyPlan
from gpuquota.policy.recall import inventory_of
from gpuquota.reclaim.preview import IdlePods, Preview, WouldStop, chains_in, owned_pods, unjudged
from gpuquota.reclaim.stops import LeftAlone, Protected, way_of
from gpuquota.reclaim.workloads import OwnerChains

_MOST_ROWS = 20


@dataclass
class PlannedStops:
    found: list[WouldStop] = field(default_factory=list)
    ways: dict[str, Way] = field(default_factory=dict)  # by uid, where the workload was read
    notes: list[str] = field(default_factory=list)

    def way(self, each: WouldStop) -> Way | None:
        workload = each.workload
        owners = () if workload.top.kind == "Pod" else (workload.top,)
        return None if workload.left_alone else self.ways.get(workload.uid) or way_of(owners)


def planned_stops(
    plans: Sequence[PolicyPlan],
    snapshot: Snapshot,
    settings: FleetSettings,
    source: Input,
    flags: Mapping[str, Any],
) -> PlannedStops:
    """For policies that have reclaim. `flags` are those of `telemetry_options`."""
    result, inventory = PlannedStops(), inventory_of(snapshot, snapshot.now, settings)
    idle = _idle_pods(plans, snapshot, inventory, flags, result.notes)
    result.notes += [
        f"policy {each.rendered.name}: {note}" for each in plans for note in unjudged(each, idle)
    ]
    keys = {*inventory.resources, *(key for each in plans for key in each.rendered.shares)}
    preview_by = partial(Preview, snapshot, keys, idle=idle)
    if snapshot.is_live:
        asyncio.run(_from_the_cluster(result, plans, owned_pods(plans, snapshot), preview_by, source))
    else:
        preview = preview_by(chains_in(snapshot, owned_pods(plans, snapshot)))
        result.found = [each for plan in plans for each in preview.of(plan, {})]
    result.found = [each for each in result.found if source.namespace in (None, each.workload.namespace)]
    if missing := [name for name in ("Pod", "ResourceClaim") if name in snapshot.unread]:
        result.notes.append(f"{' and '.join(missing)} objects were not read, so more may be stopped.")
    return result


def _idle_pods(
    plans: Sequence[PolicyPlan],
    snapshot: Snapshot,
    inventory: Inventory,
    flags: Mapping[str, Any],
    notes: list[str],
) -> IdlePods:
    periods = {rules.idle_for for each in plans if (rules := each.rendered.spec.reclaim) and rules.idle_for}
    if not (periods and (server := server_of(flags))):
        return {}
    # Imported here: they are slow to load, and few plans need them.
    from gpuquota.usage.estate import estate_of
    from gpuquota.usage.outcome import Task
    from gpuquota.usage.worker import work

    idle, estate = {}, estate_of(snapshot, inventory)
    for seconds in sorted(periods):
        settings = settings_of({**flags, **dict.fromkeys(PERIOD_FLAGS), "idle_after": seconds})
        found = work(Task(server, settings, estate, only_idleness=True), snapshot.now)
        if found.error or not found.idle:
            notes.append(found.error or "Telemetry names no GPU pod; `gpuquota usage` says why.")
        else:
            idle[seconds] = {uid for uid, is_idle in found.idle.items() if is_idle}
    return idle


async def _from_the_cluster(
    result: PlannedStops,
    plans: Sequence[PolicyPlan],
    pods: Sequence[Meta],
    preview_by: Callable[[OwnerChains], Preview],
    source: Input,
) -> None:
    """It reads owners as the operator does. One that is left alone frees nothing, so another may take its place."""
    from gpuquota.cluster.client import ApiError, Client  # slow to load, and files don't need it
    from gpuquota.cluster.stopper import Stopper

    async with Client(source.kubeconfig, source.context) as client:
        stopper, left_alone = Stopper(client), dict[str, str]()
        chains: dict[str, Sequence[Owner]] = {}
        try:
            for pod in pods:
                assert pod.owner
                chains[pod.owner.uid] = ()
                with suppress(LeftAlone):  # an owner is gone, so Kubernetes deletes the pod
                    chains[pod.owner.uid] = await stopper.owners(pod)
            preview, known = preview_by(chains), -1
            while known < len(left_alone):
                known = len(left_alone)
                result.found = [each for plan in plans for each in preview.of(plan, left_alone)]
                for workload in (each.workload for each in result.found):
                    if workload.left_alone or workload.is_surge or workload.uid in result.ways:
                        continue
                    try:
                        result.ways[workload.uid] = (
                            await stopper.prepare([pod.meta for pod in workload.pods])
                        ).way
                    except Protected as error:
                        result.ways[workload.uid] = error.stop.way
                        result.notes.append(
                            f"{_ref(workload.top)} in {workload.namespace} would wait: {error}"
                        )
                    except LeftAlone as error:
                        left_alone[workload.uid] = str(error)
        except ApiError as error:
            result.notes.append(f"What would be stopped is not fully known: {error}")


def _ref(top: Owner) -> str:
    return f"{top.kind}/{top.name}"


def print_planned_stops(stops: PlannedStops, wide: bool) -> None:
    click.echo()
    shown = stops.found[: None if wide else _MOST_ROWS]
    say("Reclaim would give notice to:" if shown else "No workload was found that reclaim would stop now.")
    if shown:
        print_table(
            ["NAMESPACE", "POLICY", "WORKLOAD", "GPUS", "REASON", "HOW", *["EVIDENCE"] * wide],
            (
                [
                    each.workload.namespace,
                    each.policy,
                    _ref(each.workload.top),
                    format_gpus(each.gpus),
                    each.reason,
                    stops.way(each) or "LeftAlone",
                    *[f"{each.evidence} {each.workload.why_left_alone}"] * wide,
                ]
                for each in shown
            ),
        )
    if len(shown) < len(stops.found):
        say(f"and {len(stops.found) - len(shown)} more; -o wide shows all")
    final = ["An eviction cannot be undone."] * any(stops.way(each) is Way.EVICT for each in stops.found)
    for note in (*final, *stops.notes):
        say(note, "Note: ")


def planned_stops_json(stops: PlannedStops) -> dict[str, Any]:
    workloads = [
        {
            "policy": each.policy,
            "namespace": each.workload.namespace,
            "workload": _ref(each.workload.top),
            "gpus": str(each.gpus),
            "reason": each.reason.value,
            "evidence": each.evidence,
            "way": way.value if (way := stops.way(each)) else None,
            "leftAlone": each.workload.why_left_alone or None,
        }
        for each in stops.found
    ]
    return {"reclaim": {"workloads": workloads, "notes": stops.notes}}
