"""Keeps the modules and names in moved.txt importable where they were released."""

import sys
from collections.abc import Sequence
from functools import partial, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

_ROWS = Path(__file__).with_suffix(".txt").read_text().splitlines()
_MOVED = dict(row.split() for row in _ROWS if not row.startswith("#"))
_OLD_MODULES = {f"gpuquota.{old.partition(':')[0]}" for old in _MOVED}


def _rows_of(old: str) -> dict[str, str]:
    return {each.partition(":")[2]: new for each, new in _MOVED.items() if each.startswith(f"{old}:")}


def _find_name(module: str, name: str) -> object:
    old = module.removeprefix("gpuquota.")
    if new := _MOVED.get(f"{old}:{name}"):
        home, _, name = new.partition(":")
        return getattr(import_module(f"gpuquota.{home}"), name)
    if old in _MOVED and name == "__all__":
        renamed = filter(str.isidentifier, _rows_of(old))
        return [
            each for each in (*vars(import_module(f"gpuquota.{_MOVED[old]}")), *renamed) if each[0] != "_"
        ]
    if old in _MOVED:
        return getattr(import_module(f"gpuquota.{_MOVED[old]}"), name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _keep_member(owner: type, old: str, new: str) -> None:
    home, _, name = new.rpartition(":")
    alias = property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))
    setattr(owner, old, getattr(import_module(f"gpuquota.{home}"), name) if home else alias)


def _keep_parameter(owner: object, name: str, old: str, new: str) -> None:
    if isinstance(function := getattr(owner, name), type):
        return _keep_parameter(function, "__init__", old, new)

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        return function(*args, **{new if key == old else key: each for key, each in keywords.items()})

    return setattr(owner, name, call)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_find_name, self.name)
        if self.path:
            super().exec_module(module)
        for old, new in _rows_of(self.name.removeprefix("gpuquota.")).items():
            path, _, parameter = old.removesuffix(")").partition("(")
            class_name, _, name = path.rpartition(".")
            owner: Any = getattr(module, class_name) if class_name else module
            if parameter:
                _keep_parameter(owner, name, parameter, new)
            elif class_name:
                _keep_member(owner, name, new)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        if name not in _OLD_MODULES:
            return None
        # A module that only lost some of its names is still there.
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        return spec


sys.meta_path.insert(0, _Finder())
