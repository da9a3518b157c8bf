"""Why a pod, workload or claim is refused or pending: first admission, then claims, then nodes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import ceil

from gpuquota.audit.listed_kinds import exists, listed_kinds
from gpuquota.audit.offers import offers_of
from gpuquota.budget.charges import Charge, Holders
from gpuquota.budget.refusals import parse_refusal
from gpuquota.explain.causes import Blockage, Cause, CauseReason, Explanation
from gpuquota.explain.devices import allocation_causes, scheduler_caveat
from gpuquota.explain.family import Kin, family_of, is_about, latest
from gpuquota.explain.limits import gang_blockages, trial_remark
from gpuquota.explain.nodes import Nodes, placement_cause
from gpuquota.explain.queueing import gate_causes, queued_workload, suspension_causes
from gpuquota.explain.quotas import Admission, reported_cause
from gpuquota.fleet.classifier import ResourceKind
from gpuquota.fleet.dra.cheaper import Overcharges
from gpuquota.fleet.dra.fit import Outcome
from gpuquota.fleet.inventory import Inventory
from gpuquota.model.devices import Claim, DeviceRequest
from gpuquota.model.meta import Meta
from gpuquota.model.names import CLASS_RESOURCE_PREFIX
from gpuquota.model.pods import Pod, PodClaim, PodSpec, Workload
from gpuquota.model.records import Event
from gpuquota.model.snapshot import Snapshot

Subject = Pod | Workload | Claim

# Kinds of which other namespaces' objects matter too.
SHARED_KINDS = frozenset(("Pod", "ResourceClaim", "ResourceQuota"))
# These make pods only through another workload, which is the one that is refused.
_DELEGATES = ("Deployment", "CronJob")
# What a pod can be told when its profile is short. One that was never on offer has no key either.
_OF_LAYOUT = (
    CauseReason.NOT_OFFERED,
    CauseReason.TOO_FEW,
    CauseReason.ALL_ALLOCATED,
    CauseReason.FRAGMENTED,
    CauseReason.NO_KEY,
)


def is_stored(subject: Subject) -> bool:
    """Read from a cluster, as opposed to a manifest that has yet to be applied."""
    if isinstance(subject, Pod):
        return exists(subject) or bool(subject.node or subject.unschedulable)
    return bool(
        subject.meta.uid or subject.meta.created or (isinstance(subject, Claim) and subject.allocations)
    )


def explain(
    subject: Subject,
    snapshot: Snapshot,
    inventory: Inventory,
    now: float,
    everywhere: Collection[str] = SHARED_KINDS,
) -> Explanation:
    """`everywhere` are the shared kinds that were read in all namespaces, and not only in the subject's."""
    inquiry = _Inquiry(snapshot, inventory, now, everywhere)
    if isinstance(subject, Workload):
        found = inquiry.workload(subject)
        found = replace(found, blockages=(*inquiry.gang(subject), *found.blockages))
    else:
        found = inquiry.pod(subject) if isinstance(subject, Pod) else inquiry.claim(subject)
    return found if found.blockages else replace(found, summary=found.summary + inquiry.remark(subject))


class _Inquiry:
    def __init__(
        self, snapshot: Snapshot, inventory: Inventory, now: float, everywhere: Collection[str]
    ) -> None:
        self._inventory, self._now = inventory, now
        self._snapshot, self._sight = snapshot, listed_kinds(snapshot)
        # A manifest holds nothing yet.
        stored = replace(
            snapshot,
            pods=tuple(filter(is_stored, snapshot.pods)),
            claims=tuple(filter(is_stored, snapshot.claims)),
        )
        on_offer = {key for key, each in inventory.resources.items() if each.offered}
        self._admission = Admission(
            stored, Holders(stored, now), on_offer or None, "ResourceQuota" in everywhere, now
        )
        self._knows_pods = self._sight.pods and "Pod" in everywhere
        self._classifier = inventory.classifier
        # Only a claim's own class is weighed, so the devices of every driver may be looked at.
        self._overcharges = Overcharges(
            snapshot.classes, snapshot.slices, {each.driver for each in snapshot.slices}
        )
        self._nodes = Nodes(stored, self._knows_pods, self._classifier) if self._sight.nodes else None
        self._devices = stored
        if "ResourceClaim" not in everywhere:
            unread = {"ResourceClaim": "not in every namespace", **snapshot.unread}
            self._devices = replace(stored, unread=unread)

    def pod(self, pod: Pod) -> Explanation:
        if not is_stored(pod):
            return self._preview(pod.meta, [pod.spec])
        if pod.phase in ("Succeeded", "Failed"):
            return Explanation(pod.meta, (), f"has ended ({pod.phase}), and holds no GPU")
        if pod.node:
            starting = "; what keeps it from starting is there: see `kubectl describe`" * (
                pod.phase == "Pending"
            )
            return Explanation(pod.meta, (), f"is on the node {pod.node}{starting}")
        return Explanation(pod.meta, (self._pending([pod]),), "")

    def claim(self, claim: Claim) -> Explanation:
        meta = claim.meta
        if claim.allocations:
            devices = ", ".join(f"{each.pool}/{each.device}" for each in claim.allocations)
            return Explanation(meta, (), f"is allocated: {devices}")
        if not is_stored(claim):
            refusals = self._claim_refusals(claim)
            causes = tuple(refusals or self._allocation(claim))
            state = "would be refused" if refusals else "would not be allocated"
            return Explanation(
                meta, (Blockage((meta,), state, None, causes),) if causes else (), self._would_pass()
            )
        users = [
            pod
            for pod in self._snapshot.pods
            if pod.meta.namespace == meta.namespace
            and _is_waiting(pod)
            and any(_claim_name(pod, each) == meta.name for each in pod.spec.claims)
        ]
        waiting = self._pending(users[:1]) if users else None
        causes = tuple(self._allocation(claim)) or (waiting.causes if waiting else (self._unused(),))
        blockage = Blockage(
            (meta,), "not allocated", meta.created, causes, waiting.reported if waiting else ""
        )
        return Explanation(meta, (blockage,), "")

    def gang(self, workload: Workload) -> Iterator[Blockage]:
        if workload.at_once:
            offers = offers_of(self._snapshot, self._inventory, self._sight)
            yield from gang_blockages(workload, self._snapshot, self._inventory, offers, self._now)

    def remark(self, subject: Subject) -> str:
        """For what is not blocked."""
        return trial_remark(subject, is_stored(subject), self._snapshot) + self._overcharge(subject)

    def _overcharge(self, subject: Subject) -> str:
        if isinstance(subject, Claim):
            claims: list[Claim | None] = [subject]
        else:
            specs = [subject.spec] if isinstance(subject, Pod) else [spec for _, spec in subject.templates]
            pods = [subject if isinstance(subject, Pod) else Pod(subject.meta, spec) for spec in specs]
            claims = [
                _named(self._snapshot.claims, pod.meta.namespace, _claim_name(pod, each))
                or self._template(pod, each)
                for pod in pods
                for each in pod.spec.claims
            ]
        found = next((each for claim in claims if claim for each in self._overcharges.of(claim)), None)
        return f". {found.message} {found.fix.removesuffix('.')}" if found else ""

    def _unused(self) -> Cause:
        if not self._sight.pods:
            return Cause(CauseReason.UNKNOWN, "Its devices are free, and no Pod was read.")
        message = "Its devices are free, but a claim is allocated only when a pod that uses it is scheduled."
        return Cause(
            CauseReason.NO_POD,
            message,
            "Use it in a pod, or delete it: it is charged to the quota meanwhile.",
        )

    def workload(self, workload: Workload) -> Explanation:
        if held := suspension_causes(workload, self._snapshot):
            return self._held_back(workload, held)
        if workload.meta.kind == "Workload" and (queued := queued_workload(workload.meta, self._snapshot)):
            state = (
                "has finished"
                if queued[1].finished
                else "is admitted by Kueue; ask about its job or its pods"
            )
            return Explanation(workload.meta, (), state)
        family = family_of(workload, self._snapshot.workloads)
        # A dump may have a Deployment and its pods without the ReplicaSets between them.
        alone = len(family) == 1 and workload.meta.kind in _DELEGATES
        ours = Kin(family, workload.meta.name if alone else None)
        pods = [each for each in self._snapshot.pods if ours.has(each.meta.namespace, each.meta.owner)]
        refusals = [
            each
            for each in self._snapshot.events
            if (each.reason == "FailedCreate" or parse_refusal(each.message))
            and ours.has(each.meta.namespace, each.about)
        ]
        if not (is_stored(workload) or pods or refusals):
            return self._preview(workload.meta, [spec for _, spec in workload.templates])

        listed = {"ReplicaSet", "Job"} <= self._snapshot.complete
        blockages: list[Blockage] = []
        for maker in family:
            events = refusals if alone else [each for each in refusals if is_about(each, maker.meta)]
            unsure = maker.missing_pods is None and not maker.finished and not (alone and listed)
            if maker.missing_pods or (unsure and events):
                blockages += self._refused(maker, events, pods)
        alike: dict[object, list[Pod]] = defaultdict(list)
        for pod in sorted(filter(_is_waiting, pods), key=lambda pod: (pod.meta.created or 0, pod.meta.name)):
            alike[
                tuple(pod.spec.cost.items()),
                pod.spec.claims,
                len(pod.made_claims),
                pod.unschedulable,
                pod.spec.scheduling.gates,
            ].append(pod)
        blockages += map(self._pending, alike.values())
        return Explanation(workload.meta, tuple(blockages), self._state(family, pods, alone and not listed))

    def _held_back(self, workload: Workload, causes: Sequence[Cause]) -> Explanation:
        meta, state = workload.meta, "suspended" if workload.suspended else "waiting"
        # Its turn in a queue would not help a pod that is larger than the budget.
        refusals = (
            each
            for _, spec in workload.templates
            for each in self._admission.causes(Charge.of_pod(meta, spec))
        )
        lasting = (
            each for each in refusals if each.reason in (CauseReason.EXCEEDS_BUDGET, CauseReason.NO_KEY)
        )
        return Explanation(
            meta, (Blockage((meta,), state, None, tuple(dict.fromkeys((*causes, *lasting)))),), ""
        )

    def _state(self, family: Sequence[Workload], pods: Sequence[Pod], partial: bool) -> str:
        if not self._sight.pods:
            return "shows no refusal; whether its pods are pending is unknown, because no Pod was read"
        placed = sum(bool(pod.node) and pod.phase not in ("Succeeded", "Failed") for pod in pods)
        state = f"has {_pods(placed)} on nodes, and none pending"
        if missing := sum(each.missing_pods or 0 for each in family):
            return f"{state}; {missing} more to come, with no sign that a GPU quota refuses them"
        if partial:
            return f"{state}; whether it lacks any is unknown, because no ReplicaSet or Job of it was read"
        return f"{state} or refused"

    def _refused(self, maker: Workload, events: Sequence[Event], pods: Sequence[Pod]) -> Iterator[Blockage]:
        last = latest(events)
        causes = [
            each
            for _, spec in maker.templates
            for each in self._admission.causes(Charge.of_pod(maker.meta, spec))
        ]
        for _, spec in maker.templates[:1]:
            causes = self._with_layout(Pod(replace(maker.meta, uid=""), spec), causes)
        if not causes and last:
            other = Cause(
                CauseReason.OTHER_REFUSAL,
                "It was refused, but not for a GPU limit.",
                "Follow Kubernetes' message.",
            )
            causes = [reported_cause(last.message, self._has_room(maker.meta)) or other]
        if not causes:
            return
        older = any(pod.node and pod.meta.owner and pod.meta.owner.name != maker.meta.name for pod in pods)
        if older and maker.meta.kind == "ReplicaSet" and causes[0].holders:
            surge = " Its own old pods hold GPUs: to update within the limit, set maxSurge: 0 and maxUnavailable: 1."
            causes[0] = replace(causes[0], fix=causes[0].fix + surge)
        since = min((each.first_seen for each in events if each.first_seen is not None), default=None)
        state = f"cannot create {_pods(maker.missing_pods) if maker.missing_pods else 'pods'}"
        yield Blockage(
            (maker.meta,), state, since, tuple(dict.fromkeys(causes)), last.message if last else ""
        )

    def _has_room(self, meta: Meta) -> bool:
        """For what no quota in the snapshot refuses: whether that is so because they were all read."""
        quotas = (each for each in self._snapshot.quotas if each.meta.namespace == meta.namespace)
        return self._sight.quotas if self._sight.live else any(each.used for each in quotas)

    def _preview(self, meta: Meta, specs: Iterable[PodSpec]) -> Explanation:
        blockages = []
        for spec in specs:
            refusals = self._admission.causes(Charge.of_pod(meta, spec))
            pod = Pod(meta, spec)
            if causes := self._with_layout(pod, refusals or self._device_causes(pod)):
                state = "would be refused" if refusals else "would stay pending"
                blockages.append(Blockage((meta,), state, None, tuple(causes)))
        return Explanation(meta, tuple(dict.fromkeys(blockages)), self._would_pass())

    def _would_pass(self) -> str:
        if self._sight.live and not self._devices.unread and self._knows_pods:
            return "is not in the cluster yet; the GPU quotas would admit one of it, and its GPUs are free"
        return "is not in the cluster yet; nothing that was read would stop one of it"

    def _pending(self, pods: Sequence[Pod]) -> Blockage:
        """The pods are alike, and the first is the oldest."""
        pod = pods[0]
        if pod.spec.scheduling.gated:
            gated = tuple(gate_causes(pod, self._snapshot))
            return Blockage(
                tuple(each.meta for each in pods), "pending", pod.meta.created, gated, pod.unschedulable
            )
        events = [each for each in self._snapshot.events if is_about(each, pod.meta)]
        scheduling = latest(each for each in events if each.reason == "FailedScheduling")
        scheduler = pod.unschedulable or (scheduling.message if scheduling else "")
        unmade = any(_claim_name(pod, each) is None for each in pod.spec.claims)
        creation = latest(each for each in events if unmade and each.reason == "FailedResourceClaimCreation")
        causes = self._device_causes(pod)
        if creation and not causes:
            other = Cause(
                CauseReason.OTHER_REFUSAL, "Its claim could not be created.", "Follow Kubernetes' message."
            )
            has_room = self._has_room(pod.meta) and any(self._template(pod, each) for each in pod.spec.claims)
            causes = [reported_cause(creation.message, has_room) or other]
        # The scheduler itself creates the claim for a name that a class serves, and can be refused.
        for message in (scheduler, scheduling.message if scheduling else ""):
            if not causes and (refusal := reported_cause(message, has_room=False)):
                causes, scheduler = [refusal], message
        if not causes:
            wanted = self._by_name(pod.spec)
            have_room = self._nodes is not None and self._knows_pods if wanted else self._sight.slices
            causes = [placement_cause(scheduler, wanted, self._nodes, have_room)]
            if causes[0].reason == CauseReason.NOT_THE_GPUS and (caveat := self._caveat(pod)):
                causes = [replace(causes[0], fix=caveat)]
        causes = self._with_layout(pod, causes)
        reported = creation.message if creation else scheduler
        return Blockage(
            tuple(each.meta for each in pods), "pending", pod.meta.created, tuple(causes), reported
        )

    def _with_layout(self, pod: Pod, causes: Sequence[Cause]) -> list[Cause]:
        """Where another MIG layout would serve the pod, that takes the place of the other fixes."""
        # Under the single strategy, and on GKE, a pod selects its profile by a label.
        by_label = (CauseReason.NO_NODE_MATCHES,) if pod.spec.scheduling.label_keys else ()
        if causes and self._knows_pods and all(each.reason in (*_OF_LAYOUT, *by_label) for each in causes):
            stored = replace(self._snapshot, pods=self._devices.pods)
            # Imported here: the layout code is slow to load, and only a pod that no node can take needs it.
            from gpuquota.layout.mismatch import find_mismatches

            for found in find_mismatches(stored, self._inventory, self._now, [pod]):
                layout = Cause(CauseReason.LAYOUT_MISMATCH, found.message, found.fix)
                return [*(replace(each, fix="") for each in causes), layout]
        return list(causes)

    def _caveat(self, pod: Pod) -> str:
        names = (_claim_name(pod, each) for each in pod.spec.claims)
        claims = filter(None, (_named(self._snapshot.claims, pod.meta.namespace, name) for name in names))
        return next(filter(None, (scheduler_caveat(each, self._devices) for each in claims)), "")

    def _device_causes(self, pod: Pod) -> list[Cause]:
        causes = [cause for each in pod.spec.claims for cause in self._claim_causes(pod, each)]
        find = partial(self._shortages, pod)
        of_model = self._admission.models.shortages(pod, self._devices, find) if self._nodes else None
        return list(dict.fromkeys([*causes, *(find(self._devices) if of_model is None else of_model)]))

    def _shortages(self, pod: Pod, devices: Snapshot) -> list[Cause]:
        """Of what it asks for by name. A device plugin may serve a name on some nodes, and DRA on others."""
        nodes = self._nodes
        if nodes and devices is not self._devices:
            nodes = Nodes(devices, self._knows_pods, self._classifier)
        causes, wanted = [], self._by_name(pod.spec)
        for name, amount in pod.spec.cost.items():
            if served_by := self._serving_class(name):
                claim = Claim(pod.meta, ((DeviceRequest(served_by, ceil(amount), name=name),),))
                by_dra = allocation_causes(claim, devices)
                # Where neither has any, the device plugin's words are the plainer.
                if not by_dra or name not in wanted or (devices.slices and nodes and not nodes.most(name)):
                    causes += by_dra
                    wanted.pop(name, None)
        return causes + (nodes.shortages(wanted) if nodes else [])

    def _by_name(self, spec: PodSpec) -> dict[str, int]:
        """What it asks of device plugins."""
        return {name: ceil(amount) for name, amount in spec.cost.items() if self._is_from_a_plugin(name)}

    def _is_from_a_plugin(self, name: str) -> bool:
        if self._nodes is None:
            is_device = self._classifier.kind(name) in (ResourceKind.GPU, ResourceKind.ACCELERATOR)
            return is_device and not self._serving_class(name)
        return bool(self._nodes.most(name)) or not (
            self._serving_class(name) or self._nodes.is_left_to_hami(name)
        )

    def _claim_refusals(self, claim: Claim) -> list[Cause]:
        causes = self._admission.claim_causes(claim)
        if causes and (found := next(self._overcharges.of(claim), None)):
            first = causes[0]
            causes[0] = replace(
                first, message=f"{first.message} {found.message}", fix=f"{found.fix} {first.fix}"
            )
        return causes

    def _serving_class(self, name: str) -> str | None:
        if name.startswith(CLASS_RESOURCE_PREFIX):
            return name.removeprefix(CLASS_RESOURCE_PREFIX)
        return next(
            (each.meta.name for each in self._snapshot.classes if each.extended_resource == name), None
        )

    def _template(self, pod: Pod, wanted: PodClaim) -> Claim | None:
        return _named(self._snapshot.claim_templates, pod.meta.namespace, wanted.template)

    def _claim_causes(self, pod: Pod, wanted: PodClaim) -> list[Cause]:
        name = _claim_name(pod, wanted)
        if name == "":  # the controller found that none is needed
            return []
        claim = (
            _named(self._snapshot.claims, pod.meta.namespace, name) if name else self._template(pod, wanted)
        )
        if claim is None:
            kind = "ResourceClaim" if name else "ResourceClaimTemplate"
            if kind not in self._snapshot.complete:
                return []
            message = f"There is no {kind} {name or wanted.template} in {pod.meta.namespace}."
            return [
                Cause(CauseReason.NO_CLAIM, message, "Create it, or correct the name in spec.resourceClaims.")
            ]
        refusals = [] if name and is_stored(claim) else self._claim_refusals(claim)
        return refusals or [
            each for each in self._allocation(claim) if is_stored(pod) or each.reason != Outcome.UNKNOWN
        ]

    def _allocation(self, claim: Claim) -> list[Cause]:
        return allocation_causes(claim, self._devices)


def _is_waiting(pod: Pod) -> bool:
    return is_stored(pod) and not pod.node and pod.phase in ("", "Pending") and pod.meta.deleted_at is None


def _claim_name(pod: Pod, wanted: PodClaim) -> str | None:
    """None while the claim has yet to be made from its template."""
    return wanted.claim or dict(pod.made_claims).get(wanted.name)


def _named(claims: Iterable[Claim], namespace: str, name: str | None) -> Claim | None:
    return next((each for each in claims if (each.meta.namespace, each.meta.name) == (namespace, name)), None)


def _pods(count: int) -> str:
    return f"{count} pod{'' if count == 1 else 's'}"
