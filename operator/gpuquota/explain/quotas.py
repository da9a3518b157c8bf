"""Whether a namespace's quotas and guards would refuse a pod or claim now, and why."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from fractions import Fraction

from gpuquota.budget.admission import admit, enforced_limits, room
from gpuquota.budget.annotations import (
    TeamBudgetHint,
    counted,
    stored_budget,
    stored_rules,
    stored_team_hint,
    stored_use,
)
from gpuquota.budget.charges import Charge, Holders, as_named, total
from gpuquota.budget.refusals import BudgetRefusal, KeyRefusal, NameRefusal, TeamState, parse_refusal
from gpuquota.budget.weights import Budget
from gpuquota.explain.causes import Cause, CauseReason, Holder, Team, TeamNamespace
from gpuquota.explain.limits import coverage_causes, reported_coverage
from gpuquota.explain.models import ModelChoice
from gpuquota.explain.users import reported_user_cause
from gpuquota.gpu_models.admission import reported_fault
from gpuquota.model import names
from gpuquota.model.card_parts import PARTS_KEY, WHOLE_KEY
from gpuquota.model.devices import Claim
from gpuquota.model.meta import format_time
from gpuquota.model.quantity import format_gpus
from gpuquota.model.records import Quota
from gpuquota.model.share import Share
from gpuquota.model.snapshot import Snapshot
from gpuquota.teams.totals import reported_totals, team_totals
from gpuquota.users.refusals import parse_user_refusal

_NO_KEY_FIX = (
    "If it is on offer, retry in a few seconds. If not, check its spelling, or list it in the policy."
)
_BARE_FIX = "Create it, and retry within half a minute if it is refused: the refusal calls for allowance."
_PART_FIX = "Run it as a Job: a bare pod's part of a card calls for no allowance."
_OPERATOR_FIX = "Ask an administrator to start it; `gpuquota status` shows whether it runs."


class Admission:
    def __init__(
        self,
        snapshot: Snapshot,
        holders: Holders,
        on_offer: Collection[str] | None,
        whole: bool,
        now: float,
    ) -> None:
        """`on_offer` are keys, or None if unknown. `whole`: every namespace's quotas are in the snapshot."""
        self._snapshot = snapshot
        self._quotas, self._holders, self._on_offer, self._whole = snapshot.quotas, holders, on_offer, whole
        self.models = ModelChoice(snapshot, holders, now)

    def causes(self, charge: Charge) -> list[Cause]:
        """Of a pod."""
        charge, by_models = self.models.as_admitted(charge)
        whole = self._holders.rules.of_pod(charge.meta, charge.spec) if charge.spec else charge
        return [*coverage_causes(self._snapshot, charge), *by_models, *self._by_quotas(whole)]

    def claim_causes(self, claim: Claim) -> list[Cause]:
        """The guards go by its classes. Quotas may count it under those classes' resource names too."""
        charge, by_models = self.models.as_admitted(Charge.of_claim(claim))
        by_quotas = self._by_quotas(self._holders.rules.of_claim(claim))
        return [*coverage_causes(self._snapshot, charge), *by_models, *by_quotas]

    def _by_quotas(self, charge: Charge) -> Iterator[Cause]:
        for quota in self._counted(charge):
            yield from (replace(each, models=self.models.uses(quota)) for each in self._causes(quota, charge))

    def _counted(self, charge: Charge) -> Iterator[Quota]:
        """The namespace's quotas. Where one has no count yet, the pods and claims give it."""
        for quota in self._holders.quotas(charge.meta.namespace):
            held = self._holders.use(quota.meta.namespace, quota.all_scopes, enforced_limits(quota))
            yield replace(quota, used={**held, **quota.used})

    def _causes(self, quota: Quota, charge: Charge) -> Iterator[Cause]:
        refusals, rules = admit(quota, charge).refusals, stored_rules(quota)
        yield from (_no_key(each) for each in refusals if isinstance(each, NameRefusal))
        over = next((each for each in refusals if isinstance(each, BudgetRefusal)), None)
        if over and rules.budget and rules.ceiling:
            yield self._over_budget(quota, charge, rules.budget, rules.ceiling, over)
        for key in (key for each in refusals if isinstance(each, KeyRefusal) for key in each.requested):
            # Most keys of a policy only restate its budget.
            one_more = rules.budget.weights.cost({key: quota.hard.get(key, 0) + 1}) if rules.budget else None
            if over is None or (one_more and rules.ceiling and one_more.fits(rules.ceiling)):
                yield self._over_limit(quota, charge, key)

    def _over_limit(self, quota: Quota, charge: Charge, key: str) -> Cause:
        limit, wanted, name = enforced_limits(quota)[key], charge.amounts[key], names.key_subject(key)
        if quota.policy and quota.synced:
            limit = quota.hard[key]  # the status may have been lowered to what the budget leaves
        owner = _owner(quota)
        if wanted > limit:
            message = (
                f"It asks for {wanted} {name}, and {owner} allows {limit or 'none'}, so it can never fit."
            )
            fix = "Ask for less or for something else, or have the limit raised."
            return Cause(CauseReason.OVER_LIMIT, message, fix, would_fit=self._would_fit(charge))
        message = f"It asks for {wanted} {name}; {owner} allows {limit}, and {quota.used.get(key)} of those are in use."
        fix = "Free some, or have the limit raised."
        return Cause(CauseReason.OVER_LIMIT, message, fix, self._held(quota, [key]), self._would_fit(charge))

    def _over_budget(
        self, quota: Quota, charge: Charge, budget: Budget, ceiling: Share, over: BudgetRefusal
    ) -> Cause:
        weights, notice = budget.weights, stored_team_hint(quota)
        use = {key: Fraction(count) for key, count in counted(quota).items()}
        before, after = weights.cost(use), weights.cost(total([use, charge.amounts]))
        wanted, held, limit = map(format_gpus, (over.requested, over.used, over.limit))
        by = "" if after.compute == after.memory else f" (by {over.dimension})"
        asks = f"It asks for {wanted} GPU{'' if wanted == '1' else 's'}{by}"
        team = self._team(quota, notice) if notice else None
        if over.hours_spent:
            back = (
                f"come back at {format_time(over.hours_return_at)}"
                if over.hours_return_at
                else "do not come back"
            )
            message = (
                f"{asks}; the GPU-hours of policy {quota.policy} are spent, and {back}. "
                f"It may hold {limit} meanwhile, with {held} in use."
            )
            whom = "" if notice else f" -n {quota.meta.namespace}"
            fix = f"Ask for more: gpuquota grant {quota.policy}{whom} --gpu-hours N --for 7d"
            holders = self._held(quota, weights.keys, budget)
            return Cause(CauseReason.HOURS_SPENT, message, fix, holders, self._would_fit(charge), team=team)
        if not weights.cost(charge.amounts).fits(stored_rules(quota).highest_ceiling or ceiling):
            size = format_gpus(weights.cost(charge.amounts).gpus)
            message = (
                f"It asks for {size} GPU{'' if size == '1' else 's'}, and {_owner(quota)} allows a namespace "
                f"{format_gpus(ceiling.gpus)}, so it can never fit."
            )
            fix = "Ask for less, or for a larger budget."
            return Cause(
                CauseReason.EXCEEDS_BUDGET, message, fix, would_fit=self._would_fit(charge), team=team
            )
        if notice is None or team is None:
            reason, fix = CauseReason.OVER_BUDGET, "Free some GPUs, or ask for a larger budget."
            message = f"{asks}; the budget of {_owner(quota)} is {limit}, with {held} in use."
        else:
            reason, verdict, fix = _team_verdict(over, notice, team, before, after)
            if reason == CauseReason.AWAITING_ALLOWANCE and over.team_has_room and _is_bare(charge):
                fix = _PART_FIX if charge.spec and charge.spec.card_part else _BARE_FIX
            message = f"{asks}; its allowance under {_owner(quota)} is {limit}, with {held} in use. {verdict}"
        holders = self._held(quota, weights.keys, budget)
        return Cause(reason, message, fix, holders, self._would_fit(charge), team=team)

    def _team(self, quota: Quota, notice: TeamBudgetHint) -> Team:
        quotas = [each for each in self._quotas if each.part == quota.part and stored_team_hint(each)]
        members = tuple(
            TeamNamespace(
                each.meta.namespace,
                stored_use(each),
                budget.gpus if (budget := stored_budget(each)) else None,
            )
            for each in sorted(quotas, key=lambda each: each.meta.namespace)
        )
        whole = (team_totals(quotas) if self._whole else reported_totals([quota], True)).get(quota.part or "")
        return Team(notice.budget, whole.used if whole else None, members)

    def _held(self, quota: Quota, keys: Collection[str], budget: Budget | None = None) -> tuple[Holder, ...]:
        found = []
        keys = {*keys, PARTS_KEY} if budget and WHOLE_KEY in keys else keys
        for each in self._holders.charges(quota.meta.namespace, quota.all_scopes):
            amounts = {key: amount for key, amount in sorted(each.amounts.items()) if key in keys}
            if amounts:
                # A claim may be counted under its class and again under the class's name. It is shown once.
                shown = [key for key in amounts if key.endswith(names.CLASS_KEY_SUFFIX)] or amounts
                named = tuple(as_named(key, amounts[key]) for key in shown)
                found.append(Holder(each.meta.ref, named, budget.weights.cost(amounts) if budget else None))
        return tuple(
            sorted(
                found, key=lambda each: (-(each.gpus.gpus if each.gpus else each.amounts[0][1]), each.name)
            )
        )

    def _would_fit(self, charge: Charge) -> tuple[tuple[str, int], ...] | None:
        """For each limited GPU name, how many more every quota that counts this charge would admit."""
        least: dict[str, int] = {}
        for quota in self._counted(charge):
            more = room(quota)
            for key in enforced_limits(quota) if charge.is_in(quota.all_scopes) else ():
                if key == names.RECOUNT_KEY or (self._on_offer is not None and key not in self._on_offer):
                    continue
                if key in charge.amounts or quota.policy or self._on_offer:
                    if key not in more:
                        return None
                    least[key] = min(least.get(key, more[key]), more[key])
        return tuple(
            (names.key_subject(key), count)
            for key, count in sorted(least.items())
            if count > 0 and not self.models.is_closed(charge, key)
        )


def _owner(quota: Quota) -> str:
    if not quota.policy:
        return quota.meta.ref
    return f"model {quota.model} in policy {quota.policy}" if quota.model else f"policy {quota.policy}"


def _is_bare(charge: Charge) -> bool:
    """Whether no controller would report its refusal. A workload's charge has the workload's kind."""
    return charge.meta.kind in ("Pod", "ResourceClaim")


def _team_verdict(
    over: BudgetRefusal, notice: TeamBudgetHint, team: Team, before: Share, after: Share
) -> tuple[CauseReason, str, str]:
    budget = format_gpus(notice.budget)
    if over.team == TeamState.AT_CEILING:
        verdict = f"One namespace may hold at most {format_gpus(notice.ceiling)}."
        return (
            CauseReason.OVER_BUDGET,
            verdict,
            "Free some GPUs in this namespace, or ask for a higher limit.",
        )
    if over.team == TeamState.FALLEN_BACK:
        verdict = "The operator is not running, so each namespace is held to its own part of the team budget."
        return CauseReason.AWAITING_ALLOWANCE, verdict, _OPERATOR_FIX
    fix = "Free some GPUs in any of the team's namespaces, or ask for a larger budget."
    if ((team.used or before) + after - before).gpus > notice.budget:
        return CauseReason.TEAM_BUDGET_SPENT, f"The team budget of {budget} is spent.", fix
    if notice.spent:
        idle = " What is not in use is guaranteed to other namespaces, or kept for them." if team.used else ""
        return CauseReason.TEAM_BUDGET_SPENT, f"The team budget of {budget} is spent.{idle}", fix
    verdict = f"The team budget of {budget} has some free, so allowance may be on its way."
    return (
        CauseReason.AWAITING_ALLOWANCE,
        verdict,
        "Retry. If it lasts, check the operator with `gpuquota status`.",
    )


def _no_key(refusal: NameRefusal) -> Cause:
    name, policy = refusal.subject, refusal.policy
    if refusal.for_good:
        message = f"{name} cannot be counted by policy {policy}, which has a scopeSelector, so it is refused."
        return Cause(CauseReason.NO_KEY, message, "Ask by the class's extendedResourceName.")
    return Cause(
        CauseReason.NO_KEY,
        f"{name} has no key in the quota of policy {policy}, so it is refused.",
        _NO_KEY_FIX,
    )


def reported_cause(message: str, has_room: bool) -> Cause | None:
    """The GPU refusal that an event tells of, if any. `has_room`: the quotas were read, and would admit it."""
    match parse_refusal(message):
        case BudgetRefusal() as refusal:
            cause = _reported_budget(refusal)
        case NameRefusal() as keyless:
            cause = _no_key(keyless)
        case KeyRefusal(quota, requested, used, limited) if keys := [
            key for key in requested if _is_device(key)
        ]:
            text = (
                f"It asked for {requested[keys[0]]} {names.key_subject(keys[0])}; ResourceQuota/{quota} allowed "
                f"{limited.get(keys[0], 'fewer')}, with {used.get(keys[0], 'some')} in use."
            )
            cause = Cause(CauseReason.OVER_LIMIT, text, "Free some, or have the limit raised.")
        case _ if by_user := parse_user_refusal(message):
            return reported_user_cause(by_user)
        case _ if reported_fault(message):
            fix = "Set what Kubernetes' message says."
            return Cause(CauseReason.MODEL_MISMATCH, "A policy's models refused it.", fix)
        case _ if uncovered := reported_coverage(message):
            cause = uncovered
        case _:
            return None
    if not has_room:
        return cause
    fix = "Wait: a controller retries less often each time that it is refused."
    return Cause(CauseReason.AWAITING_RETRY, "It was refused, but the quotas would admit it now.", fix)


def _reported_budget(refusal: BudgetRefusal) -> Cause:
    reason, fix = CauseReason.OVER_BUDGET, "Free some GPUs, or ask for a larger budget."
    if refusal.team_has_room:
        reason, fix = CauseReason.AWAITING_ALLOWANCE, "Retry: some of the team budget was free."
    elif refusal.team == TeamState.FALLEN_BACK:
        reason, fix = CauseReason.AWAITING_ALLOWANCE, f"The operator was not running. {_OPERATOR_FIX}"
    elif refusal.team == TeamState.SPENT:
        reason, fix = (
            CauseReason.TEAM_BUDGET_SPENT,
            "Free some of the team's GPUs, or ask for a larger budget.",
        )
    requested, used, limit = map(format_gpus, (refusal.requested, refusal.used, refusal.limit))
    what = "allowance" if refusal.shared else "budget"
    text = f"In GPUs, it asked for {requested}; the {what} of policy {refusal.policy} was {limit}, with {used} in use."
    return Cause(reason, text, fix)


def _is_device(key: str) -> bool:
    return key.endswith(names.CLASS_KEY_SUFFIX) or (key.startswith(names.RESOURCE_KEY_PREFIX) and "/" in key)
