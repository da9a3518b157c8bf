"""KueueMismatch: where Kueue and a GPU limit work against each other."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from gpuquota.audit.fixes import comment, in_gpus, number
from gpuquota.audit.limits import Limit
from gpuquota.audit.offers import Offers
from gpuquota.audit.tenant import Tenant
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.charges import total
from gpuquota.budget.scopes import matches_scopes
from gpuquota.kueue.queues import UNLIMITED, Queues, accepts, nominal
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.kueue import KUEUE, ClusterQueue
from gpuquota.model.names import CLASS_KEY_SUFFIX, key_subject, resource_key
from gpuquota.model.quantity import format_gpus
from gpuquota.model.share import DIMENSIONS

_MIRROR = comment(
    "`gpuquota kueue` prints queues and weights that match the policies, and says where Kueue cannot."
)
_STUCK = "Jobs that it admits can each get only some of their pods, and wait for each other."
_ROUNDING = Fraction(1, 100)  # 143 for a seventh of 1,000 is the same weight


@dataclass
class _Pairing:
    """Some ClusterQueues, a limit, and the namespaces in which they meet."""

    queues: Sequence[ClusterQueue]
    limit: Limit
    namespaces: list[str] = field(default_factory=list)
    has_claims: bool = False


class KueueCheck:
    def __init__(self, queues: Queues, offers: Offers) -> None:
        self._queues, self._offers = queues, offers
        self._pairings: dict[object, _Pairing] = {}
        self._teams: dict[str, tuple[Limit, dict[str, ClusterQueue]]] = {}
        self._unjudged: set[str] = set()

    def add(self, tenant: Tenant) -> None:
        labels = tenant.namespace.labels if tenant.namespace else None
        if self._queues.local_queues or self._offers.listed.live:
            choices = [tenant.queues] if tenant.queues else []
        else:  # files with no LocalQueue: any one of the queues that accept it may be meant
            choices = [[each] for each in self._queues.cluster_queues.values() if accepts(each, labels)]
        # No queue is meant to follow a model's part of a budget as a whole, or a budget whose hours are spent.
        apart = {
            each.meta for each in tenant.quotas if choices and (each.model or stored_rules(each).hours_spent)
        }
        for limit in (
            each for each in tenant.limits if not (each.scopes or each.warn_only or each.about in apart)
        ):
            for queues in filter(self._can_judge, choices):
                alike = (limit.policy or limit.about, limit.ceiling, *(each.name for each in queues))
                pairing = self._pairings.setdefault(alike, _Pairing(queues, limit))
                pairing.namespaces.append(tenant.name)
                pairing.has_claims |= bool(tenant.claims or tenant.claim_templates)
                if limit.policy and limit.team is not None and tenant.queues:
                    self._teams.setdefault(limit.policy, (limit, {}))[1].update(
                        {each.name: each for each in queues}
                    )

    def unchecked(self) -> Iterator[str]:
        if self._unjudged:
            listed = ", ".join(sorted(self._unjudged)[:3])
            yield f"ClusterQueue {listed} against GPU limits: that takes Kueue's configuration, and it was not found"

    def findings(self) -> Iterator[Finding]:
        found: dict[object, Finding] = {}
        for pairing in self._pairings.values():
            for each in (*self._excess(pairing), *self._weights(pairing)):
                found.setdefault(each.order, each)
        for policy, (limit, queues) in self._teams.items():
            together = [queues[name] for name in sorted(queues)]
            if limit.team is not None and (most := self._too_much(together, limit, limit.team)):
                message = f"Kueue would admit {most} to the team of policy {policy}, which shares {in_gpus(limit.team)}."
                finding = self._finding(together, policy, f"{message} {_STUCK}", limit)
                found.setdefault(finding.order, finding)
        yield from found.values()

    def _can_judge(self, queues: Sequence[ClusterQueue]) -> bool:
        """A resource that nothing offers is one that Kueue's configuration makes from others."""
        offers = self._offers
        unclear = {
            queue.name
            for queue in (() if self._queues.config else queues)
            for name in nominal(queue)
            if "/" in name
            and resource_key(name) not in offers.existing
            and not offers.key(resource_key(name)).names_a_device
        }
        self._unjudged |= unclear
        return not unclear

    def _keys(self, limit: Limit) -> list[str]:
        """Those that pods can get, where that is known."""
        return sorted(
            key
            for key in limit.hard
            if key in self._offers.shares or self._offers.is_accelerator(key) or not self._offers.shares
        )

    def _excess(self, pairing: _Pairing) -> Iterator[Finding]:
        limit, queues, names = pairing.limit, pairing.queues, pairing.namespaces
        where = f"{names[0] or 'the namespace'}{f' and {len(names) - 1} more' if len(names) > 1 else ''}"
        owner = f"policy {limit.policy}" if limit.policy else limit.about.ref
        subject = limit.policy or f"{limit.about.namespace}/{limit.about.name}"
        if limit.ceiling is not None and (
            most := self._too_much(queues, limit, limit.ceiling, pairing.has_claims)
        ):
            message = f"Kueue would admit {most} in {where}, and {owner} allows {in_gpus(limit.ceiling)}."
            yield self._finding(queues, subject, f"{message} {_STUCK}", limit)
            return
        reach = self._queues.reach(queues)
        for key in self._keys(limit):
            if (count := self._queues.fill(reach, [key]).get(key, 0)) > limit.hard[key]:
                most, allowed = _counts({key: count}), number(limit.hard[key])
                message = f"Kueue would admit {most} in {where}, and {owner} allows {allowed}."
                yield self._finding(queues, subject, f"{message} {_STUCK}", limit)
                return

    def _too_much(
        self, queues: Sequence[ClusterQueue], limit: Limit, budget: Fraction, has_claims: bool = False
    ) -> str | None:
        """A mix that Kueue admits and the budget does not, in words. One name alone is the plainest."""
        if (weights := limit.weights) is None:
            return None
        reach, keys = self._queues.reach(queues), [key for key in self._keys(limit) if key in weights.keys]
        heaviest = sorted(keys, key=lambda key: -weights.cost({key: 1}).gpus)
        # Kueue cannot add a claim to a name, so that mix is reported only where there are claims.
        mixed = [key for key in heaviest if has_claims or not key.endswith(CLASS_KEY_SUFFIX)]
        for order in (*([key] for key in heaviest), mixed, mixed[::-1]):
            counts = self._queues.fill(reach, order)
            if (gpus := weights.cost(counts).gpus) > budget:
                return (
                    _counts(counts)
                    if UNLIMITED in counts.values()
                    else f"{in_gpus(gpus)} ({_counts(counts)})"
                )
        return None

    def _weights(self, pairing: _Pairing) -> Iterator[Finding]:
        if (weights := pairing.limit.weights) is None or pairing.limit.ceiling is None:
            return
        covered = {name for queue in pairing.queues for name in nominal(queue)}
        costs: dict[str, dict[str, int]] = defaultdict(dict)  # by Kueue's resource, and key
        for key in (key for key in self._keys(pairing.limit) if key in weights.keys):
            for resource, cost in (self._queues.charges(key) or {}).items():
                costs[resource][key] = cost
        for resource in sorted(covered & costs.keys()):
            shares = {key: weights.cost({key: 1}) for key in costs[resource]}
            base = max(sorted(shares), key=lambda key: shares[key].gpus)
            theirs = {key: Fraction(cost, costs[resource][base]) for key, cost in costs[resource].items()}
            # Kueue may follow either dimension, or the one that fills a budget first.
            views = (
                {key: getattr(each, name) / getattr(shares[base], name) for key, each in shares.items()}
                for name in (*DIMENSIONS, "gpus")
            )
            differing = (
                {key: ours for key, ours in view.items() if abs(theirs[key] / ours - 1) > _ROUNDING}
                for view in views
            )
            for key, ours in min(differing, key=len).items():
                message = (
                    f"In {resource}, Kueue weighs {key_subject(key)} as {_ratio(theirs[key])} of {key_subject(base)}, "
                    f"and policy {pairing.limit.policy} as {_ratio(ours)}. "
                    + (
                        "Kueue can admit pods that are refused."
                        if theirs[key] < ours
                        else "Jobs wait while the budget has GPUs free."
                    )
                )
                yield self._finding(pairing.queues, key_subject(key), message, pairing.limit)

    def _finding(self, queues: Sequence[ClusterQueue], subject: str, message: str, limit: Limit) -> Finding:
        if len(queues) > 1:
            message += f" That is with {len(queues) - 1} more of the ClusterQueues in use there."
        if limit.policy and not self._offers.shares:
            message += " No Node was read, so the weights are assumed."
        fix = (
            _MIRROR
            if limit.policy
            else comment("Lower the queue's nominalQuota or borrowingLimit, or raise the quota.")
        )
        return Finding(
            Code.KUEUE_MISMATCH, Severity.WARNING, self._queues.metas[queues[0].name], subject, message, fix
        )


def gated_pods(tenant: Tenant) -> Iterator[Finding]:
    """A pod is charged from its creation, so those that wait in Kueue can keep others out."""
    gated = [
        (pod, cost)
        for pod, cost in tenant.charged
        if any(each.startswith(f"{KUEUE}/") for each in pod.spec.scheduling.gates)
    ]
    for limit in tenant.limits if gated else ():
        if limit.weights is None or not limit.ceiling:
            continue
        costs = [
            cost
            for pod, cost in gated
            if matches_scopes(pod.spec, limit.scopes) and cost.keys() & limit.weights.keys
        ]
        idle, used = limit.weights.cost(total(costs)).gpus, limit.used or tenant.recount(limit.scopes)
        if costs and (
            2 * idle >= limit.ceiling or any(limit.overdraft(total([used, each])) for each in costs)
        ):
            message = (
                f"Pods that wait behind Kueue's scheduling gate ({len(costs)}) hold no device, yet are charged "
                f"{format_gpus(idle)} of the {in_gpus(limit.ceiling)} of policy {limit.policy}. "
                "Pods that Kueue admits can be refused meanwhile."
            )
            fix = comment(
                "Queue Jobs, which have no pods while they wait, or create fewer pods ahead of their turn."
            )
            yield Finding(
                Code.KUEUE_MISMATCH, Severity.WARNING, tenant.meta, limit.policy or "", message, fix
            )


def _counts(counts: Mapping[str, int]) -> str:
    return " and ".join(
        f"{'any number of' if count == UNLIMITED else count} {key_subject(key)}"
        for key, count in counts.items()
    )


def _ratio(ratio: Fraction) -> str:
    return str(ratio) if ratio.denominator < 100 else f"{float(ratio):.3g}"
