"""Whether those who hold the GPUs work with them."""

from collections import defaultdict
from dataclasses import replace

from gpuquota.explain.causes import Cause, Holder
from gpuquota.model.card_parts import RESERVATION_NAMESPACES
from gpuquota.model.pods import Pod
from gpuquota.model.quantity import format_duration
from gpuquota.model.snapshot import Snapshot
from gpuquota.model.trouble import PodFailure

_MOST_NAMED = 3


class StuckHolders:
    def __init__(self, namespace: str, snapshot: Snapshot, now: float) -> None:
        self._now = now
        self._pods: dict[str, list[Pod]] = defaultdict(list)  # by a holder's name
        for pod in (each for each in snapshot.pods if each.trouble_at(now) and each.is_charged(now)):
            if pod.node and pod.meta.namespace not in RESERVATION_NAMESPACES:
                self._pods[f"Namespace/{pod.meta.namespace}"].append(pod)
            if pod.meta.namespace == namespace:
                claims = {each.claim for each in pod.spec.claims} | {name for _, name in pod.made_claims}
                for name in (pod.meta.ref, *(f"ResourceClaim/{each}" for each in claims if each)):
                    self._pods[name].append(pod)

    def named_in(self, cause: Cause) -> Cause:
        """Those that do not work come first, since they are the ones to free."""
        holders = [replace(each, trouble=self._trouble(each)) for each in cause.holders]
        stuck = [each for each in holders if each.trouble]
        if not stuck:
            return cause
        who = stuck[0].name + (f" and {len(stuck) - 1} more" if stuck[1:] else "")
        advice = f"Mend or remove what does not run, and holds GPUs all the same: see {who}."
        ordered = (*stuck, *(each for each in holders if not each.trouble))
        return replace(cause, holders=ordered, fix=f"{advice} {cause.fix}".strip())

    def _trouble(self, holder: Holder) -> str:
        names = {name for name, _ in holder.amounts}
        pods = self._pods.get(holder.name, [])
        if holder.name.startswith("Namespace/"):
            pods = [
                each
                for each in pods
                if names & each.spec.cost.keys() or ("devices" in names and each.spec.claims)
            ]
        told = [
            f"{each.meta.ref} " * (each.meta.ref != holder.name) + self._in_words(each)
            for each in pods[:_MOST_NAMED]
        ]
        return "; ".join(told) + (f"; and {len(pods) - len(told)} more" if pods[_MOST_NAMED:] else "")

    def _in_words(self, pod: Pod) -> str:
        trouble = pod.trouble
        if trouble is None:
            return ""
        lasting = f", for {format_duration(max(self._now - trouble.since, 0))}" if trouble.since else ""
        if trouble.failure is PodFailure.UNSCHEDULABLE:
            return f"is pending and {trouble}{lasting}, so it holds quota and no device"
        return f"{trouble}{lasting}"
