"""Which quotas a grant adds to, what its status says, and who will be over budget when it ends."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

from gpuquota.api.conditions import Verdict, conditions_of
from gpuquota.api.grant import GrantReason, GrantSpec, GrantStatus, Phase, parse_grant
from gpuquota.api.policy import PolicySpec
from gpuquota.budget.desired_quota import Rendered
from gpuquota.budget.limits import PolicyLimits
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Meta, format_time
from gpuquota.model.records import Document, Namespace
from gpuquota.model.share import NOTHING, Share

SYNCING = Verdict("False", GrantReason.SYNCING, "Waiting for the quotas to be written.")


class Grants:
    """The valid grants, ended ones too. One that is invalid adds nothing, and its own status says so."""

    def __init__(self, documents: Iterable[Document] = ()) -> None:
        # By policy, by namespace (None: all) and by the grant's name.
        self._grants: dict[str, dict[str | None, dict[str, tuple[Meta, GrantSpec]]]] = defaultdict(dict)
        self._places: dict[str, GrantSpec] = {}
        # A manifest replaces the grant of the same name in a dump. One with a generateName is always new.
        for index, each in enumerate(sorted(documents, key=lambda each: not each.meta.uid)):
            self.put(each.meta.name + str(index) * each.meta.name.endswith("-"), each)

    def put(self, name: str, document: Document | None) -> list[GrantSpec]:
        """Returns what the grant was and what it is now, as far as they are valid."""
        changed = []
        if old := self._places.pop(name, None):
            changed.append(old)
            by_namespace = self._grants[old.policy]
            del by_namespace[old.namespace][name]
            if not by_namespace[old.namespace]:
                del by_namespace[old.namespace]
        if document and document.meta.deleted_at is None:
            with suppress(InputError):
                new = self._places[name] = parse_grant(document.spec)
                self._grants[new.policy].setdefault(new.namespace, {})[name] = document.meta, new
                changed.append(new)
        return changed

    def __iter__(self) -> Iterator[tuple[Meta, GrantSpec]]:
        return (each for policy in self._grants for each in self.of(policy))

    def has_any(self, policy: str, namespace: str | None = None) -> bool:
        """With a namespace, whether a grant names it."""
        found = self._grants.get(policy, {})
        return bool(found) if namespace is None else namespace in found

    def of(self, policy: str, namespaces: Iterable[str] | None = None) -> Iterator[tuple[Meta, GrantSpec]]:
        """With `namespaces`, only those that are for one of them, or for all."""
        by_namespace = self._grants.get(policy, {})
        for name in by_namespace if namespaces is None else (None, *namespaces):
            yield from by_namespace.get(name, {}).values()

    def for_quota(self, rendered: Rendered, namespaces: Collection[str], now: float) -> tuple[GrantSpec, ...]:
        """Those that add GPUs, now or later. A grant for a model adds to its cap and to the budget."""
        return tuple(
            each
            for _, each in self.of(rendered.name, namespaces)
            if each.gpus and each.until > now and applicable(each, rendered.spec)
            if rendered.model in (None, each.model)
        )


def policy_missing(grant: GrantSpec) -> Verdict:
    message = f"There is no GPUQuotaPolicy {grant.policy}. Create it, or correct the grant's policy."
    return Verdict("False", GrantReason.POLICY_MISSING, message)


def obstacle(grant: GrantSpec, spec: PolicySpec, namespace: Namespace | None) -> Verdict | None:
    """Why the grant adds nothing to its policy. `namespace` is the one that it names, if that exists."""
    policy, models = grant.policy, {each.name: each for each in spec.models or ()}
    if grant.model and grant.model not in models:
        known = f"Its models are {', '.join(models)}." if models else "It has no models."
        return Verdict(
            "False", GrantReason.MODEL_MISSING, f"Policy {policy} has no model {grant.model}. {known}"
        )
    if grant.namespace and namespace is None:
        message = f"There is no namespace {grant.namespace}. Create it, or correct the grant's namespace."
        return Verdict("False", GrantReason.NAMESPACE_MISSING, message)
    if namespace and not spec.selects(namespace.meta.name, namespace.labels):
        message = f"Policy {policy} does not cover the namespace {grant.namespace}. Name one that it covers."
        return Verdict("False", GrantReason.NAMESPACE_NOT_COVERED, message)
    unused = _unused(grant, spec)
    if len(unused) == bool(grant.gpus) + bool(grant.gpu_hours):
        return Verdict("False", GrantReason.NO_BUDGET, " ".join(unused))
    return None


def _unused(grant: GrantSpec, spec: PolicySpec) -> list[str]:
    ceilings = (spec.ceiling, *(each.ceiling for each in spec.models or () if each.name == grant.model))
    found = []
    if grant.gpus and all(each is None for each in ceilings):
        found.append(f"Policy {grant.policy} has no gpus or sharedGPUs to add the GPUs to.")
    if grant.gpu_hours and spec.gpu_hours is None:
        found.append(f"Policy {grant.policy} has no gpuHours to add the hours to.")
    return found


def applicable(grant: GrantSpec, spec: PolicySpec) -> bool:
    """Leaving the namespace aside."""
    return grant.model is None or any(each.name == grant.model for each in spec.models or ())


def in_order(grant: GrantSpec, spec: PolicySpec, now: float) -> Verdict:
    """For a grant that has not ended, and that the quotas have."""
    until, unused = format_time(grant.until), _unused(grant, spec)
    if grant.is_active(now):
        return Verdict("True", GrantReason.IN_FORCE, " ".join([f"It is in force until {until}.", *unused]))
    message = f"It is in force from {format_time(grant.start or 0)} until {until}."
    return Verdict("True", GrantReason.SCHEDULED, " ".join([message, *unused]))


def ended(grant: GrantSpec) -> Verdict:
    return Verdict("True", GrantReason.ENDED, f"It ended at {format_time(grant.until)}, and can be deleted.")


def grant_status(document: Document, verdict: Verdict, now: float) -> GrantStatus:
    phases: dict[str, Phase] = {GrantReason.IN_FORCE: Phase.ACTIVE, GrantReason.ENDED: Phase.ENDED}
    return GrantStatus(
        observed_generation=document.generation,
        phase=phases.get(verdict.reason, Phase.PENDING).value,
        conditions=conditions_of(document, {"Ready": verdict}, now),
    )


class Overrun(NamedTuple):
    namespace: str | None  # None: the team
    used: Fraction
    budget: Fraction


def overruns(limits: PolicyLimits, uses: Mapping[str, Share], namespaces: Sequence[str]) -> Iterator[Overrun]:
    """Who would be over these limits with today's use: the team, or else some of `namespaces`."""
    total = sum(uses.values(), NOTHING).gpus
    if limits.team is not None and total > limits.team:
        yield Overrun(None, total, limits.team)
        return
    for name in namespaces:
        if name in uses and (ceiling := limits.of(name).ceiling) is not None and uses[name].gpus > ceiling:
            yield Overrun(name, uses[name].gpus, ceiling)
