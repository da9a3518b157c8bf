"""Tying a DRA device's telemetry to the pods that hold it, where the exporter does not name them."""

from collections import defaultdict
from dataclasses import fields, replace

from gpuquota.usage import dcgm
from gpuquota.usage.estate import Estate
from gpuquota.usage.telemetry import PodReading, Reading, Telemetry


def with_claim_holders(telemetry: Telemetry, estate: Estate, idle_after: float) -> Telemetry:
    """Only pods that ran for the whole period, since a device's figures cannot be split by time."""
    pods = defaultdict(list)
    for holder, pod in estate.pods.items():
        if pod.running and pod.part_of(telemetry.period) >= 1 - dcgm.START_SLACK:
            for name in pod.dra_devices:
                pods[name].append(holder)
    if not pods:
        return telemetry
    devices, holdings = dict(telemetry.devices), dict(telemetry.holdings)
    for device, reading in telemetry.devices.items():
        dra = reading.dra or (None if device.instance else estate.whole_cards.get(device.uuid.lower()))
        for holder in pods.get(dra, ()) if dra and not reading.measures_pods else ():
            if (device, holder) in holdings:
                continue
            holding = PodReading(*(getattr(reading, each.name) for each in fields(Reading)))
            if telemetry.period.seconds >= idle_after:
                # The period holds the idle window, and every gap in it is taken to be there.
                gaps = (1 - reading.measured) * telemetry.period.seconds / idle_after
                holding.recent_peak, holding.recent_measured = reading.peak, 1 - gaps
                holding.recent_from_start = gaps <= dcgm.START_SLACK
            holdings[device, holder], devices[device] = holding, replace(reading, held=reading.seen)
    return replace(telemetry, devices=devices, holdings=holdings)
