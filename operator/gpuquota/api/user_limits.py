"""GPUUserLimit's spec: what the guard on users knows, in one namespace of a policy."""

from pydantic import ConfigDict

from gpuquota.api.base import ApiModel
from gpuquota.api.policy import ScopeSelector

UnitPair = list[float]  # compute and memory, in units


class UserLimitSpec(ApiModel):
    """An amount is a pair, of compute and memory, in the units that `gpu` gives."""

    # Or managedFields would list every name a second time.
    model_config = ConfigDict(json_schema_extra={"x-kubernetes-map-type": "atomic"})

    label: str
    """The pod label that names the user."""
    gpu: UnitPair
    """The units in one GPU."""
    limit: UnitPair | None = None
    """The most that one user may hold."""
    limit_when_spent: UnitPair | None = None
    """The same, while a user's GPU-hours are spent."""
    hours: str | None = None
    """Each user's GPU-hours, in words for the refusal."""
    scope_selector: ScopeSelector | None = None
    """The pods that count."""
    weights: dict[str, UnitPair]
    """What one of each resource costs."""
    claim_templates: dict[str, UnitPair]
    """What a claim from each of the namespace's templates costs."""
    claims: dict[str, UnitPair]
    """What each claim that no pod uses yet costs."""
    users: dict[str, str]
    """In up to 64 groups: words of the form NAME=COMPUTE,MEMORY, then ,TIME if no hours are left until then."""
    returns: dict[str, str]
    """Each of those times, in words for the refusal."""
    held_until: str
    """When the amounts in `users` lapse. The operator renews it, so that nobody is refused for a pod long gone."""
