"""Whether a quota admits a pod or claim, and how much more it would. guards/ has the same rules in CEL.

A quota with a schedule is judged as it stands, so pass it through `quota_at` first, and one with places through
`without_lapsed_places`.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from math import floor

from gpuquota.budget.aliases import as_claimed
from gpuquota.budget.annotations import QuotaRules, counted, stored_rules
from gpuquota.budget.charges import Charge, part_cost
from gpuquota.budget.places import Purpose, kept, live_places, surging
from gpuquota.budget.refusals import BudgetRefusal, KeyRefusal, NameRefusal, Refusal, TeamState
from gpuquota.budget.schedule import ALWAYS_IN_FORCE, hours_return_at
from gpuquota.budget.uncounted import with_uncounted
from gpuquota.model import names
from gpuquota.model.parts import model_part
from gpuquota.model.records import Quota

_NO_RULES = QuotaRules()


@dataclass(frozen=True, slots=True)
class Decision:
    refusals: tuple[Refusal, ...] = ()  # the first is the one that the API server gives

    @property
    def admitted(self) -> bool:
        return not self.refusals


def admit(quota: Quota, request: Charge) -> Decision:
    """For any quota: one that is not managed has only its keys."""
    if quota.warn_only:
        return Decision()
    rules = stored_rules(quota).at(ALWAYS_IN_FORCE) if quota.policy else _NO_RULES
    refusals: list[Refusal] = [NameRefusal(quota.policy or "", each) for each in _keyless(quota, request)]
    if request.is_in(quota.all_scopes):
        refusals += [NameRefusal(quota.policy or "", each, True) for each in _uncountable(quota, request)]
        limits, used = (
            enforced_limits(quota),
            {key: quota.used.get(key, Fraction(0)) for key in request.amounts},
        )
        limits = {**limits, **{key: quota.hard[key] for key in quota.lifted if key in limits}}
        asked = {key: count for key, count in sorted(request.amounts.items()) if key in limits and count}
        full = [key for key, count in asked.items() if used[key] + count > limits[key]]
        by_key = {
            key: KeyRefusal(quota.meta.name, {key: asked[key]}, {key: used[key]}, {key: limits[key]})
            for key in full
        }
        # The others are full only because the operator lowers status.hard to what the budget leaves.
        over_spec = [key for key in full if used[key] + asked[key] > quota.hard.get(key, 0)]
        part = part_cost(request.spec) if request.spec and not quota.model else {}
        if over := next(_over_budget(quota, rules, request, asked | part), None):
            # With the hours spent, freeing GPUs would not help, as a full key suggests.
            keys = [by_key[key] for key in over_spec if key not in quota.lifted and not over.hours_spent]
            # Most keys only restate the budget. But more allowance would not help a team's pod that is over a cap.
            lacks_allowance = rules.team and over.used + over.requested <= rules.team.ceiling
            refusals += [*keys, over] if lacks_allowance else [over, *keys]
        else:
            refusals += _kept_caps(quota, request, {key: asked[key] for key in asked if key not in over_spec})
            refusals += [by_key[key] for key in sorted(full, key=lambda key: key not in over_spec)]
    return Decision(tuple(refusals))


def room(quota: Quota) -> dict[str, int]:
    """For each key whose use is known, how many more would be admitted."""
    limits = enforced_limits(quota)
    return {
        key: min(most, max(floor(limits[key] - quota.used[key]), 0))
        for key, most in policy_room(quota).items()
        if key in limits
    }


def policy_room(quota: Quota, with_places: bool = False) -> dict[str, int]:
    """The same by the spec and the budget alone, whatever status.hard says. `with_places`: for their holders."""
    budget = stored_rules(quota).at(ALWAYS_IN_FORCE).budget if quota.policy else None
    used = with_uncounted(quota.used, quota)
    withheld = {} if with_places else kept(quota, ALWAYS_IN_FORCE)
    surge = surging(quota, ALWAYS_IN_FORCE)
    most = {
        key: floor(limit - used[key]) - withheld.get(key, 0)
        for key, limit in quota.hard.items()
        if key in quota.used
    }
    if budget and budget.limit:
        for line in budget.weights.lines:
            left = budget.limit[line.dimension] - line.total(counted(quota)) - line.total(withheld)
            if surge:
                left = left + line.total(surge) if with_places else 0
            most |= {key: min(most[key], left // weight) for key, weight in line.weights if key in most}
        for name_key, (class_key, *_) in stored_rules(quota).aliases:
            if name_key in most and class_key in most:
                most[name_key] = min(most[name_key], most[class_key])
    return {key: max(count, 0) for key, count in most.items() if key != names.RECOUNT_KEY}


def enforced_limits(quota: Quota) -> Mapping[str, Fraction]:
    """Admission reads the status. A manifest has none yet, and is taken as applied."""
    if quota.warn_only:
        return {}
    return quota.enforced or ({} if quota.meta.uid else quota.hard)


def needs_key(rules: QuotaRules, key: str) -> bool:
    """Whether what this key counts is refused for as long as the quota lacks the key."""
    name = names.key_subject(key)
    if key.endswith(names.CLASS_KEY_SUFFIX):
        return rules.free_classes is not None and name not in rules.free_classes
    return _matches(rules.governs, name) and not _matches(rules.ignores, name)


def _matches(pattern: str | None, name: str) -> bool:
    try:
        return bool(pattern and re.search(pattern, name))
    except re.error:  # someone edited the annotation, and the operator is about to repair it
        return False


def _keyless(quota: Quota, request: Charge) -> Iterator[str]:
    """A pod needs its keys whatever the quota's scopes are. A scoped quota never counts a claim."""
    if not quota.policy or (request.spec is None and quota.all_scopes):
        return
    classes = (names.key_subject(key) for key in request.amounts if key.endswith(names.CLASS_KEY_SUFFIX))
    for name in sorted(request.spec.cost if request.spec else classes):
        is_class = request.spec is None or name.startswith(names.CLASS_RESOURCE_PREFIX)
        key = (
            names.class_key(name.removeprefix(names.CLASS_RESOURCE_PREFIX))
            if is_class
            else names.resource_key(name)
        )
        # A key counts once it is in both the spec and the status.
        if key not in enforced_limits(quota) if key in quota.hard else needs_key(stored_rules(quota), key):
            yield name


def _uncountable(quota: Quota, request: Charge) -> Iterator[str]:
    """A pod that asks by a class's implicit name is charged only through its claim, which matches no scope."""
    for name in sorted(request.spec.cost) if request.spec and quota.policy and quota.selector else ():
        subject = name.removeprefix(names.CLASS_RESOURCE_PREFIX)
        if subject != name and names.class_key(subject) in quota.hard:
            yield name


def _kept_caps(quota: Quota, request: Charge, asked: Mapping[str, Fraction]) -> Iterator[KeyRefusal]:
    """The keys that would admit it, but for what is kept."""
    for key, count in sorted(kept(quota, ALWAYS_IN_FORCE, request).items()):
        used = quota.used.get(key, Fraction(0))
        if key in asked and key in quota.hard and used + count + asked[key] > quota.hard[key]:
            yield KeyRefusal(quota.meta.name, {key: asked[key]}, {key: used}, {key: quota.hard[key]})


def _over_budget(
    quota: Quota, rules: QuotaRules, request: Charge, asked: Mapping[str, Fraction]
) -> Iterator[BudgetRefusal]:
    """A line refuses what raises its sum above the limit. While a surge lasts, it refuses all but the holders."""
    if rules.budget is None or (limits := rules.budget.limit) is None:
        return
    surges = live_places(quota, ALWAYS_IN_FORCE, Purpose.SURGE)
    is_shut_out = bool(surges) and not any(each.is_for(request.meta) for each in surges)
    for line in rules.budget.weights.lines:
        amounts = (
            line.exact_total(as_claimed(rules.aliases, asked)),
            line.exact_total(counted(quota)),
            limits[line.dimension],
            line.total(kept(quota, ALWAYS_IN_FORCE, request)),
            line.total(surging(quota, ALWAYS_IN_FORCE)),
        )
        requested, used, limit, withheld, surge = (
            Fraction(each, rules.budget.weights.units[line.dimension]) for each in amounts
        )
        if requested and (is_shut_out or used + withheld + requested > limit + surge):
            refusal = BudgetRefusal(
                quota.policy or "",
                requested,
                used,
                limit,
                line.dimension,
                bool(rules.team),
                model_part=model_part(quota.part or "") if quota.model else None,
            )
            if rules.hours_spent:
                yield replace(
                    refusal,
                    hours_spent=True,
                    hours_return_at=hours_return_at(rules.schedule, ALWAYS_IN_FORCE),
                )
            else:
                yield replace(refusal, team=_team_state(rules, used + withheld + requested))


def _team_state(rules: QuotaRules, wanted: Fraction) -> TeamState | None:
    if (team := rules.team) is None:
        return None
    if wanted > team.ceiling != team.budget:
        return TeamState.AT_CEILING
    if rules.has_fallen_back:
        return TeamState.FALLEN_BACK
    return TeamState.SPENT if team.spent or wanted > team.budget else TeamState.HAS_ROOM
