"""What a namespace's LimitRanges add to a pod, and what they refuse it for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from gpuquota.audit.fixes import number
from gpuquota.explain.causes import Cause, CauseReason
from gpuquota.model.pods import Container, PodSpec
from gpuquota.model.related import LimitRule, ResourceAmounts


def in_units(name: str, amount: Fraction) -> str:
    """Bytes read best with a suffix."""
    for power, suffix in ((40, "Ti"), (30, "Gi"), (20, "Mi")) if "/" not in name and amount else ():
        if amount % 2**power == 0:
            return f"{number(amount / 2**power)}{suffix}"
    return number(amount)


def with_defaults(spec: PodSpec, rules: Sequence[LimitRule]) -> PodSpec:
    """As the quotas see it. A request follows the container's own limit before it follows a default."""
    limits = {name: each for rule in reversed(rules) for name, each in rule.default_limits.items()}
    requests = {name: each for rule in reversed(rules) for name, each in rule.default_requests.items()}
    containers = tuple(
        replace(each, limits={**limits, **each.limits}, requests={**requests, **each.limits, **each.requests})
        for each in spec.containers
    )
    return replace(spec, containers=containers)


def pod_limits(spec: PodSpec) -> ResourceAmounts:
    def limits_only(container: Container) -> Container:
        return replace(container, requests=container.limits)

    whole = limits_only(spec.whole_pod) if spec.whole_pod else None
    containers = tuple(map(limits_only, spec.containers))
    return replace(spec, containers=containers, whole_pod=whole, overhead={}).requests


def range_causes(spec: PodSpec, rules: Sequence[LimitRule]) -> Iterator[Cause]:
    """`spec` has its defaults."""
    for rule in rules:
        sized = [(f"Container {each.name}", each.requests, each.limits) for each in spec.containers]
        whole = [("The pod", replace(spec, overhead={}).requests, pod_limits(spec))]
        for who, requests, limits in whole if rule.per_pod else sized:
            for has, allowed in _breaches(rule, requests, limits):
                unit = "a pod" if rule.per_pod else "a container"
                yield Cause(
                    CauseReason.LIMIT_RANGE,
                    f"{who} {has}, and {rule.meta.ref} {allowed.format(unit)}.",
                    "Change its resources, or have the LimitRange changed.",
                )


def _breaches(
    rule: LimitRule, requests: ResourceAmounts, limits: ResourceAmounts
) -> Iterator[tuple[str, str]]:
    for name in sorted({*rule.least, *rule.most, *rule.ratios, *rule.default_limits}):
        request, limit = requests.get(name), limits.get(name)
        least, most, ratio = rule.least.get(name), rule.most.get(name), rule.ratios.get(name)
        given = [each for each in (request, limit) if each is not None]
        if least is not None and (request is None or min(given) < least):
            has = f"asks for {in_units(name, min(given))} {name}" if given else f"requests no {name}"
            yield has, f"requires at least {in_units(name, least)} of {{}}"
        elif most is not None and (limit is None or max(given) > most):
            has = (
                f"sets no {name} limit" if limit is None else f"asks for {in_units(name, max(given))} {name}"
            )
            yield has, f"allows {{}} {in_units(name, most)}"
        elif ratio is not None and not (request and limit and limit <= ratio * request):
            yield f"has no {name} limit near its request", f"allows {{}} a ratio of {number(ratio)}"
        elif request and limit is not None and request > limit == rule.default_limits.get(name):
            has = f"requests {in_units(name, request)} {name}"
            yield has, f"gives {{}} a default limit of {in_units(name, limit)}, which is less"
