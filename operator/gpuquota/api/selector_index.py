"""GPUSelectorIndex's spec: what the guards on new namespaces know of the policies."""

from pydantic import ConfigDict

from gpuquota.api.base import ApiModel


class IndexedRequirement(ApiModel):
    key: str
    """A label's key."""
    values: list[str] | None = None
    """The values that count. Without them, any does."""
    wanted: bool
    """Whether a namespace must have such a label, or must not."""


class IndexedPolicy(ApiModel):
    uid: str
    """The policy counts only while an owner of the index has this UID."""
    requirements: list[IndexedRequirement] | None = None
    """Its namespaceSelector, if it has one."""
    budget: str | None = None
    """In words, for the refusal."""
    limits_claims: bool
    """False if it has a scopeSelector."""
    settled: dict[str, str]
    """The namespaces that wait for no quota of it, each with the start of its UID."""


class SelectorIndexSpec(ApiModel):
    """Which namespaces the enforced budgets select, and which names are GPUs."""

    # Or managedFields would list every namespace a second time.
    model_config = ConfigDict(json_schema_extra={"x-kubernetes-map-type": "atomic"})

    policies: dict[str, IndexedPolicy]
    """By name."""
    by_namespace: dict[str, list[str]]
    """For a namespace's name, the policies that list it."""
    by_label: dict[str, dict[str, list[str]]]
    """For a label's key and value, policies whose selector needs it."""
    by_no_label: list[str]
    """The policies whose selector needs no one value."""
    keys: dict[str, bool]
    """The quota keys that these budgets charge."""
    governs: str
    """A pattern for further names of GPUs."""
    ignores: str
    """A pattern for those among them that are no GPUs."""
    free_classes: list[str]
    """The DeviceClasses that are no GPUs."""
