"""Kueue's objects that admit what the policies do: a ClusterQueue for each namespace, and a Cohort for each team."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from gpuquota.budget.admission import needs_key
from gpuquota.budget.desired_quota import Rendered
from gpuquota.fleet.inventory import Inventory
from gpuquota.fleet.nodes import advertised
from gpuquota.fleet.vendors import MODIFIERS
from gpuquota.kueue.flavors import Flavor, Flavors, divide
from gpuquota.kueue.manifests import FlavorGroup, Manifests, Quotas
from gpuquota.kueue.notes import other_queue_notes, overlap_notes, policy_notes, why_left_out
from gpuquota.kueue.queues import Queues
from gpuquota.kueue.weights import KueueWeights
from gpuquota.model import names
from gpuquota.model.kueue import FlavorQuota
from gpuquota.model.meta import Json
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.render import key_limits
from gpuquota.policy.selection import Namespaces
from gpuquota.schedule.grants import Grants

_NONE = Fraction(0)
_NO_LIMIT = Fraction(10**9)
_NO_LIMIT_IN_BYTES = Fraction(2**50)
_IN_BYTES = ("memory", "ephemeral-storage", "hugepages-")
_MOST_IN_A_GROUP, _MOST_RESOURCES, _MOST_QUOTAS = 64, 256, 512  # Kueue's limits for one queue


@dataclass(frozen=True)
class Mirror:
    objects: list[Json]
    configuration: Json | None  # None if no policy could be mirrored
    notes: list[str]  # what Kueue cannot be made to follow

    def for_namespace(self, namespace: str | None) -> list[Json]:
        """Without other namespaces' queues."""
        return [
            each
            for each in self.objects
            if not namespace
            or not each["kind"].endswith("Queue")
            or each["spec"].get("clusterQueue", each["metadata"]["name"]) == names.QUOTA_PREFIX + namespace
        ]


def mirror(
    policies: Sequence[Rendered], snapshot: Snapshot, inventory: Inventory, write: Manifests
) -> Mirror:
    notes = [f"Policy {each.name} is left out: {why}" for each in policies if (why := why_left_out(each))]
    policies = sorted((each for each in policies if not why_left_out(each)), key=lambda each: each.name)
    if not policies:
        return Mirror([], None, notes)
    builder = _Builder(policies, snapshot, inventory)
    objects = builder.objects(write)
    ours = {each["metadata"]["name"] for each in objects if each["kind"] == "ClusterQueue"}
    notes += [*builder.notes, *builder.weights.notes()]
    notes += other_queue_notes(Queues(snapshot), ours, builder.covered.keys(), builder.weights)
    return Mirror(objects, write.configuration(builder.weights.configuration()), list(dict.fromkeys(notes)))


class _Builder:
    def __init__(self, policies: Sequence[Rendered], snapshot: Snapshot, inventory: Inventory) -> None:
        self.weights, self.notes = KueueWeights(policies, inventory), list[str]()
        self._alone = self.weights.counted_alone()
        self._unlimited = [each for each in _other_resources(snapshot) if each not in self._alone]
        flavors = Flavors(snapshot.nodes, inventory.classifier)
        self._flavors = {each.name: flavors.of(each.spec) for each in policies}
        self.covered: dict[str, list[Rendered]] = defaultdict(list)  # by namespace
        self._members: dict[str, list[str]] = defaultdict(list)  # by team; a queue has only one cohort
        namespaces, grants = Namespaces(snapshot), Grants(snapshot.grants)
        for policy in policies:
            selection = namespaces.select(policy.spec)
            for namespace in sorted(selection.names):
                if policy.limits.team is not None and self._team_of(namespace) is None:
                    self._members[policy.name].append(namespace)
                self.covered[namespace].append(policy)
            self.notes += policy_notes(
                policy, self._flavors[policy.name], selection.missing, grants, snapshot
            )
        self._teams = [each for each in policies if each.name in self._members]
        self._guarantees = {
            name: gpus for team in self._teams for name, gpus in self._guaranteed(team).items()
        }

    def objects(self, write: Manifests) -> list[Json]:
        queues, cohorts, flavors = [], [], dict[str, Mapping[str, str]]()
        labels = {each.name: dict([each.label]) for found in self._flavors.values() for each in found}
        for namespace, policies in sorted(self.covered.items()):
            team, groups = self._team_of(namespace), self._groups(namespace, policies)
            flavors |= {name: labels.get(name, {}) for group in groups for name in group}
            queues += write.queues(namespace, team.name if team else None, groups)
            self.notes += overlap_notes(namespace, policies)
            if sum(len(each) for group in groups for each in group.values()) > _MOST_QUOTAS or (
                sum(len(next(iter(group.values()))) for group in groups) > _MOST_RESOURCES
            ):
                self.notes.append("There are more names and flavors than Kueue accepts in one ClusterQueue.")
        for team in self._teams:
            groups = self._cohort_groups(team)
            flavors |= {name: labels.get(name, {}) for group in groups for name in group}
            cohorts.append(write.cohort(team.name, groups))
        return [*(write.flavor(name, flavors[name]) for name in sorted(flavors)), *cohorts, *queues]

    def _team_of(self, namespace: str) -> Rendered | None:
        return next((each for each in self.covered.get(namespace, ()) if each.limits.team is not None), None)

    def _guaranteed(self, team: Rendered) -> dict[str, Fraction]:
        gpus = {name: team.limits.of(name).guarantee or _NONE for name in self._members[team.name]}
        if sum(gpus.values()) <= (team.limits.team or 0):
            return gpus
        self.notes.append(
            f"Policy {team.name}: its guarantees add up to more than sharedGPUs, and are left out."
        )
        return dict.fromkeys(gpus, _NONE)

    def _groups(self, namespace: str, policies: Sequence[Rendered]) -> list[FlavorGroup]:
        ceilings = [gpus for each in policies if (gpus := each.limits.of(namespace).ceiling) is not None]
        ceiling, team = min(ceilings, default=_NO_LIMIT), self._team_of(namespace)
        # The first flavor is for everything that does not depend on the model.
        plain = self._budget(ceiling, min(self._guarantees[namespace], ceiling) if team else None)
        limits = {name: _limit(keys, policies) for name, keys in self._alone.items()}
        by_model: FlavorGroup = {}
        if chooser := next((each for each in policies if each.spec.models), None):
            by_model = self._model_group(chooser, ceiling, limits, chooser is team)
            # What the flavors have no room for is limited once, whatever the model.
            limits = {
                name: most
                for name, most in limits.items()
                if not any(name in each for each in by_model.values())
            }
        if not by_model and self.weights.by_model:
            plain |= self._budget(ceiling, None, of_a_model=True)
        if chooser and not by_model:
            limits |= dict.fromkeys(self._weighed(chooser), _NONE)
        for name, gpus in self._pooled(team).items() if team else ():
            if name in limits:
                own = min(Fraction(self._guarantees[namespace] // gpus), most := limits.pop(name))
                plain[name] = FlavorQuota(own, most - own, _NONE)
        plain |= {name: _own(most) for name, most in limits.items()}
        for name in (*self._unlimited, *self.weights.other_devices):
            plain[name] = _own(_NO_LIMIT_IN_BYTES if name.startswith(_IN_BYTES) else _NO_LIMIT)
        return [*_in_groups(plain), *([by_model] if by_model else [])]

    def _pooled(self, team: Rendered) -> dict[str, Fraction]:
        """The GPUs in one of each resource that claims are charged alone. The team shares those too."""
        return {
            name: max(team.shares[key].gpus for key in keys)
            for name, keys in self._alone.items()
            if any(key.endswith(names.CLASS_KEY_SUFFIX) for key in keys) and team.shares.keys() >= set(keys)
        }

    def _weighed(self, policy: Rendered) -> list[str]:
        """The GPU names that pods ask for."""
        return [name for name in self._alone if names.resource_key(name) in policy.shares]

    def _model_group(
        self, policy: Rendered, ceiling: Fraction, limits: Mapping[str, Fraction], in_cohort: bool
    ) -> FlavorGroup:
        flavors = self._flavors[policy.name]
        group: FlavorGroup = {each.name: {} for each in flavors}
        for rule in (policy.spec.models or ()) if self.weights.by_model else ():
            sizes = _sizes(flavors, rule.name)
            parts = dict.fromkeys(sizes, ceiling) if rule.ceiling is None else divide(rule.ceiling, sizes)
            for name, gpus in parts.items():
                group[name] |= self._budget(
                    gpus, _NONE if in_cohort and rule.shared_gpus is not None else None, True
                )
        capped = {rule.name for rule in policy.spec.resources or () if rule.max is not None}
        for name in self._weighed(policy)[: _MOST_IN_A_GROUP - len(self.weights.budget(_NONE))]:
            # A quota of 0 keeps Kueue from sending a pod to a model whose nodes lack the name.
            counts = {each.name: each.offered[name] for each in flavors if name in each.offered}
            parts = divide(limits[name], counts) if name in capped else dict.fromkeys(counts, limits[name])
            for flavor, quotas in group.items():
                quotas[name] = _own(parts.get(flavor, _NONE))
        return group if all(group.values()) else {}

    def _budget(self, ceiling: Fraction, guarantee: Fraction | None, of_a_model: bool = False) -> Quotas:
        """With a guarantee, that much is the queue's own and is never lent, and the rest is borrowed."""
        most = self.weights.budget(ceiling, of_a_model)
        if guarantee is None:
            return {name: _own(Fraction(units)) for name, units in most.items()}
        own = self.weights.budget(guarantee, of_a_model)
        return {
            name: FlavorQuota(Fraction(own[name]), Fraction(most[name] - own[name]), _NONE) for name in most
        }

    def _cohort_groups(self, team: Rendered) -> list[FlavorGroup]:
        guaranteed = sum((self._guarantees[name] for name in self._members[team.name]), _NONE)
        lent = self._lent((team.limits.team or _NONE) - guaranteed, False)
        for name, gpus in self._pooled(team).items():
            own = sum(self._guarantees[each] // gpus for each in self._members[team.name])
            lent[name] = FlavorQuota(Fraction((team.limits.team or _NONE) // gpus - own))
        groups = _in_groups(lent)
        by_model = {
            name: self._lent(gpus, True)
            for rule in team.spec.models or ()
            if rule.shared_gpus is not None
            for name, gpus in divide(rule.shared_gpus, _sizes(self._flavors[team.name], rule.name)).items()
        }
        return [*groups, *([by_model] if by_model else [])]

    def _lent(self, gpus: Fraction, of_a_model: bool) -> Quotas:
        return {
            name: FlavorQuota(Fraction(units))
            for name, units in self.weights.budget(gpus, of_a_model).items()
        }


def _sizes(flavors: Sequence[Flavor], model: str) -> dict[str, Fraction]:
    return {each.name: each.gpus for each in flavors if each.rule.name == model}


def _own(most: Fraction) -> FlavorQuota:
    return FlavorQuota(most, borrowing=_NONE)


def _limit(keys: Sequence[str], policies: Sequence[Rendered]) -> Fraction:
    return min(
        Fraction(_hard(each).get(key, 0 if needs_key(each.rules, key) else _NO_LIMIT))
        for each in policies
        for key in keys
    )


def _hard(policy: Rendered) -> Mapping[str, int]:
    """Kueue cannot keep a surge for updates, so it gets none."""
    if not policy.rules.surge:
        return policy.hard
    return {**policy.hard, **key_limits(policy.limits.highest_ceiling, policy.caps, policy.shares, None)}


def _in_groups(quotas: Quotas) -> Iterator[FlavorGroup]:
    """A flavor can be in only one of a queue's groups."""
    items = list(quotas.items())
    for index, start in enumerate(range(0, len(items), _MOST_IN_A_GROUP)):
        yield {
            f"{names.QUOTA_PREFIX}any{f'-{index + 1}' if index else ''}": dict(
                items[start : start + _MOST_IN_A_GROUP]
            )
        }


def _other_resources(snapshot: Snapshot) -> list[str]:
    """Kueue admits nothing that asks for a resource which its queue does not cover."""
    found = {
        name
        for node in snapshot.nodes
        for name, amount in node.host_resources
        if amount and name.startswith("hugepages-")
    }
    for hardware in {node.hardware for node in snapshot.nodes}:
        found |= {name for name, _, _ in advertised(hardware)}
        found |= MODIFIERS if hardware.hami else set()
    return ["cpu", "memory", "ephemeral-storage", *sorted(found)]
