"""Which pods were idle beyond doubt. It asks more than the IdleAllocation finding, because work is stopped on it."""

from collections import defaultdict
from dataclasses import replace

from gpuquota.usage import dcgm
from gpuquota.usage.estate import Estate, PodFacts
from gpuquota.usage.prometheus import Prometheus
from gpuquota.usage.promql import POINTS
from gpuquota.usage.queries import query_activity
from gpuquota.usage.settings import UsageSettings
from gpuquota.usage.telemetry import DeviceId, PodName, Telemetry

# Prometheus shows a sample as current for five minutes. A pod must have one that is newer than this.
_FRESH = 120.0
_WHOLE = 1 - 1e-9


def measure_idleness(
    prometheus: Prometheus, settings: UsageSettings, estate: Estate, now: float
) -> dict[str, bool]:
    """By uid, for the last `idle_after`. A pod that telemetry does not name is left out."""

    def over(seconds: float) -> dict[str, bool]:
        # No gap may hide between two of the moments that are looked at.
        step = dcgm.LOOKBACK if seconds > POINTS * dcgm.LOOKBACK else None
        telemetry = query_activity(
            prometheus, replace(settings, window=seconds, idle_after=seconds, step=step), now
        )
        return idleness(telemetry, estate, settings.idle_below)

    whole = over(settings.idle_after)
    if settings.idle_after <= _FRESH or not any(whole.values()):
        return whole
    lately = over(_FRESH)
    return {uid: is_idle and lately.get(uid, False) for uid, is_idle in whole.items()}


def idleness(telemetry: Telemetry, estate: Estate, below: float) -> dict[str, bool]:
    devices: dict[PodName, list[DeviceId]] = defaultdict(list)
    held: dict[DeviceId, float] = defaultdict(float)
    for (device, holder), holding in telemetry.holdings.items():
        if holding.seen and device in telemetry.devices:
            devices[holder].append(device)
            held[device] += holding.seen

    def is_idle(device: DeviceId, holder: PodName, pod: PodFacts) -> bool:
        card, own = telemetry.devices[device], telemetry.holdings[device, holder]
        # The pod had it all the time, so any other holder had it at the same time.
        is_shared = pod.replica or card.time_sliced or held[device] > own.seen
        return (
            own.current
            and own.recent_from_start
            and own.measured >= _WHOLE
            and own.peak is not None
            and own.peak < below
            and not card.other_work
            and (card.measures_pods or not is_shared)
        )

    start = telemetry.period.start or 0
    return {
        pod.meta.uid: pod.since is not None
        # A StatefulSet's new pod has the old one's name, and so its history.
        and pod.since <= start
        and len(devices[holder]) >= pod.devices
        and all(is_idle(each, holder, pod) for each in devices[holder])
        for holder, pod in estate.pods.items()
        if holder in devices
    }
