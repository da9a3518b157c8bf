"""PodDisruptionBudgets, and pods as those see them."""

from pydantic import ValidationError

from gpuquota.api.policy import LabelSelector
from gpuquota.cluster.parse.fields import Raw, entries, section, texts
from gpuquota.reclaim.disruptions import DisruptionBudget, RunningPod


def parse_disruption_budget(raw: Raw) -> DisruptionBudget | None:
    """None for one without a selector, which covers no pod."""
    metadata, spec, status = (section(raw, name) for name in ("metadata", "spec", "status"))
    if spec.get("selector") is None:
        return None
    try:
        selector = LabelSelector.model_validate(spec["selector"])
    except ValidationError:  # longer than a policy's may be; in doubt it covers every pod
        selector = LabelSelector()
    is_current = status.get("observedGeneration", 0) >= metadata.get("generation", 0)
    is_met = status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
    return DisruptionBudget(
        metadata["name"],
        selector,
        max(status.get("disruptionsAllowed", 0), 0) if is_current else None,
        spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow" or (is_current and is_met),
    )


def parse_running_pod(raw: Raw) -> RunningPod | None:
    status = section(raw, "status")
    is_leaving = section(raw, "metadata").get("deletionTimestamp")
    if is_leaving or status.get("phase") in ("Pending", "Succeeded", "Failed"):
        return None
    conditions = {each.get("type"): each.get("status") for each in entries(status, "conditions")}
    return RunningPod(texts(raw, "metadata", "labels"), conditions.get("Ready") == "True")
