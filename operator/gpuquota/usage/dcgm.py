"""What dcgm-exporter's metrics and labels mean."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from sys import intern

from gpuquota.fleet.cards import CARDS, find_card
from gpuquota.usage.telemetry import DeviceId, DraDevice, PodName, Telemetry

Labels = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Metric:
    name: str
    highest: float  # anything above is a sentinel, or nonsense
    unit: float = 1  # what reads as 1


# Ratios a little above 1 are seen under MIG; they are real work, and are clamped.
ENGINE = Metric("DCGM_FI_PROF_GR_ENGINE_ACTIVE", 2)
UTIL = Metric("DCGM_FI_DEV_GPU_UTIL", 200, unit=100)
SM = Metric("DCGM_FI_PROF_SM_ACTIVE", 2)
MEMORY_USED = Metric("DCGM_FI_DEV_FB_USED", 1e8)
MEMORY_FREE = Metric("DCGM_FI_DEV_FB_FREE", 1e8)
XID = Metric("DCGM_FI_DEV_XID_ERRORS", 1e4)
# Any one of these shows that a device is there, and who holds it.
PRESENCE = (ENGINE, UTIL, MEMORY_USED)

UUID_LABELS = ("UUID", "uuid")
DEVICE_LABELS = (*UUID_LABELS, "GPU_I_ID", "GPU_I_PROFILE")
NODE_LABELS = ("node", "kubernetes_node", "Hostname", "hostname", "instance")
DRA_LABELS = ("dra_driver_name", "dra_pool_name", "dra_device_name")
# (namespace, pod), best first. The last pair names the exporter itself unless labels are honoured.
HOLDER_LABELS = (("exported_namespace", "exported_pod"), ("pod_namespace", "pod_name"), ("namespace", "pod"))
EXPORTER_PODS = ".*dcgm-exporter.*"
SIMULATED = "GPU-simulated-"  # how the UUIDs of the sandbox's cards begin
USUAL_SLICES = 7
LOOKBACK = 300.0  # seconds for which a sample stays current, as in Prometheus
# A pod was there when the idle window began if it was reported within this part of it.
START_SLACK = 0.02

_PROFILE = re.compile(r"(?:\dc\.)?(([1-7])g\.(\d{1,4})gb).*")


def is_valid(metric: Metric, value: float) -> bool:
    return math.isfinite(value) and 0 <= value <= metric.highest


def first_label(labels: Labels, names: tuple[str, ...]) -> str:
    for name in names:
        if value := labels.get(name):
            return intern(value)
    return ""


def device_of(labels: Labels) -> DeviceId | None:
    uuid = first_label(labels, UUID_LABELS)
    if not uuid:
        return None
    return DeviceId(uuid, intern(labels.get("GPU_I_ID", "")), intern(labels.get("GPU_I_PROFILE", "")))


def identify(telemetry: Telemetry, labels: Labels) -> DeviceId | None:
    """Records which card and device a series is about."""
    device = device_of(labels)
    if device is None:
        telemetry.note("Series with no UUID label were left out. Stop dropping that label when scraping.")
        return None
    telemetry.simulated |= device.uuid.startswith(SIMULATED)
    card, reading = telemetry.cards[device.uuid], telemetry.devices[device]
    # Two scrapes of one card can differ in how well they name its node.
    rank = next((rank for rank, name in enumerate(NODE_LABELS) if labels.get(name)), None)
    if rank is not None and (not card.node or rank < card.node_rank):
        card.node, card.node_rank = first_label(labels, NODE_LABELS), rank
    card.model = card.model or intern(labels.get("modelName", ""))
    card.index = card.index or intern(labels.get("gpu", ""))
    if all(name in labels for name in DRA_LABELS):
        reading.dra = DraDevice(*(labels[name] for name in DRA_LABELS))
    return device


def holder_of(labels: Labels) -> PodName | None:
    for namespace, pod in HOLDER_LABELS:
        if labels.get(pod):
            return PodName(intern(labels.get(namespace, "")), intern(labels[pod]))
    return None


def exporter_of(labels: Labels) -> PodName | None:
    """Where other labels name the workload, the plain ones give the exporter away, whatever it is called."""
    if labels.get("pod") and (plain := PodName(labels.get("namespace", ""), labels["pod"])) != holder_of(
        labels
    ):
        return plain
    return None


def telling_profiles(slices: int) -> list[str]:
    """Profiles that only cards with this many compute slices have."""
    others = {profile for card in CARDS if card.slices != slices for profile in card.profiles}
    return sorted({profile for card in CARDS if card.slices == slices for profile in card.profiles} - others)


@lru_cache(maxsize=1024)
def profile_slices(profile: str, model: str) -> tuple[int, int] | None:
    """The compute slices of a MIG instance, and of its card."""
    match = _PROFILE.fullmatch(profile)
    if not match:
        return None
    card = find_card(model)
    told = (each.slices for each in CARDS if match[1] in telling_profiles(each.slices))
    total = card.slices if card else next(told, USUAL_SLICES)
    return min(int(match[2]), total), total


def share_of(device: DeviceId, model: str) -> float | None:
    """A device's share of its card's compute; None for a MIG instance whose profile cannot be read."""
    if not device.instance:
        return 1.0
    slices = profile_slices(device.profile, model)
    return slices[0] / slices[1] if slices else None


def profile_memory(profile: str) -> float | None:
    """In MiB. The name rounds up, so reading it as decimal gigabytes comes close to what is usable."""
    match = _PROFILE.fullmatch(profile)
    return int(match[3]) * 1e9 / 2**20 if match else None
