"""Finding the files that -f names, and reading each as UTF-8 however it was saved."""

import codecs
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import combinations
from pathlib import Path
from typing import BinaryIO

from gpuquota.model.errors import InputError
from gpuquota.model.meta import Origin

STDIN = "<stdin>"
SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".ndjson")
NOT_TEXT = "is not text; if it is compressed, unpack it into `-f -`"
LARGEST_JSON = 2 << 30
LARGEST_YAML = 512 << 20

_CHUNK = 1 << 20
_JSON_START = re.compile(rb'\s*(\[\s*)?(\{\s*["}]|\])')


@dataclass(frozen=True, slots=True)
class Problem:
    """A part of the input that could not be read."""

    origin: Origin
    message: str
    source: bytes = field(default=b"", compare=False, repr=False)  # the document, if it could be read

    def __str__(self) -> str:
        return f"{self.origin}: {self.message}"


@dataclass(frozen=True, slots=True)
class Found:
    """A document, or one item of a list, that may be a Kubernetes object."""

    value: object
    origin: Origin
    list_type: tuple[object, object] = (None, None)  # apiVersion and kind of the list that holds it


def find_files(paths: Iterable[str], exclude: Sequence[str] = ()) -> list[str | Problem]:
    """Each file once, in a fixed order. Raises InputError, before anything is read, if a path is missing."""
    found: list[str | Problem] = []
    seen: set[str] = set()
    for path in paths:
        if path == "-":
            found += [] if path in found else [path]
            continue
        try:
            os.stat(path)  # noqa: PTH116 - to pathlib, an empty path is the current folder
        except OSError as error:
            raise InputError(f"{path or repr(path)}: {error.strerror}; check the path given to -f") from None
        found += _walk(path, seen, exclude)
    return found


def _walk(root: str, seen: set[str], exclude: Sequence[str]) -> Iterator[str | Problem]:
    waiting = [root]
    while waiting:
        path = waiting.pop()
        if (real := os.path.realpath(path)) in seen or (exclude and _is_excluded(path, root, exclude)):
            continue
        seen.add(real)
        try:
            if not Path(path).is_dir():
                yield path
                continue
            with os.scandir(path) as entries:
                waiting += sorted((str(Path(each.path)) for each in entries if _wanted(each)), reverse=True)
        except OSError as error:
            yield Problem(Origin(path), f"cannot be opened: {error.strerror}; fix that, or leave it out")


def _is_excluded(path: str, root: str, patterns: Sequence[str]) -> bool:
    """A pattern is for a whole path, or for the end of one. What is above a named folder does not count."""
    parts = (Path(path).relative_to(root) if Path(root).is_dir() else Path(path)).parts
    names = ["/".join(parts[start:end]) for start, end in combinations(range(len(parts) + 1), 2)]
    globs = [os.path.normpath(each).removeprefix("**/") for each in patterns]
    return any(fnmatchcase(name, glob) for glob in globs for name in (os.path.normpath(path), *names))


def _wanted(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith(".") or entry.name == "node_modules":
        return False
    path = Path(entry.path)
    # A pipe would block for ever. A dangling link is kept, so that it is reported.
    return path.is_dir() or (entry.name.lower().endswith(SUFFIXES) and (path.is_file() or not path.exists()))


def is_json(text: bytes, start: int = 0) -> bool:
    return _JSON_START.match(text, start) is not None


def read_text(path: str) -> bytes:
    """Raises InputError, whose message leaves the file's name to the caller."""
    try:
        if path == "-":
            return _transcode(sys.stdin.buffer, 0)
        with Path(path).open("rb") as stream:
            return _transcode(stream, os.fstat(stream.fileno()).st_size)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}; fix that, or leave it out") from None


def _transcode(stream: BinaryIO, size: int) -> bytes:
    """In chunks, so that a file is in memory once and an endless stream is refused."""
    chunk = stream.read(_CHUNK)
    # What is not UTF-8 can only be in comments and free text: names and quantities are ASCII.
    decoder = codecs.getincrementaldecoder(json.detect_encoding(chunk))("replace")
    text = io.BytesIO()
    limit = read = 0
    while chunk:
        read += len(chunk)
        # Files that were joined with cat have a byte order mark each.
        part = decoder.decode(chunk).replace("\ufeff", "").encode()
        limit = limit or (LARGEST_JSON if is_json(part) else LARGEST_YAML)
        if max(size, read) > limit:
            raise InputError(
                f"too large: the limits are {LARGEST_JSON >> 20} MiB of JSON and {LARGEST_YAML >> 20} MiB of "
                "YAML; use `kubectl get -o json`, with one file for each kind or namespace"
            )
        if read == len(chunk) and b"\0" in part:
            raise InputError(NOT_TEXT)
        text.write(part)
        chunk = stream.read(_CHUNK)
    whole = text.getvalue()
    return whole if b"\n" in whole else whole.replace(b"\r", b"\n")


class LineCounter:
    """Line numbers of offsets that never go back, in linear time."""

    def __init__(self, text: bytes) -> None:
        self._text, self._offset, self._line = text, 0, 1

    def at(self, offset: int) -> int:
        self._line += self._text.count(b"\n", self._offset, offset)
        self._offset = max(self._offset, offset)
        return self._line
