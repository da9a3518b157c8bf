"""From devices to cards, nodes and the cluster; from pods to namespaces and policies.

An amount of GPUs here is a mean over the period, weighted by share. Times the period, it is GPU-hours.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property

from gpuquota.usage import dcgm
from gpuquota.usage.estate import Estate
from gpuquota.usage.prices import Price, price_of
from gpuquota.usage.telemetry import (
    CardFacts,
    DeviceId,
    DeviceReading,
    Period,
    PodName,
    PodReading,
    Reading,
    Telemetry,
)


@dataclass(slots=True)
class Tally:
    """Some GPU time, and what became of it."""

    gpus: float = 0.0
    measured: float = 0.0
    used: float = 0.0
    peak: float | None = None  # the highest reading of any one device
    sm_measured: float = 0.0
    sm_used: float = 0.0
    # By the hour. `unpriced` is the GPU time that is left out of them.
    cost: float = 0.0
    measured_cost: float = 0.0
    used_cost: float = 0.0
    unpriced: float = 0.0

    @classmethod
    def of(cls, reading: Reading, share: float) -> "Tally":
        tally = cls(share * reading.seen)
        if reading.mean is not None:
            tally.measured = share * min(reading.measured, reading.seen)
            tally.used = tally.measured * min(reading.mean, 1.0)
            tally.peak = None if reading.peak is None else min(reading.peak, 1.0)
        if reading.sm is not None:
            tally.sm_measured, tally.sm_used = tally.gpus, tally.gpus * min(reading.sm, 1.0)
        return tally

    def priced(self, price: float | None) -> "Tally":
        if price is None:
            self.unpriced = self.gpus
        else:
            self.cost, self.measured_cost = self.gpus * price, self.measured * price
            self.used_cost = self.used * price
        return self

    def add(self, other: "Tally") -> None:
        self.gpus += other.gpus
        self.measured += other.measured
        self.used += other.used
        self.sm_measured += other.sm_measured
        self.sm_used += other.sm_used
        self.cost += other.cost
        self.measured_cost += other.measured_cost
        self.used_cost += other.used_cost
        self.unpriced += other.unpriced
        if other.peak is not None:
            self.peak = max(other.peak, self.peak or 0.0)

    @property
    def utilisation(self) -> float | None:
        return self.used / self.measured if self.measured else None

    @property
    def coverage(self) -> float | None:
        return min(1.0, self.measured / self.gpus) if self.gpus else None

    @property
    def sm(self) -> float | None:
        return self.sm_used / self.sm_measured if self.sm_measured else None


@dataclass(slots=True)
class DeviceUse:
    id: DeviceId
    reading: DeviceReading
    share: float
    tally: Tally
    holdings: dict[PodName, PodReading] = field(default_factory=dict)

    @property
    def shared(self) -> bool:
        """Whether pods held it at the same time."""
        return sum(each.seen for each in self.holdings.values()) > self.reading.held * 1.01 > 0


@dataclass(slots=True)
class CardUse:
    uuid: str
    card: CardFacts
    tally: Tally
    devices: list[DeviceUse]


@dataclass(slots=True)
class Group:
    """A pod, a namespace, a policy, a node or the cluster."""

    tally: Tally = field(default_factory=Tally)
    devices: dict[DeviceId, DeviceUse] = field(default_factory=dict)
    live: bool = False  # something in it was still being measured when the period ended
    shared_figures: bool = False  # some activity in it is a shared card's, and not one pod's own

    def add(self, other: "Group") -> None:
        self.tally.add(other.tally)
        self.devices.update(other.devices)
        self.live |= other.live
        self.shared_figures |= other.shared_figures


@dataclass
class Usage:
    period: Period
    cards: list[CardUse]
    failed: list[CardUse]  # cards that report their health and nothing else, as one that fell off the bus may
    nodes: dict[str, Group]
    fleet: Group
    pods: dict[PodName, Group]
    namespaces: dict[str, Group]
    policies: dict[str, Group]
    allocated: Group
    unattributed: float  # work on devices that no pod was known to hold
    notes: list[str]

    @cached_property
    def attributed(self) -> bool:
        """Whether telemetry names pods at all. If not, a namespace that it does not name may still hold GPUs."""
        return any(each.holdings for each in self.fleet.devices.values())


def _total(groups: Iterable[Group]) -> Group:
    total = Group()
    for group in groups:
        total.add(group)
    return total


def _card_use(uuid: str, card: CardFacts, devices: list[DeviceUse]) -> CardUse:
    instances = [each for each in devices if each.id.instance]
    if instances:
        # A partitioned card can be reported as a whole too. It is one only for the rest of the period.
        partitioned = max(
            sum(each.tally.gpus for each in instances), *(each.reading.seen for each in instances)
        )
        for whole in [each for each in devices if not each.id.instance]:
            left = card.seen - partitioned
            if left < 1e-9:
                devices.remove(whole)
            else:
                whole.tally = Tally.of(whole.reading, min(1.0, left / whole.reading.seen))
    tally = Tally()
    for device in devices:
        tally.add(device.tally)
    # Slices in no instance do no work, and that is known for as much of the time as the instances' is.
    scale = card.seen / tally.gpus if tally.gpus else 0.0
    tally.gpus, tally.measured, tally.sm_measured = (
        card.seen,
        tally.measured * scale,
        tally.sm_measured * scale,
    )
    tally.used, tally.sm_used = min(tally.used, tally.measured), min(tally.sm_used, tally.sm_measured)
    return CardUse(uuid, card, tally, sorted(devices, key=lambda each: (-each.share, each.id)))


def _cards(telemetry: Telemetry, notes: list[str]) -> list[CardUse]:
    by_card = defaultdict(list)
    uses, unreadable = {}, set()
    for device, reading in telemetry.devices.items():
        share = dcgm.share_of(device, telemetry.cards[device.uuid].model)
        if share is None:
            unreadable.add(device.uuid)
        elif reading.seen:
            uses[device] = DeviceUse(device, reading, share, Tally.of(reading, share))
            by_card[device.uuid].append(uses[device])
    for (device, holder), holding in telemetry.holdings.items():
        if device in uses and holding.seen:
            uses[device].holdings[holder] = holding
    cards = [_card_use(uuid, card, by_card[uuid]) for uuid, card in telemetry.cards.items() if card.seen]
    for card in cards:
        if card.uuid in unreadable:
            card.tally = Tally(card.card.seen)
    if unreadable:
        notes.append(
            f"GPU_I_PROFILE is missing or unreadable on {len(unreadable)} cards, so their use is unknown."
        )
    return sorted(cards, key=lambda each: (each.card.node, each.card.index.zfill(4), each.uuid))


def _failed(telemetry: Telemetry) -> list[CardUse]:
    cards = {
        uuid: CardUse(uuid, card, Tally(), [])
        for uuid, card in telemetry.cards.items()
        if not card.seen and (card.xids or card.symptoms)
    }
    for device, reading in telemetry.devices.items():
        if device.uuid in cards:
            cards[device.uuid].devices.append(DeviceUse(device, reading, 0.0, Tally()))
    return list(cards.values())


def roll_up(telemetry: Telemetry, estate: Estate, prices: tuple[Price, ...] = ()) -> Usage:
    notes = list(telemetry.notes)
    price = cache(lambda model: price_of(model, prices))
    cards = _cards(telemetry, notes)
    nodes: dict[str, Group] = defaultdict(Group)
    pods: dict[PodName, Group] = defaultdict(Group)
    unattributed, held = 0.0, Counter(holder for _, holder in telemetry.holdings)
    for card in cards:
        rate = price(card.card.model)
        nodes[card.card.node].add(Group(card.tally.priced(rate), {each.id: each for each in card.devices}))
        for device in card.devices:
            # Pods that held it at the same time split its share.
            together = sum(each.seen for each in device.holdings.values())
            share = device.share * min(1.0, device.reading.held / together) if together else 0.0
            shared = device.shared or device.reading.time_sliced
            for holder, holding in device.holdings.items():
                tally = Tally.of(holding, min(share, estate.most(holder) / held[holder])).priced(rate)
                measured = tally.measured > 0
                of_card = (
                    measured
                    and (shared or estate.most(holder) < math.inf)
                    and not device.reading.measures_pods
                )
                pods[holder].add(Group(tally, {device.id: device}, holding.current and measured, of_card))
            if not device.holdings:
                unattributed += device.tally.used
    models = {card.card.node: card.card.model for card in cards}
    priced = [(card.card.model, card.tally) for card in cards]
    for holder, pod in estate.pods.items():
        # The cluster says that it holds GPUs. Whatever telemetry missed of that is unknown, not idle.
        seen = pods.get(holder, Group())
        longest = max((each.holdings[holder].seen for each in seen.devices.values()), default=0.0)
        missed = pod.part_of(telemetry.period) - longest
        if pod.running and missed > (dcgm.START_SLACK if longest else 0):
            gpus = seen.tally.gpus / longest if longest else pod.gpus
            model = models.get(pod.node) or pod.model
            priced.append((model, Tally(gpus * missed).priced(price(model))))
            pods[holder].tally.add(priced[-1][1])

    namespaces: dict[str, Group] = defaultdict(Group, {name: Group() for name in estate.budgets})
    for holder, group in pods.items():
        namespaces[holder.namespace].add(group)
    policies = {
        name: _total(namespaces[each] for each in policy.namespaces if each in namespaces)
        for name, policy in sorted(estate.policies.items())
    }
    if prices:
        if unpriced := sorted({model or "unnamed models" for model, tally in priced if tally.unpriced}):
            notes.append(f"No --price fits {', '.join(unpriced)}, so costs that include them are unknown.")
        known = {model for model, _ in priced}
        unused = (each for each in prices if not any(map(each.fits, known)))
        notes += [f"--price {each.model} fits no card's model." for each in unused if each.model and known]
    return Usage(
        telemetry.period,
        cards,
        _failed(telemetry),
        dict(nodes),
        _total(nodes.values()),
        dict(sorted(pods.items())),
        dict(sorted(namespaces.items())),
        policies,
        _total(namespaces.values()),
        unattributed,
        notes,
    )
