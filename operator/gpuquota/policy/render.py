"""A policy and the inventory in; the quota that each of its namespaces gets out."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from math import ceil

from gpuquota.api.fields import MOST_GPUS
from gpuquota.api.policy import LONGEST_POLICY_NAME, ModelRule, PolicySpec, parse_spec
from gpuquota.budget.aliases import Alias
from gpuquota.budget.annotations import QuotaRules, SurgeTerms
from gpuquota.budget.charges import NAMES_COUNT_CLAIMS_SINCE
from gpuquota.budget.desired_quota import Rendered
from gpuquota.budget.limits import PolicyLimits, limits_of
from gpuquota.budget.weights import Budget, Weights
from gpuquota.fleet.inventory import Inventory, Resource
from gpuquota.fleet.vendors import GPU_NAMES
from gpuquota.gpu_models.rules import Models
from gpuquota.model import names
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Owner
from gpuquota.model.parts import ModelPart
from gpuquota.model.records import Document, Scope
from gpuquota.model.share import Share, largest
from gpuquota.policy.notes import is_charged, low_weights, uncounted_names, whole_slots

_LONGEST_ANNOTATION = 200_000  # Kubernetes allows an object 256 KiB of them
_FINEST_UNITS = 2**6 * 3**2 * 5**2 * 7 * 11 * 13  # every usual share is a whole number of these
_LARGEST_SUM = 2**62  # CEL's integers have 64 bits


def render(policy: Document, inventory: Inventory, kubernetes: tuple[int, int] | None) -> Rendered:
    """Without grants or GPU-hours: see desired.py. Raises InputError if the policy is invalid."""
    if len(policy.meta.name) > LONGEST_POLICY_NAME:
        raise InputError(
            f"metadata.name: it becomes a label value; use at most {LONGEST_POLICY_NAME} characters"
        )
    spec = parse_spec(policy.spec)
    if not spec.models:
        return _render(policy, spec, inventory, kubernetes, limits_of(spec))
    models = Models(spec, inventory)
    main = _render(policy, spec, models.allowed_inventory(), kubernetes, limits_of(spec))
    table = models.table(main.shares)
    parts = (part for rule in spec.models for part in _model_parts(policy, main, models, rule))
    suggestions = [each.name for each in sorted(table.models, key=lambda each: each.capped) if each.is_usable]
    return replace(
        main,
        rules=replace(main.rules, models=table),
        notes=(*models.notes(table), *main.notes),
        parts=tuple(
            replace(
                each, rules=replace(each.rules, other_models=tuple(m for m in suggestions if m != each.model))
            )
            for each in parts
        ),
    )


def _model_parts(policy: Document, main: Rendered, models: Models, rule: ModelRule) -> Iterator[Rendered]:
    spec, inventories = main.spec, models.inventories(rule, main.shares)
    for counts, inventory in inventories.items():
        # A cap on a name is the main quota's business, and a weight holds here too.
        pins = [
            each.model_copy(update={"max": None})
            for each in spec.resources or ()
            if (inventory.named(each.name) if each.name else inventory.device_class(each.device_class or ""))
        ]
        part = _render(
            policy,
            spec.model_copy(update={"resources": pins, "surge": None}),
            inventory,
            None,
            limits_of(spec, rule.name),
        )
        twins = Scope("PriorityClass", "In", inventory.twins.names_of(rule.name))
        yield replace(
            part,
            spec=spec,
            rules=replace(part.rules, free_classes=None, per_user=None)
            if counts == "model"
            else QuotaRules(strict=part.rules.strict),
            selector=(*part.selector, twins) if counts == "model" else (),
            notes=(),
            model_part=ModelPart(main.name, counts, rule.name),
            split=len(inventories) > 1,
        )


def _render(
    policy: Document,
    spec: PolicySpec,
    inventory: Inventory,
    kubernetes: tuple[int, int] | None,
    limits: PolicyLimits,
) -> Rendered:
    covers_all = limits.ceiling is not None or spec.unlisted != "Allow" or bool(spec.models)
    resources, caps, pinned = _collect(spec, inventory, covers_all)
    aliases = _aliases(resources)
    shares = _shares(resources, pinned, aliases)
    rounded = _round_up(shares, pinned)
    shares |= rounded
    views, notes = _views(resources, shares, aliases, kubernetes)
    notes += [
        *low_weights(resources, pinned, aliases),
        *whole_slots(resources, pinned),
        *uncounted_names(spec, inventory, covers_all),
    ]
    if rounded:
        notes.append(
            f"Nodes give shares too fine to add up exactly, so {len(rounded)} are rounded up slightly."
        )
    weights = Weights.of(views)
    highest = limits.highest_ceiling  # in a team, the allowance holds each namespace to its own ceiling
    limit = None if highest is None else weights.in_units(Share.of(highest))
    _check_size(spec, weights, len(shares))

    scopes = spec.scope_selector.match_expressions if spec.scope_selector else None
    selector = inventory.twins.widen(
        Scope(each.scope_name, each.operator, tuple(each.values or ())) for each in scopes or ()
    )
    rules = (
        QuotaRules(None, GPU_NAMES, inventory.classifier.ignores, frozenset(inventory.free_classes))
        if covers_all
        else QuotaRules()
    )
    surge = SurgeTerms(spec.surge.gpus, spec.surge.seconds) if spec.surge and spec.surge.gpus else None
    rules = replace(rules, strict=bool(spec.strict), per_user=spec.per_user, surge=surge)
    if not selector and (kubernetes or (1, 34)) < NAMES_COUNT_CLAIMS_SINCE:
        rules = replace(rules, aliases=_unsummed(aliases, shares, weights))
    if selector:
        notes.append(
            "Kubernetes never matches a ResourceClaim to a scoped quota, so this policy limits pods only."
        )
        if classes := sorted(each.name for each in resources.values() if each.is_class):
            notes.append(
                "A pod in scope is refused if it asks by a GPU class's implicit name, such as "
                f"{names.CLASS_RESOURCE_PREFIX}{classes[0]}, because no key would count it."
            )
    if limits.ceiling is not None and spec.unlisted == "Allow":
        notes.append("unlisted: Allow has no effect, because a budget counts every GPU name.")
    # Without a budget, models alone limit the names that are not listed.
    if (
        spec.models
        and limits.ceiling is None
        and (spec.unlisted or ("Deny" if spec.resources else "Allow")) == "Allow"
    ):
        caps = dict.fromkeys(shares, names.LIFTED) | caps
    hard = caps | key_limits(highest, caps, shares, surge)
    # The class's key would refuse what the policy allows under the class's other name, and the reverse.
    for key, name_key in aliases.items():
        if limits.ceiling is None and (key in caps) != (name_key in caps):
            notes.append(
                f"{names.key_subject(name_key)} is served by the class {names.key_subject(key)}, and only one of "
                "them is listed; the other has a limit of 0. List both."
            )
    return Rendered(
        Owner(policy.meta.kind, policy.meta.name, policy.meta.uid),
        spec,
        dict(sorted(hard.items())),
        shares,
        Budget(weights, limit),
        rules,
        selector,
        tuple(notes),
        limits,
        caps,
    )


def _collect(
    spec: PolicySpec, inventory: Inventory, covers_all: bool
) -> tuple[dict[str, Resource], dict[str, int], dict[str, Share]]:
    resources = dict(inventory.resources) if covers_all else {}
    caps, pinned = {}, {}
    for rule in spec.resources or ():
        declared = Resource(rule.name or rule.device_class or "", is_class=rule.name is None)
        if is_charged(rule, inventory):
            resources[declared.key] = inventory.resources.get(declared.key, declared)
        if rule.max is not None:
            caps[declared.key] = rule.max
        if rule.weight is not None:
            pinned[declared.key] = Share.of(rule.weight)
    if not resources and not caps:
        raise InputError(
            "spec: with unlisted: Allow and no resources, the policy limits nothing; list a resource"
        )
    if covers_all:
        for served in [each.extended_resource for each in resources.values() if each.extended_resource]:
            resources.setdefault(names.resource_key(served), Resource(served))
    return resources, caps, pinned


def _aliases(resources: Mapping[str, Resource]) -> dict[str, str]:
    """For each class that pods can ask for by a resource name: that name's key."""
    return {
        key: names.resource_key(each.extended_resource)
        for key, each in resources.items()
        if each.extended_resource and names.resource_key(each.extended_resource) in resources
    }


def _shares(
    resources: Mapping[str, Resource], pinned: Mapping[str, Share], aliases: Mapping[str, str]
) -> dict[str, Share]:
    shares = {key: pinned.get(key, each.share) for key, each in resources.items()}
    for name_key in set(aliases.values()) - set(pinned):
        classes = [key for key, alias in aliases.items() if alias == name_key]
        # A class that has never had a device is a whole GPU only for want of better.
        sized = [key for key in (name_key, *classes) if resources[key].sources or key in pinned]
        shares[name_key] = largest(shares[key] for key in sized or classes)
    return shares


def _round_up(shares: Mapping[str, Share], pinned: Mapping[str, Share]) -> dict[str, Share]:
    """Odd replica counts on a few nodes must not make every policy too large for the guard."""
    read = {key: share for key, share in shares.items() if key not in pinned}
    if max(Weights.of([read]).units) <= _FINEST_UNITS:
        return {}
    rounded = {
        key: Share(
            *(Fraction(ceil(part * _FINEST_UNITS), _FINEST_UNITS) for part in (share.compute, share.memory))
        )
        for key, share in read.items()
    }
    return {key: share for key, share in rounded.items() if share != read[key]}


def _views(
    resources: Mapping[str, Resource],
    shares: Mapping[str, Share],
    aliases: Mapping[str, str],
    kubernetes: tuple[int, int] | None,
) -> tuple[list[Mapping[str, Share]], list[str]]:
    """Ways to add up the keys so that a device which Kubernetes counts under two of them costs once."""
    name_counts_claims = kubernetes is not None and kubernetes >= NAMES_COUNT_CLAIMS_SINCE
    classes_by_name = Counter(aliases.values())
    once, notes = {}, []
    for key, name_key in aliases.items():
        from_plugin = bool(resources[name_key].sources)
        if not name_counts_claims and not resources[key].sources:
            continue  # a class without devices serves no pod, so the plain sum is exact
        # One of the two keys must see every device; the view that keeps it is then exact.
        if classes_by_name[name_key] == 1 if name_counts_claims else not from_plugin:
            once[key] = name_key
        else:
            notes.append(
                f"A pod that asks for {names.key_subject(name_key)} and is served by the class "
                f"{names.key_subject(key)} is charged twice: this cluster's quota keys cannot tell it from a "
                "pod and a claim."
            )
    if not once:
        return [shares], notes
    by_class = {key: share for key, share in shares.items() if key not in once.values()}
    by_name = {key: share for key, share in shares.items() if key not in once}
    return [by_class, by_name], notes


def _unsummed(aliases: Mapping[str, str], shares: Mapping[str, Share], weights: Weights) -> tuple[Alias, ...]:
    """The names that no line adds to their classes."""
    classes = sorted(
        (key for key in aliases if not weights.is_in_every_line(key)),
        key=lambda key: (-shares[key].gpus, key),
    )
    return tuple(
        Alias(name_key, tuple(key for key in classes if aliases[key] == name_key))
        for name_key in sorted({aliases[key] for key in classes})
    )


def key_limits(
    ceiling: Fraction | None, caps: Mapping[str, int], shares: Mapping[str, Share], surge: SurgeTerms | None
) -> dict[str, int]:
    """They leave space for the surge, which only the guards can hold to one workload."""
    if ceiling is not None and surge:
        ceiling += surge.gpus
    return {key: _hard(ceiling, caps.get(key), share) for key, share in shares.items()}


def largest_budget(weights: Weights, keys: int) -> Fraction:
    """In GPUs: what the guards can still add up, however much is granted."""
    return Fraction(min(_LARGEST_SUM // (max(weights.units) * max(keys, 1)), 2 * MOST_GPUS))


def _hard(ceiling: Fraction | None, cap: int | None, share: Share) -> int:
    if ceiling is None:
        return cap or 0
    most = ceiling // share.gpus
    return most if cap is None else min(cap, most)


def _check_size(spec: PolicySpec, weights: Weights, keys: int) -> None:
    if sum(map(len, QuotaRules(Budget(weights, None)).as_annotations().values())) > _LONGEST_ANNOTATION:
        raise InputError(
            f"spec: the weights of {keys} keys do not fit in an annotation; list fewer resources"
        )
    heaviest = max((weight for line in weights.lines for _, weight in line.weights), default=0)
    # Each key alone may reach the budget before the guard adds them up.
    most = (spec.shared_gpus or spec.gpus or 1) + (spec.surge.gpus if spec.surge else 0)
    if max(most * max(weights.units), heaviest, *weights.units) * keys > _LARGEST_SUM:
        raise InputError(
            "spec: the budget is too large for the guard's 64-bit arithmetic, with weights this fine; "
            "lower it, or pin rounder weights in spec.resources"
        )
