"""What somebody else's quota is charged for pods and claims that never came.

Kubernetes charges each of a namespace's quotas in turn, and undoes nothing when the budget guard refuses one of them.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction

from gpuquota.budget.charges import Charge, ChargeRules
from gpuquota.model.devices import Claim
from gpuquota.model.pods import Container, Pod, PodSpec
from gpuquota.model.records import Quota
from gpuquota.recount.count import sum_in_scope

_POD_COUNT, _CLAIM_COUNT = "count/pods", "count/resourceclaims.resource.k8s.io"
_KEYS = re.compile(
    r"pods|(requests\.|limits\.)?(cpu|memory|ephemeral-storage)|(requests\.)?hugepages-[^/]+"
    r"|requests\.[^/]+(?<!\.storageclass\.storage\.k8s\.io)/.+|[^/]+\.deviceclass\.resource\.k8s\.io/devices"
    rf"|{_POD_COUNT}|{re.escape(_CLAIM_COUNT)}"
)


def use_by_pods_and_claims(quota: Quota) -> dict[str, Fraction]:
    return {key: count for key, count in quota.used.items() if _KEYS.fullmatch(key)}


def recounted(
    quota: Quota, pods: Collection[Pod], claims: Collection[Claim], rules: ChargeRules, now: float
) -> dict[str, Fraction]:
    """What Kubernetes would count, for each key that is charged more. `pods` are all of the namespace's."""
    charged = [each for each in pods if each.is_charged(now)]
    held = sum_in_scope(
        [
            *(Charge(each.meta, _pod_usage(each.spec), each.spec) for each in charged),
            *(each for each in rules.charges(charged, claims) if each.spec is None),
            *(Charge(each.meta, {_POD_COUNT: Fraction(1)}, each.spec) for each in pods),
            *(Charge(each.meta, {_CLAIM_COUNT: Fraction(1)}) for each in claims),
        ],
        quota.all_scopes,
    )
    counts = {key: held.get(key, Fraction(0)) for key in use_by_pods_and_claims(quota)}
    return {key: count for key, count in counts.items() if count < quota.used[key]}


def _pod_usage(spec: PodSpec) -> dict[str, Fraction]:
    limits = replace(
        spec,
        containers=tuple(map(_limits_as_requests, spec.containers)),
        whole_pod=spec.whole_pod and _limits_as_requests(spec.whole_pod),
        overhead={},
    ).requests
    return {
        "pods": Fraction(1),
        **{prefix + name: amount for name, amount in spec.requests.items() for prefix in ("", "requests.")},
        **{
            f"limits.{name}": amount + spec.overhead.get(name, 0) for name, amount in limits.items() if amount
        },
    }


def _limits_as_requests(container: Container) -> Container:
    return replace(container, requests=container.limits)
