"""GPUQuotaPolicy's spec."""

import re
from collections.abc import Mapping
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    Field,
    ValidationError,
    model_validator,
)

from gpuquota.api.fields import (
    DNS_NAME,
    LABEL_NAME,
    GpuHours,
    Gpus,
    LabelKey,
    NamespaceName,
    SpecModel,
    rules,
)
from gpuquota.api.reclaim_rules import ReclaimRules
from gpuquota.api.surge import Surge
from gpuquota.api.users import PerUser
from gpuquota.model.card_parts import RESERVATION_NAMESPACES
from gpuquota.model.errors import InputError
from gpuquota.model.priority import LONGEST_SCOPE_VALUE
from gpuquota.model.products import product_words

LONGEST_POLICY_NAME = 63
RESOURCE_NAME_PATTERN = f"^{DNS_NAME}/{LABEL_NAME}$"

Word = Annotated[str, Field(max_length=317)]

_VALUES_MATCH_OPERATOR = (
    "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "In and NotIn need values; Exists and DoesNotExist take none",
)


class Requirement(SpecModel):
    model_config = rules(_VALUES_MATCH_OPERATOR)

    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How to compare."""
    values: list[Word] | None = Field(default=None, max_length=1000)
    """The values, for In and NotIn."""

    @model_validator(mode="after")
    def _values_match_operator(self) -> Self:
        if (self.operator in ("In", "NotIn")) != bool(self.values):
            raise ValueError(_VALUES_MATCH_OPERATOR[1])
        return self

    def matches(self, value: str | None) -> bool:
        found = value in self.values if self.values else value is not None
        return found == (self.operator in ("In", "Exists"))


class LabelRequirement(Requirement):
    key: str = Field(max_length=317, pattern=f"^({DNS_NAME}/)?{LABEL_NAME}$")
    """The label's key."""


class LabelSelector(SpecModel):
    match_labels: dict[str, Word] | None = None
    """Labels that a namespace must have."""
    match_expressions: list[LabelRequirement] | None = Field(default=None, max_length=64)
    """Requirements that a namespace's labels must all meet."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(labels.get(key) == value for key, value in (self.match_labels or {}).items()) and all(
            each.matches(labels.get(each.key)) for each in self.match_expressions or ()
        )


class ScopeRequirement(Requirement):
    scope_name: Literal[
        "Terminating",
        "NotTerminating",
        "BestEffort",
        "NotBestEffort",
        "PriorityClass",
        "CrossNamespacePodAffinity",
    ]
    """The scope, as in a ResourceQuota."""

    @model_validator(mode="after")
    def _is_a_scope_that_works(self) -> Self:
        if self.scope_name != "PriorityClass" and self.operator != "Exists":
            raise ValueError(f"the scope {self.scope_name} takes only the operator Exists")
        for value in self.values or ():
            if not re.fullmatch(f"({LABEL_NAME})?", value):
                raise ValueError(
                    f"with {value[:70]!r} in a quota's scope, Kubernetes refuses every pod in the namespace; "
                    f"give a PriorityClass's name of at most {LONGEST_SCOPE_VALUE} characters"
                )
        return self


class ScopeSelector(SpecModel):
    match_expressions: list[ScopeRequirement] | None = Field(default=None, max_length=16)
    """Requirements that a pod must all meet to be counted."""

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        names = {each.scope_name for each in self.match_expressions or ()}
        for name in ("Terminating", "BestEffort"):
            if {name, f"Not{name}"} <= names:
                raise ValueError(f"no pod is both {name} and Not{name}; remove one")
        return self


_ONE_SUBJECT = "set exactly one of name and deviceClass"


class ResourceRule(SpecModel):
    model_config = rules(("has(self.name) != has(self.deviceClass)", _ONE_SUBJECT))

    name: str | None = Field(default=None, max_length=244, pattern=RESOURCE_NAME_PATTERN)
    """A resource as pods ask for it, such as nvidia.com/gpu. No node need offer it yet."""
    device_class: str | None = Field(default=None, max_length=225, pattern=f"^{DNS_NAME}$")
    """A DRA DeviceClass, such as gpu.nvidia.com. Naming a class makes it a GPU class."""
    max: int | None = Field(default=None, ge=0, le=1_000_000_000, strict=True)
    """The most of it that one namespace may hold, inside the budget. Required if there is no budget."""
    weight: Gpus | None = None
    """What one of it costs, in GPUs, such as "1/7". Replaces both of the shares that gpuquota worked out."""

    @model_validator(mode="after")
    def _is_countable(self) -> Self:
        if (self.name is None) == (self.device_class is None):
            raise ValueError(_ONE_SUBJECT)
        if self.name and self.name.startswith(("requests.", "limits.")):
            raise ValueError(f"{self.name} is a quota key; write {self.name.partition('.')[2]}")
        if self.name and "kubernetes.io/" in self.name:
            raise ValueError(f"{self.name} is not an extended resource; for a DRA class, use deviceClass")
        if self.weight == 0:
            raise ValueError("a weight of 0 would let it past the budget; write a weight above 0")
        return self


MODEL_NAME_PATTERN = "^[a-z0-9]([-a-z0-9]{0,30}[a-z0-9])?$"
ANY_MODEL = "*"


class ModelRule(SpecModel):
    name: str = Field(max_length=32, pattern=MODEL_NAME_PATTERN)
    """What status, refusals and grants call the model, such as h100."""
    match: (
        list[Annotated[str, Field(max_length=63, pattern=r"^(\*|[A-Za-z0-9][-A-Za-z0-9_. ]*)$")]] | None
    ) = Field(default=None, min_length=1, max_length=16)
    """Products, by whole words in any case: H100, "A100 80GB", or "*" for every other. Default: the name."""
    gpus: Gpus | None = None
    """The most of this model that each namespace may hold, inside the policy's budget."""
    shared_gpus: Gpus | None = Field(default=None, alias="sharedGPUs")
    """Under the policy's sharedGPUs: the most of this model that all the namespaces may hold together."""
    rate: Gpus | None = None
    """How many of gpuHours one hour on one GPU of this model spends. Default: 1."""

    @property
    def ceiling(self) -> Fraction | None:
        """The most of it that one namespace can hold; None if only the policy's budget limits it."""
        return min((each for each in (self.gpus, self.shared_gpus) if each is not None), default=None)

    @property
    def word_sets(self) -> list[frozenset[str]]:
        """A product matches if it has every word of one of these. That of "*" is empty."""
        return [product_words(each) for each in self.match or [self.name]]


def _check_models(models: list[ModelRule], is_team: bool) -> None:
    seen: dict[object, int] = {}
    for index, rule in enumerate(models):
        if rule.shared_gpus is not None and not is_team:
            raise ValueError(
                f"models[{index}].sharedGPUs is a part of the policy's sharedGPUs; set that too, or use gpus"
            )
        if seen.setdefault(rule.name, index) != index:
            raise ValueError(f"models[{index}] repeats the name {rule.name}; merge the two entries")
        for text, words in zip(rule.match or [rule.name], rule.word_sets, strict=True):
            if seen.setdefault(words, index) != index:
                raise ValueError(
                    f"models[{index}] matches {text}, as models[{seen[words]}] does; keep it in only one"
                )


class MemberRule(SpecModel):
    namespace: NamespaceName
    """One of the policy's namespaces."""
    guaranteed_gpus: Gpus | None = Field(default=None, alias="guaranteedGPUs")
    """What this namespace always keeps, in place of the policy's guaranteedGPUs."""
    gpus: Gpus | None = None
    """This namespace's limit, in place of the policy's gpus."""


def _check_members(spec: "PolicySpec") -> None:
    if spec.members and spec.shared_gpus is None:
        raise ValueError("members divides sharedGPUs; set that too, or write a policy for each namespace")
    listed, seen = set(spec.namespaces or ()), set()
    for index, member in enumerate(spec.members or ()):
        name, ceiling = member.namespace, spec.gpus if member.gpus is None else member.gpus
        if name in seen:
            raise ValueError(f"members[{index}] repeats {name}; merge the two entries")
        if name not in listed and spec.namespace_selector is None:
            raise ValueError(f"members[{index}] is for {name}, which is not in namespaces; add it there")
        if ceiling is not None and (member.guaranteed_gpus or 0) > ceiling:
            raise ValueError(
                f"members[{index}].guaranteedGPUs is above the limit of {name}; lower it or raise members[{index}].gpus"
            )
        seen.add(name)


_NOT_BOTH = "sharing: Optimistic can pass the budget, which strict forbids; remove one of the two"
_SOME_NAMESPACES = "set namespaces, namespaceSelector or both"


class PolicySpec(SpecModel):
    """Which namespaces the policy covers, and how many GPUs they may hold."""

    model_config = rules(
        (
            "(has(self.namespaces) && size(self.namespaces) > 0) || has(self.namespaceSelector)",
            _SOME_NAMESPACES,
        ),
        ("!has(self.sharing) || self.sharing == 'Exact' || !has(self.strict) || !self.strict", _NOT_BOTH),
    )

    namespaces: list[NamespaceName] | None = Field(default=None, max_length=5000)
    """Namespaces that the policy covers, by name."""
    namespace_selector: LabelSelector | None = None
    """Further namespaces, by label. An empty selector matches every namespace."""
    gpus: Gpus | None = None
    """The budget of each namespace, in physical GPUs: 8, 0.5, 500m or "1/7". It bounds compute and memory."""
    shared_gpus: Gpus | None = Field(default=None, alias="sharedGPUs")
    """One budget for all the namespaces together. gpus, if given too, is each namespace's limit."""
    guaranteed_gpus: Gpus | None = Field(default=None, alias="guaranteedGPUs")
    """The part of sharedGPUs that each namespace always keeps, and that is never lent."""
    surge: Surge | None = None
    """GPUs beyond the budget, for a Deployment's rolling update only, and for a limited time."""
    members: list[MemberRule] | None = Field(
        default=None,
        max_length=1000,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["namespace"]},
    )
    """Under sharedGPUs: a guarantee and a limit of their own for single namespaces."""
    sharing: Literal["Exact", "Optimistic"] | None = None
    """Exact (the default) never passes sharedGPUs. Optimistic admits a first try, and bursts can pass it."""
    enforcement: Literal["Deny", "Warn"] | None = None
    """Deny (the default) refuses what does not fit. Warn refuses nothing, and records what Deny would have."""
    strict: bool | None = Field(default=None, strict=True)
    """Stay safe under churn with the operator down too. Freed GPUs can then take five minutes to come back."""
    models: list[ModelRule] | None = Field(default=None, min_length=1, max_length=16)
    """The GPU models that are allowed, in order of preference. Any other model is refused."""
    model_label: str | None = Field(default=None, max_length=317, pattern=f"^({DNS_NAME}/)?{LABEL_NAME}$")
    """The node label that names the model. Default: GPU Feature Discovery's and the cloud providers'."""
    gpu_hours: GpuHours | None = None
    """A bound on GPU-hours for each namespace, or under sharedGPUs for the team."""
    per_user: PerUser | None = None
    """Tells the users of a hub apart by a pod label, and limits each of them across the policy's namespaces."""
    report_labels: list[LabelKey] | None = Field(default=None, max_length=8)
    """Labels by which the ledger keeps hours, for `gpuquota report --by label:KEY`: a pod's, else its namespace's."""
    reclaim: ReclaimRules | None = None
    """When workloads are stopped to free their GPUs. It needs rights that are installed separately."""
    resources: list[ResourceRule] | None = Field(default=None, max_length=256)
    """Caps and weights for single resources or device classes."""
    unlisted: Literal["Deny", "Allow"] | None = None
    """Without a budget: Deny (the default) gives GPUs not in resources a limit of 0; Allow leaves them alone."""
    scope_selector: ScopeSelector | None = None
    """Count only the pods that match, as in a ResourceQuota. A scoped policy never counts claims."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.namespaces and self.namespace_selector is None:
            raise ValueError(_SOME_NAMESPACES)
        if self.guaranteed_gpus is not None and self.shared_gpus is None:
            raise ValueError("guaranteedGPUs is a part of sharedGPUs; set sharedGPUs too, or use gpus")
        if self.gpus is not None and (self.guaranteed_gpus or 0) > self.gpus:
            raise ValueError("guaranteedGPUs is above gpus, each namespace's limit; lower it or raise gpus")
        _check_members(self)
        if self.optimistic and self.shared_gpus is None:
            raise ValueError(
                "sharing: Optimistic is a way to share sharedGPUs; set that too, or remove sharing"
            )
        if self.optimistic and self.strict:
            raise ValueError(_NOT_BOTH)
        if self.gpu_hours and self.ceiling is None:
            raise ValueError(
                "gpuHours lowers a budget of GPUs once they are spent; set gpus or sharedGPUs too"
            )
        if self.per_user and self.per_user.has_limits and self.ceiling is None:
            raise ValueError("perUser limits each user inside a budget of GPUs; set gpus or sharedGPUs too")
        if self.reclaim and self.reclaim.over_budget and self.ceiling is None:
            raise ValueError("reclaim.overBudget needs a budget; set gpus or sharedGPUs, or remove it")
        if self.surge and self.ceiling is None:
            raise ValueError(
                "surge lets an update pass a budget of GPUs; set gpus or sharedGPUs, or remove it"
            )
        if self.model_label and not self.models:
            raise ValueError("modelLabel has no effect without models; list the models, or remove it")
        _check_models(self.models or [], self.shared_gpus is not None)
        seen = set()
        for index, rule in enumerate(self.resources or ()):
            subject = rule.name or rule.device_class
            if subject in seen:
                raise ValueError(f"resources[{index}] repeats {subject}; merge the two entries")
            if rule.max is None and self.ceiling is None:
                raise ValueError(f"resources[{index}] has no max and the policy no budget; set max or gpus")
            seen.add(subject)
        return self

    @property
    def optimistic(self) -> bool:
        return self.sharing == "Optimistic"

    @property
    def warn_only(self) -> bool:
        return self.enforcement == "Warn"

    @property
    def label_keys(self) -> tuple[str, ...]:
        """The labels of pods that it goes by."""
        return (*([self.per_user.label] if self.per_user else ()), *(self.report_labels or ()))

    @cached_property
    def listed(self) -> frozenset[str]:
        return frozenset(self.namespaces or ())

    def selects(self, namespace: str, labels: Mapping[str, str]) -> bool:
        """No selector takes in a scheduler's reservation pods: those who share their cards are charged."""
        selector = None if namespace in RESERVATION_NAMESPACES else self.namespace_selector
        return namespace in self.listed or (selector is not None and selector.matches(labels))

    @property
    def ceiling(self) -> Fraction | None:
        """The most that a namespace without an entry in members can hold; None if the policy has no budget."""
        return min((each for each in (self.gpus, self.shared_gpus) if each is not None), default=None)


_SpecT = TypeVar("_SpecT", bound=SpecModel)


def parse_spec(raw: object) -> PolicySpec:
    return parse_model(PolicySpec, raw, "gpuquotapolicy")


def parse_model(model: type[_SpecT], raw: object, kind: str) -> _SpecT:
    """The spec of one of gpuquota's kinds, named as `kubectl explain` takes it."""
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        raise InputError("; ".join(_describe(each, kind) for each in error.errors()[:3])) from None


def _describe(error: Mapping[str, Any], kind: str) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part:.64}" for part in error["loc"])
    if error["type"] == "extra_forbidden":
        return f"spec{path}: no such field; see `kubectl explain {kind}.spec`"
    return f"spec{path}: {error['msg'].removeprefix('Value error, ')}"
