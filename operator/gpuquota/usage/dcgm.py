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
    """`name`, `highest` and `unit` are as exporters before 4.9 have them."""

    name: str
    highest: float  # anything above is a sentinel, or nonsense
    unit: float = 1  # what reads as 1
    renamed: str = ""  # its name from 4.9 on
    scale: float = 1  # a value under the new name, over the same under the old

    @property
    def names(self) -> dict[str, float]:
        """Each name that the exporter gives it, with its scale."""
        return {self.name: 1, self.renamed: self.scale} if self.renamed else {self.name: 1}


def dcgm_metric(old: str, new: str, highest: float, unit: float = 1, scale: float = 1) -> Metric:
    return Metric(f"DCGM_FI_{old}", highest, unit, new and f"DCGM_FI_{new}", scale)


# Ratios a little above 1 are seen under MIG; they are real work, and are clamped.
ENGINE = dcgm_metric("PROF_GR_ENGINE_ACTIVE", "PROF_GR_ENGINE_UTIL_RATIO", 2)
UTIL = dcgm_metric("DEV_GPU_UTIL", "DEV_GPU_UTIL_RATIO", 200, unit=100, scale=0.01)
SM = dcgm_metric("PROF_SM_ACTIVE", "PROF_SM_UTIL_RATIO", 2)
MEMORY_USED = dcgm_metric("DEV_FB_USED", "DEV_FB_USED_BYTES", 1e8, scale=2**20)
MEMORY_FREE = dcgm_metric("DEV_FB_FREE", "DEV_FB_FREE_BYTES", 1e8, scale=2**20)
XID = dcgm_metric("DEV_XID_ERRORS", "DEV_XID_ERROR", 1e4)
# Any one of these shows that a device is there, and who holds it.
PRESENCE = (ENGINE, UTIL, MEMORY_USED)
VIDEO = (
    dcgm_metric("DEV_ENC_UTIL", "DEV_ENC_UTIL_RATIO", 20_000, unit=100, scale=0.01),
    dcgm_metric("DEV_DEC_UTIL", "DEV_DEC_UTIL_RATIO", 20_000, unit=100, scale=0.01),
)
# These give no utilisation, but a device is not idle while one of them shows work.
OTHER_WORK = (
    SM,
    dcgm_metric("PROF_PIPE_TENSOR_ACTIVE", "PROF_TENSOR_UTIL_RATIO", 2),
    dcgm_metric("PROF_DRAM_ACTIVE", "PROF_DRAM_UTIL_RATIO", 2),
    # So high a limit lets a percentage under a ratio's name count as work too.
    dcgm_metric("DEV_MEM_COPY_UTIL", "DEV_MEMORY_UTIL_RATIO", 20_000, unit=100, scale=0.01),
    *VIDEO,
)
# DCGM's profiling can fail and report 0 for ever. It is taken to have if the engine's peak stays under
# the first of these while GPU_UTIL's reaches the second.
STUCK_ENGINE, WORKING_UTIL = 0.01, 0.05
LEAST_PERCENTAGE = 2  # a GPU_UTIL_RATIO this high is a percentage, as some releases of DCGM give

# Some collectors put the names of labels in lower case.
UUID_LABELS = ("UUID", "uuid")
INSTANCE_LABELS = ("GPU_I_ID", "gpu_i_id")
PROFILE_LABELS = ("GPU_I_PROFILE", "gpu_i_profile")
MODEL_LABELS = ("modelName", "modelname")
DEVICE_LABELS = (*UUID_LABELS, *INSTANCE_LABELS, *PROFILE_LABELS)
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
    return DeviceId(uuid, first_label(labels, INSTANCE_LABELS), first_label(labels, PROFILE_LABELS))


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
    card.model = card.model or first_label(labels, MODEL_LABELS)
    card.index = card.index or intern(labels.get("gpu", ""))
    reading.time_sliced |= "vgpu" in labels
    if all(name in labels for name in DRA_LABELS):
        reading.dra = DraDevice(*(labels[name] for name in DRA_LABELS))
    return device


def percentage_cards(ratio_peaks: Mapping[str, float], telemetry: Telemetry) -> set[str]:
    """The cards whose GPU_UTIL_RATIO is a percentage, from its peak on each.

    A peak of 1 could be either, so one card's higher peak decides for its whole node, which has one exporter.
    """
    nodes = {uuid: (uuid in telemetry.cards and telemetry.cards[uuid].node) or uuid for uuid in ratio_peaks}
    telling = {nodes[uuid] for uuid, peak in ratio_peaks.items() if peak >= LEAST_PERCENTAGE}
    return {uuid for uuid, node in nodes.items() if node in telling}


def is_stuck(engine_peak: float | None, util_peak: float | None) -> bool:
    return engine_peak is not None and engine_peak < STUCK_ENGINE and (util_peak or 0) >= WORKING_UTIL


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
