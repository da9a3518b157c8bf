"""JSON documents, one after another. A list's items are decoded one at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from gpuquota.files.text import Found, LineCounter, Problem, is_json
from gpuquota.files.yaml_objects import TOO_DEEP, UNRENDERED, yaml_documents
from gpuquota.model.meta import Origin

_SOMETHING = re.compile(rb"[^\s\x1a]")
_LAST_TOKEN = re.compile(rb'("(\\.|[^"\\\n])*+\\?|[\w.+-]*+\s*+)\Z')
# Keeps nothing: it finds where a document ends or breaks, which msgspec does not tell.
_SCANNER = json.JSONDecoder(object_pairs_hook=len, parse_int=len)


class _Characters(str):
    def count(self, *_: Any) -> int:
        """Or each JSONDecodeError would count the lines from the top."""
        return 0


class _Head(msgspec.Struct, rename="camel"):
    api_version: Any = None
    kind: Any = None
    items: list[msgspec.Raw] | dict[str, msgspec.Raw] | str | float | bool | None = None


_HEAD: msgspec.json.Decoder[_Head | list[msgspec.Raw]] = msgspec.json.Decoder(_Head | list[msgspec.Raw])


def documents(text: bytes, file: str) -> Iterator[Found | Problem]:
    """Like kubectl, this goes by what a file holds and not by its name: the rest is read as YAML."""
    lines, position, characters = LineCounter(text), 0, ""
    while something := _SOMETHING.search(text, position):
        start = something.start()
        if not is_json(text, start):
            yield from yaml_documents(text, file, position)
            return
        try:
            try:
                head, position = _HEAD.decode(memoryview(text)[start:]), len(text)
            except msgspec.DecodeError:
                characters = characters or _Characters(text, "latin-1")  # one to a byte, so offsets agree
                position = _SCANNER.raw_decode(characters, start)[1]
                head = _HEAD.decode(memoryview(text)[start:position])
        except (ValueError, RecursionError) as error:
            offset, message = _describe(error, text, start)
            # Pretty or one to a line, the next document starts in the first column.
            position = text.find(b"\n{", max(start, offset - 2)) + 1 or len(text)
            yield Problem(Origin(file, lines.at(offset)), message, text[start:position])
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
            origin = Origin(file, lines.at(start))
            start += len(source)
            try:
                yield Found(msgspec.json.decode(source), origin, list_type)
            except (ValueError, RecursionError) as error:
                yield Problem(origin, _describe(error, source, 0)[1], source)


def _describe(error: Exception, text: bytes, start: int) -> tuple[int, str]:
    if not isinstance(error, json.JSONDecodeError):
        return start, TOO_DEEP if isinstance(error, RecursionError) else f"not valid JSON: {error}"
    if _LAST_TOKEN.match(text, error.pos):
        return len(text) - 1, "the JSON stops in the middle; save it again, whole"
    if b"{{" in text[max(start, error.pos - 2) : error.pos + 2]:
        return error.pos, UNRENDERED
    trailing = text[error.pos] in b"]}" and text[start : error.pos].rstrip().endswith(b",")
    return error.pos, f"not valid JSON: {'trailing comma' if trailing else error.msg}; fix the syntax here"
