"""Sentences about a report, which the terminal and the page share."""

from collections import Counter
from collections.abc import Iterable, Iterator

from gpuquota.fleet.placements import WHOLE_CARD
from gpuquota.model.meta import Json

_STRATEGIES = {"mixed": "mixed strategy", "single": "single strategy", "gke": "GKE node pool"}


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def summary(data: Json) -> Iterator[str]:
    pending, served, changes = data["pending"], data["served"], len(data["changes"])
    outcome = f"{served} of {counted(pending, 'waiting pod')}"
    if not pending:
        yield "No pod waits for a MIG layout."
    elif changes:
        moves = counted(data["moves"], "running pod") if data["moves"] else "no running pod"
        yield f"Changing {counted(changes, 'node')} and moving {moves} would serve {outcome}."
    else:
        yield f"With no change of layout, {outcome} would be served."
    if more := data["withMoreMoves"]:
        which = "" if more["served"] > served else ", with more of a higher priority among them"
        yield f"With --max-moves {more['maxMoves']}, {more['served']} would be served{which}."
    if freed := data.get("freed"):
        yield from _savings(freed, sum(len(each["pods"]) for each in data["resized"]))


def _savings(freed: Json, pods: int) -> Iterator[str]:
    def cost(key: str) -> str:
        return f" ({freed[key]:,.2f} a day)" if freed[key] else ""

    yield (
        f"Right-sizing {counted(pods, 'pod')} frees {counted(freed['cards'], 'whole card')}{cost('cardsCostPerDay')} "
        f"and {counted(freed['nodes'], 'node')}{cost('nodesCostPerDay')}."
    )
    if freed["cardsCostPerDay"] is None:
        yield "Their cost is unknown: give the price of each model with --price."
    if freed["emptiedNodes"]:
        yield f"Can be given back afterwards: {', '.join(freed['emptiedNodes'])}."
    if freed["alreadyEmptyNodes"]:
        yield f"Without a GPU pod already, and not needed: {', '.join(freed['alreadyEmptyNodes'])}."


def node_line(change: Json) -> str:
    served = counted(len(change["podsServed"]), "waiting pod")
    return f"{len(change['cards'])} x {change['model']}, {_STRATEGIES[change['strategy']]}; serves {served}"


def offers(cards: Iterable[Json], enabled: Iterable[bool]) -> str:
    found: Counter[str] = Counter()
    for card, has_mig in zip(cards, enabled, strict=True):
        found.update(card if has_mig else {WHOLE_CARD: 1})
    return ", ".join(f"{count} {profile}" for profile, count in found.items()) or "nothing"


def card_range(indices: list[int]) -> str:
    return f"{indices[0]}-{indices[-1]}" if indices[1:] else str(indices[0])


def by_reason(rows: Iterable[Json], key: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for row in rows:
        found.setdefault(row["reason"], []).append(row[key])
    return found
