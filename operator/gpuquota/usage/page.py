"""The report as one HTML page that loads nothing and runs nothing."""

from itertools import groupby

from gpuquota.model.html import render_page
from gpuquota.model.meta import Json
from gpuquota.model.quantity import format_duration
from gpuquota.usage import wording
from gpuquota.usage.compare import FIGURES

MOST_CARDS = 2000  # a browser draws no more with ease; JSON and CSV have them all


def _bar(row: Json) -> Json:
    """A namespace's allocation, split into what was used, idle and unknown."""
    held, used = row["allocatedGPUs"] or 0, row["usedGPUs"] or 0
    measured = held * (row["coverage"] or 0)
    parts = {"used": used, "idle": max(0, measured - used), "unknown": held - measured}
    return row | {"held": held, "parts": parts}


def _cells(card: Json) -> list[Json]:
    """A card's present layout. The exporter does not say where on the card an instance lies."""
    devices = [each for each in card["devices"] if each["current"]] or card["devices"]
    cells = [each | {"state": _state(each)} for each in devices]
    spare = 1 - sum(each["share"] for each in cells)
    return [*cells, {"share": spare, "state": "spare" if cells else "unknown"}] if spare > 0.01 else cells


def _state(device: Json) -> str:
    if device["utilisation"] is None:
        return "unknown"
    if not device["pods"]:
        return "free"
    return "idle" if device["idle"] else "held"


def as_html(data: Json, priced: bool) -> str:
    nodes = {each["node"]: each for each in data["nodes"]}
    cards = [card | {"cells": _cells(card)} for card in data["gpus"][:MOST_CARDS]]
    bars = sorted(map(_bar, data["namespaces"]), key=lambda row: -row["held"])
    return render_page(
        "gpuquota.usage",
        data=data,
        say=wording,
        priced=priced,
        bars=bars,
        scale=max((max(row["held"], row["budget"] or 0) for row in bars), default=0) or 1,
        nodes=[(nodes[name], list(own)) for name, own in groupby(cards, key=lambda card: card["node"])],
        hidden=len(data["gpus"]) - len(cards),
        idle_after=format_duration(data["period"]["idleAfterSeconds"]),
        advice=[each for each in data["findings"] if each["code"] != "IdleAllocation"],
        figures=[each for each in FIGURES if priced or each.unit != "money"],
    )
