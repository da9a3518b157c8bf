"""A snapshot from manifests and `kubectl get` output."""

import json
import time
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import lru_cache

from gpuquota.cluster import kinds
from gpuquota.cluster.custom_workloads import any_kind
from gpuquota.cluster.kinds import Kind, build_snapshot
from gpuquota.cluster.parse.fields import Raw
from gpuquota.files.json_objects import documents
from gpuquota.files.repository import Repository, Skipped
from gpuquota.files.text import NOT_TEXT, STDIN, Found, Problem, find_files, read_text
from gpuquota.files.yaml_objects import TOO_DEEP, UNRENDERED
from gpuquota.model import names
from gpuquota.model.custom import CustomObject
from gpuquota.model.errors import InputError
from gpuquota.model.kueue import KUEUE_CONFIG
from gpuquota.model.meta import Meta, Origin
from gpuquota.model.snapshot import Record, Snapshot

# Kinds that matter too much to be skipped for a slip in their kind or apiVersion.
_API_VERSIONS = {
    "ResourceQuota": "v1",
    "GPUQuotaPolicy": names.API_VERSION,
    "GPUClassification": names.API_VERSION,
    "GPUGrant": names.API_VERSION,
}
_NO_NAME = "(no name)"
# Any other kind in gpuquota's own group is a slip.
_OWN_KINDS = {
    each.name for each in vars(kinds).values() if isinstance(each, Kind) and each.group == names.GROUP
}


class _OwnSlip(Problem):
    """In the type of one of gpuquota's objects. It is an error in any folder."""


class NamelessError(InputError):
    """A quota or a queue has no name."""


@dataclass(frozen=True)
class Contents:
    snapshot: Snapshot
    objects: int  # of any kind, whether or not they have to do with GPUs


def read_files(paths: Iterable[str], namespace: str | None = None) -> Snapshot:
    return read_contents(paths, namespace).snapshot


def read_contents(
    paths: Iterable[str],
    namespace: str | None = None,
    keep_others: bool = False,
    exclude: Sequence[str] = (),
    extra: Sequence[Kind] = (),
    on_object: Callable[[Raw, Origin], None] | None = None,
) -> Contents:
    """What cannot be read goes to the snapshot's `problems` or `skipped`. Only a missing path raises.

    With a namespace, objects in none are put in it, and objects in others are left out unless kept.
    `extra` are kinds that are otherwise passed over, or read in less detail. `on_object` is shown every object.
    """
    paths = list(paths)
    repository = Repository(paths)
    records: dict[Hashable, tuple[Kind, Record]] = {}
    problems: list[str] = []
    objects = 0
    asked_for = {(kind.group, kind.name): kind for kind in extra}
    for path, found in _objects(find_files(paths, exclude), repository):
        if isinstance(found, Problem):
            problems.append(str(found))
            continue
        objects += 1
        raw, origin = found
        if on_object:
            on_object(raw, origin)
        kind = any_kind(raw["apiVersion"], raw["kind"])
        if repository.is_patch(path, raw if kind in (kinds.POD, *kinds.WORKLOADS) else None):
            if kind is not kinds.QUOTA:
                repository.skip(path, Skipped.PATCH)
                continue
            # A dead key is dead in a patch too, unless the patch removes it.
            raw = _without_nulls(raw)
        kind = asked_for.get((kind.group, kind.name), kind)
        try:
            record = _parse(kind, raw, origin, namespace, keep_others)
        except NamelessError as error:
            problems.append(str(error))
        except InputError as error:
            if not repository.excuses(path, Problem(origin, str(error), _source(raw)), parsed=True):
                problems.append(str(error))
        except RecursionError:
            problems.append(str(Problem(origin, TOO_DEEP)))
        else:
            if record is not None:
                records[_identity(kind, record, raw, records)] = kind, record
    skipped = tuple(repository.summary())
    return Contents(
        build_snapshot(records.values(), problems=tuple(problems), skipped=skipped, now=time.time()), objects
    )


def snapshot_of(objects: Iterable[tuple[Raw, Origin | None]]) -> Snapshot:
    """From objects already in memory. Raises InputError for a malformed one."""
    typed = ((any_kind(raw["apiVersion"], raw["kind"]), raw, origin) for raw, origin in objects)
    parsed = ((kind, kind.parse(raw, origin)) for kind, raw, origin in typed)
    return build_snapshot((kind, record) for kind, record in parsed if record is not None)


def _objects(
    paths: Iterable[str | Problem], repository: Repository
) -> Iterator[tuple[str, tuple[Raw, Origin] | Problem]]:
    for path in paths:
        if isinstance(path, Problem):
            yield path.origin.file, path
            continue
        name, is_other = STDIN if path == "-" else path, not repository.is_named(path)
        try:
            for document in documents(read_text(path), name):
                for found in (document,) if isinstance(document, Problem) else _unpack(document):
                    is_other = False
                    if not (isinstance(found, Problem) and _is_excused(path, found, document, repository)):
                        yield path, found
        except InputError as error:
            # Such as a file that git-crypt has locked.
            if not (is_other := is_other and str(error) == NOT_TEXT):
                yield path, Problem(Origin(name), str(error))
        except RecursionError:
            is_other = False
            yield path, Problem(Origin(name), TOO_DEEP)
        if is_other:
            repository.skip(path, Skipped.OTHER)


def _is_excused(path: str, problem: Problem, document: Found | Problem, repository: Repository) -> bool:
    if isinstance(problem, _OwnSlip):
        return False
    if isinstance(document, Problem):
        return repository.excuses(path, problem)
    return repository.excuses(path, replace(problem, source=_source(document.value)), parsed=True)


def _source(value: object) -> bytes:
    return json.dumps(value).replace("#", "").encode()


def _without_nulls(raw: Raw) -> Raw:
    kept = ((name, each) for name, each in raw.items() if each is not None and name != "$patch")
    return {name: _without_nulls(each) if isinstance(each, dict) else each for name, each in kept}


def _unpack(found: Found) -> Iterator[tuple[Raw, Origin] | Problem]:
    """The Kubernetes objects in a value. Anything else, such as a chart's values, is passed over."""
    raw, (list_version, list_kind) = found.value, found.list_type
    if not isinstance(raw, dict):
        return
    # The API server leaves the type out of a typed list's items.
    if isinstance(list_kind, str) and list_kind != "List" and not (raw.get("kind") and raw.get("apiVersion")):
        raw = {**raw, "kind": raw.get("kind") or list_kind.removesuffix("List"), "apiVersion": list_version}
    version, kind = raw.get("apiVersion"), raw.get("kind")
    if not isinstance(kind, str) or not kind:
        if _is_own_group(str(version)[:317]) or (version and "metadata" in raw and "spec" in raw):
            yield Problem(found.origin, "this object has no kind; add one")
    elif kind.endswith("List") and "items" in raw:
        items = raw["items"] or []
        if not isinstance(items, list):
            yield Problem(
                found.origin, f"the items of this {kind:.64} are not a list; start each with a dash"
            )
        for item in items if isinstance(items, list) else ():
            yield from _unpack(Found(item, found.origin, (version, kind)))
    elif meant := _slip(str(version)[:317], kind[:64]):
        right = f"`apiVersion: {_API_VERSIONS.get(meant, version)}` and `kind: {meant}`"
        problem = _OwnSlip if meant in _OWN_KINDS else Problem
        yield problem(found.origin, f"no cluster serves this kind and apiVersion; write {right}")
    elif _is_own_group(str(version)[:317]) and kind not in _OWN_KINDS:
        yield Problem(
            found.origin, f"gpuquota has no kind {kind:.64}; write one of {', '.join(sorted(_OWN_KINDS))}"
        )
    elif kind == "Configuration" and str(version).startswith(f"{KUEUE_CONFIG}/"):
        yield {**raw, "metadata": {"name": "kueue"}}, found.origin  # a file of Kueue's, which has no name
    elif isinstance(version, str) and version:
        yield raw, found.origin
    elif "metadata" in raw and "spec" in raw:
        yield Problem(found.origin, f"this {kind:.64} has no apiVersion; add one")


@lru_cache(maxsize=1024)
def _slip(version: str, kind: str) -> str | None:
    """The kind that was meant, if this is nearly a quota's or a policy's type, or spells another's wrongly."""
    group = version.rpartition("/")[0]
    plain = unicodedata.normalize("NFKC", kind).lower()
    for name in (*kinds.kind_names(group), *([] if group else ["List"])):
        if name != kind and name.lower() == plain.strip(" .,;"):
            return name
    is_own = _is_own_group(version)
    # Another project may have a kind of the same name.
    if _API_VERSIONS.get(kind) == version or ("." in group and not is_own):
        return None
    if kind in _OWN_KINDS - _API_VERSIONS.keys():  # the operator writes these
        return None
    spellings = {name.lower(): name for name in _API_VERSIONS}
    close = get_close_matches(plain, spellings, 1, 0.6 if is_own else 0.85)
    return spellings[close[0]] if close else None


@lru_cache(maxsize=1024)
def _is_own_group(version: str) -> bool:
    """Or nearly so."""
    group = version.lower().partition("/")[0]
    return group.startswith("gpuquota") or bool(get_close_matches(group, [names.GROUP], 1, 0.85))


def _parse(kind: Kind, raw: Raw, origin: Origin, namespace: str | None, keep_others: bool) -> Record | None:
    custom = kind.field == "custom"
    metadata = raw.get("metadata")
    metadata = metadata if isinstance(metadata, dict) else {}
    name = metadata.get("name") or metadata.get("generateName")
    if custom and not name:
        return _nameless(kind, raw, origin)
    home = name if kind is kinds.NAMESPACE else metadata.get("namespace") if kind.namespaced else None
    if not custom and "{{" in f"{name}{home}":
        raise InputError(str(Problem(origin, UNRENDERED)))
    if namespace and home and str(home) != namespace and not keep_others:
        return None
    if namespace and kind.namespaced and not home:
        raw = {**raw, "metadata": {**metadata, "namespace": namespace}}
    try:
        return kind.parse(raw, origin)
    except InputError as error:
        if "{{" not in str(error):
            raise
        raise InputError(str(Problem(origin, UNRENDERED))) from None


def _nameless(kind: Kind, raw: Raw, origin: Origin) -> CustomObject | None:
    """Many tools' own files have a kind and no name. One that holds a limit cannot be applied without it."""
    found = kind.parse({**raw, "metadata": {"name": _NO_NAME}}, origin)
    if not isinstance(found, CustomObject):
        return None
    if found.kueue or found.quotas:
        raise NamelessError(f"{origin}: {kind.name}: metadata.name is missing; give the object a name")
    paths = (*found.unjudged, *(path for path, _ in (found.workload.templates if found.workload else ())))
    return CustomObject(found.meta, unjudged=paths) if paths else None


def _identity(kind: Kind, record: Record, raw: Raw, earlier: dict[Hashable, tuple[Kind, Record]]) -> Hashable:
    """Equal for two sightings of one object, as in dumps that overlap, so that it is not counted twice.

    Manifests that share a name and differ, as in two overlays, are both kept: each needs checking.
    """
    meta = record.meta
    if kind in (kinds.NODE, kinds.NAMESPACE, kinds.DEVICE_CLASS, kinds.SLICE):
        return kind.name, meta.name
    identity = (kind.group, kind.name, meta.namespace, meta.name, meta.uid)
    # A policy that was edited after `kubectl get` keeps its uid.
    if (meta.uid and kind is not kinds.POLICY) or identity not in earlier:
        return identity
    twin = earlier[identity][1]
    is_placed = (
        record.meta.name != _NO_NAME
        and raw["metadata"].get("name")
        and (meta.namespace or not kind.namespaced)
    )
    return identity if is_placed and _as_if(record, twin.meta) == twin else len(earlier)


def _as_if(record: Record, meta: Meta) -> Record:
    if not isinstance(record, CustomObject):
        return replace(record, meta=meta)
    quotas = tuple(replace(each, quota=replace(each.quota, meta=meta)) for each in record.quotas)
    return replace(
        record, meta=meta, quotas=quotas, workload=record.workload and replace(record.workload, meta=meta)
    )
