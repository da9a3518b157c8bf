"""The nodes that a policy's `models` keeps a namespace's pods off."""

from collections.abc import Iterator
from contextlib import suppress

from gpuquota.api.policy import PolicySpec, parse_spec
from gpuquota.budget.scopes import matches_scopes
from gpuquota.fleet.models import matching_rule, node_model
from gpuquota.model.errors import InputError
from gpuquota.model.pods import Pod
from gpuquota.model.records import Scope
from gpuquota.model.snapshot import Snapshot


class AllowedModels:
    def __init__(self, snapshot: Snapshot) -> None:
        self._barred: dict[str, list[tuple[list[Scope], frozenset[str]]]] = {}  # by namespace
        for spec in _specs(snapshot):
            rules = (
                (node, matching_rule(spec.models or (), node_model(node, spec.model_label)))
                for node in snapshot.nodes
            )
            nodes = frozenset(node.meta.name for node, rule in rules if rule is None)
            written = (spec.scope_selector and spec.scope_selector.match_expressions) or ()
            scopes = [Scope(each.scope_name, each.operator, tuple(each.values or ())) for each in written]
            selector = spec.namespace_selector
            selected = (
                each.meta.name for each in snapshot.namespaces if selector and selector.matches(each.labels)
            )
            for namespace in {*(spec.namespaces or ()), *selected}:
                self._barred.setdefault(namespace, []).append((scopes, nodes))

    def barred(self, pod: Pod) -> Iterator[frozenset[str]]:
        found = self._barred.get(pod.meta.namespace, ())
        return (nodes for scopes, nodes in found if matches_scopes(pod.spec, scopes))


def _specs(snapshot: Snapshot) -> Iterator[PolicySpec]:
    for policy in snapshot.policies:
        with suppress(InputError):  # its pods were confined to a model when they were admitted
            spec = parse_spec(policy.spec)
            if spec.models and not spec.warn_only:
                yield spec
