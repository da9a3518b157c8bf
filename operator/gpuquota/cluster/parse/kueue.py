"""Kueue's objects of v1beta1 and v1beta2, and its configuration, from raw objects."""

from fractions import Fraction

import yaml

from gpuquota.cluster.parse.fields import Raw, amounts, entries, parse_owners, section
from gpuquota.model.errors import InputError
from gpuquota.model.kueue import (
    KUEUE,
    KUEUE_CONFIG,
    ClusterQueue,
    Cohort,
    FlavorQuota,
    FlavorQuotas,
    KueueConfig,
    KueueObject,
    LocalQueue,
    QueuedWorkload,
)
from gpuquota.model.meta import Meta
from gpuquota.model.pods import QOS_RESOURCES
from gpuquota.model.quantity import parse_quantity

_LARGEST_CONFIG = 1 << 20  # as for any ConfigMap


def parse_kueue(group: str, meta: Meta, raw: Raw) -> KueueObject | None:
    """None for any other object."""
    if (group, meta.kind) == (KUEUE_CONFIG, "Configuration"):
        return _config(raw)
    if (group, meta.kind) == ("", "ConfigMap"):
        return _stored_config(raw)
    if group != KUEUE:
        return None
    spec = section(raw, "spec")
    match meta.kind:
        case "ClusterQueue":
            cohort = _text(spec.get("cohortName") or spec.get("cohort"))
            selector = section(spec, "namespaceSelector") if "namespaceSelector" in spec else None
            return ClusterQueue(meta.name, _quotas(spec), cohort, selector, _covered(spec))
        case "Cohort":
            return Cohort(meta.name, _quotas(spec), _text(spec.get("parentName") or spec.get("parent")))
        case "LocalQueue":
            return LocalQueue(_text(spec.get("clusterQueue")))
        case "Workload":
            return _workload(raw)
    return None


def _quotas(spec: Raw) -> FlavorQuotas:
    return {
        (_text(flavor.get("name")), _text(each.get("name"))): FlavorQuota(
            _amount(each, "nominalQuota") or Fraction(0),
            _amount(each, "borrowingLimit"),
            _amount(each, "lendingLimit"),
        )
        for group in entries(spec, "resourceGroups")
        for flavor in entries(group, "flavors")
        for each in entries(flavor, "resources")
        if each.get("name") not in QOS_RESOURCES
    }


def _covered(spec: Raw) -> frozenset[str]:
    groups = entries(spec, "resourceGroups")
    named = (name for group in groups for name in _texts(group.get("coveredResources")))
    return frozenset((*named, *(name for _, name in _quotas(spec))))


def _amount(resource: Raw, name: str) -> Fraction | None:
    try:
        return None if resource.get(name) is None else max(parse_quantity(resource[name]), Fraction(0))
    except InputError as error:
        raise InputError(f"{name} of {_text(resource.get('name'))}: {error}") from None


def _workload(raw: Raw) -> QueuedWorkload:
    spec, status = section(raw, "spec"), section(raw, "status")
    conditions = {_text(each.get("type")): each for each in entries(status, "conditions")}
    true = {
        name: _text(each.get("message")) for name, each in conditions.items() if each.get("status") == "True"
    }
    return QueuedWorkload(
        parse_owners(raw),
        _text(spec.get("queueName")),
        spec.get("active") is not False,
        "QuotaReserved" in true,
        "Admitted" in true,
        "Finished" in true,
        true.get("Evicted", ""),
        "" if "QuotaReserved" in true else _text(conditions.get("QuotaReserved", {}).get("message")),
        tuple(
            _text(each.get("name"))
            for each in entries(status, "admissionChecks")
            if each.get("state") != "Ready"
        ),
    )


def _stored_config(raw: Raw) -> KueueConfig | None:
    data = raw.get("data")
    for name, text in data.items() if isinstance(data, dict) else ():
        if isinstance(text, str) and f"{KUEUE_CONFIG}/" in text and len(text) <= _LARGEST_CONFIG:
            try:
                found = yaml.safe_load(text)
            except (yaml.YAMLError, RecursionError, ValueError):
                raise InputError(f"data[{name}] is not valid YAML, so Kueue cannot read it either") from None
            if isinstance(found, dict) and found.get("kind") == "Configuration":
                return _config(found)
    return None


def _config(raw: Raw) -> KueueConfig:
    resources = section(raw, "resources")
    charges = {}
    for each in entries(resources, "transformations"):
        name = _text(each.get("input"))
        if not all(isinstance(amount, str | int | float) for amount in section(each, "outputs").values()):
            raise InputError(f"the outputs of {name} must be quantities")
        charged = charges[name] = dict(amounts(each, "outputs"))
        if each.get("strategy") != "Replace":
            charged[name] = charged.get(name, Fraction(0)) + 1
    return KueueConfig(
        charges,
        _texts(resources.get("excludeResourcePrefixes")),
        {
            name: _text(each.get("name"))
            for each in entries(resources, "deviceClassMappings")
            for name in _texts(each.get("deviceClassNames"))
            if not each.get("sources")  # those count memory or the like, which takes the device to know
        },
        resources.get("quotaCheckStrategy") == "IgnoreUndeclared",
    )


def _text(value: object) -> str:
    return str(value) if isinstance(value, str | int) else ""


def _texts(value: object) -> tuple[str, ...]:
    return tuple(filter(None, map(_text, value))) if isinstance(value, list) else ()
