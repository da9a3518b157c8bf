"""Keeps the modules and names in moved.txt importable where they were released."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

_ROWS = Path(__file__).with_suffix(".txt").read_text().splitlines()
_MOVED = dict(row.split() for row in _ROWS if not row.startswith("#"))
_OLD_MODULES = {f"gpuquota.{old.partition(':')[0]}" for old in _MOVED}


def _find_name(module: str, name: str) -> object:
    old = module.removeprefix("gpuquota.")
    if new := _MOVED.get(f"{old}:{name}"):
        home, _, name = new.partition(":")
        return getattr(import_module(f"gpuquota.{home}"), name)
    if old in _MOVED and name == "__all__":
        renamed = [each.partition(":")[2] for each in _MOVED if each.startswith(f"{old}:")]
        return [
            each for each in (*vars(import_module(f"gpuquota.{_MOVED[old]}")), *renamed) if each[0] != "_"
        ]
    if old in _MOVED:
        return getattr(import_module(f"gpuquota.{_MOVED[old]}"), name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_find_name, self.name)
        if self.path:
            super().exec_module(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        if name not in _OLD_MODULES:
            return None
        # A module that only lost some of its names is still there.
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        return spec


sys.meta_path.insert(0, _Finder())
