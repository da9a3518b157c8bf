"""What a policy's `models` mean for one pod or claim: the model that it gets, or why it gets none."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from gpuquota.budget.admission import admit
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.charges import Charge, Holders
from gpuquota.budget.model_table import AllowedModel, ModelTable
from gpuquota.explain.causes import Cause, CauseReason
from gpuquota.gpu_models import admission as rules
from gpuquota.gpu_models.admission import ModelFault
from gpuquota.gpu_models.inventory import has_mutation
from gpuquota.gpu_models.use import ModelUse, Occupants, use_by_model
from gpuquota.model.names import CLASS_KEY_SUFFIX, key_subject
from gpuquota.model.pods import Pod, PodSpec
from gpuquota.model.records import Node, Quota
from gpuquota.model.snapshot import Snapshot


class ModelChoice:
    def __init__(self, snapshot: Snapshot, holders: Holders, now: float) -> None:
        self._snapshot, self._holders, self._now = snapshot, holders, now
        self._mutates = has_mutation(snapshot)

    def _tables(self, charge: Charge) -> Iterator[tuple[Quota, ModelTable]]:
        for quota in self._holders.quotas(charge.meta.namespace):
            table = stored_rules(quota).models if quota.policy and not quota.warn_only else None
            if table and charge.is_in(quota.all_scopes):
                yield quota, table

    def as_admitted(self, charge: Charge) -> tuple[Charge, list[Cause]]:
        """The charge after any mutation, and what the model guards would refuse it for."""
        causes: list[Cause] = []
        for quota, table in self._tables(charge):
            if charge.spec is None:
                causes += _closed_classes(quota, table, charge)
                continue
            # Of a stored workload, the Events tell whether it was mutated.
            if rules.is_subject(table, charge.spec) and (
                self._mutates or (self._mutates is None and charge.meta.uid)
            ):
                charge = self._mutated(quota, table, charge, charge.spec)
            if charge.spec and (fault := rules.pod_fault(table, charge.spec)):
                causes.append(self._refusal(quota, table, charge.spec, *fault))
        return charge, causes + list(self._slips(charge))

    def _mutated(self, main: Quota, table: ModelTable, charge: Charge, spec: PodSpec) -> Charge:
        choices = [
            replace(charge, spec=rules.kept_to_model(each, table, spec))
            for each in rules.mutation_candidates(table, spec)
        ]
        caps = [each for each in self._holders.quotas(main.meta.namespace) if each.model]
        with_room = (each for each in choices if all(admit(quota, each).admitted for quota in caps))
        return next(with_room, choices[0] if choices else charge)

    def _refusal(
        self, quota: Quota, table: ModelTable, spec: PodSpec, fault: ModelFault, subject: str
    ) -> Cause:
        message = rules.describe_fault(quota.policy or "", fault, subject)
        if self._mutates is None and rules.mutation_candidates(table, spec):
            message += (
                " If the cluster has gpuquota's mutation, which was not read, that adds what is missing."
            )
        fix = rules.remedy(fault) or " ".join(
            _advice(each, table, spec) for each in rules.offered_models(table, spec)
        )
        return Cause(CauseReason.MODEL_MISMATCH, message, fix, models=self.uses(quota))

    def _slips(self, charge: Charge) -> Iterator[Cause]:
        for quota in self._holders.quotas(charge.meta.namespace):
            if charge.spec and not quota.policy and rules.slips_past(quota.all_scopes, charge.spec):
                name = charge.spec.priority_class
                message = f"{quota.meta.ref} limits PriorityClasses by name, and does not treat {name} as its original."
                yield Cause(
                    CauseReason.MODEL_MISMATCH,
                    message,
                    f"Ask its owner to provide for {name} in its scopeSelector.",
                )

    def is_closed(self, charge: Charge, key: str) -> bool:
        """Whether this is the key of a class that the namespace's models refuse."""
        return key.endswith(CLASS_KEY_SUFFIX) and any(
            not quota.all_scopes and rules.closed_classes(table, [key_subject(key)])
            for quota, table in self._tables(charge)
        )

    def uses(self, quota: Quota) -> tuple[ModelUse, ...]:
        """Under the policy that one of a namespace's quotas is of."""
        inside = quota.meta.namespace
        quotas = self._holders.quotas(inside)
        main = next((each for each in quotas if quota.policy and each.part == quota.policy), None)
        if main is None or stored_rules(main).models is None:
            return ()
        occupants = Occupants(self._snapshot)
        use = use_by_model(main, quotas, occupants.holders(inside), occupants.nodes.get, self._now)
        return use.models if use else ()

    def shortages(
        self, pod: Pod, devices: Snapshot, find: Callable[[Snapshot], list[Cause]]
    ) -> list[Cause] | None:
        """What `find` says of the nodes of the pod's model. None if it is kept to none."""
        charge = Charge.of_pod(pod.meta, pod.spec)
        spec = pod.spec if pod.meta.uid else self.as_admitted(charge)[0].spec or pod.spec
        for quota, table in self._tables(charge):
            if (model := rules.confined_to(table, spec.scheduling)) is None:
                continue
            nodes = tuple(each for each in devices.nodes if _is_of(model, table, each.labels))
            kept = f"It is kept to model {model.name}, which has {len(nodes)} node{'s' * (len(nodes) != 1)}."
            fix = "Wait, or have a node of that model added. To run on another, create the pod again and name that one."
            return [
                replace(
                    each,
                    message=f"{kept} Among those: {each.message}" if nodes else kept,
                    fix=fix,
                    free=None,
                    models=self.uses(quota),
                )
                for each in find(_on(devices, nodes))
            ]
        return None


def _is_of(model: AllowedModel, table: ModelTable, labels: dict[str, str]) -> bool:
    return any(table.model_of(key, labels[key]) == model.name for key in table.labels if key in labels)


def _on(snapshot: Snapshot, nodes: tuple[Node, ...]) -> Snapshot:
    names = {each.meta.name for each in nodes}
    return replace(
        snapshot,
        nodes=nodes,
        pods=tuple(each for each in snapshot.pods if each.node in names),
        slices=tuple(each for each in snapshot.slices if not each.node or each.node in names),
    )


def _advice(model: AllowedModel, table: ModelTable, spec: PodSpec) -> str:
    lines = [
        f"nodeSelector: {{{', '.join(f'{key}: {text}' for key, text in value.items())}}}"
        if isinstance(value, dict)
        else f"{name}: {value}"
        if value
        else f"no {name}"
        for name, value in rules.settings_for(model, table, spec).items()
    ]
    return f"For {model.name}, set {' and '.join(lines)}."


def _closed_classes(quota: Quota, table: ModelTable, charge: Charge) -> Iterator[Cause]:
    fix = " ".join(
        f"For {each.name}, use the class {each.classes[0]}." for each in table.models if each.classes
    )
    for name in rules.closed_classes(
        table, [key_subject(key) for key in charge.amounts if key in quota.hard]
    ):
        message = rules.describe_fault(quota.policy or "", ModelFault.OPEN_CLASS, name)
        yield Cause(
            CauseReason.MODEL_MISMATCH,
            message,
            fix or "Ask for a class of one model: see `gpuquota classes`.",
        )
