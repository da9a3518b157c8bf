"""Users' holdings in a snapshot, for the commands."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from gpuquota.model.devices import Claim
from gpuquota.model.pods import Pod
from gpuquota.model.records import Quota
from gpuquota.model.snapshot import Snapshot
from gpuquota.users.figures import PolicyUsers, stored_spent
from gpuquota.users.rules import UserRules


@dataclass(frozen=True, slots=True)
class UsersSeen:
    """Only of the namespaces whose pods were read."""

    users: PolicyUsers
    quotas: tuple[Quota, ...]
    knows_hours: bool  # whose are spent
    in_doubt: frozenset[str]  # users with claims that could not be read


class UserCounter:
    """A snapshot, arranged once for all of its policies."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._records: dict[str, list[Pod | Claim]] = defaultdict(list)
        # A manifest holds nothing yet.
        pods = (each for each in snapshot.pods if each.meta.uid or each.phase)
        records: tuple[Pod | Claim, ...] = (*snapshot.claim_templates, *snapshot.claims, *pods)
        for each in records:
            self._records[each.meta.namespace].append(each)
        self._figures = {each.meta.name: each.spec for each in snapshot.user_limits}

    def count(self, rules: UserRules, namespaces: Collection[str]) -> PolicyUsers:
        users, now = PolicyUsers(rules), self._snapshot.now
        for each in (each for namespace in namespaces for each in self._records.get(namespace, ())):
            meta = each.meta
            if isinstance(each, Pod):
                users.holdings.set_pod(meta.namespace, meta.name, each, now)
            else:
                users.holdings.set_claim(meta.kind != "ResourceClaim", meta.namespace, meta.name, each)
        for user, moment in stored_spent(self._figures.get(rules.policy, {})).items():
            users.set_spent(user, moment if moment > now and rules.spec.gpu_hours else None)
        users.update(users.holdings.totals)
        return users

    def of_quotas(self, quotas: Collection[Quota]) -> Iterator[UsersSeen]:
        """For each policy among them that tells users apart."""
        by_policy: dict[str | None, list[Quota]] = defaultdict(list)
        for quota in filter(UserRules.of_quota, quotas):
            by_policy[quota.policy].append(quota)
        for _, own in sorted(by_policy.items(), key=lambda each: each[0] or ""):
            rules, namespaces = UserRules.of_quota(own[0]), {each.meta.namespace for each in own}
            assert rules
            unread = namespaces if "ResourceClaim" in self._snapshot.unread and not rules.scopes else ()
            pods = (each for name in unread for each in self._records.get(name, ()) if isinstance(each, Pod))
            yield UsersSeen(
                self.count(rules, namespaces),
                tuple(own),
                rules.policy in self._figures,
                frozenset(rules.user_of(each.labels) for each in pods if each.spec.claims),
            )


def names_users(quotas: Collection[Quota]) -> bool:
    return any(map(UserRules.of_quota, quotas))


def limits_users(quotas: Collection[Quota]) -> bool:
    return any(each and each.spec.has_limits for each in map(UserRules.of_quota, quotas))
