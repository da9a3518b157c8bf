"""The report as plain data: what `-o json` prints, and what the table, the CSV and the page are drawn from."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from gpuquota.model.findings import Finding
from gpuquota.model.meta import Json, format_time
from gpuquota.model.quantity import format_duration
from gpuquota.usage import dcgm
from gpuquota.usage.claims import with_claim_holders
from gpuquota.usage.estate import Estate
from gpuquota.usage.findings import IdlePod, disputed_devices, usage_findings
from gpuquota.usage.prices import Price, price_of
from gpuquota.usage.rollup import CardUse, DeviceUse, Group, Tally, Usage, roll_up
from gpuquota.usage.settings import UsageSettings
from gpuquota.usage.telemetry import DeviceId, Period, PodName, Telemetry


@dataclass(frozen=True)
class Report:
    usage: Usage
    estate: Estate
    settings: UsageSettings
    prices: tuple[Price, ...]
    findings: list[Finding]
    idle: list[IdlePod]
    partial: bool
    simulated: bool


def assess(
    telemetry: Telemetry, estate: Estate, settings: UsageSettings, prices: tuple[Price, ...] = ()
) -> Report:
    usage = roll_up(with_claim_holders(telemetry, estate, settings.idle_after), estate, prices)
    findings, idle = usage_findings(usage, estate, settings, telemetry.partial)
    usage.notes += _caveats(usage, settings, telemetry.partial)
    return Report(usage, estate, settings, prices, findings, idle, telemetry.partial, telemetry.simulated)


def _caveats(usage: Usage, settings: UsageSettings, partial: bool) -> Iterable[str]:
    devices = usage.fleet.devices.values()
    if not usage.cards:
        yield "There is no dcgm-exporter data for this period, so all use is unknown. Check the source and filters."
    elif not usage.attributed:
        yield "No series names a pod. If GPUs are allocated, run dcgm-exporter with DCGM_EXPORTER_KUBERNETES=true."
    if any(each.id.instance and not each.tally.measured for each in devices):
        yield (
            f"Some MIG instances have neither {dcgm.ENGINE.renamed} nor {dcgm.ENGINE.name}, so their use is "
            "unknown. Export one of them."
        )
    if stuck := sum(each.reading.stuck for each in devices):
        yield (
            f"On {stuck} of the cards the two activity metrics disagree: the graphics engine's stays at 0 while "
            f"{dcgm.UTIL.name} shows work, so that one is used. If that lasts, restart dcgm-exporter there."
        )
    if disputed := disputed_devices(usage, settings):
        yield (
            f"On {disputed} of the devices the metrics disagree: activity is low, but another metric shows work. "
            "Their pods are not called idle, and their utilisation may be too low."
        )
    if partial:
        yield "Because data is missing, no pod is called idle or oversized."
    elif usage.cards and not usage.period.seconds:
        yield "The scrapes span no time, so GPU-hours, cost and idleness are unknown. Put the time in each file's name."
    elif usage.cards and max(each.card.seen for each in usage.cards) * usage.period.seconds < 0.9 * min(
        settings.idle_after, usage.period.seconds if settings.window else settings.idle_after
    ):
        yield f"There is less than {format_duration(settings.idle_after)} of data (--idle-after), so no pod is called idle."


def rounded(value: Any) -> Any:
    """Without the noise of floating point, in a number or throughout a dictionary."""
    if isinstance(value, dict):
        return {key: rounded(each) for key, each in value.items()}
    return round(value, 6) + 0.0 if isinstance(value, float) else value


def _activity(tally: Tally, devices: Iterable[DeviceUse], holder: PodName | None = None) -> Json:
    peaks, sizes = [], []
    for device in devices:
        peak = (device.holdings[holder] if holder else device.reading).memory_peak
        if peak is not None:
            peaks.append(peak)
            sizes.append(device.reading.memory)
    return {
        "utilisation": tally.utilisation,
        "peak": tally.peak,
        "smActivity": tally.sm,
        "memoryPeakMiB": sum(peaks) if peaks else None,
        "memoryMiB": sum(filter(None, sizes)) if sizes and None not in sizes else None,
        "coverage": tally.coverage,
    }


def _account(group: Group, report: Report, holder: PodName | None = None) -> Json:
    """What was allocated is used, idle or unknown."""
    tally, hours = group.tally, report.usage.period.hours
    known = tally.measured > 0 or not tally.gpus
    priced = bool(report.prices) and not tally.unpriced
    account = {
        "allocatedGPUs": tally.gpus,
        "usedGPUs": tally.used if known else None,
        **_activity(tally, group.devices.values(), holder),
        "allocatedGPUHours": hours(tally.gpus),
        "usedGPUHours": hours(tally.used) if known else None,
        "idleGPUHours": hours(tally.measured - tally.used) if known else None,
        "unknownGPUHours": hours(max(0.0, tally.gpus - tally.measured)),
        "allocatedCost": hours(tally.cost) if priced else None,
        "usedCost": hours(tally.used_cost) if priced and known else None,
        "idleCost": hours(tally.measured_cost - tally.used_cost) if priced and known else None,
        "sharedCardFigures": group.shared_figures,
    }
    return account if tally.gpus or report.usage.attributed else dict.fromkeys(account)


def _device(device: DeviceUse, model: str, idle: set[DeviceId]) -> Json:
    slices = dcgm.profile_slices(device.id.profile, model) if device.id.instance else None
    return {
        "instance": device.id.instance or None,
        "profile": device.id.profile or None,
        "slices": slices[0] if slices else None,
        "share": device.share,
        "current": device.reading.current,
        "idle": device.id in idle,
        "pods": sorted(
            f"{each.namespace}/{each.pod}" for each, one in device.holdings.items() if one.current
        ),
        **_activity(device.tally, [device]),
    }


def _card(use: CardUse, idle: set[DeviceId]) -> Json:
    card = use.card
    layouts = (dcgm.profile_slices(each.id.profile, card.model) for each in use.devices if each.id.instance)
    return {
        "node": card.node,
        "uuid": use.uuid,
        "index": card.index,
        "model": card.model,
        "slices": next((each[1] for each in layouts if each), None),
        **_activity(use.tally, use.devices),
        "coverage": use.tally.measured,  # of the period: nothing says that a silent card was gone
        "devices": [rounded(_device(each, card.model, idle)) for each in use.devices],
    }


def _period(period: Period) -> Json:
    return {
        "start": None if period.start is None else format_time(period.start),
        "end": None if period.end is None else format_time(period.end),
        "seconds": period.seconds or None,
    }


def _idle(idle: IdlePod, report: Report, models: dict[str, str]) -> Json:
    price = price_of(models[idle.devices[0].id.uuid], report.prices)
    pod = report.estate.pods.get(idle.holder)
    return {
        "namespace": idle.holder.namespace,
        "pod": idle.holder.pod,
        "owner": report.estate.owner(idle.holder) or None,
        "gpus": idle.gpus,
        "devices": len(idle.devices),
        "costPerDay": None if price is None else price * idle.gpus * 24,
        "stop": list(idle.commands.stop) if idle.commands else [],
        "undo": list(idle.commands.undo) if idle.commands else [],
        "claims": [
            {"name": each.name, "owner": each.owner or None, "consumers": list(each.consumers)}
            for each in (pod.claims if pod else ())
        ],
    }


def _cluster(report: Report) -> Json:
    usage = report.usage
    fleet, held = usage.fleet.tally, _account(usage.allocated, report)
    return {
        "cards": len(usage.cards),
        **_activity(fleet, usage.fleet.devices.values()),
        "coverage": fleet.measured / len(usage.cards) if usage.cards else None,
        "fleetGPUHours": usage.period.hours(fleet.gpus) if usage.cards else None,
        "fleetCost": usage.period.hours(fleet.cost) if usage.cards and not fleet.unpriced else None,
        "unattributedGPUs": usage.unattributed if fleet.measured else None,
        "allocated": held,
    }


def as_json(report: Report, namespace: str | None = None) -> Json:
    """With a namespace: its pods, and the cards and nodes that they use. `cluster` stays the cluster."""
    usage, estate = report.usage, report.estate
    pods = {holder: group for holder, group in usage.pods.items() if namespace in (None, holder.namespace)}
    touched = {device.uuid for group in pods.values() for device in group.devices}
    cards = [each for each in usage.cards if namespace is None or each.uuid in touched]
    models, counts = (
        {each.uuid: each.card.model for each in cards},
        Counter(each.card.node for each in usage.cards),
    )
    idle = {device.id for each in report.idle for device in each.devices}
    sections: dict[str, Iterable[Json]] = {
        "namespaces": (
            {
                "namespace": name,
                "budget": estate.budgets.get(name),
                "allowance": estate.allowances.get(name),
                **_account(group, report),
            }
            for name, group in usage.namespaces.items()
            if namespace in (None, name)
        ),
        "policies": (
            {"policy": name, "budget": estate.policies[name].budget, **_account(group, report)}
            for name, group in usage.policies.items()
            if namespace is None or namespace in estate.policies[name].namespaces
        ),
        "pods": (
            {**holder._asdict(), "owner": estate.owner(holder) or None, **_account(group, report, holder)}
            for holder, group in pods.items()
        ),
        "nodes": (
            {
                "node": name,
                "cards": counts[name],
                **_activity(usage.nodes[name].tally, usage.nodes[name].devices.values()),
                "coverage": usage.nodes[name].tally.measured / counts[name],
            }
            for name in dict.fromkeys(each.card.node for each in cards)
        ),
        "gpus": (_card(each, idle) for each in cards),
        "idle": (_idle(each, report, models) for each in report.idle if each.holder in pods),
    }
    return {
        "period": rounded(_period(usage.period) | {"idleAfterSeconds": report.settings.idle_after}),
        "partial": report.partial,
        "simulated": report.simulated,
        "cluster": rounded(_cluster(report)),
        **{name: [rounded(row) for row in rows] for name, rows in sections.items()},
        "findings": [each.as_json() for each in shown_findings(report, namespace)],
        "notes": usage.notes,
    }


def shown_findings(report: Report, namespace: str | None) -> list[Finding]:
    if namespace is None:
        return report.findings
    touched = {device.uuid for device in report.usage.namespaces.get(namespace, Group()).devices}
    return [each for each in report.findings if each.about.namespace == namespace or each.subject in touched]
