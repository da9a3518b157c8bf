"""`gpuquota layout`, for a terminal and as files."""

import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from gpuquota.cli.output import printable, styled
from gpuquota.cli.prose import say
from gpuquota.fleet.placements import WHOLE_CARD
from gpuquota.layout import wording
from gpuquota.layout.mig_config import as_yaml
from gpuquota.layout.page import as_html
from gpuquota.layout.scripts import script, watched
from gpuquota.layout.steps import CONFIG_FILE
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Json
from gpuquota.model.wording import some

_MOST_NAMES = 6
_WIDTH = 32  # of a card's picture


def print_layout(data: Json, wide: bool, with_steps: bool) -> None:
    most = None if wide else _MOST_NAMES
    for line in wording.summary(data):
        say(line)
    for change in data["changes"]:
        _print_change(change, most)
    lists = {"Still waiting": data["unserved"]} if data["unserved"] else {}
    for title, section, key in (("Ignored", "ignored", "pod"), ("Left alone", "leftAlone", "node")):
        if section == "ignored" or data["unserved"] or data["ignored"] or "freed" in data or wide:
            reasons = list(wording.by_reason(data[section], key).items())[:most]
            lists |= {f"{title}, because {reason}": names for reason, names in reasons}
    if lists:
        click.echo()
    for title, names in lists.items():
        say(f"{title}: {some(names, most)}", rest="  ")
    if with_steps and data["configMap"]:
        click.echo(f"\n# {CONFIG_FILE}")
        click.echo("\n".join(map(printable, as_yaml(data["configMap"]).splitlines())))
    for line in _step_lines(data["steps"]) if with_steps else ():
        click.echo(line)


def _print_change(change: Json, most: int | None) -> None:
    click.echo(f"\n{styled(printable(change['node']), bold=True)}: {wording.node_line(change)}")
    click.echo(f"  CARD   {'BEFORE':{_WIDTH + 1}}    AFTER")
    for each in change["pictures"]:
        before, after = _picture(each["before"]), _picture(each["after"])
        arrow = "==" if before == after else "->"
        click.echo(f"  {wording.card_range(each['cards']):6} {before} {arrow} {after}")
    was = wording.offers(change["cardsBefore"], change["migEnabledBefore"])
    say(f"From {was} to {wording.offers(change['cards'], change['migEnabled'])}.", "  ")
    if change["podsToMove"]:
        say(f"Pods to move: {some(change['podsToMove'], most)}", "  ", "    ")


def _picture(cells: list[Json]) -> str:
    scale, parts = _WIDTH // sum(each["size"] for each in cells), []
    for cell in cells:
        width, profile = cell["size"] * scale - 1, cell["profile"] or ""
        text = "MIG off" if profile == WHOLE_CARD else profile if len(profile) <= width else profile[:2]
        parts.append(text.center(width, " " if profile else "."))
    return f"|{'|'.join(parts)}|"


def _step_lines(steps: Iterable[Json], in_script: bool = False) -> Iterator[str]:
    """As a shell would take them."""
    for number, step in enumerate(steps, 1):
        yield from ("", f"# {number}. {step['title']}.")
        for each in step["byHand"]:
            yield from textwrap.wrap(
                printable(each),
                96,
                initial_indent="#    ",
                subsequent_indent="#      ",
                break_long_words=False,
                break_on_hyphens=False,
            )
        if in_script and step["byHand"]:
            yield f"printf 'Do step {number} by hand, as this file says. Then press Enter. '; read -r _"
        yield from (printable(watched(each) if in_script else each) for each in step["commands"])
        yield from (f"#    undo: {printable(each)}" for each in step["undo"])


def write_files(data: Json, folder: Path) -> list[str]:
    """All from one reading of the cluster, so that they agree. Returns their names."""
    nodes = [*(each["node"] for each in data["changes"]), *data.get("freed", {}).get("emptiedNodes", ())]
    nodes = list(map(printable, nodes))
    forth = _step_lines(data["steps"], in_script=True)
    back = [printable(watched(command)) for step in reversed(data["steps"]) for command in step["undo"]]
    files = {
        "layout.html": as_html(data),
        "apply.sh": script(nodes, forth, "Mend the cause and run apply.sh again, or go back with undo.sh."),
        "undo.sh": script(nodes, ["", *_once_each(back)], "Mend the cause and run undo.sh again."),
        **({CONFIG_FILE: as_yaml(data["configMap"])} if data["configMap"] else {}),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, "utf-8", "replace")
    except OSError as error:
        raise InputError(
            f"--out: cannot write {error.filename}: {error.strerror}; name another folder"
        ) from None
    return list(files)


def _once_each(commands: list[str]) -> list[str]:
    """Two steps are undone by the same command, which need run only once."""
    return list(dict.fromkeys(reversed(commands)))[::-1]
