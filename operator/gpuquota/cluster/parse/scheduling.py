"""Selectors, affinity and tolerations, from raw objects. Equal values are shared, to keep the caches small."""

from collections.abc import Hashable
from functools import lru_cache
from math import ceil
from sys import intern
from typing import TypeVar, cast

from gpuquota.cluster.parse.fields import Raw, entries, section, texts
from gpuquota.model.devices import Toleration
from gpuquota.model.errors import InputError
from gpuquota.model.quantity import parse_quantity
from gpuquota.model.scheduling import NODE_NAME, Expression, Expressions, Scheduling

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

T = TypeVar("T", bound=Hashable)


def shared(value: T) -> T:
    """The first equal value seen."""
    return cast(T, _first_seen(value))


@lru_cache(maxsize=8192)
def _first_seen(value: Hashable) -> Hashable:
    return value


def parse_scheduling(spec: Raw) -> Scheduling:
    required = section(spec, "affinity", "nodeAffinity", REQUIRED)
    priority = spec.get("priority")
    return shared(
        Scheduling(
            tuple(sorted(texts(spec, "nodeSelector").items())),
            parse_node_terms(required) if required else None,
            parse_tolerations(spec),
            priority if isinstance(priority, int) else 0,
            tuple(str(each.get("name")) for each in entries(spec, "schedulingGates")),
            has_node_name=bool(spec.get("nodeName")),
        )
    )


def parse_node_terms(selector: Raw) -> tuple[Expressions, ...]:
    return tuple(
        parse_expressions(term, "matchExpressions")
        + tuple(each._replace(key=NODE_NAME) for each in parse_expressions(term, "matchFields"))
        for term in entries(selector, "nodeSelectorTerms")
    )


def parse_expressions(raw: Raw, name: str) -> Expressions:
    found = []
    for each in entries(raw, name):
        if not isinstance(values := each.get("values") or [], list):
            raise InputError(f"{name}: values must be a list; write [{values!s:.64}]")
        as_text = texts({"values": dict(enumerate(values))}, "values").values()
        found.append(Expression(str(each.get("key")), str(each.get("operator")), tuple(as_text)))
    return tuple(found)


def parse_tolerations(raw: Raw) -> tuple[Toleration, ...]:
    return tuple(
        Toleration(
            str(each.get("key") or ""),
            None if each.get("operator") == "Exists" else str(each.get("value") or ""),
            str(each.get("effect") or ""),
        )
        for each in entries(raw, "tolerations")
    )


def parse_node_labels(name: str, raw: Raw) -> tuple[tuple[str, str | None], ...]:
    """None stands for the node's own name, so that alike nodes share all their labels."""
    labels = sorted(texts(raw, "metadata", "labels").items())
    return shared(tuple(shared((intern(key), None if value == name else value)) for key, value in labels))


def parse_host_resources(allocatable: Raw) -> tuple[tuple[str, int], ...]:
    amounts = ((name, parse_quantity(each)) for name, each in allocatable.items() if "/" not in name)
    return shared(tuple(shared((intern(name), ceil(amount * 1000))) for name, amount in amounts))
