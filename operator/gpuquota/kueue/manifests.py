"""Kueue's objects, as manifests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from gpuquota.model.kueue import KUEUE, KUEUE_CONFIG, FlavorQuota
from gpuquota.model.meta import Json
from gpuquota.model.names import QUOTA_PREFIX

VERSIONS = ("v1beta2", "v1beta1")

Quotas = dict[str, FlavorQuota]  # by resource
FlavorGroup = dict[str, Quotas]  # by flavor; a pod gets one flavor from each group that it needs

# So that `kubectl apply --prune` can remove what a later run no longer prints.
_LABELS = {"app.kubernetes.io/created-by": "gpuquota"}
_SUFFIXES = {"Pi": 2**50, "G": 10**9}


@dataclass(frozen=True)
class Manifests:
    version: str = VERSIONS[0]
    local_queue: str = "gpuquota"

    def flavor(self, name: str, node_labels: Mapping[str, str]) -> Json:
        return self._object("ResourceFlavor", name, {"nodeLabels": dict(node_labels)} if node_labels else {})

    def cohort(self, policy: str, groups: Sequence[FlavorGroup]) -> Json:
        return self._object("Cohort", QUOTA_PREFIX + policy, {"resourceGroups": _groups(groups, False)})

    def queues(self, namespace: str, team: str | None, groups: Sequence[FlavorGroup]) -> list[Json]:
        name = QUOTA_PREFIX + namespace
        spec: Json = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
        if team:
            spec["cohort" if self.version == "v1beta1" else "cohortName"] = QUOTA_PREFIX + team
        spec["resourceGroups"] = _groups(groups, team is not None)
        return [
            self._object("ClusterQueue", name, spec),
            self._object("LocalQueue", self.local_queue, {"clusterQueue": name}, namespace=namespace),
        ]

    def configuration(self, resources: Json) -> Json:
        return {
            "apiVersion": f"{KUEUE_CONFIG}/{self.version}",
            "kind": "Configuration",
            "resources": resources,
        }

    def _object(self, kind: str, name: str, spec: Json, **place: str) -> Json:
        metadata = {"name": name, **place, "labels": dict(_LABELS)}
        return {"apiVersion": f"{KUEUE}/{self.version}", "kind": kind, "metadata": metadata, "spec": spec}


def _groups(groups: Sequence[FlavorGroup], in_cohort: bool) -> list[Json]:
    return [
        {
            "coveredResources": list(next(iter(group.values()))),
            "flavors": [
                {"name": flavor, "resources": [_quota(*each, in_cohort) for each in quotas.items()]}
                for flavor, quotas in group.items()
            ],
        }
        for group in groups
    ]


def _quota(resource: str, quota: FlavorQuota, in_cohort: bool) -> Json:
    """Kueue refuses a limit on borrowing or lending outside a cohort."""
    limits = {"borrowingLimit": quota.borrowing, "lendingLimit": quota.lending} if in_cohort else {}
    given = {name: _quantity(each) for name, each in limits.items() if each is not None}
    return {"name": resource, "nominalQuota": _quantity(quota.nominal), **given}


def _quantity(amount: Fraction) -> int | str:
    suffix = next((suffix for suffix, size in _SUFFIXES.items() if amount and not amount % size), None)
    return f"{amount // _SUFFIXES[suffix]}{suffix}" if suffix else int(amount)
