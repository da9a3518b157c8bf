"""An explanation as sentences for people, and as data."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import click

from gpuquota.cli.output import printable
from gpuquota.cli.prose import say, share_json
from gpuquota.explain.causes import Blockage, Cause, Explanation, Holder, Team
from gpuquota.gpu_models.use import ModelUse
from gpuquota.model.meta import format_time
from gpuquota.model.quantity import format_duration, format_gpus
from gpuquota.model.share import Share
from gpuquota.model.wording import some

_MOST_ROWS = 8
_INDENT = "    "


def print_explanation(explanation: Explanation, now: float, wide: bool) -> None:
    about = explanation.about
    title = f"{about.ref} in {about.namespace}" if about.namespace else about.ref
    if not explanation.blockages:
        say(f"{title} {explanation.summary}.")
        return
    itself = [each.objects for each in explanation.blockages] == [(about,)]
    if not itself:
        say(title)
    for blockage in explanation.blockages:
        if not itself:
            click.echo()
        say(_headline(title if itself else blockage.objects[0].ref, blockage, now), rest="  ", colour="red")
        for cause in blockage.causes:
            _print_cause(cause, None if wide else _MOST_ROWS)
        if blockage.reported:
            say(f"Kubernetes said: {blockage.reported}", "  ", _INDENT)


def _headline(first: str, blockage: Blockage, now: float) -> str:
    others = len(blockage.objects) - 1
    who = f"{first} and {others} more like it" if others else first
    who = f"{first} and {blockage.objects[1].ref}" if others == 1 else who
    lasting = "" if blockage.since is None else f" for {format_duration(max(now - blockage.since, 0))}"
    if blockage.state.startswith("cannot"):
        return f"{who}: {blockage.state}{f', and has been refused{lasting}' if lasting else ''}"
    return f"{who}: {blockage.state}{lasting}"


def _print_cause(cause: Cause, most: int | None) -> None:
    say(f"{cause.reason}: {cause.message}", "  ", _INDENT)
    if cause.team:
        team = cause.team
        rows = [
            (each.namespace, f"uses {_gpus(each.used)}, allowance {_gpus(each.allowance)}")
            for each in team.members
        ]
        _print_rows(f"Team: {_gpus(team.used)} of {format_gpus(team.budget)} GPUs in use", rows, most)
    if cause.models:
        _print_rows("By model:", [(each.name, _model_use(each)) for each in cause.models], most)
    if cause.holders:
        _print_rows("Held by:", [(each.name, _holding(each)) for each in cause.holders], most)
    for label, counts in (("Would still fit", cause.would_fit), ("Free", cause.free)):
        if counts is not None:
            listed = some([f"{count} {name}" for name, count in counts], most)
            choice = " one of" if counts is cause.would_fit and len(counts) > 1 else ""
            say(f"{label}:{choice} {listed or 'nothing'}", _INDENT, _INDENT + "  ")
    if cause.fix:
        say(f"Fix: {cause.fix}", _INDENT, _INDENT + "  ")
    if cause.command:  # on one line, however long, so that it can be copied
        click.echo(f"{_INDENT}  {printable(cause.command)}")


def _print_rows(title: str, rows: Sequence[tuple[str, str]], most: int | None) -> None:
    say(title, _INDENT)
    shown = rows[:most]
    width = max((len(name) for name, _ in shown), default=0)
    for name, text in shown:
        say(f"{name.ljust(width)}  {text}", _INDENT + "  ", _INDENT * 2)
    if len(shown) < len(rows):
        say(f"and {len(rows) - len(shown)} more; -o wide shows all", _INDENT + "  ")


def _model_use(use: ModelUse) -> str:
    cap = "" if use.budget is None else f" of {format_gpus(use.budget)}"
    return f"{_gpus(use.used)}{cap} in use" + ("" if use.room is None else f", {format_gpus(use.room)} free")


def _holding(holder: Holder) -> str:
    amounts = ", ".join(
        "1 device" if each == ("devices", Fraction(1)) else f"{each[1]} {each[0]}" for each in holder.amounts
    )
    if holder.gpus is not None and holder.gpus.gpus != sum(amount for _, amount in holder.amounts):
        amounts += f" ({_gpus(holder.gpus)} GPUs)"
    return f"{amounts}; {holder.trouble}" if holder.trouble else amounts


def _gpus(share: Share | None) -> str:
    return "unknown" if share is None else format_gpus(share.gpus)


def explanation_json(explanation: Explanation, now: float) -> dict[str, Any]:
    return {
        "object": explanation.about.ref,
        "namespace": explanation.about.namespace,
        "blocked": bool(explanation.blockages),
        "summary": None if explanation.blockages else explanation.summary,
        "blockages": [
            {
                "objects": [meta.ref for meta in each.objects],
                "state": each.state,
                "since": None if each.since is None else format_time(each.since),
                "seconds": None if each.since is None else max(int(now - each.since), 0),
                "causes": [_cause_json(cause) for cause in each.causes],
                "reported": each.reported or None,
            }
            for each in explanation.blockages
        ],
    }


def _cause_json(cause: Cause) -> dict[str, Any]:
    return {
        "reason": cause.reason.value,
        "message": cause.message,
        "fix": cause.fix,
        "holders": [
            {
                "object": each.name,
                "amounts": {name: str(amount) for name, amount in each.amounts},
                "gpus": share_json(each.gpus),
            }
            | ({"trouble": each.trouble} if each.trouble else {})
            for each in cause.holders
        ],
        "wouldFit": None if cause.would_fit is None else dict(cause.would_fit),
        "free": None if cause.free is None else dict(cause.free),
        "team": cause.team and _team_json(cause.team),
        **({"command": cause.command} if cause.command else {}),
    } | ({"models": list(map(_model_json, cause.models))} if cause.models else {})


def _model_json(use: ModelUse) -> dict[str, Any]:
    budget, room = (None if each is None else str(each) for each in (use.budget, use.room))
    return {"name": use.name, "used": share_json(use.used), "budget": budget, "room": room}


def _team_json(team: Team) -> dict[str, Any]:
    members = [
        {"namespace": each.namespace, "used": share_json(each.used), "allowance": share_json(each.allowance)}
        for each in team.members
    ]
    return {"budget": str(team.budget), "used": share_json(team.used), "namespaces": members}
