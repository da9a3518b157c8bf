"""Which GPU models a pod is kept to, and whether that is allowed. guards/cel/model_*.cel has the same rules."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from gpuquota.budget.model_table import UNSURE, AllowedModel, ModelTable
from gpuquota.budget.scopes import matches_scopes
from gpuquota.fleet.products import HOSTNAME
from gpuquota.model.names import CLASS_RESOURCE_PREFIX
from gpuquota.model.pods import PodSpec
from gpuquota.model.priority import Twin, original_of, twin_of
from gpuquota.model.records import Scope
from gpuquota.model.scheduling import NODE_NAME, Expression, Scheduling

# As in guards/cel/model_borrowing.cel.
_SCHEDULERS_CLAIM = re.compile(r"(-extended-resources-|^.{58})[bcdfghjklmnpqrstvwxz2456789]{5}$")


class ModelFault(StrEnum):
    """Each value is the guards' phrase for it."""

    NODE_NAME = "may not set nodeName"
    NOT_ALLOWED = "does not allow the GPU model"
    UNNAMED = "must be kept to one GPU model"
    NO_TWIN = "has no twin"
    WRONG_CLASS = "counts each GPU model by the pod's PriorityClass"
    OPEN_CLASS = "could select a GPU model that is capped or not allowed"
    BORROWED_CLAIM = "claim that the scheduler made for another pod"


@dataclass(frozen=True, slots=True)
class ModelRefusal:
    """Waiting does not cure it: the pod or claim has to change."""

    policy: str
    fault: ModelFault
    subject: str = ""  # the label's value, the PriorityClass, the DeviceClass or the claim


def is_subject(table: ModelTable, spec: PodSpec) -> bool:
    return any(name in table.resources for name in spec.cost)


def pod_fault(table: ModelTable, spec: PodSpec) -> tuple[ModelFault, str] | None:
    """None if the model guard admits the pod."""
    if found := _way_round(table, spec):
        return found
    if not is_subject(table, spec):
        return None
    if spec.scheduling.has_node_name:
        return ModelFault.NODE_NAME, ""
    twin, kept_to = _own_twin(table, spec), confined_to(table, spec.scheduling)
    free = {each.name for each in table.models if not each.capped}
    if _is_within(table, spec.scheduling, {twin.model} if twin else free):
        return None
    if kept_to and kept_to.capped and original_of(spec.priority_class) not in table.priorities:
        return ModelFault.NO_TWIN, original_of(spec.priority_class)
    if kept_to:
        return ModelFault.WRONG_CLASS, spec.priority_class
    named = (each for way in _ways(spec.scheduling) for each in way if _names_a_model(table, each))
    unlisted = [value for each in named for value in each.values if table.model_of(each.key, value) == UNSURE]
    if unlisted and not possible_models(table, spec):
        return ModelFault.NOT_ALLOWED, unlisted[0]
    return ModelFault.UNNAMED, ""


def _way_round(table: ModelTable, spec: PodSpec) -> tuple[ModelFault, str] | None:
    """The scheduler's claims are not checked, so a pod may get one only by a name that the model guard checks."""
    if implicit := [each for each in table.scheduler_classes if CLASS_RESOURCE_PREFIX + each in spec.cost]:
        return ModelFault.OPEN_CLASS, implicit[0]
    named = (str(each.claim) for each in spec.claims if table.scheduler_classes and each.claim)
    return next(((ModelFault.BORROWED_CLAIM, each) for each in named if _SCHEDULERS_CLAIM.search(each)), None)


def closed_classes(table: ModelTable, classes: Collection[str]) -> list[str]:
    """Those of some GPU classes through which no claim is admitted."""
    usable = {*table.mixed_classes, *(each for model in table.models for each in model.classes)}
    return sorted(set(classes) - usable)


def confined_to(table: ModelTable, scheduling: Scheduling) -> AllowedModel | None:
    """The model that a pod cannot leave, if there is one."""
    return next((each for each in table.models if _is_within(table, scheduling, {each.name})), None)


def possible_models(table: ModelTable, spec: PodSpec) -> list[AllowedModel]:
    """The models on which the pod's own selectors let it run, best first."""
    if kept_to := confined_to(table, spec.scheduling):
        return [kept_to]
    ways = list(_ways(spec.scheduling))
    found = [
        model
        for model in table.models
        if model.selectors and any(all(_leaves_open(table, model, each) for each in way) for way in ways)
    ]
    asked = {name: count for name, count in spec.cost.items() if name in table.resources}
    offering = [each for each in found if asked.keys() <= dict(each.offers).keys()]
    large_enough = [
        each for each in offering if all(count <= dict(each.offers)[name] for name, count in asked.items())
    ]
    return (large_enough or offering) + [each for each in found if not each.offers] or found


def usable_models(table: ModelTable, spec: PodSpec) -> list[AllowedModel]:
    """Less the capped ones, if the pod's PriorityClass has no twin."""
    has_twin = original_of(spec.priority_class) in table.priorities
    return [each for each in possible_models(table, spec) if has_twin or not each.capped]


def priority_class_for(model: AllowedModel, table: ModelTable, spec: PodSpec) -> str:
    original = original_of(spec.priority_class)
    if model.capped:
        return Twin(model.name, original).name
    return original if _own_twin(table, spec) else spec.priority_class


def _own_twin(table: ModelTable, spec: PodSpec) -> Twin | None:
    """The twin of a model that is not listed is for another policy in the namespace to count."""
    twin = twin_of(spec.priority_class)
    return twin if twin and table.named(twin.model) else None


def _ways(scheduling: Scheduling) -> Iterator[tuple[Expression, ...]]:
    """A node will do if it meets every expression of one of these."""
    selector = tuple(Expression(key, "In", (value,)) for key, value in scheduling.node_selector)
    for term in scheduling.node_affinity or [()]:
        yield selector + tuple(
            each._replace(key=HOSTNAME) if each.key == NODE_NAME else each for each in term
        )


def _names_a_model(table: ModelTable, expression: Expression) -> bool:
    return expression.operator == "In" and expression.key in table.labels


def _is_within(table: ModelTable, scheduling: Scheduling, models: Collection[str]) -> bool:
    return all(
        any(
            _names_a_model(table, each)
            and all(table.model_of(each.key, value) in models for value in each.values)
            for each in way
        )
        for way in _ways(scheduling)
    )


def _leaves_open(table: ModelTable, model: AllowedModel, expression: Expression) -> bool:
    key, operator, values = expression
    if key not in table.pool_keys:
        return True
    own = [each.partition("=")[2] for each in model.pools if each.startswith(f"{key}=")]
    if operator == "In":
        by_words = _names_a_model(table, expression) and any(
            table.model_of(key, each) == model.name for each in values
        )
        return by_words or any(each in own for each in values)
    if operator == "NotIn":
        return not own or any(each not in values for each in own)
    return key == HOSTNAME or not model.offers or (operator == "DoesNotExist") != bool(own)


def kept_to_model(model: AllowedModel, table: ModelTable, spec: PodSpec) -> PodSpec:
    """The pod as the mutation leaves it, once it has chosen this model."""
    scheduling = spec.scheduling
    if confined_to(table, scheduling) is None:
        added = [Expression(label, "In", values) for label, values in model.selectors]
        terms = tuple((*term, each) for each in added for term in scheduling.node_affinity or [()])
        scheduling = replace(scheduling, node_affinity=terms)
    return replace(spec, priority_class=priority_class_for(model, table, spec), scheduling=scheduling)


def mutation_candidates(table: ModelTable, spec: PodSpec) -> list[AllowedModel]:
    """It takes the first of these that has room. A twin that the tenant wrote names its model."""
    twin = twin_of(spec.priority_class)
    found = [] if spec.scheduling.has_node_name or _way_round(table, spec) else usable_models(table, spec)
    named = (each for each in found if twin is None or twin.model == each.name)
    return sorted(
        named, key=lambda each: bool(table.cordoned) and (each.name in table.cordoned or not each.offers)
    )


def settings_for(model: AllowedModel, table: ModelTable, spec: PodSpec) -> dict[str, str | dict[str, str]]:
    """What to set in a pod's spec, where nothing mutates it. An empty class means: remove it."""
    settings: dict[str, str | dict[str, str]] = {}
    if model.selectors and confined_to(table, spec.scheduling) is not model:
        label, values = model.selectors[0]
        settings["nodeSelector"] = {label: values[0]}
    if (wanted := priority_class_for(model, table, spec)) != spec.priority_class:
        settings["priorityClassName"] = wanted
    return settings


def offered_models(table: ModelTable, spec: PodSpec) -> list[AllowedModel]:
    """Those that a refusal suggests."""
    has_twin = original_of(spec.priority_class) in table.priorities
    return usable_models(table, spec) or [
        each for each in table.models if each.selectors and (has_twin or not each.capped)
    ]


def slips_past(scopes: Sequence[Scope], spec: PodSpec) -> bool:
    """Whether a pod's twin makes somebody else's quota judge it otherwise than its original would."""
    as_original = matches_scopes(replace(spec, priority_class=original_of(spec.priority_class)), scopes)
    return as_original != matches_scopes(spec, scopes) and (
        as_original or any(each.values for each in scopes)
    )


def describe_fault(policy: str, fault: ModelFault, subject: str) -> str:
    rival = f" If another policy asks for {subject}, an administrator must give the model one name in both."
    return {
        ModelFault.NODE_NAME: f"Under policy {policy} a GPU pod may not set nodeName, which would put it on any model.",
        ModelFault.NOT_ALLOWED: f"Policy {policy} does not allow the GPU model {subject}.",
        ModelFault.UNNAMED: f"Under policy {policy} a GPU pod must be kept to one GPU model, and this one is not.",
        ModelFault.NO_TWIN: f"Its PriorityClass ({subject or 'none'}) has no twin for policy {policy} to count.",
        ModelFault.WRONG_CLASS: f"Policy {policy} counts each GPU model by the pod's PriorityClass."
        + rival * bool(twin_of(subject)),
        ModelFault.OPEN_CLASS: f"The class {subject} could select a GPU model that policy {policy} caps or does not allow.",
        ModelFault.BORROWED_CLAIM: f"Under policy {policy} a pod may not use a {fault}, and {subject} is named like one.",
    }[fault]


def remedy(fault: ModelFault) -> str:
    """Empty where the remedy is to name a model."""
    return {
        ModelFault.NODE_NAME: "In place of nodeName, select the node by the label kubernetes.io/hostname.",
        ModelFault.NO_TWIN: "Use another PriorityClass, or a model without a cap.",
        ModelFault.OPEN_CLASS: "Ask by the class's extendedResourceName, or for a class of one model.",
        ModelFault.BORROWED_CLAIM: "Give the pod a claim of its own, with another name.",
    }.get(fault, "")


def reported_fault(message: str) -> ModelFault | None:
    """Which refusal by the model guards an error or Event tells of, if any."""
    return (
        next((each for each in ModelFault if each in message), None) if "gpuquota-model" in message else None
    )
