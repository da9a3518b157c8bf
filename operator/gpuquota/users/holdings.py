"""What each user holds, kept as running sums, so that one change costs the same with any number of users.

A pod is counted as a quota counts it: from its creation, whether or not it has a node. A claim counts for the
oldest pod that names it, and for nobody while none does.
"""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from gpuquota.model.devices import Claim
from gpuquota.model.pods import Pod, PodSpec
from gpuquota.model.share import NOTHING, Share
from gpuquota.users.rules import UserRules

_ObjectKey = tuple[str, str]  # a namespace and a name
_ClaimSource = tuple[bool, str, str]  # whether it is a template, and then its key


class HeldByPod(NamedTuple):
    pod: Pod
    gpus: Share  # with its claims


@dataclass(frozen=True, slots=True)
class UserExcess:
    user: str
    held: Share
    limit: Fraction
    hours_spent: bool
    pods: tuple[HeldByPod, ...]  # newest first

    def newest_beyond(self) -> list[HeldByPod]:
        """The newest pods whose end brings the user within the limit. Those that are stopping come off first."""
        staying = [each for each in self.pods if each.pod.meta.deleted_at is None]
        held, beyond = sum((each.gpus for each in staying), NOTHING), []
        for each in staying:
            if held.gpus <= self.limit:
                break
            held -= each.gpus
            beyond.append(each)
        return beyond


def _age(pod: Pod) -> tuple[float, str]:
    return pod.meta.created or 0, pod.meta.name


def _sources(pod: Pod) -> Iterator[_ClaimSource]:
    """A template stands for the claim until that is made."""
    made = dict(pod.made_claims)
    for each in pod.spec.claims:
        if each.template:
            yield True, pod.meta.namespace, each.template
        if name := each.claim or made.get(each.name):
            yield False, pod.meta.namespace, name


class UserHoldings:
    """The `set_` methods return the users whose sums may have changed."""

    def __init__(self, rules: UserRules) -> None:
        self.rules = rules
        self.totals: dict[str, Share] = {}  # of those who hold anything
        self._pods: dict[_ObjectKey, HeldByPod] = {}
        self._by_user: dict[str, set[_ObjectKey]] = defaultdict(set)
        self._costs: dict[_ClaimSource, Share] = {}
        self._named_by: dict[_ClaimSource, set[_ObjectKey]] = defaultdict(set)
        self._oldest: dict[_ClaimSource, _ObjectKey] = {}  # of the pods that name a claim
        self._owned: set[_ClaimSource] = set()  # claims that were made for one pod
        # By namespace and name: what a new pod would pay for each template, and each claim that no pod has.
        self.templates: dict[str, dict[str, Share]] = defaultdict(dict)
        self.free_claims: dict[str, dict[str, Share]] = defaultdict(dict)

    def set_pod(self, namespace: str, name: str, pod: Pod | None, now: float) -> set[str]:
        key, users, sources = (namespace, name), set(), set[_ClaimSource]()
        if old := self._pods.pop(key, None):
            users.add(user := self._add(old.pod, NOTHING - old.gpus))
            self._by_user[user].remove(key)
            if not self._by_user[user]:
                del self._by_user[user]
            sources.update(_sources(old.pod))
            for source in sources:
                self._named_by[source].discard(key)
        if pod and pod.is_charged(now):
            self._pods[key] = HeldByPod(pod, NOTHING)
            self._by_user[self.rules.user_of(pod.labels)].add(key)
            for source in _sources(pod):
                self._named_by[source].add(key)
                sources.add(source)
        moved = {each for source in sources for each in self._reassign(source, key)}
        return users | self._weigh({key, *moved})

    def set_claim(self, is_template: bool, namespace: str, name: str, claim: Claim | None) -> set[str]:
        source, cost = (is_template, namespace, name), claim and self.rules.claim_cost(claim)
        if cost == self._costs.get(source):
            return set()
        self._costs.pop(source, None)
        self._owned.discard(source)
        if claim and cost:
            self._costs[source] = cost
            if not is_template and claim.meta.owner and claim.meta.owner.kind == "Pod":
                self._owned.add(source)
        self._list_price(source)
        return self._weigh(self._named_by.get(source, set()))

    def forget(self, namespace: str) -> set[str]:
        pods = [name for inside, name in self._pods if inside == namespace]
        users = {user for name in pods for user in self.set_pod(namespace, name, None, 0)}
        for source in [each for each in self._costs if each[1] == namespace]:
            self.set_claim(*source, None)
        return users

    def cost_of_new(self, namespace: str, spec: PodSpec) -> Share:
        templates, claims = self.templates.get(namespace, {}), self.free_claims.get(namespace, {})
        made = (templates.get(each.template, NOTHING) for each in spec.claims if each.template)
        named = (claims.get(name, NOTHING) for name in {each.claim for each in spec.claims} if name)
        return sum((*made, *named), self.rules.pod_cost(spec))

    def pods_of(self, user: str) -> tuple[HeldByPod, ...]:
        """Newest first."""
        held = (self._pods[key] for key in self._by_user.get(user, ()))
        return tuple(
            sorted((each for each in held if each.gpus != NOTHING), key=lambda each: _age(each.pod))[::-1]
        )

    def is_over(self, user: str, hours_spent: bool) -> bool:
        return not self.rules.admits(NOTHING, self.totals.get(user, NOTHING), hours_spent)

    def excess(self, user: str, spent: Container[str]) -> UserExcess | None:
        """`spent` are the users whose hours are."""
        limit = self.rules.limit(user in spent)
        if limit is None or not self.is_over(user, user in spent):
            return None
        return UserExcess(user, self.totals[user], limit, user in spent, self.pods_of(user))

    def _add(self, pod: Pod, gpus: Share) -> str:
        user = self.rules.user_of(pod.labels)
        if (total := self.totals.pop(user) + gpus if user in self.totals else gpus) != NOTHING:
            self.totals[user] = total
        return user

    def _reassign(self, source: _ClaimSource, changed: _ObjectKey) -> list[_ObjectKey]:
        """Returns the pods that the claim may have left or gone to."""
        pods, before = self._named_by[source], self._oldest.pop(source, None)
        if not pods:
            del self._named_by[source]
        elif not source[0]:
            rivals = pods if before is None or before == changed else pods & {before, changed}
            self._oldest[source] = min(rivals, key=lambda each: _age(self._pods[each].pod))
        self._list_price(source)
        return list(filter(None, (before, self._oldest.get(source))))

    def _list_price(self, source: _ClaimSource) -> None:
        is_template, namespace, name = source
        prices, cost = self.templates if is_template else self.free_claims, self._costs.get(source, NOTHING)
        if cost != NOTHING and source not in self._oldest and source not in self._owned:
            prices[namespace][name] = cost
        elif namespace in prices:
            prices[namespace].pop(name, None)

    def _weigh(self, keys: set[_ObjectKey]) -> set[str]:
        users = set()
        for key in keys & self._pods.keys():
            pod, before = self._pods[key]
            gpus = sum(self._claims_of(key, pod), self.rules.pod_cost(pod.spec))
            if gpus != before:
                self._pods[key] = HeldByPod(pod, gpus)
                users.add(self._add(pod, gpus if before is NOTHING else gpus - before))
        return users

    def _claims_of(self, key: _ObjectKey, pod: Pod) -> Iterator[Share]:
        made, namespace = dict(pod.made_claims), key[0]
        names = set()
        for each in pod.spec.claims:
            name = each.claim or made.get(each.name, "")
            if (False, namespace, name) in self._costs:
                names.add(name)
            elif each.template:
                yield self._costs.get((True, namespace, each.template), NOTHING)
        claims = ((False, namespace, name) for name in names)
        yield from (self._costs[each] for each in claims if self._oldest.get(each) == key)
