"""Which running pods may be moved, and what each would ask for afterwards."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

from gpuquota.fleet.vendors import DEFAULT_RESOURCE
from gpuquota.layout.budgets import Budgets
from gpuquota.layout.hardware import MIG_CONFIG, Partitioning, Strategy, depends_on_layout, resource_of
from gpuquota.layout.hosts import Hosts, Needs, Wishes, belongs_to_node, devices_in
from gpuquota.model.card_parts import RESERVATION_NAMESPACES
from gpuquota.model.pods import Pod
from gpuquota.model.share import NOTHING

# By namespace and name: the profile that an oversized pod needs.
Sizes = Mapping[tuple[str, str], str]


@dataclass(frozen=True, slots=True)
class PodMove:
    pod: Pod
    needs: Needs
    wishes: Wishes
    profile: str = ""  # the smaller one that it gets
    template: Hashable = None  # equal for pods that must change size together


def find_moves(hosts: Hosts, budgets: Budgets, sizes: Sizes) -> tuple[dict[int, PodMove], dict[str, str]]:
    """The moves by each pod's id; and by node, why some pod must stay."""
    moves: dict[int, PodMove] = {}
    stuck: dict[str, str] = {}
    templates = _templates_to_resize(hosts, sizes)
    for host in hosts.by_name.values():
        for pod, needs in host.residents if host.partitioning else ():
            assert host.partitioning
            profile = templates.get(_template(pod), "")
            new = _resized(pod, profile, host.partitioning) if profile else pod
            reason = _must_stay(pod, needs, hosts)
            if not reason and not budgets.admits_instead(pod, new):
                reason = "a budget would refuse its replacement"
            if reason:
                stuck.setdefault(host.name, f"{pod.meta.namespace}/{pod.meta.name} cannot move: {reason}")
                continue
            wishes = hosts.wishes(new)
            if profile:  # its name or its selector gives the size
                wishes = replace(wishes, least=NOTHING)
            moves[id(pod)] = PodMove(
                pod, hosts.needs(new), wishes, profile, _template(pod) if profile else None
            )
    return moves, stuck


def _must_stay(pod: Pod, needs: Needs, hosts: Hosts) -> str:
    detail = pod.detail
    if belongs_to_node(pod):
        return "it belongs to its node"
    if pod.meta.namespace in RESERVATION_NAMESPACES:
        return "it reserves a card that other pods share"
    if pod.meta.deleted_at is not None:
        return "it is still being deleted"
    if not devices_in(needs):
        return "it uses GPUs without asking for them"
    if detail and detail.pinned_by:
        return f"it is annotated {detail.pinned_by}"
    if detail and detail.unfollowed:
        return f"where it may run depends on {detail.unfollowed}"
    return "a pod affinity or anti-affinity ties it" if hosts.neighbours.is_tied(pod) else ""


def _template(pod: Pod) -> Hashable:
    return pod.meta.namespace, pod.meta.owner or pod.meta.name


def _templates_to_resize(hosts: Hosts, sizes: Sizes) -> dict[Hashable, str]:
    """An edit reaches every pod of a workload. So all must be oversized and free to move; the largest need counts."""
    needed: dict[Hashable, list[tuple[Fraction, Fraction, str] | None]] = {}
    for pod in hosts.pods if sizes else ():
        host, needs = hosts.by_name.get(pod.node), hosts.needs(pod)
        profile = sizes.get((pod.meta.namespace, pod.meta.name), "")
        share = host.partitioning.geometry.card.profiles.get(profile) if host and host.partitioning else None
        # A process can use only one MIG instance.
        movable = share and sum(devices_in(needs).values()) == 1 and not _must_stay(pod, needs, hosts)
        size = (share.compute, share.memory, profile) if share and movable else None
        needed.setdefault(_template(pod), []).append(size)
    return {key: max(filter(None, each))[2] for key, each in needed.items() if all(each)}


def _resized(pod: Pod, profile: str, now: Partitioning) -> Pod:
    """The pod as its owner would have to edit it."""
    spec, mixed = pod.spec, now.strategy is Strategy.MIXED
    name = resource_of(profile) if mixed else DEFAULT_RESOURCE

    def renamed(amounts: Mapping[str, Fraction]) -> dict[str, Fraction]:
        return {name if depends_on_layout(key) else key: each for key, each in amounts.items()}

    containers = tuple(
        replace(each, requests=renamed(each.requests), limits=renamed(each.limits))
        for each in spec.containers
    )
    selector = {key: value for key, value in spec.scheduling.node_selector if key != MIG_CONFIG}
    selector |= {} if mixed else dict([now.size_label(profile)])
    scheduling = replace(spec.scheduling, node_selector=tuple(sorted(selector.items())))
    return replace(pod, spec=replace(spec, containers=containers, scheduling=scheduling))
