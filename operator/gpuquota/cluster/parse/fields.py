"""Reading the fields that every kind has."""

from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from math import ceil
from sys import intern
from typing import Any

from gpuquota.model.errors import InputError
from gpuquota.model.meta import Meta, Origin, Owner, parse_time
from gpuquota.model.names import SILENCE_ANNOTATION
from gpuquota.model.quantity import parse_quantity

Raw = Mapping[str, Any]

_NONE: frozenset[str] = frozenset()
_NO_AMOUNTS: Mapping[str, Fraction] = {}


def section(raw: Raw, *path: str) -> Raw:
    """The mapping at a path; empty where it is absent or null."""
    for depth, name in enumerate(path):
        raw = raw.get(name) or {}
        if not isinstance(raw, dict):
            raise InputError(f"{'.'.join(path[: depth + 1])} must be a mapping, not a {type(raw).__name__}")
    return raw


def entries(raw: Raw, name: str) -> list[Raw]:
    """The list of mappings under a name; empty where it is absent or null."""
    found = raw.get(name) or []
    if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
        raise InputError(f"{name} must be a list of mappings")
    return found


def amounts(raw: Raw, *path: str) -> Mapping[str, Fraction]:
    """Quantities by name. Alike mappings are shared, because thousands of pods have the same few."""
    found = section(raw, *path)
    if not found:
        return _NO_AMOUNTS
    try:
        # As text, because to a cache True and 1 are the same key.
        return _amounts(
            tuple((str(name), str(0 if value is None else value)) for name, value in found.items())
        )
    except InputError as error:
        raise InputError(f"{'.'.join(path)}[{error}") from None


@lru_cache(maxsize=8192)
def _amounts(pairs: tuple[tuple[str, str], ...]) -> Mapping[str, Fraction]:
    parsed = {}
    for name, text in pairs:
        try:
            # The API server rounds a list of resources up to thousandths.
            parsed[intern(name)] = Fraction(ceil(parse_quantity(text) * 1000), 1000)
        except InputError as error:
            raise InputError(f"{name}]: {error}") from None
    return parsed


def texts(raw: Raw, *path: str) -> dict[str, str]:
    """Labels or annotations. YAML reads an unquoted 4 or true as something other than text."""
    return {
        str(key): str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
        for key, value in section(raw, *path).items()
    }


def parse_owner(raw: Raw) -> Owner:
    return Owner(*(intern(str(raw.get(name, ""))) for name in ("kind", "name", "uid", "apiVersion")))


def parse_owners(raw: Raw) -> tuple[Owner, ...]:
    return tuple(parse_owner(each) for each in entries(section(raw, "metadata"), "ownerReferences"))


def status_changed(raw: Raw) -> float | None:
    """When the status was last written, by the API server's clock."""
    writes = entries(section(raw, "metadata"), "managedFields")
    times = (parse_time(each.get("time")) for each in writes if each.get("subresource") == "status")
    return max(filter(None, times), default=None)


def parse_meta(kind: str, raw: Raw, origin: Origin | None) -> Meta:
    metadata = section(raw, "metadata")
    name = metadata.get("name") or metadata.get("generateName")
    if not name and metadata.get("name") is False:
        raise InputError(
            "metadata.name is a word that YAML reads as false, such as n or no; put it in quotes"
        )
    if not name:
        raise InputError("metadata.name is missing; give the object a name")
    owners = entries(metadata, "ownerReferences")
    owner = next((each for each in owners if each.get("controller")), owners[0] if owners else None)
    silenced = section(metadata, "annotations").get(SILENCE_ANNOTATION)
    return Meta(
        kind,
        str(name),
        intern(str(metadata.get("namespace") or "")),
        str(metadata.get("uid") or ""),
        parse_time(metadata.get("creationTimestamp")),
        parse_time(metadata.get("deletionTimestamp")),
        parse_owner(owner) if owner else None,
        frozenset(str(silenced).replace(",", " ").split()) if silenced else _NONE,
        origin,
        str(metadata.get("resourceVersion") or ""),
    )
