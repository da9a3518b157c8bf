"""What a repository holds besides whole objects: chart templates, kustomize patches and other files."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cache
from pathlib import Path

from gpuquota.cluster.parse.custom import asks_for_gpus
from gpuquota.cluster.parse.fields import Raw
from gpuquota.files.json_objects import documents
from gpuquota.files.text import Found, Problem, read_text
from gpuquota.files.yaml_objects import UNRENDERED
from gpuquota.model.errors import InputError
from gpuquota.model.wording import some

_COMMENT = re.compile(r"(?m)(^|\s)#.*")
_VARIABLE = re.compile(r"\$[{(A-Za-z]")  # as envsubst and Flux fill in
# A value, as an error quotes it, that a script or the reader is to replace: GPUS, <gpus>, __N__, num_gpus, changeme.
_PLACEHOLDER = re.compile(
    r"""['"]([<\[(%@_*?#{]|\.\.\.|[A-Z][A-Z0-9_-]*['"]|[A-Za-z]+[-_ ][A-Za-z]"""
    r"""|(?i:changeme|placeholder|replace|todo|tbd|xx))[^;]* is not an? |: a (dict|list) is not a quantity"""
)
# A placeholder that is no YAML until it is filled in: a line of its own, or a value that starts with % or @.
_STANDS_FOR_LINES = re.compile(r"(?m)^[ -]*(\$\{?\w+\}?|<[^>\n]+>|\.\.\.+|__\w+__) *$|: +[%@]\(?\w|<%")
_TYPE_FIELD = re.compile(r"""\b(kind|apiVersion)["']? *:""")
# The kinds that findings rest on. A kind that is itself what broke may be one of them.
_NEEDED = re.compile(
    r"""(?mi)\bkind["']? *:\s*["']?(ResourceQuota|GPUQuota|Node(List)?\b)"""
    r"""|^kind: *["'\[]?\s*$|\bhard["']? *:|\bapiVersion["']? *: *["']?gpuquota"""
)
_DRA = re.compile(
    r"""(?i)\bkind["']? *:\s*["']?(Resource(Claim|Slice)|DeviceClass)|\bresourceClaims["']? *:"""
)
_GPU_WORD = re.compile(r"(?i)gpu|\bmig\b|gaudi")


class Skipped(Enum):
    """Why a file, or a part of one, was passed over."""

    CHART = "chart template"
    PATCH = "kustomize patch"
    OTHER = "file with no Kubernetes object"
    BROKEN = "template or broken file with no quota or GPU"
    TEMPLATE = "unrendered template of a GPU workload"
    VARIABLE = "file whose GPU objects have unfilled variables"


class Repository:
    """A file that was named is held to more than one that was found in a folder."""

    def __init__(self, named: Iterable[str]) -> None:
        self._named = set(named)
        self._skipped: dict[str, Skipped] = {}
        self._chart_of = cache(_chart_of)
        self._patches_above = cache(self._find_patches)

    def skip(self, path: str, why: Skipped) -> None:
        self._skipped.setdefault(path, why)

    def is_named(self, path: str) -> bool:
        return path in self._named

    def excuses(self, path: str, problem: Problem, parsed: bool = False) -> bool:
        """Whether the problem is no error, because it is in nothing that gpuquota would have used."""
        text = _COMMENT.sub("", problem.source.decode(errors="replace")) if problem.source else None
        is_object = text is None or _TYPE_FIELD.search(text)
        if self.is_named(path):
            why = Skipped.OTHER if problem.message == UNRENDERED and not is_object else None
        elif b"{{" in problem.source and self._chart_of(Path(path).absolute().parent):
            why = Skipped.CHART
        elif parsed and self.is_patch(path):
            why = Skipped.PATCH
        elif not is_object:
            why = Skipped.OTHER
        elif text is not None and not _is_needed(text):
            why = Skipped.BROKEN
        elif parsed and _VARIABLE.search(problem.message):
            why = Skipped.VARIABLE
        elif text is None or _NEEDED.search(text):
            why = None
        elif UNRENDERED in problem.message:
            why = Skipped.TEMPLATE
        else:
            why = Skipped.VARIABLE if _is_unfilled(problem, text, parsed) else None
        if why:
            self.skip(path, why)
        return why is not None

    def is_patch(self, path: str, workload: Raw | None = None) -> bool:
        """A kustomization above it says so; or there is one, and this is a workload without an image."""
        if self.is_named(path) or (patches := self._patches_above(Path(path).absolute().parent)) is None:
            return False
        return os.path.abspath(path) in patches or (workload is not None and "'image':" not in str(workload))  # noqa: PTH100

    def _find_patches(self, folder: Path) -> frozenset[str] | None:
        above = self._patches_above(folder.parent) if folder.parent != folder else None
        names = ("kustomization.yaml", "kustomization.yml", "Kustomization")
        file = next((folder / name for name in names if _is_file(folder / name)), None)
        if file is None:
            return above
        return (above or frozenset()).union(os.path.normpath(folder / each) for each in _patch_files(file))

    def summary(self) -> Iterator[str]:
        """One line, if anything was skipped."""
        counts = Counter(self._skipped.values())
        parts = []
        for why in (each for each in Skipped if counts[each]):
            part = f"{counts[why]} {_plural(why.value) if counts[why] > 1 else why.value}"
            paths = [path for path, each in self._skipped.items() if each is why]
            if why is Skipped.CHART:
                charts = sorted({str(self._chart_of(Path(each).absolute().parent)) for each in paths})
                part += f" (of {some(charts, 3)}; pipe `helm template` to -f -)"
            elif why in (Skipped.BROKEN, Skipped.TEMPLATE, Skipped.VARIABLE):
                part += f" ({some(paths, 3)})"
            parts.append(part)
        if parts:
            yield f"skipped {', '.join(parts)}"


def _is_unfilled(problem: Problem, text: str, parsed: bool) -> bool:
    return bool(_PLACEHOLDER.search(problem.message) if parsed else _STANDS_FOR_LINES.search(text))


def _is_needed(text: str) -> bool:
    # A driver keeps templates of claims for its own devices, which need not be GPUs.
    may_claim_gpus = _DRA.search(text) and ("{{" not in text or _GPU_WORD.search(text))
    return bool(_NEEDED.search(text) or may_claim_gpus or asks_for_gpus(text))


def _chart_of(folder: Path) -> str | None:
    """The name of the chart that this folder is a part of."""
    return next((each.name for each in (folder, *folder.parents) if _is_file(each / "Chart.yaml")), None)


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - pathlib raises in a folder that may not be searched


def _patch_files(kustomization: Path) -> Iterator[str]:
    try:
        found = next(documents(read_text(str(kustomization)), ""), None)
    except InputError:
        return
    content = found.value if isinstance(found, Found) and isinstance(found.value, dict) else {}
    for field in ("patches", "patchesStrategicMerge", "patchesJson6902"):
        for each in content[field] if isinstance(content.get(field), list) else ():
            yield str(each.get("path") if isinstance(each, dict) else each)


def _plural(words: str) -> str:
    return re.sub(r"\b(template|file)\b", r"\1s", words).replace("patch", "patches")
