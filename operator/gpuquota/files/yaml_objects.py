"""YAML documents, read as kubectl reads them, each with its line."""

import io
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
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

# In the first column this starts a document wherever it stands, so each can be parsed alone.
_START = re.compile(rb"\n---(?=\s|\Z)")
_DIRECTIVE = re.compile(rb"\n%(?:YAML|TAG) ")
_USUAL_SLIPS = (
    # Braces inside a quoted text, as in an alerting rule, break nothing.
    (re.compile(rb"""\n(?:[^#\n"'{]|"[^"\n]*"|'[^'\n]*'|\{(?![{%]))*+\{[{%]"""), UNRENDERED),
    (re.compile(rb"\n```"), "this is a Markdown fence; remove the lines of backticks"),
    (re.compile(rb"\A\s*/[/*]"), "JSON and YAML have no such comments; remove it"),
    (re.compile(rb"\n\t+[^\s#]"), "this line is indented with a tab; use spaces"),
    (re.compile(rb"(?:\[\s*){%d}" % DEEPEST), TOO_DEEP),  # libyaml may meet its own limit first
)
# CRDs are most of the YAML in many a repository, and hold nothing that gpuquota reads.
_DEFINITION = re.compile(rb"\nkind: CustomResourceDefinition\s")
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
_NOT_TEXT = ("plain", ":int", ":float", ":bool", ":null")  # tags


class _RefusedError(Exception):
    """With the event or node at fault, and a message."""


def yaml_documents(text: bytes, file: str, start: int = 0) -> Iterator[Found | Problem]:
    lines = LineCounter(text)
    while start < len(text):
        marker = _START.search(text, start)
        end = marker.start() + 1 if marker else len(text)
        # The newline lets patterns find the first column. Directives belong to the next document.
        source = _DIRECTIVE.sub(b"\n#", b"\n" + memoryview(text)[start:end]).rstrip(b"\x1a")
        first_line = lines.at(start) - 1
        if (definition := _DEFINITION.search(source)) and source.count(b"\nkind:") == 1:
            source = b"\napiVersion: apiextensions.k8s.io/v1" + definition[0]
        try:
            for value, node, list_type in _DocumentLoader(source).values():
                yield Found(value, Origin(file, first_line + node.start_mark.line), list_type)
        except _RefusedError as error:
            yield Problem(Origin(file, first_line + error.args[0].start_mark.line), error.args[1], source)
        except yaml.YAMLError as error:
            line, message = _describe(error, source)
            yield Problem(Origin(file, first_line + line), message, source)
        start = end


def _describe(error: yaml.YAMLError, source: bytes) -> tuple[int, str]:
    def at(mark: Any) -> str:
        return next(islice(io.BytesIO(source), mark.line, None), b"").decode()[mark.column :][:1]

    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
        # An unfinished token or bracket is noticed far from where it can be fixed.
        in_token = isinstance(error, yaml.scanner.ScannerError) and at(mark) != "\t"
        if error.context_mark and (in_token or at(error.context_mark) in ("[", "{")):
            mark = error.context_mark
        line, cause = mark.line, ", ".join(filter(None, (error.problem, error.context)))
    else:
        line, cause = source.count(b"\n", 0, getattr(error, "position", 1)), "it has a control character"
    line = min(line, source.count(b"\n", 0, len(source) - 1))
    for pattern, message in _USUAL_SLIPS:
        if (slip := pattern.search(source)) and (found := source.count(b"\n", 0, slip.end())) <= line:
            return found, message
    return line, f"not valid YAML: {cause}; check the indentation, quotes and brackets here"


@lru_cache(maxsize=8192)
def _plain(text: str) -> object:
    """An unquoted scalar as kubectl reads it: YAML 1.1, but times and base 60 stay text."""
    digits = text if text.startswith("_") else text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        return int(digits, 8 if match[1] else 0)
    return float(digits) if _FLOAT.fullmatch(digits) else _WORDS.get(text, text)


class _DocumentLoader(yaml.CBaseLoader, yaml.composer.Composer):
    """Composes in Python, where nesting and aliases can be bounded and a list is taken an item at a time."""

    def __init__(self, source: bytes) -> None:
        super().__init__(source)
        self.anchors = {}
        self._extents: dict[str, tuple[int, int]] = {}  # the size and height of each finished anchor
        self._written = self._size = self._depth = self._deepest = 0
        # kubectl prints `kind` after `items`. Looking ahead lets each item go as soon as it is whole.
        kind = _LIST_KIND.search(source)
        version = _LIST_VERSION.search(source) if kind else None
        self._list_type = (version[1].decode(), kind[1].decode()) if kind and version else None

    def values(self: Any) -> Iterator[tuple[object, Any, tuple[object, object]]]:
        """Each document or item of a list, with its node and the list's type."""
        while (event := self.get_event()) is not None:
            if not isinstance(event, yaml.DocumentStartEvent):
                continue
            if self._list_type and self.check_event(yaml.MappingStartEvent):
                root = yaml.MappingNode("", [], self.get_event().start_mark)
                while not self.check_event(yaml.MappingEndEvent):
                    key = self.compose_node(root, None)
                    if key.value != "items" or not self.check_event(yaml.SequenceStartEvent):
                        root.value.append((key, self.compose_node(root, key)))
                        continue
                    root.value.append((key, yaml.SequenceNode("", [], self.get_event().start_mark)))
                    while not self.check_event(yaml.SequenceEndEvent):
                        item = self.compose_node(None, None)
                        yield self.construct_document(item), item, self._list_type
                    self.get_event()
            else:
                root = self.compose_node(None, None)
            yield from self._unlisted(root)

    def _unlisted(self: Any, root: Any) -> Iterator[tuple[object, Any, tuple[object, object]]]:
        value, items, list_type = self.construct_document(root), root, (None, None)
        if isinstance(value, dict):
            # kubectl would quietly keep the second object only.
            types = [key for key, _ in root.value if key.value in ("kind", "apiVersion")]
            for index, key in enumerate(types):
                if any(each.value == key.value for each in types[:index]):
                    raise _RefusedError(
                        key, f"{key.value} is given twice; put a line of --- between two objects"
                    )
            if str(value.get("kind") or "List").endswith("List"):
                items = next((node for key, node in reversed(root.value) if key.value == "items"), root)
                list_type = value.get("apiVersion"), value.get("kind")
        if isinstance(items, yaml.SequenceNode):
            yield from ((self.construct_document(item), item, list_type) for item in items.value)
        elif value is not None:
            yield value, root, (None, None)

    def compose_node(self: Any, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if type(event) is yaml.AliasEvent:
            if event.anchor not in self._extents:
                raise _RefusedError(
                    event, f"*{event.anchor:.64} has no anchor; define it above, in the same document"
                )
            size, height = self._extents[event.anchor]
        else:
            size, height = (1 + (len(event.value) >> 8), 0) if type(event) is yaml.ScalarEvent else (1, 1)
            self._written += size
            if not height and not event.anchor:  # most of a dump
                self._size += size
                return self.compose_scalar_node(None)
            self.anchors.pop(event.anchor, None)  # a later anchor replaces an earlier one
        size_before, depth, deepest = self._size, self._depth, self._deepest
        self._size += size
        self._depth = self._deepest = depth + height
        if self._depth > DEEPEST:
            raise _RefusedError(event, TOO_DEEP)
        if self._size > FREE_EXPANSION + EXPANSION_FACTOR * self._written:
            raise _RefusedError(event, "its aliases expand to too many values; use fewer of them")
        node = super().compose_node(parent, index)
        if event.anchor:
            self._extents[event.anchor] = self._size - size_before, self._deepest - depth
        self._depth, self._deepest = depth, max(deepest, self._deepest)
        return node

    def construct_scalar(self, node: Any) -> Any:
        text: str = node.value
        if not node.style and "\xa0" in text and (text[0] == "\xa0" or ":\xa0" in text):
            raise _RefusedError(node, "this line has a no-break space; replace it with an ordinary space")
        return _plain(text) if len(text) <= 64 and node.tag.endswith(_NOT_TEXT) else text

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        return "plain" if value is not None and implicit[0] else ""

    def construct_mapping(self: Any, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping = {}
        for key, child in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be text", problem_mark=key.start_mark)
            self.construct_scalar(key)
            value = self.construct_scalar(child) if child.id == "scalar" else self.construct_object(child)
            if key.value != "<<" or key.style:
                mapping[key.value] = value
                continue
            # As in kubectl: a merge replaces keys written before it, and of several the first wins.
            for each in reversed(value if isinstance(value, list) else [value]):
                if not isinstance(each, dict):
                    raise _RefusedError(child, "<< merges only mappings; point it at a mapping's anchor")
                mapping.update(each)
        return mapping
