"""DRA objects of resource.k8s.io v1, v1beta2 and v1beta1, from raw objects."""

import re
from collections.abc import Hashable
from functools import lru_cache
from sys import intern
from typing import TypeVar, cast

from gpuquota.cluster.parse.fields import Raw, entries, section, status_changed
from gpuquota.cluster.parse.scheduling import parse_tolerations
from gpuquota.model.devices import (
    Allocation,
    Amount,
    Amounts,
    Capacity,
    Claim,
    Constraint,
    Consumer,
    CounterSet,
    Device,
    DeviceClass,
    DeviceRequest,
    Reach,
    Scalar,
    Shape,
    Slice,
    Taint,
    TaintRule,
    Value,
    Version,
    qualified,
)
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Meta, parse_time
from gpuquota.model.quantity import parse_quantity

T = TypeVar("T", bound=Hashable)

# Attributes that differ between alike devices. One that is missed here costs memory, never correctness.
_OWN = re.compile(r"(?i)uuid|serial|busid|addr(ess)?$|index$|minor$|pcieroot|numa|domain(id)?$|clique|hive")
_KINDS: dict[str, type] = {"string": str, "int": int, "bool": bool, "version": str}


@lru_cache(maxsize=4096)
def _first_seen(value: Hashable) -> Hashable:
    return value


def _shared(value: T) -> T:
    """The first equal value seen, because thousands of objects hold the same few."""
    return cast(T, _first_seen(value))


def _text(raw: Raw, name: str, where: str) -> str:
    if isinstance(raw.get(name), bool):
        raise InputError(f"{where}.{name}: YAML reads this word as true or false; put it in quotes")
    if not raw.get(name):
        raise InputError(f"{where}.{name} is missing; Kubernetes requires it")
    return intern(str(raw[name]))


def _whole(raw: Raw, name: str, where: str, default: int) -> int:
    value = raw.get(name)
    if value is not None and (type(value) is not int or value < 0):
        raise InputError(f"{where}.{name}: {value!r:.40} is not a count; write a whole number, unquoted")
    return value or default


def _amount(value: object, where: str) -> Amount:
    # v1beta1 and later wrap most quantities as {value: ...}; requests and allocations do not.
    try:
        amount = parse_quantity(value.get("value") if isinstance(value, dict) else value)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    return amount.numerator if amount.denominator == 1 else amount


def _amounts(raw: Raw, *path: str) -> Amounts:
    found = section(raw, *path).items()
    return _shared(tuple(sorted((str(name), _amount(each, f"{path[0]}[{name}]")) for name, each in found)))


def _selectors(raw: Raw) -> tuple[str, ...]:
    return tuple(str(section(each, "cel").get("expression", "")) for each in entries(raw, "selectors"))


def _taint(raw: Raw) -> Taint:
    return _shared(Taint(str(raw.get("key", "")), str(raw.get("value") or ""), str(raw.get("effect", ""))))


def parse_class(meta: Meta, raw: Raw) -> DeviceClass:
    spec = section(raw, "spec")
    served = spec.get("extendedResourceName")
    return DeviceClass(meta, _selectors(spec), str(served) if served else None)


def parse_slice(meta: Meta, raw: Raw) -> Slice:
    spec, pool = section(raw, "spec"), section(raw, "spec", "pool")
    driver, reach = _text(spec, "driver", "spec"), _reach(spec) or Reach()
    devices = []
    for index, each in enumerate(entries(spec, "devices")):
        name = _text(each, "name", f"spec.devices[{index}]")
        try:
            devices.append(_device(name, section(each, "basic") or each, driver, reach))
        except InputError as error:
            raise InputError(f"spec.devices[{index}].{error}") from None
    return Slice(
        meta,
        driver,
        _text(pool, "name", "spec.pool"),
        _whole(pool, "generation", "spec.pool", 0),
        _whole(pool, "resourceSliceCount", "spec.pool", 1),
        reach.node,
        tuple(devices),
        _counter_sets(spec, "sharedCounters", "name"),
    )


def _reach(raw: Raw) -> Reach | None:
    node, selector = raw.get("nodeName"), raw.get("nodeSelector")
    return Reach(intern(str(node or "")), intern(str(selector or ""))) if node or selector else None


def _counter_sets(raw: Raw, field: str, name: str) -> tuple[CounterSet, ...]:
    found = entries(raw, field)
    return _shared(tuple(CounterSet(_text(each, name, field), _amounts(each, "counters")) for each in found))


def _device(name: str, raw: Raw, driver: str, reach: Reach) -> Device:
    common: list[tuple[str, Value]] = []
    own: list[tuple[str, Value]] = []
    for key, typed in section(raw, "attributes").items():
        full, is_own = _attribute_name(driver, str(key))
        value = _value(typed, key)
        if is_own:
            own.append(_pair(full, value))
        else:
            common.append((full, value))
    capacity = tuple(_capacity(str(key), each) for key, each in section(raw, "capacity").items())
    return Device(
        name,
        Shape.of(driver, tuple(common), capacity, bool(raw.get("allowMultipleAllocations"))),
        tuple(own),
        _counter_sets(raw, "consumesCounters", "counterSet") if "consumesCounters" in raw else (),
        tuple(map(_taint, entries(raw, "taints"))),
        _reach(raw) or reach,
    )


@lru_cache(maxsize=1024)
def _attribute_name(driver: str, name: str) -> tuple[str, bool]:
    return qualified(driver, name), bool(_OWN.search(name.rpartition("/")[2]))


@lru_cache(maxsize=1024, typed=True)
def _pair(name: str, value: Value) -> tuple[str, Value]:
    return (name, value)


def _value(typed: object, name: str) -> Value:
    for field, value in typed.items() if isinstance(typed, dict) else ():
        kind = str(field).removesuffix("s")  # strings, ints and so on hold lists
        if kind not in _KINDS:
            continue
        if field == kind and type(value) is _KINDS[kind]:
            return _scalar(kind, value)
        if field != kind and isinstance(value, list) and all(type(each) is _KINDS[kind] for each in value):
            return tuple(_scalar(kind, each) for each in value)
    raise InputError(
        f'attributes[{name}]: no value of its type; write one like {{string: "a"}} or {{int: 1}}'
    )


def _scalar(kind: str, value: object) -> Scalar:
    return Version(str(value)) if kind == "version" else cast(Scalar, value)


def _capacity(name: str, raw: object) -> Capacity:
    where = f"capacity[{name}]"
    policy = section(raw, "requestPolicy") if isinstance(raw, dict) else {}
    if not policy:
        return Capacity(name, _amount(raw, where))

    def optional(holder: Raw, field: str) -> Amount | None:
        return None if holder.get(field) is None else _amount(holder[field], f"{where}.requestPolicy")

    valid = tuple(sorted(_amount(each, f"{where}.requestPolicy") for each in policy.get("validValues") or ()))
    span = section(policy, "validRange")
    limits = (optional(span, field) for field in ("min", "max", "step"))
    return Capacity(name, _amount(raw, where), optional(policy, "default"), valid, *limits)


def _request(raw: Raw, name: str) -> DeviceRequest:
    where = f"spec.devices.requests[{name}]"
    return DeviceRequest(
        _text(raw, "deviceClassName", where),
        None if raw.get("allocationMode") == "All" else _whole(raw, "count", where, 1),
        _selectors(raw),
        bool(raw.get("adminAccess")),
        name,
        parse_tolerations(raw),
        _amounts(raw, "capacity", "requests"),
    )


def _alternatives(raw: Raw) -> tuple[DeviceRequest, ...]:
    name = str(raw.get("name", ""))
    listed = tuple(
        _request(each, f"{name}/{each.get('name', '')}") for each in entries(raw, "firstAvailable")
    )
    return listed or (_request(section(raw, "exactly") or raw, name),)


def _constraint(raw: Raw) -> Constraint:
    attribute = str(raw.get("matchAttribute") or raw.get("distinctAttribute") or "")
    return Constraint(attribute, not raw.get("matchAttribute"), tuple(map(str, raw.get("requests") or ())))


def _allocation(raw: Raw) -> Allocation:
    where = "status.allocation.devices.results[]"
    return Allocation(
        _text(raw, "driver", where),
        _text(raw, "pool", where),
        _text(raw, "device", where),
        intern(str(raw.get("request", ""))),
        bool(raw.get("adminAccess")),
        bool(raw.get("shareID") or raw.get("consumedCapacity")),
        _amounts(raw, "consumedCapacity"),
    )


def _is_for_a_name(raw: Raw) -> bool:
    """Kubernetes takes a claim for the scheduler's by its annotation, if a pod controls it."""
    metadata = section(raw, "metadata")
    return section(metadata, "annotations").get(
        "resource.kubernetes.io/extended-resource-claim"
    ) == "true" and any(
        each.get("controller") and (each.get("apiVersion", "v1"), each.get("kind")) == ("v1", "Pod")
        for each in entries(metadata, "ownerReferences")
    )


def parse_claim(meta: Meta, raw: Raw) -> Claim:
    spec = section(raw, "spec", "spec") if meta.kind == "ResourceClaimTemplate" else section(raw, "spec")
    devices, status = section(spec, "devices"), section(raw, "status")
    allocated_at = parse_time(section(status, "allocation").get("allocationTimestamp"))
    return Claim(
        meta,
        _shared(tuple(map(_alternatives, entries(devices, "requests")))),
        tuple(map(_allocation, entries(section(status, "allocation", "devices"), "results"))),
        _shared(tuple(map(_constraint, entries(devices, "constraints")))),
        tuple(
            Consumer(intern(str(each.get("resource", ""))), str(each.get("name", "")))
            for each in entries(status, "reservedFor")
        ),
        max(filter(None, (status_changed(raw), allocated_at)), default=None),
        _is_for_a_name(raw),
        allocated_at,
    )


def parse_taint_rule(meta: Meta, raw: Raw) -> TaintRule:
    spec = section(raw, "spec")
    if spec.get("deviceSelector") is None:
        return TaintRule(meta)
    chosen = section(spec, "deviceSelector")
    driver, pool, device, device_class = (
        None if chosen.get(field) is None else str(chosen[field])
        for field in ("driver", "pool", "device", "deviceClassName")
    )
    return TaintRule(
        meta, _taint(section(spec, "taint")), driver, pool, device, device_class, _selectors(chosen)
    )
