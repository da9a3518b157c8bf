"""What a quota or a policy really holds a namespace to."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction

from gpuquota.audit.keys import IMPLICIT_KEYS_SINCE, Fault, Key
from gpuquota.audit.offers import Offers
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.model_table import ModelTable
from gpuquota.budget.surge import without_surge
from gpuquota.budget.uncounted import stored_uncounted
from gpuquota.budget.weights import Weights
from gpuquota.model import names
from gpuquota.model.meta import Meta
from gpuquota.model.records import Quota, Scope
from gpuquota.model.share import gpus_of

_CLAIM_COUNT = "count/resourceclaims.resource.k8s.io"
_POD_COUNTS = ("pods", "count/pods")


@dataclass(frozen=True, slots=True)
class Limit:
    about: Meta  # a quota; or, in files, a policy whose quota is not among them
    hard: Mapping[str, Fraction]  # live GPU keys only, each in its usual form
    scopes: tuple[Scope, ...] = ()
    policy: str | None = None
    governs_all: bool = False  # the name guard refuses whatever has no key
    weights: Weights | None = None
    ceiling: Fraction | None = None
    team: Fraction | None = None
    used: Mapping[str, Fraction] | None = None
    guessed: frozenset[str] = frozenset()  # keys whose weight would take nodes to know
    warn_only: bool = False
    models: ModelTable | None = None
    model: str | None = None  # it is this model's cap
    uncounted: Mapping[str, Fraction] = field(default_factory=dict)  # held, and not in `used`

    @property
    def owner(self) -> str:
        if not self.policy:
            return self.about.ref
        return f"model {self.model} in policy {self.policy}" if self.model else f"policy {self.policy}"

    later: "Limit | None" = None  # at its highest, where grants or GPU-hours change it
    surging: "Limit | None" = None  # as a rolling update meets it, where the policy has a surge
    surge_seconds: int = 0

    def overdraft(self, amounts: Mapping[str, Fraction]) -> tuple[Fraction, Fraction] | None:
        """What the amounts weigh in GPUs, and the ceiling, if they are above it."""
        if not amounts or self.weights is None or self.ceiling is None:
            return None
        gpus = self.weights.cost(amounts).gpus
        return (gpus, self.ceiling) if gpus > self.ceiling else None

    def covers(self, key: str, offers: Offers) -> bool:
        """Whether something that asks for this key's subject, and is in scope, meets a limit here."""
        if key.endswith(names.CLASS_KEY_SUFFIX):
            # Where the version is unknown, it may be one that charges a claim to the class's name too.
            by_name = (offers.kubernetes or IMPLICIT_KEYS_SINCE) >= IMPLICIT_KEYS_SINCE
            listed = key in self.hard or (by_name and offers.served.get(key) in self.hard)
            return not self.scopes and (self.governs_all or listed)
        if self.governs_all or key in self.hard:
            return True
        serving = [each for each, name in offers.served.items() if name == key]
        return (
            bool(serving)
            and key not in offers.on_offer
            and all(self.covers(each, offers) for each in serving)
        )


def gpu_keys(quota: Quota, offers: Offers) -> list[Key]:
    """Where a quota has a status, that settles whether this cluster counts an implicit class key."""
    keys = []
    for text in quota.hard:
        key = offers.key(text)
        if key.is_implicit and key.fault in (None, Fault.TOO_NEW) and text in (quota.enforced or ()):
            key = replace(key, fault=None if text in quota.used else Fault.TOO_NEW)
        if key.names_a_device:
            keys.append(key)
    return keys


def is_live(key: Key, quota: Quota) -> bool:
    """Counted, spelt right, and not a class's key in a scoped quota, which no claim matches."""
    return key.is_counted and not key.misspelt and not (key.is_class and quota.all_scopes)


def limit_of_quota(quota: Quota, offers: Offers) -> Limit | None:
    """None if it limits no GPU."""
    if quota.warn_only:
        return None
    if policy := quota.policy:
        rules = stored_rules(quota)
        limit = Limit(
            quota.meta,
            {key: most for key, most in quota.hard.items() if key != names.RECOUNT_KEY},
            quota.all_scopes,
            policy,
            bool(rules.governs),
            rules.budget.weights if rules.budget else None,
            gpus_of(rules.ceiling),
            rules.team.budget if rules.team else None,
            quota.used,
            models=rules.models,
            model=quota.model,
            uncounted=stored_uncounted(quota),
        )
        if rules.surge and limit.ceiling is not None:
            surging = replace(limit, ceiling=limit.ceiling + rules.surge.gpus)
            usual = without_surge(limit.hard, rules, gpus_of(rules.highest_ceiling))
            limit = replace(limit, hard=usual, surging=surging, surge_seconds=rules.surge.seconds)
        # Hours that are spent for good leave no step with the usual budget, but the keys still have it.
        highest = None if rules.hours_spent else gpus_of(rules.highest_ceiling)
        return replace(limit, later=replace(limit, ceiling=highest)) if rules.schedule else limit
    hard: dict[str, Fraction] = {}
    for key in gpu_keys(quota, offers):
        if is_live(key, quota):
            hard[key.counts] = min(quota.hard[key.text], hard.get(key.counts, quota.hard[key.text]))
    return Limit(quota.meta, hard, quota.all_scopes, used=quota.used) if hard else None


def forbids(quota: Quota, key: str) -> bool:
    """Whether the quota allows no object at all of the kind that would ask for this key's subject."""
    counts = (*_POD_COUNTS, _CLAIM_COUNT) if key.endswith(names.CLASS_KEY_SUFFIX) else _POD_COUNTS
    return not quota.all_scopes and any(quota.hard.get(each) == 0 for each in counts)
