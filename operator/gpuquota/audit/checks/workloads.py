"""Pods and pod templates that will be refused, will never be scheduled, or are first to be evicted."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil

from gpuquota.audit.fixes import comment, container_fix, in_gpus, number
from gpuquota.audit.keys import Key
from gpuquota.audit.limits import Limit
from gpuquota.audit.listed_kinds import exists
from gpuquota.audit.names import modifier_meant
from gpuquota.audit.offers import Offers
from gpuquota.audit.suggest import instead, is_misspelling
from gpuquota.audit.tenant import Tenant
from gpuquota.budget.charges import KeyAmounts, claim_cost, pod_cost, total
from gpuquota.budget.scopes import matches_scopes, surely_matches
from gpuquota.fleet.dra.all_devices import ASK_FOR_A_COUNT, CHARGED_IN_FULL, requests_for_all
from gpuquota.model.card_parts import RESERVATION_NAMESPACES
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.meta import Meta
from gpuquota.model.names import CLASS_KEY_SUFFIX, CLASS_RESOURCE_PREFIX, key_subject, resource_key
from gpuquota.model.pods import QOS_RESOURCES, Container, Pod, PodSpec
from gpuquota.model.quantity import format_gpus

_TEMPLATE_HASH = re.compile(r"-[a-z0-9]{1,10}$")


@dataclass(frozen=True, slots=True)
class Template:
    about: Meta
    path: str
    spec: PodSpec
    pod: Pod | None = None  # the pod itself, if it exists and so has been admitted
    sample: PodSpec | None = None  # of a pod made from it, with the defaults that admission added


def check_workloads(tenant: Tenant) -> Iterator[Finding]:
    said = set()
    # The scheduler writes its reservation pods, and nobody can change them.
    for template in () if tenant.name in RESERVATION_NAMESPACES else templates(tenant):
        # Of pods whose maker was not seen, one speaks for all.
        maker = template.about.owner if template.pod else None
        for check in (
            invalid_amounts,
            unoffered_resources,
            misspelt_modifiers,
            exceeds_budget,
            not_guaranteed,
        ):
            for finding in check(template, tenant):
                identity = (maker or template.about, finding.code, finding.message)
                if identity not in said:
                    said.add(identity)
                    yield finding


def templates(tenant: Tenant) -> Iterator[Template]:
    """What a controller made is reported once, on the object that somebody wrote."""
    workloads = {(each.meta.kind, each.meta.name): each for each in tenant.workloads}

    def maker(meta: Meta) -> tuple[str, str] | None:
        owner = meta.owner
        if owner is None or (owner.kind, owner.name) == (meta.kind, meta.name):
            return None
        made_by = (owner.kind, owner.name)
        if owner.kind == "ReplicaSet":
            stem = _TEMPLATE_HASH.sub("", owner.name)
            made_by = next(
                (each for each in (("Deployment", stem), ("Rollout", stem)) if each in workloads), made_by
            )
        return made_by if made_by in workloads else None

    samples: dict[tuple[str, str], PodSpec] = {}
    for pod in sorted(tenant.pods, key=lambda each: (each.meta.created or 0, each.meta.name)):
        if made_by := maker(pod.meta):
            samples[made_by] = pod.spec
        elif pod.is_charged(tenant.now):
            yield Template(pod.meta, "spec", pod.spec, pod if exists(pod) else None)
    for workload in tenant.workloads:
        meta = workload.meta
        is_old_revision = meta.kind == "ReplicaSet" and meta.owner is not None
        if not (maker(meta) or workload.finished or (is_old_revision and not workload.missing_pods)):
            sample = samples.get((meta.kind, meta.name)) if len(workload.templates) == 1 else None
            yield from (Template(meta, path, spec, sample=sample) for path, spec in workload.templates)


def _devices_in(container: Container, offers: Offers) -> list[Key]:
    names = {*container.limits, *container.requests}
    keys = (offers.key(resource_key(name)) for name in sorted(names) if "/" in name)
    return [key for key in keys if key.names_a_device]


def _milli(amount: Fraction) -> int:
    """The API server rounds up to thousandths before it validates."""
    return ceil(amount * 1000)


def invalid_amounts(template: Template, tenant: Tenant) -> Iterator[Finding]:
    """The API server's own rules for extended resources."""
    for container in () if template.pod else template.spec.containers:
        for name in sorted({*container.limits, *container.requests}):
            if "/" in name and ("kubernetes.io/" not in name or name.startswith(CLASS_RESOURCE_PREFIX)):
                yield from _invalid_amount(template, container, name, tenant.offers)


def _invalid_amount(template: Template, container: Container, name: str, offers: Offers) -> Iterator[Finding]:
    request, limit = container.requests.get(name), container.limits.get(name)
    given = [each for each in (limit, request) if each is not None]
    whole = {name: str(ceil(given[0]) if given[0] >= 0 else 1)}
    sides = {"limits": whole} if request is None else {"requests": whole, "limits": whole}

    def found(code: Code, problem: str, note: str = "") -> Finding:
        message = f"Container {container.name} {problem}, so the API server refuses the pod."
        fix = container_fix(template.path, container, note, **sides)
        return Finding(code, Severity.ERROR, template.about, name, message, fix)

    # A class's implicit name is in Kubernetes' own domain, and is validated as loosely as CPU is.
    strict = not name.startswith(CLASS_RESOURCE_PREFIX)
    if request is not None and limit is None and strict:
        yield found(Code.REQUEST_WITHOUT_LIMIT, f"requests {name} and sets no limit for it")
    if request is not None and limit is not None:
        excess = _milli(request) - _milli(limit)
        if excess > 0 or (excess and strict):
            problem = f"has a request of {number(request)} and a limit of {number(limit)} for {name}"
            yield found(Code.REQUEST_LIMIT_MISMATCH, f"{problem}, which must be equal")
    if part := next((each for each in given if each < 0 or (strict and _milli(each) % 1000)), None):
        problem = f"asks for {number(part)} of {name}, which is not a whole number"
        advice = "For part of a card, ask for a MIG profile or a time-sliced replica."
        yield found(Code.FRACTIONAL_GPU, problem, advice if offers.classifier.is_gpu(name) else "")


def misspelt_modifiers(template: Template, tenant: Tenant) -> Iterator[Finding]:
    for container in () if template.pod and template.pod.node else template.spec.containers:
        for name, amount in {**container.requests, **container.limits}.items():
            if "/" in name and (meant := modifier_meant(name, tenant.offers.known)) and meant != name:
                message = (
                    f"Container {container.name} asks for {name}, which no scheduler knows, so the pod cannot be "
                    f"scheduled. Did you mean {meant}?"
                )
                fix = container_fix(
                    template.path, container, f"In place of {name}:", limits={meant: number(amount)}
                )
                yield Finding(Code.UNOFFERED_RESOURCE, Severity.ERROR, template.about, name, message, fix)


def unoffered_resources(template: Template, tenant: Tenant) -> Iterator[Finding]:
    offers = tenant.offers
    if template.pod and (template.pod.node or template.pod.phase == "Running"):
        return
    for container in template.spec.containers:
        for key in _devices_in(container, offers):
            name = key_subject(key.text)
            amount = container.limits.get(name) or container.requests.get(name)
            if not amount or not (key.misspelt or offers.lacks(key)):
                continue
            if key.counts in tenant.held and key.counts not in offers.former:
                continue
            cause = "which nothing offers" if offers.lacks(key) else "which is no GPU's name"
            message = f"Container {container.name} asks for {name}, {cause}, so the pod cannot be scheduled."
            fix = comment(
                "Ask for a name that `gpuquota inventory` lists, or add a node that offers this one."
            )
            if meant := instead(key, offers):
                meant = CLASS_RESOURCE_PREFIX * key.is_class + key_subject(meant)
                message += f" Did you mean {meant}?"
                fix = container_fix(
                    template.path, container, f"In place of {name}:", limits={meant: number(amount)}
                )
            # An autoscaler may be waiting for just this pod to bring up a node with a real name.
            severity = Severity.ERROR if is_misspelling(key) else Severity.WARNING
            yield Finding(Code.UNOFFERED_RESOURCE, severity, template.about, name, message, fix)


def exceeds_budget(template: Template, tenant: Tenant) -> Iterator[Finding]:
    """One pod that is too large for an empty namespace. Replicas that have to take turns are no fault."""
    if not tenant.limits:
        return
    made = dict(template.pod.made_claims) if template.pod else {}
    wanted = [each.template for each in template.spec.claims if each.name not in made]
    claim_templates = {each.meta.name: each for each in tenant.claim_templates} if wanted else {}
    rules = tenant.offers.rules
    claims = total(
        rules.of_claim(claim_templates[name]).amounts for name in wanted if name in claim_templates
    )
    own = {} if template.pod else pod_cost(template.spec)
    # Overlays give one quota several sizes, and which of them goes with this workload is unknown.
    variants: dict[str, list[Finding | None]] = defaultdict(list)
    for limit in (
        (*tenant.limits, *(each for each in tenant.model_limits if each.scopes)) if own or claims else ()
    ):
        matches = matches_scopes if template.pod else surely_matches
        cost = (own if limit.scopes else total([own, claims])) if matches(template.spec, limit.scopes) else {}
        variants[limit.about.ref].append(_excess(template, limit.later or limit, cost))
    for_all = requests_for_all(claim_templates[name] for name in wanted if name in claim_templates)
    for found in variants.values():
        if not (all(found) and (finding := found[0])):
            continue
        if any(each.device_class == finding.subject for each in for_all):
            finding = replace(
                finding,
                message=f"{finding.message} Its claim's {CHARGED_IN_FULL}.",
                fix=comment(ASK_FOR_A_COUNT),
            )
        yield finding


def _excess(template: Template, limit: Limit, cost: KeyAmounts) -> Finding | None:
    cost = {key: amount for key, amount in cost.items() if key in limit.hard}
    owner = limit.owner
    if over := limit.overdraft(cost):
        key = max(sorted(cost), key=lambda each: cost[each])
        needs, allowed = in_gpus(over[0]), format_gpus(over[1])
        guessed = not limit.guessed.isdisjoint(cost)
    elif key := next((each for each in sorted(cost) if cost[each] > limit.hard[each]), ""):
        noun = "the class " * key.endswith(CLASS_KEY_SUFFIX)
        needs, allowed = f"{number(cost[key])} of {noun}{key_subject(key)}", number(limit.hard[key])
        guessed = False
    else:
        return None
    message = f"One pod needs {needs}, and {owner} allows the namespace {allowed}, so it can never run"
    message += ", unless nodes that were not seen make these GPUs smaller." if guessed else "."
    fix = comment(f"Ask for less, or raise the limit in {owner}.")
    severity = Severity.WARNING if guessed else Severity.ERROR
    return Finding(Code.EXCEEDS_BUDGET, severity, template.about, key_subject(key), message, fix)


def not_guaranteed(template: Template, tenant: Tenant) -> Iterator[Finding]:
    spec = template.sample or template.spec
    if any(each.role == "bare" for each in spec.containers):  # its controller writes the rest of the pod
        return
    qos = spec.qos
    subject = "" if qos == "Guaranteed" else _first_gpu(template.spec, tenant)
    if not subject:
        return
    container, name, request, limit = next(
        each for each in spec.qos_amounts() if not each[3] or each[2] != each[3]
    )
    who = f"container {container.name}" if container.name else "the pod"
    reason = (
        "no container sets CPU or memory, and GPUs do not count"
        if qos == "BestEffort"
        else f"{who} has no {name} limit"
        if not limit
        else f"{who} has a {name} request {'below' if (request or 0) < limit else 'above'} its limit"
    )
    written = "" if template.pod or template.sample else "As written, "
    message = f"{written}{'the' if written else 'The'} pod is {qos}, so it may be evicted before Guaranteed pods: {reason}."
    amounts = {each: _quantity(each, container) for each in QOS_RESOURCES}
    note = "Give every container equal requests and limits, such as:"
    fix = container_fix(template.path, container, note, requests=amounts, limits=amounts)
    yield Finding(Code.NOT_GUARANTEED, Severity.INFO, template.about, subject, message, fix)


def _first_gpu(spec: PodSpec, tenant: Tenant) -> str:
    """A GPU name or class that the pod asks for, if any."""
    asked = [resource_key(name) for name in spec.cost]
    if spec.claims:
        claims = {each.claim for each in spec.claims}
        made_from = {each.template for each in spec.claims}
        asked += [
            key for each in tenant.claim_templates if each.meta.name in made_from for key in claim_cost(each)
        ]
        asked += [key for name in claims if name for key in tenant.claim_keys.get(name, ())]
    return next((key.subject for key in map(tenant.offers.key, sorted(asked)) if key.names_a_gpu), "")


def _quantity(name: str, container: Container) -> str:
    amount = container.limits.get(name) or container.requests.get(name)
    if name == "cpu":
        return f'"{number(amount or Fraction(1))}"'
    mebibytes = ceil((amount or 2**32) / 2**20)
    return f"{mebibytes // 1024}Gi" if mebibytes % 1024 == 0 else f"{mebibytes}Mi"
