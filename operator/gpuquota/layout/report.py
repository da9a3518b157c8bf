"""The advice as plain data: what `-o json` prints, and what the terminal and the page are drawn from."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import groupby

from gpuquota.fleet.placements import MIG_OFF, CardLayout, Geometry
from gpuquota.layout.advice import Advice, Freed, NodeChange
from gpuquota.layout.hardware import MIG_CONFIG, STRATEGY, depends_on_layout
from gpuquota.layout.hosts import devices_in
from gpuquota.layout.mig_config import ALL_DISABLED, MigConfig, config_map, layout_name
from gpuquota.layout.moves import PodMove
from gpuquota.layout.steps import is_relabelled, is_replaced, label_before, others_evicted, steps_of
from gpuquota.model.meta import Json
from gpuquota.model.pods import Pod
from gpuquota.model.wording import some

_some = partial(some, most=5)


def as_json(
    advice: Advice,
    given: MigConfig | None = None,
    price: Callable[[str], float | None] = lambda _product: None,
    workload_of: Callable[[Pod], str] = lambda pod: pod.meta.ref,
) -> Json:
    """`price` is of a card for an hour."""
    relabelled = list(filter(is_relabelled, advice.changes))
    ways_back = (e.before.cards for e in relabelled if label_before(e, given) == layout_name(e.before.cards))
    manifest = config_map([*(each.cards for each in relabelled), *ways_back], given) if relabelled else None
    resized = list(_resized([move for move, _ in advice.moved if move.profile], workload_of))
    steps = steps_of(advice, manifest, given, [each["edit"] for each in resized])
    left = Counter(id(each.pod) for each in advice.waiting.pods) - Counter(
        id(pod) for pod, _ in advice.served
    )
    by_id = {id(each.pod): each.pod for each in advice.waiting.pods}
    arrivals = defaultdict(list)
    for pod, node in advice.served:
        arrivals[node].append(_name(pod))
    return {
        "pending": len(advice.waiting.pods),
        "served": len(advice.served),
        "moves": sum(not move.profile for move, _ in advice.moved),
        "optimal": advice.proven,
        "servedAtBest": None if advice.more_at_most is None else len(advice.served) + advice.more_at_most,
        "changes": [_change(each, arrivals[each.host.name], given) for each in advice.changes],
        "withMoreMoves": advice.gain and {"maxMoves": advice.gain.max_moves, "served": advice.gain.served},
        "placements": [
            *({"pod": _name(pod), "node": node} for pod, node in advice.served),
            *({"pod": _name(move.pod), "node": node, "from": move.pod.node} for move, node in advice.moved),
        ],
        "unserved": [_name(by_id[each]) for each in left.elements()],
        "ignored": [{"pod": _name(pod), "reason": reason} for pod, reason in advice.waiting.ignored],
        "leftAlone": [
            {"node": host.name, "reason": why} for host, why in advice.left_alone if not host.has_dra
        ],
        **({"resized": resized, "freed": _freed(advice.freed, price)} if advice.freed else {}),
        "configMap": manifest,
        "steps": [
            {
                "title": each.title,
                "commands": [*each.commands],
                "byHand": [*each.by_hand],
                "undo": [*each.undo],
            }
            for each in steps
        ],
        "notes": list(_notes(advice, given)),
    }


def _name(pod: Pod) -> str:
    """A pod that its workload cannot create yet goes by the workload's name."""
    meta = pod.meta
    return "/".join(filter(None, (meta.namespace, meta.name if meta.kind == "Pod" else meta.ref)))


def _profiles(cards: Iterable[CardLayout]) -> list[Json]:
    return [{} if each == MIG_OFF else dict(each) for each in cards]


def _change(change: NodeChange, arrivals: list[str], given: MigConfig | None) -> Json:
    before, relabelled = change.before, is_relabelled(change)
    pairs = groupby(enumerate(zip(before.cards, change.cards, strict=True)), key=lambda each: each[1])
    return {
        "node": change.host.name,
        "model": before.geometry.card.model,
        "strategy": before.strategy.value,
        "cards": _profiles(change.cards),
        "migEnabled": [each != MIG_OFF for each in change.cards],
        "cardsBefore": _profiles(before.cards),
        "migEnabledBefore": [each != MIG_OFF for each in before.cards],
        "config": layout_name(change.cards) if relabelled else None,
        "configBefore": label_before(change, given) if relabelled else None,
        "podsToMove": [_name(each.pod) for each in change.moves],
        "podsServed": arrivals,
        "pictures": [
            {
                "cards": [index for index, _ in alike],
                "before": _slices(before.geometry, old),
                "after": _slices(before.geometry, new),
            }
            for (old, new), alike in pairs
        ],
    }


def _slices(geometry: Geometry, layout: CardLayout) -> list[Json]:
    """A card from end to end, in memory slices. A stretch without an instance has no profile."""
    cells: list[Json] = []
    position = 0
    for profile, start, size in (*geometry.positions(layout), ("", geometry.memory_slices, 0)):
        cells += [{"profile": None, "start": position, "size": start - position}] * (start > position)
        cells += [{"profile": profile, "start": start, "size": size}] * (size > 0)
        position = start + size
    return cells


def _resized(moves: Iterable[PodMove], workload_of: Callable[[Pod], str]) -> Iterator[Json]:
    alike = defaultdict(list)
    for move in moves:
        alike[move.pod.meta.namespace, workload_of(move.pod), move.profile].append(move)
    for (namespace, workload, profile), (first, *rest) in sorted(alike.items(), key=lambda each: each[0]):
        old, new = next(filter(depends_on_layout, first.pod.spec.cost)), next(iter(devices_in(first.needs)))
        was, selector = (
            dict(each.node_selector) for each in (first.pod.spec.scheduling, first.wishes.scheduling)
        )
        edits = [f"ask for {new} in place of {old}"] * (old != new)
        edits += [f"select nodes with {key}={each}" for key, each in selector.items() if was.get(key) != each]
        edits += [f"remove the node selector {key}" for key in was if key not in selector]
        yield {
            "namespace": namespace,
            "workload": workload,
            "pods": [_name(each.pod) for each in (first, *rest)],
            "profile": profile,
            "edit": f"In {workload} of {namespace}, {', and '.join(edits)}.",
        }


def _freed(freed: Freed, price: Callable[[str], float | None]) -> Json:
    def per_day(cards: Mapping[str, int]) -> float | None:
        prices = [(price(product), count) for product, count in cards.items() if count]
        if any(each is None for each, _ in prices):
            return None
        return round(sum((each or 0) * count * 24 for each, count in prices), 2)

    return {
        "cards": sum(freed.cards.values()),
        "nodes": freed.nodes,
        "cardsCostPerDay": per_day(freed.cards),
        "nodesCostPerDay": per_day(freed.cards_in_nodes),
        "emptiedNodes": [each.host.name for each in freed.emptied],
        "alreadyEmptyNodes": [each.name for each in freed.already_empty],
    }


def _notes(advice: Advice, given: MigConfig | None) -> Iterator[str]:
    relabelled = list(filter(is_relabelled, advice.changes))

    def nodes(test: Callable[[NodeChange], object], among: Iterable[NodeChange] = relabelled) -> str:
        return _some([each.host.name for each in among if test(each)])

    if not advice.proven:
        more = advice.more_at_most
        doubt = {
            None: "another may serve more pods",
            0: "none serves more pods, but another may change less",
        }.get(more, f"another may serve up to {more} more")
        yield f"The search stopped early, so this layout may not be the best: {doubt}. Try a longer --time-limit."
    if advice.proven and not advice.gain_known:
        yield "Time ran out before it was settled what more moves would gain. Try a larger --max-moves."
    if advice.contested:
        yield (
            f"Pods with different needs compete for places on {_some(advice.contested)}. The scheduler binds one "
            "at a time, and may leave a pod without its place; `placements` in -o json shows where all would fit."
        )
    if bare := [_name(move.pod) for move, _ in advice.moved if not move.pod.meta.owner]:
        yield f"No controller would create these pods again, so save their manifests first: {_some(bare)}."
    if names := nodes(others_evicted, advice.changes):
        yield f"On {names}, no labels tell the GPU pods from the others, so the drain evicts those too."
    if names := nodes(lambda each: not each.before.labelled):
        yield f"{STRATEGY} is not set on {names}. Give the device plugin the mixed strategy first."
    if names := nodes(lambda each: not each.before.counted, advice.changes):
        yield f"No label counts the cards of {names}, so the fewest that hold what is on offer are assumed."
    if names := nodes(lambda each: each.cards.count(MIG_OFF) != each.before.cards.count(MIG_OFF)):
        yield f"MIG is turned on or off on {names}. In a virtual machine that takes a reboot: see MIG manager's WITH_REBOOT."
    if any(map(is_replaced, advice.changes)):
        yield "On GKE a node pool fixes the partition size, so a new pool takes the place of the nodes."
    labels = {each.host.labels.get(MIG_CONFIG, ALL_DISABLED) for each in relabelled} - {ALL_DISABLED}
    if relabelled and not given:
        needed = f", and the way back needs {_some(sorted(labels))}" if labels else ""
        yield (
            f"This ConfigMap has only the new layouts. Other nodes need the present ones{needed}. "
            "Pass MIG manager's ConfigMap to --mig-config to have them merged."
        )
    if relabelled and given and given.generated:
        yield (
            "MIG manager will no longer generate layouts, so add those of any new kind of card to the ConfigMap."
            + f" These differ between cards, and are left out: {_some(given.left_out)}."
            * bool(given.left_out)
        )
    if dra := sum(host.has_dra for host, _ in advice.left_alone):
        yield f"Nodes that are left alone, because DRA manages their cards or they serve a claim: {dra}."
