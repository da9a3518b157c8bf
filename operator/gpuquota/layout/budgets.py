"""Which pods the quotas would admit, once the profiles that they ask for are on offer."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

from gpuquota.budget.admission import admit
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.charges import Charge, Holders, total
from gpuquota.budget.refusals import BudgetRefusal, NameRefusal, TeamState
from gpuquota.fleet.inventory import Inventory, Resource
from gpuquota.model import names
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Meta
from gpuquota.model.pods import Pod
from gpuquota.model.records import Namespace, Quota
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.render import Rendered, render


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
        self._snapshot, self._now = snapshot, now
        self._waiting = set(map(id, waiting))
        self._namespaces = {each.meta.name: each for each in snapshot.namespaces}
        self._quotas: dict[str, list[Quota]] = {}
        self._pods: dict[str, list[Pod]] = {}
        for pod in snapshot.pods if snapshot.quotas or snapshot.policies else ():
            self._pods.setdefault(pod.meta.namespace, []).append(pod)
        resources = {names.resource_key(name): Resource(name) for name in asked}
        self._keys = resources.keys()
        future = replace(inventory, resources={**resources, **inventory.resources})
        self._policies: dict[str, Rendered] = {}
        for policy in snapshot.policies:
            with suppress(InputError):  # its last good quotas still bind
                self._policies[policy.meta.name] = render(policy, future, snapshot.kubernetes, now)

    def take(self, pod: Pod) -> bool:
        """Charges a waiting pod, unless it would be refused."""
        if not (quotas := self._quotas_of(pod.meta.namespace)):
            return True
        charge = Charge.of_pod(pod.meta, pod.spec)
        if not all(_admits(each, charge) for each in quotas):
            return False
        quotas[:] = [_charged(each, charge, 1) for each in quotas]
        return True

    def admits_instead(self, old: Pod, new: Pod) -> bool:
        """Whether a running pod's replacement would be admitted, after the pod has gone."""
        if not (quotas := self._quotas_of(old.meta.namespace)):
            return True
        before, after = Charge.of_pod(old.meta, old.spec), Charge.of_pod(new.meta, new.spec)
        return all(_admits(_charged(each, before, -1), after) for each in quotas)

    def _quotas_of(self, namespace: str) -> list[Quota]:
        if namespace not in self._quotas:
            stored = [each for each in self._snapshot.quotas if each.meta.namespace == namespace]
            quotas = [*map(self._with_new_keys, stored), *self._stand_ins(namespace, stored)]
            self._quotas[namespace] = self._without_waiting_pods(namespace, quotas) if quotas else []
        return self._quotas[namespace]

    def _with_new_keys(self, quota: Quota) -> Quota:
        """The operator adds a key when its name is first on offer."""
        rendered, rules = self._policies.get(quota.policy or ""), stored_rules(quota)
        if rendered is None or self._keys <= quota.hard.keys():
            return quota
        allowance = rendered.budget.weights.in_units(rules.allowance) if rules.allowance else None
        hard = {key: Fraction(each) for key, each in rendered.hard.items()}
        return replace(
            quota, hard=hard, enforced=hard, annotations=rendered.annotations_for(allowance, rules.team)
        )

    def _stand_ins(self, namespace: str, stored: list[Quota]) -> Iterable[Quota]:
        """Files may hold a policy without its quotas."""
        known = self._namespaces.get(namespace) or Namespace(Meta("Namespace", namespace))
        for name, rendered in () if self._snapshot.complete else self._policies.items():
            if rendered.selects(known) and not any(each.policy == name for each in stored):
                meta = Meta("ResourceQuota", names.quota_name(name), namespace)
                yield self._with_hard(meta, rendered)

    @staticmethod
    def _with_hard(meta: Meta, rendered: Rendered) -> Quota:
        hard = {key: Fraction(each) for key, each in rendered.hard.items()}
        annotations = rendered.annotations_for()
        return Quota(
            meta, hard, selector=rendered.selector, annotations=annotations, owners=(rendered.owner,)
        )

    def _without_waiting_pods(self, namespace: str, quotas: list[Quota]) -> list[Quota]:
        pods = list(filter(is_created, self._pods.get(namespace, ())))
        waiting = [Charge.of_pod(each.meta, each.spec) for each in pods if id(each) in self._waiting]
        others = tuple(each for each in pods if id(each) not in self._waiting)
        claims = tuple(each for each in self._snapshot.claims if each.meta.namespace == namespace)
        holders = Holders(Snapshot(pods=others, claims=claims), self._now)
        result = []
        for quota in quotas:
            # Kubernetes' count takes in what was not read. Ours serves for a key that it has not counted.
            used = holders.use(namespace, quota.all_scopes, ())
            own = total(each.amounts for each in waiting if each.is_in(quota.all_scopes))
            used |= {
                key: max(each - own.get(key, 0), used.get(key, Fraction(0)))
                for key, each in quota.used.items()
            }
            result.append(replace(quota, used=used))
        return result


def lacks_a_key(quotas: Iterable[Quota], pod: Pod) -> bool:
    """Whether the pod is refused because no node has offered its profile yet."""
    charge = Charge.of_pod(pod.meta, pod.spec)
    own = (each for each in quotas if each.meta.namespace == pod.meta.namespace)
    return any(isinstance(each, NameRefusal) for quota in own for each in admit(quota, charge).refusals)


def _admits(quota: Quota, charge: Charge) -> bool:
    """A team that has room sends allowance after the first refusal."""
    return all(
        isinstance(each, BudgetRefusal) and each.team is TeamState.HAS_ROOM
        for each in admit(quota, charge).refusals
    )


def _charged(quota: Quota, charge: Charge, sign: int) -> Quota:
    if not charge.is_in(quota.all_scopes):
        return quota
    return replace(
        quota, used=total([quota.used, {key: each * sign for key, each in charge.amounts.items()}])
    )
