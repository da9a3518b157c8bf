"""What -f means to `gpuquota usage`: saved scrapes, Kubernetes objects, or both."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuquota.cluster.kinds import Kind
from gpuquota.files.read import read_contents
from gpuquota.files.text import STDIN, SUFFIXES, read_text
from gpuquota.model.errors import InputError
from gpuquota.model.snapshot import Snapshot
from gpuquota.usage.scrapes import Scrapes
from gpuquota.usage.settings import Matcher

LARGEST_SCRAPE = 256 << 20

_IN_FOLDERS = (*SUFFIXES, ".prom", ".txt", ".metrics", ".om", "")
_HEAD = 1 << 16
_OBJECT = re.compile(rb'^(- )?(apiVersion|kind)\s*:|\A\W*\{\s*"', re.MULTILINE)
_SCRAPE = re.compile(rb"^(# (HELP|TYPE) \w|(?i:DCGM)_\w+\{)", re.MULTILINE)


@dataclass(frozen=True)
class Inputs:
    scrapes: Scrapes
    snapshot: Snapshot | None  # None: no file held Kubernetes objects
    scrape_files: int


def _walk(paths: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Each file, and whether the user named it."""
    for path in dict.fromkeys(paths):
        if path != "-" and not (path and Path(path).exists()):
            raise InputError(f"{path or repr(path)}: no such file or folder; check the path given to -f")
        if path == "-" or not Path(path).is_dir():
            yield path, True
            continue
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(each for each in folders if not each.startswith("."))
            files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
            yield from (
                (str(each), False) for each in files if each.suffix.lower() in _IN_FOLDERS and each.is_file()
            )


def _holds_objects(path: str, head: bytes) -> bool:
    head = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")  # enough to see through UTF-16
    return bool(_OBJECT.search(head)) or (path.lower().endswith(SUFFIXES) and not _SCRAPE.search(head))


def _read(path: str) -> tuple[bytes | None, bool]:
    """The text, unless it is a file of objects, which can be read again; and whether it holds objects."""
    too_large = InputError(
        f"a scrape may have at most {LARGEST_SCRAPE >> 20} MiB; split it, or use --prometheus-url"
    )
    if path != "-" and Path(path).is_file() and os.access(path, os.R_OK):
        with Path(path).open("rb") as file:
            if _holds_objects(path, file.read(_HEAD)):
                return None, True
        if Path(path).stat().st_size > LARGEST_SCRAPE:
            raise too_large
    text = read_text(path)
    objects = _holds_objects(path, text[:_HEAD])
    if not objects and len(text) > LARGEST_SCRAPE:
        raise too_large
    return text, objects


def read_inputs(paths: Iterable[str], filters: tuple[Matcher, ...], extra: Sequence[Kind] = ()) -> Inputs:
    scrapes, scrape_files = Scrapes(filters), 0
    manifests: dict[str, str] = {}  # where each can be read, and what to call it
    with tempfile.TemporaryDirectory() as scratch:
        for path, named in list(_walk(paths)):
            name = STDIN if path == "-" else path
            try:
                text, objects = _read(path)
            except InputError as error:
                scrapes.problems += [f"{name}: {error}"] if named or Path(path).suffix else []
                continue
            if text is None:
                manifests[path] = name
            elif objects:  # from a pipe, which cannot be read twice
                copy = Path(scratch, f"{len(manifests)}.yaml")
                copy.write_bytes(text)
                manifests[str(copy)] = name
            elif scrapes.add(name, text):
                scrape_files += 1
            elif named:
                scrapes.problems.append(
                    f"{name}: holds neither dcgm-exporter's metrics nor Kubernetes objects; "
                    "save a scrape with `curl http://NODE:9400/metrics`"
                )
        snapshot = read_contents(manifests, extra=extra).snapshot if manifests else None
    if snapshot:
        problems = list(snapshot.problems)
        for path, name in manifests.items():
            problems = [each.replace(path, name) for each in problems] if path != name else problems
        snapshot = replace(snapshot, problems=tuple(problems))
    return Inputs(scrapes, snapshot, scrape_files)
