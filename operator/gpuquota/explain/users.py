"""A pod that its user's limit refuses."""

from collections.abc import Iterator, Mapping

from gpuquota.audit.fixes import in_gpus
from gpuquota.explain.causes import Cause, CauseReason, Holder
from gpuquota.model.meta import Meta
from gpuquota.model.pods import Pod, PodSpec, Workload
from gpuquota.model.share import NOTHING
from gpuquota.model.snapshot import Snapshot
from gpuquota.users.hours import describe_return, describe_terms
from gpuquota.users.refusals import UserRefusal
from gpuquota.users.rules import UserRules
from gpuquota.users.use import UserCounter, UsersSeen

_STOP_ONE = "Stop another of that user's pods, or have perUser.gpus raised."
_WAIT = "Wait, or have perUser.gpuHours raised."


class UserAdmission:
    def __init__(self, snapshot: Snapshot, subject: object) -> None:
        self._snapshot, self._subject = snapshot, subject
        self._seen: dict[str, list[UsersSeen]] = {}

    def _limiting(self, namespace: str) -> list[UsersSeen]:
        if namespace not in self._seen:
            every = self._snapshot.quotas
            own = (UserRules.of_quota(each) for each in every if each.meta.namespace == namespace)
            policies = {each.policy for each in own if each and each.spec.has_limits and not each.warn_only}
            quotas = [each for each in every if each.policy in policies]
            self._seen[namespace] = list(UserCounter(self._snapshot).of_quotas(quotas)) if quotas else []
        return self._seen[namespace]

    def _labels(self, meta: Meta) -> Mapping[str, str] | None:
        """Those of the pod, or of a workload's pods. None where its controller chooses them."""
        for each in (self._subject, *self._snapshot.workloads):
            if isinstance(each, Pod | Workload) and each.meta == meta:
                return each.labels if isinstance(each, Pod) else each.pod_labels
        return None

    def causes(self, meta: Meta, spec: PodSpec) -> Iterator[Cause]:
        namespace = meta.namespace
        if not self._limiting(namespace) or (labels := self._labels(meta)) is None:
            return
        for users in (each.users for each in self._limiting(namespace)):
            rules, holdings, user = users.rules, users.holdings, users.rules.user_of(labels)
            held, asked = holdings.totals.get(user, NOTHING), holdings.cost_of_new(namespace, spec)
            limit, hours = rules.limit(user in users.spent), rules.spec.gpu_hours
            if limit is None or rules.admits(held, asked, user in users.spent):
                continue
            message = (
                f"It needs {in_gpus(asked.gpus)}. Policy {rules.policy} allows {rules.describe(user)} "
                f"{in_gpus(limit)} at a time, and they hold {in_gpus(held.gpus)}."
            )
            holders = tuple(
                Holder(
                    pod.meta.ref + f" in {pod.meta.namespace}" * (pod.meta.namespace != namespace),
                    tuple(pod.spec.cost.items()),
                    gpus,
                )
                for pod, gpus in sorted(holdings.pods_of(user), key=lambda each: -each.gpus.gpus)
            )
            if hours and user in users.spent:
                spent = f" Their {describe_terms(hours)} are spent, and {describe_return(hours, users.spent[user])}."
                yield Cause(CauseReason.USER_HOURS_SPENT, message + spent, _WAIT, holders)
            else:
                fix = _STOP_ONE if asked.gpus <= limit else "Ask for less, or have perUser.gpus raised."
                yield Cause(CauseReason.USER_LIMIT, message, fix, holders)

    def remark(self, namespace: str, sees_everywhere: bool) -> str:
        """What could refuse a pod unseen."""
        for each in self._limiting(namespace):
            rules = each.users.rules
            unknown = [
                *["in other namespaces"] * (not sees_everywhere and rules.spec.gpus is not None),
                *["of their GPU-hours"] * (not each.knows_hours and rules.spec.gpu_hours is not None),
            ]
            if unknown:
                return f". Policy {rules.policy} limits each user, and their use {' and '.join(unknown)} was not read"
        return ""


def reported_user_cause(refusal: UserRefusal) -> Cause:
    """The user's other namespaces and hours may not have been read, so it is not known to have passed."""
    said = f"Its last try was refused by the limit of policy {refusal.policy} for {refusal.who}."
    if refusal.hours:
        return Cause(CauseReason.USER_HOURS_SPENT, f"{said} Their {refusal.hours}.", _WAIT)
    return Cause(CauseReason.USER_LIMIT, said, _STOP_ONE)
