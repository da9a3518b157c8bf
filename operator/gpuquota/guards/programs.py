"""Reads the files in cel/ into the expressions of an admission policy.

A file holds `match NAME = ...` for a match condition, `let NAME = ...` for a variable and `include FILE`.
A later `let` of the same name replaces an earlier one. A match condition cannot use variables, so `define NAME = ...`
is text that stands in for `$NAME`; of those, the first counts. A mutating policy also has `patch NAME = ...`.
The variable `refusal` is the message. A request passes if it is empty, or by `admitted` if there is one.
"""

import re
from collections.abc import Iterator
from importlib.resources import files
from string import Template

from gpuquota.guards.admission import named, refuse_unless
from gpuquota.model.meta import Json


def program(name: str, **values: str) -> Json:
    """`values` fill in `$name` in the file."""
    parts = statements(name, **values)
    decides = any(each["name"] == "admitted" for each in parts["let"])
    admitted = "variables.admitted" if decides else "variables.refusal == ''"
    return {
        "matchConditions": parts["match"],
        "variables": parts["let"],
        "validations": [refuse_unless(admitted, "variables.refusal")],
    }


def statements(name: str, **values: str) -> dict[str, list[Json]]:
    """The named expressions of a file, by keyword."""
    parts: dict[str, dict[str, str]] = {"match": {}, "let": {}, "patch": {}}
    for keyword, subject, expression in _statements(name):
        text = Template(expression).safe_substitute(values)
        if keyword == "define":
            values.setdefault(subject, text.strip())
        else:
            parts[keyword][subject] = text
    return {keyword: named(**expressions) for keyword, expressions in parts.items()}


def _statements(name: str) -> Iterator[tuple[str, str, str]]:
    text = re.sub(r"(?m)^ *//.*", "", (files(__package__) / "cel" / f"{name}.cel").read_text())
    for statement in re.split(r"\n(?=\w)", text.strip()):
        head, _, expression = statement.partition("=")
        keyword, subject = head.split()
        yield from _statements(subject) if keyword == "include" else [(keyword, subject, expression)]
