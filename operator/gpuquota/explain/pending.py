"""Why a pod that was admitted has no node: first its claims, then the nodes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import ceil

from gpuquota.explain.causes import Blockage, Cause, CauseReason
from gpuquota.explain.devices import allocation_causes, scheduler_caveat
from gpuquota.explain.family import latest
from gpuquota.explain.inquiry import Inquiry, is_stored, is_waiting
from gpuquota.explain.nodes import Nodes, placement_cause
from gpuquota.explain.placement import barred, by_the_mutation
from gpuquota.explain.queueing import gate_causes
from gpuquota.explain.quotas import reported_cause
from gpuquota.explain.relatives import autoscaler_causes, is_the_schedulers
from gpuquota.fleet.classifier import ResourceKind
from gpuquota.fleet.dra.all_devices import ASK_FOR_A_COUNT, CHARGED_IN_FULL, requests_for_all
from gpuquota.fleet.dra.cheaper import Overcharges
from gpuquota.fleet.dra.fit import Outcome
from gpuquota.model.devices import Claim, DeviceRequest
from gpuquota.model.names import CLASS_RESOURCE_PREFIX
from gpuquota.model.pods import Pod, PodClaim, PodSpec
from gpuquota.model.snapshot import Snapshot

# What a pod can be told when its profile is short. One that was never on offer has no key either.
_OF_LAYOUT = (
    CauseReason.NOT_OFFERED,
    CauseReason.TOO_FEW,
    CauseReason.ALL_ALLOCATED,
    CauseReason.FRAGMENTED,
    CauseReason.NO_KEY,
)


class Pending:
    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry, self._snapshot, self._sight = inquiry, inquiry.snapshot, inquiry.sight
        self._admission, self._nodes, self._devices = inquiry.admission, inquiry.nodes, inquiry.devices
        self._knows_pods, self._classifier = inquiry.knows_pods, inquiry.inventory.classifier

    @cached_property
    def overcharges(self) -> Overcharges:
        """Only a claim's own class is weighed, so the devices of every driver may be looked at."""
        slices = self._snapshot.slices
        return Overcharges(self._snapshot.classes, slices, {each.driver for each in slices})

    def blockages(self, pods: Iterable[Pod]) -> list[Blockage]:
        alike: dict[object, list[Pod]] = defaultdict(list)
        for pod in sorted(filter(is_waiting, pods), key=lambda pod: (pod.meta.created or 0, pod.meta.name)):
            spec = pod.spec
            asks = tuple(spec.cost.items()), spec.claims, len(pod.made_claims)
            alike[asks, pod.unschedulable, spec.scheduling.gates].append(pod)
        return list(map(self.blockage, alike.values()))

    def barriers(self, pod: Pod) -> list[Cause]:
        wanted = {
            name: each for name, each in self._by_name(pod.spec).items() if not self._serving_class(name)
        }
        found = barred(pod.spec, wanted, self._snapshot.nodes) if self._nodes else None
        return [found] if found else []

    def claim_refusals_of(self, pod: Pod) -> list[Cause]:
        templates = filter(None, (self.template(pod, each) for each in pod.spec.claims))
        return [cause for each in templates for cause in self.claim_refusals(each)]

    def blockage(self, pods: Sequence[Pod]) -> Blockage:
        """The pods are alike, and the first is the oldest."""
        pod = pods[0]
        if pod.spec.scheduling.gated:
            gated = tuple(gate_causes(pod, self._snapshot))
            return Blockage(
                tuple(each.meta for each in pods), "pending", pod.meta.created, gated, pod.unschedulable
            )
        sourced = self._inquiry.relations.events(pod.meta)
        events, own = (
            [each.event for each in sourced],
            (each for each in sourced if is_the_schedulers(each, pod)),
        )
        scheduling = latest(each.event for each in own if each.event.reason == "FailedScheduling")
        scheduler = pod.unschedulable or (scheduling.message if scheduling else "")
        unmade = any(claim_name(pod, each) is None for each in pod.spec.claims)
        creation = latest(each for each in events if unmade and each.reason == "FailedResourceClaimCreation")
        causes = self.device_causes(pod)
        if creation and not causes:
            other = Cause(
                CauseReason.OTHER_REFUSAL, "Its claim could not be created.", "Follow Kubernetes' message."
            )
            has_room = self._inquiry.has_room() and any(self.template(pod, each) for each in pod.spec.claims)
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
            # The scheduler counts the other nodes under the affinity, however closed the chosen ones are.
            if causes[0].reason == CauseReason.NO_NODE_MATCHES and pod.spec.scheduling.label_keys:
                causes = self.barriers(pod) or causes
        causes = self.with_layout(pod, causes)
        related = self._inquiry.relations.member(pod.meta).related
        if related and related.chosen_model:
            causes = [by_the_mutation(each, related.chosen_model) for each in causes]
        causes += autoscaler_causes(self._inquiry, pod, sourced)
        reported = creation.message if creation else scheduler
        return Blockage(
            tuple(each.meta for each in pods), "pending", pod.meta.created, tuple(causes), reported
        )

    def with_layout(self, pod: Pod, causes: Sequence[Cause]) -> list[Cause]:
        """Where another MIG layout would serve the pod, that takes the place of the other fixes."""
        # Under the single strategy, and on GKE, a pod selects its profile by a label.
        by_label = (CauseReason.NO_NODE_MATCHES,) if pod.spec.scheduling.label_keys else ()
        if causes and self._knows_pods and all(each.reason in (*_OF_LAYOUT, *by_label) for each in causes):
            stored = replace(self._snapshot, pods=self._devices.pods)
            # Imported here: the layout code is slow to load, and only a pod that no node can take needs it.
            from gpuquota.layout.mismatch import find_mismatches

            for found in find_mismatches(stored, self._inquiry.inventory, self._inquiry.now, [pod]):
                layout = Cause(CauseReason.LAYOUT_MISMATCH, found.message, found.fix)
                return [*(replace(each, fix="") for each in causes), layout]
        return list(causes)

    def _caveat(self, pod: Pod) -> str:
        names = (claim_name(pod, each) for each in pod.spec.claims)
        claims = filter(
            None, (named_claim(self._snapshot.claims, pod.meta.namespace, name) for name in names)
        )
        return next(filter(None, (scheduler_caveat(each, self._devices) for each in claims)), "")

    def device_causes(self, pod: Pod) -> list[Cause]:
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

    def claim_refusals(self, claim: Claim) -> list[Cause]:
        causes = self._admission.claim_causes(claim)
        if causes and requests_for_all([claim]):
            causes[0] = replace(
                causes[0], message=f"{causes[0].message} {CHARGED_IN_FULL}.", fix=ASK_FOR_A_COUNT
            )
        elif causes and (found := next(self.overcharges.of(claim), None)):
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

    def template(self, pod: Pod, wanted: PodClaim) -> Claim | None:
        return named_claim(self._snapshot.claim_templates, pod.meta.namespace, wanted.template)

    def _claim_causes(self, pod: Pod, wanted: PodClaim) -> list[Cause]:
        name = claim_name(pod, wanted)
        if name == "":  # the controller found that none is needed
            return []
        claim = (
            named_claim(self._snapshot.claims, pod.meta.namespace, name)
            if name
            else self.template(pod, wanted)
        )
        if claim is None:
            kind = "ResourceClaim" if name else "ResourceClaimTemplate"
            if kind not in self._snapshot.complete:
                return []
            message = f"There is no {kind} {name or wanted.template} in {pod.meta.namespace}."
            return [
                Cause(CauseReason.NO_CLAIM, message, "Create it, or correct the name in spec.resourceClaims.")
            ]
        refusals = [] if name and is_stored(claim) else self.claim_refusals(claim)
        return refusals or [
            each for each in self.allocation(claim) if is_stored(pod) or each.reason != Outcome.UNKNOWN
        ]

    def allocation(self, claim: Claim) -> list[Cause]:
        return allocation_causes(claim, self._devices)


def claim_name(pod: Pod, wanted: PodClaim) -> str | None:
    """None while the claim has yet to be made from its template."""
    return wanted.claim or dict(pod.made_claims).get(wanted.name)


def named_claim(claims: Iterable[Claim], namespace: str, name: str | None) -> Claim | None:
    return next((each for each in claims if (each.meta.namespace, each.meta.name) == (namespace, name)), None)
