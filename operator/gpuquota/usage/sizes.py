"""The MIG profile that each oversized pod needs, by its memory and its work."""

from gpuquota.fleet.cards import find_card
from gpuquota.model.findings import Code
from gpuquota.usage import dcgm
from gpuquota.usage.findings import HEADROOM, memory_use
from gpuquota.usage.report import Report

_LEAST_COVERAGE = 0.5  # of the time for which a pod held its device


def needed_profiles(report: Report, namespace: str | None) -> tuple[dict[tuple[str, str], str], list[str]]:
    """By namespace and pod; and what a reader should know.

    It is the card's smallest profile that holds the pod's peak memory, with headroom, and has the compute
    that the pod used on average. A busy pod on a small slice would only run for longer.
    """
    usage, estate = report.usage, report.estate
    models = {each.uuid: each.card.model for each in usage.cards}
    sizes: dict[tuple[str, str], str] = {}
    busy = unknown = 0
    for holder, group in () if report.partial else usage.pods.items():
        if namespace not in (None, holder.namespace) or estate.silences(holder, Code.OVERSIZED_CLAIM):
            continue
        use = memory_use(holder, group, usage, estate, models)
        if not (use and use.is_oversized and (card := find_card(models[use.device.id.uuid]))):
            continue
        activity, present = group.tally.utilisation, use.device.id.profile or list(card.profiles)[-1]
        if activity is None or (group.tally.coverage or 0) < _LEAST_COVERAGE:
            unknown += 1
            continue
        smaller = (
            list(card.profiles)[: list(card.profiles).index(present)] if present in card.profiles else []
        )
        roomy = [each for each in smaller if use.peak * HEADROOM <= (dcgm.profile_memory(each) or 0)]
        enough = [each for each in roomy if card.profiles[each].compute >= activity * use.device.share]
        if enough:
            sizes[holder] = enough[0]
        busy += bool(roomy and not enough)
    notes = [
        f"Oversized pods that keep their size, because {why}: {count}."
        for why, count in (("they use the compute", busy), ("their activity is unknown", unknown))
        if count
    ]
    if sizes:
        notes.append(
            "Profiles are chosen by peak memory and mean activity. A smaller one slows a pod's bursts: try one first."
        )
    return sizes, [*usage.notes, *notes]
