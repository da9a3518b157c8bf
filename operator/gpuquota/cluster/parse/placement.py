"""What `gpuquota layout` reads beyond the other commands: every pod, its ties to others, and its volumes."""

from dataclasses import replace

from gpuquota.cluster import kinds
from gpuquota.cluster.parse.fields import Raw, entries, section, texts
from gpuquota.cluster.parse.pods import parse_any_pod
from gpuquota.cluster.parse.scheduling import REQUIRED, parse_expressions, parse_node_terms, shared
from gpuquota.model.meta import Meta
from gpuquota.model.pods import Pod
from gpuquota.model.records import Volume
from gpuquota.model.scheduling import Expression, PodDetail, PodTerm

# Annotations by which a pod asks not to be evicted, with the value that says so.
_PINS = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}


def parse_pod_in_detail(meta: Meta, raw: Raw) -> Pod:
    spec, annotations = section(raw, "spec"), texts(raw, "metadata", "annotations")
    near, away_from = (
        entries(section(spec, "affinity", each), REQUIRED) for each in ("podAffinity", "podAntiAffinity")
    )
    containers = entries(spec, "containers") + entries(spec, "initContainers")
    ports = (port for each in containers for port in entries(each, "ports") if port.get("hostPort"))
    claims = (section(each, "persistentVolumeClaim").get("claimName") for each in entries(spec, "volumes"))
    detail = PodDetail(
        tuple(sorted(texts(raw, "metadata", "labels").items())),
        _terms(near, meta.namespace),
        _terms(away_from, meta.namespace),
        tuple(f"{each['hostPort']}/{each.get('protocol') or 'TCP'}" for each in ports),
        tuple(str(each) for each in claims if each),
        next((key for key, value in _PINS.items() if annotations.get(key) == value), ""),
        _unfollowed(spec, near + away_from),
    )
    return parse_any_pod(meta, raw, shared(detail))


def _terms(terms: list[Raw], namespace: str) -> tuple[PodTerm, ...]:
    """A term without a labelSelector matches no pod. One with a namespaceSelector is taken to match any."""
    found = []
    for term in terms:
        if term.get("labelSelector") is not None:
            selector = section(term, "labelSelector")
            labels = sorted(texts(selector, "matchLabels").items())
            expressions = tuple(Expression(key, "In", (value,)) for key, value in labels)
            namespaces = frozenset(map(str, term.get("namespaces") or [namespace]))
            found.append(
                PodTerm(
                    expressions + parse_expressions(selector, "matchExpressions"),
                    namespaces if term.get("namespaceSelector") is None else None,
                    str(term.get("topologyKey")),
                )
            )
    return tuple(found)


def _unfollowed(spec: Raw, terms: list[Raw]) -> str:
    spread = entries(spec, "topologySpreadConstraints")
    if any(each.get("whenUnsatisfiable") != "ScheduleAnyway" for each in spread):
        return "a topology spread constraint"
    return "a namespaceSelector" if any(each.get("namespaceSelector") for each in terms) else ""


def parse_volume(meta: Meta, raw: Raw) -> Volume | None:
    claim, required = section(raw, "spec", "claimRef"), section(raw, "spec", "nodeAffinity", "required")
    if not (claim and required):
        return None
    return Volume(meta, (str(claim.get("namespace")), str(claim.get("name"))), parse_node_terms(required))


# Pods without GPUs take a node's CPU and memory too.
EVERY_POD = replace(kinds.POD, parser=parse_pod_in_detail)
VOLUME = kinds.Kind("PersistentVolume", "persistentvolumes", "", "volumes", parse_volume)
