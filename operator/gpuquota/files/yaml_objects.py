"""YAML documents, built from libyaml's events.

PyYAML's own loader will not do: it holds a whole list in memory twice, gives no lines, stops at the
first broken document, overflows the C stack on deep nesting, and reads some scalars unlike kubectl.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import yaml

from gpuquota.files.text import Found, LineCounter, Problem
from gpuquota.model.meta import Origin

DEEPEST = 200
# What aliases may add to a document, in values: this many, and this many for each that is written out.
FREE_EXPANSION = 20_000
EXPANSION_FACTOR = 20

TOO_DEEP = "nested too deeply to be a Kubernetes object; leave this file out"
UNRENDERED = "this is an unrendered template; render it first: helm template CHART | gpuquota COMMAND -f -"

_Parser = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
# In the first column this starts a document wherever it stands, so each can be parsed alone.
_START = re.compile(rb"\n---(?=\s|\Z)")
_DIRECTIVE = re.compile(rb"\n%(?:YAML|TAG) ")
_TEMPLATE = re.compile(rb"^[^#\n]*?(?:\{\{|\{%)", re.MULTILINE)
_USUAL_SLIPS = (
    (re.compile(rb"\n```"), "this is a Markdown fence; remove the lines of backticks"),
    (re.compile(rb"\A\s*/[/*]"), "JSON and YAML have no such comments; remove it"),
    (re.compile(rb"\n\t+[^\s#]"), "this line is indented with a tab; use spaces"),
)
_LIST_KIND = re.compile(rb"""\nkind: +["']?(\w*List)\b""")
_LIST_VERSION = re.compile(rb"""\napiVersion: +["']?([\w./-]+)""")

_WORDS: dict[str, object] = {
    spelling: value
    for words, value in (("y yes true on", True), ("n no false off", False), ("~ null ", None))
    for word in words.split(" ")
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(0[0-7]+)|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]{1,2})?")
_MERGE, _NO_KEY = object(), object()


class _RefusedError(Exception):
    def __init__(self, line: int, message: str, syntax: bool = False) -> None:
        self.line, self.message, self.syntax = line, message, syntax  # the line counts from 0


def yaml_documents(text: bytes, file: str, start: int = 0) -> Iterator[Found | Problem]:
    lines = LineCounter(text)
    while start < len(text):
        marker = _START.search(text, start)
        end = marker.start() + 1 if marker else len(text)
        # The newline lets patterns find the first column. Directives belong to the next document.
        source = b"\n" + memoryview(text)[start:end]
        source = _DIRECTIVE.sub(b"\n#", source).rstrip(b"\x1a")
        first_line = lines.at(start) - 1
        try:
            yield from _Builder(source, file, first_line).documents()
        except (yaml.YAMLError, _RefusedError) as error:
            line, message = _describe(error, source)
            yield Problem(Origin(file, first_line + line), message)
        start = end


def _describe(error: yaml.YAMLError | _RefusedError, source: bytes) -> tuple[int, str]:
    if isinstance(error, _RefusedError) and not error.syntax:
        return error.line, error.message
    if isinstance(error, _RefusedError):
        line, cause = error.line, error.message
    elif isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        mark, cause = error.problem_mark, ", ".join(filter(None, (error.problem, error.context)))
        # An unclosed quote or bracket is noticed far from where it can be fixed.
        if error.context_mark and re.search("quoted|flow|simple key", error.context or ""):
            mark = error.context_mark
        line = mark.line
    else:
        line, cause = source.count(b"\n", 0, getattr(error, "position", 1)), "it has a control character"
    line = min(line, source.count(b"\n", 0, len(source) - 1))
    if "nesting depth" in cause:  # libyaml's own limit, where it has one
        return line, TOO_DEEP
    for match in _TEMPLATE.finditer(source) if b"{{" in source or b"{%" in source else ():
        # Braces inside a quoted text, as in an alerting rule, break nothing.
        if not any(match[0].count(quote) % 2 for quote in (b'"', b"'")):
            found = source.count(b"\n", 0, match.end())
            if found <= line:
                return found, UNRENDERED
            break
    for pattern, message in _USUAL_SLIPS:
        if (slip := pattern.search(source)) and (found := source.count(b"\n", 0, slip.end())) <= line:
            return found, message
    return line, f"not valid YAML: {cause}; check the indentation, quotes and brackets here"


@lru_cache(maxsize=8192)
def _plain(text: str) -> object:
    """An unquoted scalar as kubectl reads it: YAML 1.1, but times and base 60 stay text."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        return int(digits, 8 if match[1] else 0)
    return float(digits) if _FLOAT.fullmatch(digits) else text


@dataclass(slots=True)
class _Open:
    """A mapping or a sequence whose end has not come yet."""

    value: Any
    line: int
    anchor: str | None
    size_before: int
    key: object = _NO_KEY
    height: int = 1
    item_lines: list[int] | None = None  # where this may be the items of a list


class _Builder:
    def __init__(self, source: bytes, file: str, first_line: int) -> None:
        self._source, self._file, self._first_line = source, file, first_line
        self._anchors: dict[str, tuple[object, int, int]] = {}  # value, size, height
        self._item_lines: list[int] = []
        # kubectl prints `kind` after `items`. Looking ahead lets each item go as soon as it is whole.
        kind = _LIST_KIND.search(source)
        version = _LIST_VERSION.search(source) if kind else None
        self._list_type = (version[1].decode(), kind[1].decode()) if kind and version else None

    def documents(self) -> Iterator[Found]:
        """One loop and no recursion: it runs once for every scalar of a dump."""
        next_event: Any = _Parser(self._source).get_event
        stack: list[_Open] = []
        size = written = 0
        while (event := next_event()) is not None:
            kind, height = type(event), 0
            if kind is yaml.ScalarEvent:
                text, line = event.value, event.start_mark.line
                is_key = bool(stack) and stack[-1].key is _NO_KEY and type(stack[-1].value) is dict
                value = self._scalar(event, is_key) if not event.style or event.tag else text
                weight = 1 + (len(text) >> 8)
                size += weight
                written += weight
                if event.anchor:
                    self._anchors[event.anchor] = (value, weight, 0)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                stack.append(self._open(event, stack, size))
                size += 1
                written += 1
                continue
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                closed = stack.pop()
                value, line, height = closed.value, closed.line, closed.height
                if closed.anchor:
                    self._anchors[closed.anchor] = (value, size - closed.size_before, height)
            elif kind is yaml.AliasEvent:
                line = event.start_mark.line
                value, weight, height = self._alias(event.anchor, line, len(stack))
                size += weight
                if size > FREE_EXPANSION + EXPANSION_FACTOR * written:
                    raise _RefusedError(line, "its aliases expand to too many values; use fewer of them")
            else:
                continue

            if not stack:
                yield from self._whole(value, line)
                continue
            parent = stack[-1]
            if height >= parent.height:
                parent.height = height + 1
            if type(parent.value) is dict:
                self._put(parent, value, line, len(stack) == 1)
            elif parent.item_lines is None:
                parent.value.append(value)
            elif self._list_type:
                yield Found(value, self._origin(line), self._list_type)
            else:
                parent.value.append(value)
                parent.item_lines.append(line)

    def _origin(self, line: int) -> Origin:
        return Origin(self._file, self._first_line + line)

    def _scalar(self, event: Any, is_key: bool) -> object:
        text: str = event.value
        if "\xa0" in text and (text[0] == "\xa0" or ":\xa0" in text):
            raise _RefusedError(
                event.start_mark.line, "this line has a no-break space; replace it with an ordinary space"
            )
        if is_key:
            return _MERGE if text == "<<" else text
        if len(text) > 64 or (event.tag and not event.tag.endswith((":int", ":float", ":bool", ":null"))):
            return text
        return _plain(text)

    def _open(self, event: Any, stack: list[_Open], size: int) -> _Open:
        line = event.start_mark.line
        if len(stack) >= DEEPEST:
            raise _RefusedError(line, TOO_DEEP)
        if type(event) is yaml.MappingStartEvent:
            return _Open({}, line, event.anchor, size)
        opened = _Open([], line, event.anchor, size)
        if not stack or (len(stack) == 1 and stack[0].key == "items"):
            opened.item_lines = self._item_lines = []
        return opened

    def _alias(self, anchor: str, line: int, depth: int) -> tuple[object, int, int]:
        if anchor not in self._anchors:
            raise _RefusedError(line, f"*{anchor:.64} has no anchor; define it above, in the same document")
        if depth + self._anchors[anchor][2] > DEEPEST:
            raise _RefusedError(line, TOO_DEEP)
        return self._anchors[anchor]

    def _put(self, mapping: _Open, value: object, line: int, is_top: bool) -> None:
        key, mapping.key = mapping.key, _NO_KEY
        if key is _NO_KEY:
            if isinstance(value, dict | list):
                raise _RefusedError(line, "a key must be text", syntax=True)
            # kubectl would quietly keep the second object only.
            if is_top and value in ("kind", "apiVersion") and value in mapping.value:
                raise _RefusedError(line, f"{value} is given twice; put a line of --- between two objects")
            mapping.key = value if value is _MERGE else str(value)
        elif key is _MERGE:
            # As in kubectl: a merge replaces keys written before it, and of several the first wins.
            for each in reversed(value if isinstance(value, list) else [value]):
                if not isinstance(each, dict):
                    raise _RefusedError(line, "<< merges only mappings; point it at a mapping's anchor")
                mapping.value.update(each)
        else:
            mapping.value[key] = value

    def _whole(self, value: object, line: int) -> Iterator[Found]:
        items, list_type = value, (None, None)
        if isinstance(value, dict) and str(value.get("kind") or "List").endswith("List"):
            items, list_type = value.get("items"), (value.get("apiVersion"), value.get("kind"))
        if isinstance(items, list) and len(items) == len(self._item_lines):
            for item, item_line in zip(items, self._item_lines, strict=True):
                yield Found(item, self._origin(item_line), list_type)
        elif value is not None:
            yield Found(value, self._origin(line))
