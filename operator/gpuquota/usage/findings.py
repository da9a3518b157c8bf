"""IdleAllocation, OversizedClaim and DeviceUnhealthy. They are advice: nothing acts on them."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import yaml

from gpuquota.fleet.cards import find_card, profile_share
from gpuquota.model.card_parts import RESERVATION_NAMESPACES
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.meta import Meta
from gpuquota.model.names import GROUP
from gpuquota.model.quantity import format_duration, format_gpus
from gpuquota.usage import dcgm
from gpuquota.usage.estate import Estate
from gpuquota.usage.rollup import CardUse, DeviceUse, Group, Usage
from gpuquota.usage.settings import UsageSettings
from gpuquota.usage.stopping import StopCommands, stop_commands
from gpuquota.usage.symptoms import HARDWARE_XIDS, SYMPTOMS
from gpuquota.usage.telemetry import DraDevice, PodName, PodReading

LEAST_COVERAGE = 0.9  # of the idle window
OVERSIZED_BELOW = 0.5  # of the memory claimed
HEADROOM = 1.2
WARM_UP = 600.0  # seconds in which a pod may still be loading its model
# kubernetes/kubernetes#139651. Only 1.36 gets rules of v1beta2, and its patch release is not known here.
_CRASHES_THE_SCHEDULER = " (on 1.36.0 to 1.36.2 it can crash the scheduler, so cordon the node instead)"
_MOST_RULES = 8


@dataclass(frozen=True, slots=True)
class IdlePod:
    holder: PodName
    devices: tuple[DeviceUse, ...]
    gpus: float
    busy_siblings: int = 0  # other pods of its workload that are not known to be idle
    commands: StopCommands | None = None
    caution: str = ""  # in place of commands


def _is_idle(holding: PodReading, below: float) -> bool:
    known = holding.current and holding.recent_from_start and holding.recent_measured >= LEAST_COVERAGE
    return known and holding.recent_peak is not None and holding.recent_peak < below


def _is_contradicted(device: DeviceUse) -> bool:
    """Where each pod is measured, the card's work may be another pod's."""
    return device.reading.other_work and not device.reading.measures_pods


def disputed_devices(usage: Usage, settings: UsageSettings) -> int:
    """How many would be idle, were it not for a second metric."""
    return sum(
        _is_contradicted(each) and any(_is_idle(one, settings.idle_below) for one in each.holdings.values())
        for each in usage.fleet.devices.values()
        if not each.reading.stuck
    )


def idle_pods(usage: Usage, estate: Estate, settings: UsageSettings) -> list[IdlePod]:
    """Pods with a device on which no reading in the whole idle window shows work; largest first."""
    found = []
    start = (usage.period.end or 0) - settings.idle_after * (1 - dcgm.START_SLACK)
    for holder, group in usage.pods.items():
        if holder.namespace in RESERVATION_NAMESPACES:  # the pods that share its card do the work
            continue
        pod = estate.pods.get(holder)
        # A StatefulSet's new pod has the old one's name, and so its history.
        if pod and (not pod.running or (pod.since or 0) > start):
            continue
        idle = [
            each
            for each in group.devices.values()
            if _is_idle(each.holdings[holder], settings.idle_below) and not _is_contradicted(each)
        ]
        if idle and not estate.silences(holder, Code.IDLE_ALLOCATION):
            gpus = sum(each.share / sum(one.current for one in each.holdings.values()) for each in idle)
            found.append(IdlePod(holder, tuple(idle), min(gpus, estate.most(holder))))
    return sorted(_with_commands(found, usage, estate), key=lambda each: (-round(each.gpus, 6), each.holder))


def _with_commands(found: list[IdlePod], usage: Usage, estate: Estate) -> Iterator[IdlePod]:
    """Only where the command would stop no work."""
    wholly = {each.holder for each in found if len(each.devices) == len(usage.pods[each.holder].devices)}
    pods = Counter((name.namespace, each.owner) for name, each in estate.pods.items() if each.running)
    idle = Counter((name.namespace, estate.owner(name)) for name in wholly)
    for each in found:
        pod, workload = estate.pods.get(each.holder), (each.holder.namespace, estate.owner(each.holder))
        if pod is None or each.holder not in wholly:
            yield each
        elif pod.owner and pods[workload] > idle[workload]:
            yield replace(each, busy_siblings=pods[workload] - idle[workload])
        elif pod.caution:
            yield replace(each, caution=pod.caution)
        else:
            # A ReplicaSet that was not read may have a Deployment, which would scale it up again.
            seen = None if pod.owner.startswith("ReplicaSet/") else pods[workload]
            yield replace(each, commands=stop_commands(*each.holder, pod.owners, pod.replicas or seen))


def _size(device: DeviceUse) -> str:
    return device.id.profile or "whole card"


def _whose(holder: PodName, estate: Estate) -> str:
    owner = estate.owner(holder)
    return f"This pod of {owner}" if owner else "This pod"


def idle_allocation(idle: IdlePod, usage: Usage, estate: Estate, settings: UsageSettings) -> Finding:
    held, owner = len(usage.pods[idle.holder].devices), estate.owner(idle.holder)
    amount = format_gpus(Fraction(idle.gpus))
    part = f", {len(idle.devices)} of its {held} devices," if len(idle.devices) < held else ""
    return Finding(
        Code.IDLE_ALLOCATION,
        Severity.WARNING,
        estate.meta(idle.holder),
        ", ".join(sorted({_size(each) for each in idle.devices})),
        f"{_whose(idle.holder, estate)} holds {amount} {'GPU' if amount == '1' else 'GPUs'}{part} on which activity "
        f"never reached {settings.idle_below * 100:g}% in the last {format_duration(settings.idle_after)}."
        + _claims(idle.holder, estate),
        "Ask for fewer GPUs." if part else _how_to_stop(idle, owner),
    )


def _claims(holder: PodName, estate: Estate) -> str:
    """A claim's devices are free only when its last consumer has gone."""
    return "".join(
        f" Its claim {each.name} has {f'the owner {each.owner}' if each.owner else 'no owner'}, and is used by "
        f"{', '.join(each.consumers)}."
        for each in (estate.pods[holder].claims if holder in estate.pods else ())
    )


def _how_to_stop(idle: IdlePod, owner: str) -> str:
    fix = f"{f'Scale down or stop {owner}' if owner else 'Stop the pod'} if it is no longer needed."
    if idle.busy_siblings:
        return f"{fix} Not all of its pods are idle, so stopping it whole would stop work."
    if not idle.commands:
        return f"{fix} {idle.caution}".rstrip()
    return "\n".join([fix, *idle.commands.stop, *(f"# undo: {each}" for each in idle.commands.undo)])


def _profiles_on_offer(usage: Usage, estate: Estate) -> dict[str, float]:
    """With their memory: as measured, or failing that as named."""
    offered = {name: memory for name in estate.profiles if (memory := dcgm.profile_memory(name))}
    for device in usage.fleet.devices.values():
        memory = device.reading.memory or dcgm.profile_memory(device.id.profile)
        if device.id.instance and device.reading.current and memory:
            offered[device.id.profile] = memory
    return offered


def _claimed(device: DeviceUse, holder: PodName, estate: Estate, model: str) -> float | None:
    pod = estate.pods.get(holder)
    if pod and pod.claimed_memory:
        return pod.claimed_memory
    if device.shared or (pod and pod.replica):  # a time slice comes with no memory of its own
        return None
    card = find_card(model)
    largest = list(card.profiles)[-1] if card else ""
    return device.reading.memory or dcgm.profile_memory(device.id.profile or largest)


class MemoryUse(NamedTuple):
    peak: float  # MiB
    claimed: float
    device: DeviceUse

    @property
    def is_oversized(self) -> bool:
        return self.peak / self.claimed < OVERSIZED_BELOW


def memory_use(
    holder: PodName, group: Group, usage: Usage, estate: Estate, models: Mapping[str, str]
) -> MemoryUse | None:
    """Of the pod's fullest device, since all of them are asked for alike. None if it is not known."""
    sizes = []
    for device in group.devices.values():
        holding, claimed = device.holdings[holder], _claimed(device, holder, estate, models[device.id.uuid])
        settled = holding.seen >= 0.5 or holding.seen * usage.period.seconds >= WARM_UP
        if not (holding.current and settled and claimed) or holding.memory_peak is None:
            return None
        sizes.append(MemoryUse(holding.memory_peak, claimed, device))
    return max(sizes, key=lambda each: each.peak / each.claimed, default=None)


def _oversized_claim(
    holder: PodName,
    group: Group,
    usage: Usage,
    estate: Estate,
    offered: Mapping[str, float],
    models: Mapping[str, str],
) -> Finding | None:
    use = memory_use(holder, group, usage, estate, models)
    if not (use and use.is_oversized):
        return None
    peak, claimed, device = use
    fitting = [name for name, memory in offered.items() if peak * HEADROOM <= memory < claimed * 0.9]
    if fitting:
        best = min(fitting, key=lambda name: (round(offered[name] / 1024), name))
        share = profile_share(best, models[device.id.uuid])
        compute = f" It has {share.compute} of a card's compute; check that this is enough." if share else ""
        fix = f"{best} is the smallest MIG profile on offer that fits.{compute}"
    else:
        fix = "No smaller MIG profile on offer fits. Offer one, or share the card."
    if device.id.instance and not fitting and claimed * 0.9 <= min(offered.values(), default=0) <= claimed:
        return None  # it already has the smallest there is
    when = "at peak" if usage.period.seconds else "in the scrapes given"
    return Finding(
        Code.OVERSIZED_CLAIM,
        Severity.INFO,
        estate.meta(holder),
        _size(device),
        # Whole GiB, so that the stored report does not change with every reading.
        f"{_whose(holder, estate)} holds {round(claimed / 1024)} GiB of GPU memory a device, and used no more "
        f"than {max(1, math.ceil(peak / 1024))} GiB {when}.",
        fix,
    )


def taint_rule(device: DraDevice, name: str, api_version: str) -> str:
    taint = {"key": f"{GROUP}/unhealthy", "effect": "NoSchedule"}
    rule = {"apiVersion": api_version, "kind": "DeviceTaintRule", "metadata": {"name": name}}
    spec = {"deviceSelector": device._asdict(), "taint": taint}
    return yaml.safe_dump({**rule, "spec": spec}, sort_keys=False).rstrip()


def _fence(card: CardUse, estate: Estate) -> str:
    devices = sorted(
        {*estate.dra_devices.get(card.uuid, ()), *(e.reading.dra for e in card.devices if e.reading.dra)}
    )
    if not devices:
        return "To keep new pods off it meanwhile, cordon the node."
    stem = "".join(each if each.isascii() and each.isalnum() else "-" for each in card.uuid.lower()[:200])
    rules = (
        taint_rule(device, f"unhealthy-{stem}-{number}", estate.taint_api)
        for number, device in enumerate(devices[:_MOST_RULES])
    )
    more = (
        f" (and the like for its {len(devices) - _MOST_RULES} other devices)" if devices[_MOST_RULES:] else ""
    )
    caution = _CRASHES_THE_SCHEDULER if estate.taint_api.endswith("/v1beta2") else ""
    return f"To keep new claims off it meanwhile, apply this{more}{caution}:\n" + "\n---\n".join(rules)


def _unhealthy_devices(usage: Usage, estate: Estate) -> Iterator[Finding]:
    for use in (*usage.cards, *usage.failed):
        card = use.card
        signs = [
            f"reported XID {code} ({HARDWARE_XIDS[code]})"
            for code in sorted(card.xids)
            if code in HARDWARE_XIDS
        ]
        symptoms = [each for each in SYMPTOMS if each.metric.name in card.symptoms]
        broken = bool(signs) or any(each.severity is Severity.ERROR for each in symptoms)
        about = estate.nodes.get(card.node) or Meta("Node", card.node or "unknown")
        if (signs or symptoms) and Code.DEVICE_UNHEALTHY not in about.silenced:
            remedy = (
                "Reset the card, and replace it if this recurs." if broken else "Check its cooling and power."
            )
            yield Finding(
                Code.DEVICE_UNHEALTHY,
                Severity.ERROR if broken else Severity.WARNING,
                about,
                use.uuid,
                f"Card {card.index or use.uuid} {' and '.join(signs + [each.text for each in symptoms])}.",
                f"{remedy} {_fence(use, estate)}",
            )


def usage_findings(
    usage: Usage, estate: Estate, settings: UsageSettings, partial: bool
) -> tuple[list[Finding], list[IdlePod]]:
    """With `partial`, no pod is judged: the missing data may hold its work."""
    findings = list(_unhealthy_devices(usage, estate))
    idle = [] if partial else idle_pods(usage, estate, settings)
    findings += [idle_allocation(each, usage, estate, settings) for each in idle]
    offered, models = _profiles_on_offer(usage, estate), {each.uuid: each.card.model for each in usage.cards}
    judged = {each.holder for each in idle}
    for holder, group in () if partial else usage.pods.items():
        pod = estate.pods.get(holder)
        if (
            holder not in judged
            and (pod is None or pod.running)
            and not estate.silences(holder, Code.OVERSIZED_CLAIM)
        ):
            findings += filter(None, [_oversized_claim(holder, group, usage, estate, offered, models)])
    return sorted(findings, key=lambda each: each.order), idle
