"""JSON documents, one after another. A list's items are decoded one at a time."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from gpuquota.files.text import Found, LineCounter, Problem, is_json
from gpuquota.files.yaml_objects import TOO_DEEP, UNRENDERED, yaml_documents
from gpuquota.model.meta import Origin

_SOMETHING = re.compile(rb"[^\s\x1a]")
_AT_BYTE = re.compile(r"(?:JSON is malformed: )?(.*) \(byte (\d+)\)")


class _Head(msgspec.Struct, rename="camel"):
    api_version: Any = None
    kind: Any = None
    items: list[msgspec.Raw] | dict[str, msgspec.Raw] | str | float | bool | None = None


_HEAD: msgspec.json.Decoder[_Head | list[msgspec.Raw]] = msgspec.json.Decoder(_Head | list[msgspec.Raw])


def documents(text: bytes, file: str) -> Iterator[Found | Problem]:
    """Like kubectl, this goes by what a file holds and not by its name: the rest is read as YAML."""
    lines, position = LineCounter(text), 0
    while something := _SOMETHING.search(text, position):
        start = something.start()
        if not is_json(text, start):
            yield from yaml_documents(text, file, position)
            return
        try:
            head, position = _first_document(text, start)
        except (msgspec.DecodeError, RecursionError) as error:
            offset, message = _describe(error, text, start)
            yield Problem(Origin(file, lines.at(offset)), message)
            # Pretty or one to a line, the next document starts in the first column.
            position = text.find(b"\n{", max(start, offset - 2)) + 1 or len(text)
            continue
        list_type: tuple[object, object] = (None, None)
        parts: list[msgspec.Raw]
        if isinstance(head, list):
            parts = head
        elif isinstance(head.items, list) and str(head.kind or "List").endswith("List"):
            parts, list_type = head.items, (head.api_version, head.kind)
        elif head.kind or head.api_version:
            parts = [msgspec.Raw(memoryview(text)[start:position])]
        else:
            continue
        for part in parts:
            source = bytes(part)
            start = text.find(source, start)
            yield _decode(source, Origin(file, lines.at(start)), list_type)
            start += len(source)


def _first_document(text: bytes, start: int) -> tuple[_Head | list[msgspec.Raw], int]:
    """The document at `start`, and where it ends. Only msgspec's complaint tells where that is."""
    view = memoryview(text)
    try:
        return _HEAD.decode(view[start:]), len(text)
    except msgspec.DecodeError as error:
        match = _AT_BYTE.fullmatch(str(error))
        if not match or match[1] != "trailing characters":
            raise
        end = start + int(match[2]) - 1
    return _HEAD.decode(view[start:end]), end


def _decode(source: bytes, origin: Origin, list_type: tuple[object, object]) -> Found | Problem:
    try:
        return Found(msgspec.json.decode(source), origin, list_type)
    except (msgspec.DecodeError, RecursionError) as error:
        return Problem(origin, _describe(error, source, 0)[1])


def _describe(error: Exception, text: bytes, start: int) -> tuple[int, str]:
    if isinstance(error, RecursionError):
        return start, TOO_DEEP
    if "truncated" in str(error):
        return len(text) - 1, "the JSON stops in the middle; save it again, whole"
    match = _AT_BYTE.fullmatch(str(error))
    cause, offset = (match[1], start + int(match[2])) if match else (str(error), start)
    if b"{{" in text[max(start, offset - 2) : offset + 2]:
        return offset, UNRENDERED
    return offset, f"not valid JSON: {cause}; fix the syntax here"
