"""What was read for one question, and how far it can be trusted."""

from collections.abc import Collection
from dataclasses import replace
from math import ceil

from gpuquota.audit.listed_kinds import exists, listed_kinds
from gpuquota.budget.charges import Charge, Holders
from gpuquota.explain.causes import Cause, CauseReason
from gpuquota.explain.family import Relations
from gpuquota.explain.limit_ranges import range_causes, with_defaults
from gpuquota.explain.nodes import Nodes
from gpuquota.explain.other_keys import other_key_causes
from gpuquota.explain.quotas import Admission
from gpuquota.explain.users import UserAdmission
from gpuquota.fleet.inventory import Inventory
from gpuquota.fleet.slots import slot_note
from gpuquota.model.devices import Claim
from gpuquota.model.meta import Meta
from gpuquota.model.names import CLASS_RESOURCE_PREFIX
from gpuquota.model.pods import Pod, PodSpec, Workload
from gpuquota.model.related import Surroundings
from gpuquota.model.snapshot import Snapshot

Subject = Pod | Workload | Claim


def is_stored(subject: Subject) -> bool:
    """Read from a cluster, as opposed to a manifest that has yet to be applied."""
    if isinstance(subject, Pod):
        return exists(subject) or bool(subject.node or subject.unschedulable)
    return bool(
        subject.meta.uid or subject.meta.created or (isinstance(subject, Claim) and subject.allocations)
    )


def is_waiting(pod: Pod) -> bool:
    return is_stored(pod) and not pod.node and pod.phase in ("", "Pending") and pod.meta.deleted_at is None


class Inquiry:
    def __init__(
        self,
        namespace: str,
        snapshot: Snapshot,
        around: Surroundings,
        inventory: Inventory,
        now: float,
        everywhere: Collection[str],
        subject: Subject | None = None,
    ) -> None:
        self.snapshot, self.around, self.inventory, self.now = snapshot, around, inventory, now
        self.sight = listed_kinds(snapshot)
        self.relations = Relations(namespace, snapshot, around)
        # A manifest holds nothing yet.
        stored = replace(
            snapshot,
            pods=tuple(filter(is_stored, snapshot.pods)),
            claims=tuple(filter(is_stored, snapshot.claims)),
        )
        on_offer = {key for key, each in inventory.resources.items() if each.offered}
        self.admission = Admission(
            stored, Holders(stored, now), on_offer or None, "ResourceQuota" in everywhere, now
        )
        self.users = UserAdmission(snapshot, subject)
        self.quotas = [each for each in snapshot.quotas if each.meta.namespace == namespace]
        self._rules = [each for each in around.limit_rules if each.meta.namespace == namespace]
        self.knows_pods = self.sight.pods and "Pod" in everywhere
        self.nodes = Nodes(stored, self.knows_pods, inventory.classifier) if self.sight.nodes else None
        self.devices = stored
        if "ResourceClaim" not in everywhere:
            unread = {"ResourceClaim": "not in every namespace", **snapshot.unread}
            self.devices = replace(stored, unread=unread)

    def refusals(self, meta: Meta, spec: PodSpec) -> list[Cause]:
        """The whole of admission, for one more pod. The GPUs' own causes come first."""
        spec = with_defaults(spec, self._rules)
        by_gpus = self.admission.causes(Charge.of_pod(meta, spec))
        if by_gpus and by_gpus[0].holders:
            own = (each for each in self.devices.pods if each.meta.namespace == meta.namespace)
            if (note := slot_note(self.inventory, own)) and by_gpus[0].holders[0].gpus:
                by_gpus[0] = replace(by_gpus[0], message=f"{by_gpus[0].message} {note}")
        return [
            *by_gpus,
            *self.users.causes(meta, spec),
            *range_causes(spec, self._rules),
            *other_key_causes(spec, self.quotas),
            *_invalid_amounts(spec),
        ]

    def has_room(self) -> bool:
        """For what no quota in the snapshot refuses: whether that is so because they were all read."""
        return self.sight.quotas if self.sight.live else any(each.used for each in self.quotas)


def _invalid_amounts(spec: PodSpec) -> list[Cause]:
    return [
        Cause(
            CauseReason.OTHER_REFUSAL,
            f"The API server takes {name} only as a whole number, with a limit that equals the request.",
            f"Correct container {each.name}; `gpuquota audit` prints the lines.",
        )
        for each in spec.containers
        for name, amount in each.requests.items()
        if "/" in name and not name.startswith(CLASS_RESOURCE_PREFIX) and "kubernetes.io/" not in name
        if each.role != "bare" and (each.limits.get(name) != amount or amount != ceil(amount))
    ]
