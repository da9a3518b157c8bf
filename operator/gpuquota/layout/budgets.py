"""Which pods the quotas would admit, once the profiles that they ask for are on offer."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

from gpuquota.budget.admission import admit
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.charges import Charge, Holders, total
from gpuquota.budget.desired_quota import Rendered
from gpuquota.budget.refusals import BudgetRefusal, NameRefusal, TeamState
from gpuquota.budget.weights import Budget
from gpuquota.fleet.inventory import Inventory, Resource
from gpuquota.gpu_models.admission import possible_models, priority_class_for
from gpuquota.model import names
from gpuquota.model.devices import Claim
from gpuquota.model.errors import InputError
from gpuquota.model.pods import Pod, PodSpec
from gpuquota.model.priority import twin_of
from gpuquota.model.records import Quota
from gpuquota.model.share import NOTHING, Share
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.applying import with_applying_quotas
from gpuquota.policy.render import render


def is_created(pod: Pod) -> bool:
    """As opposed to a manifest. Only such a pod has been charged."""
    return bool(pod.phase or pod.meta.uid or pod.node or pod.unschedulable)


class Budgets:
    """A pod that waits is charged already. So those in `waiting` are taken off, and then admitted in turn."""

    def __init__(
        self,
        snapshot: Snapshot,
        inventory: Inventory,
        now: float,
        waiting: Iterable[Pod],
        asked: Iterable[str],
    ) -> None:
        """`asked` are the GPU names that pods may want after the change."""
        self._now = now
        self._charging = Snapshot(classes=snapshot.classes, kubernetes=snapshot.kubernetes)
        self._waiting = set(map(id, waiting))
        self._stored: dict[str, list[Quota]] = defaultdict(list)
        self._homes: dict[str, set[str]] = defaultdict(set)  # the namespaces, by a quota's name
        self._pods: dict[str, list[Pod]] = defaultdict(list)
        self._claims: dict[str, list[Claim]] = defaultdict(list)
        for pod in filter(is_created, snapshot.pods):
            self._pods[pod.meta.namespace].append(pod)
        for claim in snapshot.claims:
            self._claims[claim.meta.namespace].append(claim)
        self._quotas: dict[str, list[Quota]] = {}
        self._team_use: dict[str, Share] = {}  # by the name of the team's quotas
        resources = {names.resource_key(name): Resource(name) for name in asked}
        self._keys = resources.keys()
        future = replace(inventory, resources={**resources, **inventory.resources})
        for quota in with_applying_quotas(snapshot, future, now).quotas:
            self._stored[quota.meta.namespace].append(quota)
            self._homes[quota.meta.name].add(quota.meta.namespace)
        self._rendered: dict[str, Rendered] = {}  # by the name of its quotas
        for policy in snapshot.policies:
            with suppress(InputError):  # its last good quotas still bind
                rendered = render(policy, future, snapshot.kubernetes)
                self._rendered |= {names.quota_name(each.part): each for each in (rendered, *rendered.parts)}

    def take(self, pod: Pod) -> bool:
        """Charges a waiting pod, unless it would be refused."""
        if not (quotas := self._quotas_of(pod.meta.namespace)):
            return True
        charge = Charge.of_pod(pod.meta, _on_its_model(pod.spec, quotas))
        if not all(_admits(each, charge) for each in quotas):
            return False
        teams = {}
        for quota in quotas:
            rules = stored_rules(quota)
            if rules.team and rules.budget and charge.is_in(quota.all_scopes):
                teams[quota.meta.name] = self._use_of_team(quota.meta.name) + rules.budget.weights.cost(
                    charge.amounts
                )
                if teams[quota.meta.name].gpus > rules.team.budget:
                    return False
        self._team_use |= teams
        quotas[:] = [_charged(each, charge, 1) for each in quotas]
        return True

    def admits_instead(self, old: Pod, new: Pod) -> bool:
        """Whether a running pod's replacement would be admitted, after the pod has gone."""
        if not (quotas := self._quotas_of(old.meta.namespace)):
            return True
        before, after = Charge.of_pod(old.meta, old.spec), Charge.of_pod(new.meta, new.spec)
        return all(_admits(_charged(each, before, -1), after) for each in quotas)

    def _use_of_team(self, name: str) -> Share:
        if name not in self._team_use:
            quotas = (each for namespace in self._homes[name] for each in self._quotas_of(namespace))
            budgets = ((stored_rules(each).budget, each.used) for each in quotas if each.meta.name == name)
            self._team_use[name] = sum(
                (budget.weights.cost(used) for budget, used in budgets if budget), NOTHING
            )
        return self._team_use[name]

    def _quotas_of(self, namespace: str) -> list[Quota]:
        if namespace not in self._quotas:
            quotas = map(self._with_new_keys, self._stored.get(namespace, ()))
            binding = [each for each in quotas if not each.warn_only]
            self._quotas[namespace] = list(self._without_waiting_pods(namespace, binding)) if binding else []
        return self._quotas[namespace]

    def _with_new_keys(self, quota: Quota) -> Quota:
        """The operator adds a key when its name is first on offer. The limit stays: a grant may have raised it."""
        rendered, rules = self._rendered.get(quota.meta.name) if quota.policy else None, stored_rules(quota)
        if rendered is None or self._keys <= quota.hard.keys():
            return quota
        weights, limit = rendered.budget.weights, rules.budget.gpus if rules.budget else None
        rules = replace(
            rules, budget=Budget(weights, weights.in_units(limit) if limit else None), schedule=()
        )
        hard = {key: Fraction(each) for key, each in rendered.hard.items()} | dict(quota.hard)
        return replace(quota, hard=hard, annotations=rules.as_annotations())

    def _without_waiting_pods(self, namespace: str, quotas: list[Quota]) -> Iterator[Quota]:
        pods = self._pods.get(namespace, [])
        waiting = [Charge.of_pod(each.meta, each.spec) for each in pods if id(each) in self._waiting]
        others = tuple(each for each in pods if id(each) not in self._waiting)
        claims = tuple(self._claims.get(namespace, ()))
        holders = Holders(replace(self._charging, pods=others, claims=claims), self._now)
        for quota in quotas:
            # Kubernetes' count takes in what was not read. Ours serves for a key that it has not counted.
            used = holders.use(namespace, quota.all_scopes, ())
            own = total(each.amounts for each in waiting if each.is_in(quota.all_scopes))
            used |= {
                key: max(each - own.get(key, 0), used.get(key, Fraction(0)))
                for key, each in quota.used.items()
            }
            # The spec's limits, because the operator fits those in the status to the present use.
            yield replace(quota, used=used, enforced=quota.hard)


def lacks_a_key(quotas: Iterable[Quota], pod: Pod) -> bool:
    """Whether the pod is refused because no node has offered its profile yet."""
    charge = Charge.of_pod(pod.meta, pod.spec)
    own = (each for each in quotas if each.meta.namespace == pod.meta.namespace)
    return any(isinstance(each, NameRefusal) for quota in own for each in admit(quota, charge).refusals)


def _on_its_model(spec: PodSpec, quotas: Iterable[Quota]) -> PodSpec:
    """A pod that can go only to capped models is charged to the first, whether or not it has its PriorityClass yet."""
    for table in filter(None, (stored_rules(each).models for each in quotas)):
        models = possible_models(table, spec)
        if models and all(each.capped for each in models) and not twin_of(spec.priority_class):
            return replace(spec, priority_class=priority_class_for(models[0], table, spec))
    return spec


def _admits(quota: Quota, charge: Charge) -> bool:
    """A team that has room sends allowance after the first refusal."""
    refusals = admit(quota, charge).refusals
    return all(isinstance(each, BudgetRefusal) and each.team is TeamState.HAS_ROOM for each in refusals)


def _charged(quota: Quota, charge: Charge, sign: int) -> Quota:
    if not charge.is_in(quota.all_scopes):
        return quota
    return replace(
        quota, used=total([quota.used, {key: each * sign for key, each in charge.amounts.items()}])
    )
