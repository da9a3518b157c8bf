"""Sentences for a terminal, wrapped to its width, and amounts for programs."""

import shutil
import textwrap

import click

from gpuquota.cli.output import printable, styled
from gpuquota.model.share import Share

_WIDEST = 100


def say(text: str, first: str = "", rest: str | None = None, colour: str | None = None) -> None:
    """`first` starts the first line and `rest` the others. Names are never split, so they can be copied."""
    lines = textwrap.wrap(
        printable(text),
        min(max(shutil.get_terminal_size().columns, 40), _WIDEST),
        initial_indent=first,
        subsequent_indent=" " * len(first) if rest is None else rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
    for line in lines:
        click.echo(styled(line, colour) if colour else line)


def share_json(share: Share | None) -> dict[str, str] | None:
    return {"compute": str(share.compute), "memory": str(share.memory)} if share else None
