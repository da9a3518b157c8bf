"""Existing GPU quotas as policies that refuse what they refused, and what their authors meant them to."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import floor
from typing import Any

from gpuquota.api.policy import LONGEST_POLICY_NAME, parse_spec
from gpuquota.audit.keys import Fault, Key, classify
from gpuquota.audit.limits import gpu_keys
from gpuquota.audit.offers import Offers
from gpuquota.budget.charges import Holders
from gpuquota.model import names
from gpuquota.model.errors import InputError
from gpuquota.model.records import Quota, Scope
from gpuquota.model.snapshot import Snapshot

_MOST_NAMESPACES = 5000
_LARGEST_MAX = 1_000_000_000


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    is_class: bool
    max: int
    comments: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return names.class_key(self.name) if self.is_class else names.resource_key(self.name)

    def as_json(self) -> dict[str, Any]:
        return {"deviceClass" if self.is_class else "name": self.name, "max": self.max}


@dataclass(frozen=True, slots=True)
class Limits:
    """A quota's meaning, less its namespace: quotas of one name that mean the same share a policy."""

    quota: str
    rules: tuple[Rule, ...]
    scopes: tuple[Scope, ...]
    comments: tuple[str, ...]
    uncapped: tuple[str, ...]  # names on offer that nothing in the namespace limits

    def spec(self, namespaces: Sequence[str]) -> dict[str, Any]:
        spec = {
            "namespaces": list(namespaces),
            "resources": [rule.as_json() for rule in self.rules],
            "unlisted": "Allow",
        }
        expressions = [
            {"scopeName": each.name, "operator": each.operator}
            | ({"values": list(each.values)} if each.values else {})
            for each in self.scopes
        ]
        return spec | ({"scopeSelector": {"matchExpressions": expressions}} if expressions else {})


@dataclass(frozen=True, slots=True)
class Imported:
    name: str
    namespaces: tuple[str, ...]
    limits: Limits
    warnings: tuple[str, ...]  # about what is in use now

    def manifest(self) -> dict[str, Any]:
        return {
            "apiVersion": names.API_VERSION,
            "kind": "GPUQuotaPolicy",
            "metadata": {"name": self.name},
            "spec": self.limits.spec(self.namespaces),
        }


@dataclass
class Import:
    policies: list[Imported] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # quotas that could not be imported


def import_quotas(snapshot: Snapshot, offers: Offers, now: float) -> Import:
    result, holders = Import(), Holders(snapshot, now)
    alike: dict[Limits, set[str]] = defaultdict(set)
    for quota in snapshot.quotas:
        meta = quota.meta
        keys = [] if quota.policy else sorted(gpu_keys(quota, offers), key=lambda key: key.text)
        if all(key.fault is Fault.HAMI for key in keys):
            continue
        capped = {key.corrected for each in holders.quotas(meta.namespace) for key in gpu_keys(each, offers)}
        uncapped = tuple(map(names.key_subject, sorted(offers.on_offer - capped)))
        try:
            alike[_limits(quota, keys, uncapped)].add(meta.namespace)
        except InputError as error:
            place = meta.origin or f"namespace {meta.namespace}"
            result.problems.append(f"{place}: {meta.ref} was not imported: {error}")

    stored = {each.meta.name: each.spec for each in snapshot.policies}
    # A policy cannot have a quota whose name somebody else's has.
    taken = {each.meta.name for each in snapshot.quotas if not each.policy}
    groups = [(sorted(namespaces), limits) for limits, namespaces in alike.items()]
    for namespaces, limits in sorted(groups, key=lambda group: (group[0], group[1].quota)):
        for start in range(0, len(namespaces), _MOST_NAMESPACES):
            part = tuple(namespaces[start : start + _MOST_NAMESPACES])
            spec = limits.spec(part)
            name = next(
                name
                for name in _policy_names(limits.quota, part)
                if names.quota_name(name) not in taken and stored.get(name, spec) == spec
            )
            taken.add(names.quota_name(name))
            result.policies.append(Imported(name, part, limits, tuple(_over_use(limits, part, holders))))
    return result


def _limits(quota: Quota, keys: Sequence[Key], uncapped: tuple[str, ...]) -> Limits:
    if not quota.meta.namespace:
        raise InputError("it has no namespace; give it one with -n")
    by_subject: dict[tuple[bool, str], list[Key]] = defaultdict(list)
    comments = []
    for key in keys:
        if key.fault is Fault.HAMI:
            comments.append(f"Keep {key.text} in the old quota: HAMi's scheduler enforces it.")
            continue
        if classify(key.corrected).fault is Fault.INVALID:
            comments.append(f"{key.text} is left out: it is not a valid key. List each name that it meant.")
            continue
        by_subject[key.is_class, key.meant].append(key)
        # A name that somebody could have chosen keeps its limit too.
        if key.misspelt and key.is_counted and not key.certain:
            by_subject[key.is_class, key.subject].append(key)
    rules = tuple(
        _rule(quota, name, is_class, found) for (is_class, name), found in sorted(by_subject.items())
    )
    if not rules:
        raise InputError("none of its GPU keys is valid; `gpuquota audit` shows how to write them")
    if len(keys) < len(quota.hard):
        comments.append("The old quota has other keys too, which stay there.")
    limits = Limits(quota.meta.name, rules, tuple(dict.fromkeys(quota.all_scopes)), tuple(comments), uncapped)
    parse_spec(limits.spec([quota.meta.namespace]))
    return limits


def _rule(quota: Quota, name: str, is_class: bool, keys: Sequence[Key]) -> Rule:
    live = [key for key in keys if key.is_counted and key.subject == name]
    # Beside a live key a dead one changed nothing, so it must change nothing now.
    chosen = min(live or keys, key=lambda key: quota.hard[key.text])
    limit = quota.hard[chosen.text]
    comments = []
    for key in keys:
        flaw = "was never counted" if not key.is_counted else "is misspelt and limited nothing"
        if key is chosen and key not in live:
            comments.append(f"{key.text} {flaw}. This is the limit that it meant, and it will now bind.")
        elif key not in live:
            comments.append(f"{key.text}: {quota.hard[key.text]} {flaw}, so {chosen.text} gives the limit.")
        elif key.is_implicit:
            comments.append(
                f"From {key.text}. A pod over this limit is now held at scheduling, not at creation."
            )
        if key.misspelt and key.subject == name:
            comments.append(f"This looks like a misspelling of {key.meant}. Remove it if it is one.")
    if limit.denominator != 1:
        comments.append(f"{float(limit):g} is rounded down: pods and claims take whole devices.")
    if is_class and quota.all_scopes:
        comments.append("This limits nothing, as before: a scoped quota never counts a claim.")
    return Rule(name, is_class, min(floor(limit), _LARGEST_MAX), tuple(comments))


def _over_use(limits: Limits, namespaces: Sequence[str], holders: Holders) -> Iterator[str]:
    for namespace in namespaces:
        used = holders.use(namespace, limits.scopes, (rule.key for rule in limits.rules))
        for rule in limits.rules:
            if used.get(rule.key, 0) > rule.max:
                yield (
                    f"{namespace} holds {used[rule.key]} {rule.name}, above the limit of {rule.max}. Nothing is "
                    "evicted, but new requests will be refused."
                )


def _policy_names(quota: str, namespaces: Sequence[str]) -> Iterator[str]:
    """Names to try, the plainest first. Only the digest is sure to be valid and free."""
    stem = "-".join(
        "".join(each if each.isascii() and each.isalnum() else " " for each in quota.lower()).split()
    )
    plain = f"{namespaces[0]}-{stem}".rstrip("-")
    shared = [stem] if len(namespaces) > 1 and stem else []
    yield from (name for name in (*shared, plain) if len(name) <= LONGEST_POLICY_NAME)
    digest = hashlib.sha256(ascii((quota, namespaces)).encode())
    while True:
        yield f"{plain[: LONGEST_POLICY_NAME - 7].rstrip('-')}-{digest.hexdigest()[:6]}"
        digest.update(b"again")
