"""The nodes that a policy's `models` keeps a namespace's pods off."""

from collections.abc import Iterator

from gpuquota.budget.scopes import matches_scopes
from gpuquota.fleet.models import matching_rule, node_model
from gpuquota.model.pods import Pod
from gpuquota.model.records import Scope
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.selection import Namespaces, valid_policies


class AllowedModels:
    def __init__(self, snapshot: Snapshot) -> None:
        self._barred: dict[str, list[tuple[list[Scope], frozenset[str]]]] = {}  # by namespace
        namespaces = Namespaces(snapshot)
        for spec in (each for _, each in valid_policies(snapshot) if each.models and not each.warn_only):
            rules = (
                (node, matching_rule(spec.models or (), node_model(node, spec.model_label)))
                for node in snapshot.nodes
            )
            nodes = frozenset(node.meta.name for node, rule in rules if rule is None)
            written = (spec.scope_selector and spec.scope_selector.match_expressions) or ()
            scopes = [Scope(each.scope_name, each.operator, tuple(each.values or ())) for each in written]
            for namespace in namespaces.select(spec).names:
                self._barred.setdefault(namespace, []).append((scopes, nodes))

    def barred(self, pod: Pod) -> Iterator[frozenset[str]]:
        found = self._barred.get(pod.meta.namespace, ())
        return (nodes for scopes, nodes in found if matches_scopes(pod.spec, scopes))
