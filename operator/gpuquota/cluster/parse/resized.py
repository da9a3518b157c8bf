"""Every pod, at the size that a quota counts: while it is being resized, the larger of before and after."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

from gpuquota.cluster.kinds import POD
from gpuquota.cluster.parse.fields import Raw, amounts, entries, section
from gpuquota.cluster.parse.pods import parse_any_pod
from gpuquota.model.meta import Meta
from gpuquota.model.pods import Container, Pod


def _parse(meta: Meta, raw: Raw) -> Pod:
    pod, status = parse_any_pod(meta, raw), section(raw, "status")
    states = {
        each.get("name"): each
        for each in entries(status, "containerStatuses") + entries(status, "initContainerStatuses")
    }
    containers = tuple(_at_its_largest(each, states.get(each.name, {})) for each in pod.spec.containers)
    whole = pod.spec.whole_pod and _at_its_largest(pod.spec.whole_pod, status)
    return replace(pod, spec=replace(pod.spec, containers=containers, whole_pod=whole))


def _at_its_largest(container: Container, state: Raw) -> Container:
    actual = amounts(state, "resources", "requests"), amounts(state, "allocatedResources")
    return replace(
        container,
        requests=_largest(container.requests, *actual),
        limits=_largest(container.limits, amounts(state, "resources", "limits")),
    )


def _largest(*sizes: Mapping[str, Fraction]) -> dict[str, Fraction]:
    return {name: max(each[name] for each in sizes if name in each) for size in sizes for name in size}


EVERY_POD = replace(POD, parser=_parse)
