"""Existing GPU quotas as policies that refuse what they refused, and what their authors meant them to."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import floor
from typing import Any

from gpuquota.api.policy import LONGEST_POLICY_NAME, parse_spec
from gpuquota.audit.embedded import made_by, namespaces_of, unjudged
from gpuquota.audit.keys import Fault, Key, classify
from gpuquota.audit.limits import gpu_keys
from gpuquota.audit.offers import Offers
from gpuquota.budget.charges import Holders
from gpuquota.fleet.cards import profile_share
from gpuquota.fleet.vendors import is_gpu_name
from gpuquota.model import names
from gpuquota.model.custom import EmbeddedQuota
from gpuquota.model.errors import InputError
from gpuquota.model.kueue import ClusterQueue
from gpuquota.model.meta import Meta
from gpuquota.model.records import Quota, Scope
from gpuquota.model.share import WHOLE
from gpuquota.model.snapshot import Snapshot
from gpuquota.model.wording import some

_MOST_NAMESPACES = 5000
_LARGEST_MAX = 1_000_000_000
_NOT_A_DEVICE = re.compile(r"^count/|\.storageclass\.storage\.k8s\.io/|^openshift\.io/")
_NO_NAMESPACE = "it has no namespace; give it one with -n"
_NO_NAMESPACES = "nothing says which namespaces it covers; import the ResourceQuotas that are made from it"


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
    kind: str = "ResourceQuota"  # of the object that holds the quota
    selector: str = ""  # a namespaceSelector, as JSON
    shared_gpus: Fraction | None = None

    def spec(self, namespaces: Sequence[str]) -> dict[str, Any]:
        spec: dict[str, Any] = {"namespaces": list(namespaces)} if namespaces else {}
        spec |= {"namespaceSelector": json.loads(self.selector)} if self.selector else {}
        spec["resources"] = [rule.as_json() for rule in self.rules]
        if self.shared_gpus is None:
            spec["unlisted"] = "Allow"
        else:
            spec["sharedGPUs"] = (
                int(self.shared_gpus) if self.shared_gpus.denominator == 1 else str(self.shared_gpus)
            )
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
    warn_only: bool = False

    def manifest(self) -> dict[str, Any]:
        return {
            "apiVersion": names.API_VERSION,
            "kind": "GPUQuotaPolicy",
            "metadata": {"name": self.name},
            "spec": ({"enforcement": "Warn"} if self.warn_only else {}) | self.limits.spec(self.namespaces),
        }


@dataclass
class Import:
    policies: list[Imported] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # quotas that could not be imported
    notes: list[str] = field(default_factory=list)  # quotas and keys that were left as they are


def import_quotas(snapshot: Snapshot, offers: Offers, now: float) -> Import:
    result, holders = Import(), Holders(snapshot, now)
    alike: dict[Limits, set[str]] = defaultdict(set)
    groups: list[tuple[list[str], Limits]] = []
    embedded = [each for holder in snapshot.custom for each in holder.quotas]
    holding = {each.quota.meta for each in embedded}
    # What a controller made from an embedded quota is imported with that one.
    made = [each for each in snapshot.quotas if each.owners and any(made_by(each, meta) for meta in holding)]
    plain = [each for each in snapshot.quotas if not each.policy and each not in made]
    result.notes += _left_alone([*plain, *(each.quota for each in embedded)], made, snapshot, offers)

    sources: list[Quota | EmbeddedQuota] = [*plain, *embedded]
    for source in sources:
        quota = source if isinstance(source, Quota) else source.quota
        meta = quota.meta
        keys = sorted(gpu_keys(quota, offers), key=lambda key: key.text)
        if all(key.fault is Fault.HAMI for key in keys):
            continue
        namespaces = [meta.namespace] if isinstance(source, Quota) else namespaces_of(source, snapshot)
        beside = [quota, *(each for name in namespaces for each in holders.quotas(name))]
        capped = {key.corrected for each in beside for key in gpu_keys(each, offers)}
        try:
            limits = _limits(quota, keys, tuple(map(names.key_subject, sorted(offers.on_offer - capped))))
            if isinstance(source, EmbeddedQuota):
                limits = _across_namespaces(limits, source, len(namespaces), offers)
            namespaces = [] if limits.selector else [each for each in namespaces if each]
            if not namespaces and not limits.selector:
                raise InputError(_NO_NAMESPACE if quota is source else _NO_NAMESPACES)
            parse_spec(limits.spec(namespaces[:_MOST_NAMESPACES]))
        except InputError as error:
            result.problems.append(f"{_place(meta)} was not imported: {error}")
            continue
        if limits.selector or limits.shared_gpus is not None:
            groups.append((namespaces, limits))
        else:
            alike[limits].update(namespaces)

    # Importing again, with or without --warn, gives the same names.
    stored = {
        each.meta.name: {name: value for name, value in each.spec.items() if name != "enforcement"}
        for each in snapshot.policies
    }
    # A policy cannot have a quota whose name somebody else's has.
    taken = {each.meta.name for each in snapshot.quotas if not each.policy}
    groups += [(sorted(namespaces), limits) for limits, namespaces in alike.items()]
    for namespaces, limits in sorted(groups, key=lambda group: (group[0], group[1].quota)):
        for start in range(0, len(namespaces) or 1, _MOST_NAMESPACES):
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
    scopes = tuple(dict.fromkeys(quota.all_scopes))
    return Limits(quota.meta.name, rules, scopes, tuple(comments), uncapped, quota.meta.kind)


def _across_namespaces(limits: Limits, embedded: EmbeddedQuota, namespaces: int, offers: Offers) -> Limits:
    selector = "" if embedded.selector is None else json.dumps(embedded.selector)
    limits = replace(limits, selector=selector)
    if not embedded.shared or not (selector or namespaces > 1):
        return limits
    total = sum((_gpus_each(rule, offers) * rule.max for rule in limits.rules), Fraction(0))
    if not total:
        comment = "The old limits were totals over the namespaces. Here each namespace has them to itself."
        return replace(
            limits, comments=(*limits.comments, *[comment] * any(rule.max for rule in limits.rules))
        )
    comment = (
        "The old limits were totals over the namespaces. sharedGPUs is their sum in physical GPUs, and it "
        "counts every GPU name, listed here or not. Each max is for one namespace."
    )
    return replace(limits, comments=(*limits.comments, comment), shared_gpus=total)


def _gpus_each(rule: Rule, offers: Offers) -> Fraction:
    if share := offers.shares.get(rule.key) or profile_share(rule.name.partition("/mig-")[2]):
        return share.gpus
    return WHOLE.gpus if rule.is_class or is_gpu_name(rule.name) else Fraction(0)


def _left_alone(
    quotas: Sequence[Quota], made: Sequence[Quota], snapshot: Snapshot, offers: Offers
) -> Iterator[str]:
    """A word on every quota that gives no policy, and on every device's key that goes into none."""
    without_gpus = []
    for quota in quotas:
        keys = gpu_keys(quota, offers)
        devices = quota.hard.keys() - {key.text for key in keys}
        if others := sorted(each for each in devices if "/" in each and not _NOT_A_DEVICE.search(each)):
            yield f"{_place(quota.meta)}: not imported, because no known GPU has this name: {', '.join(others)}"
        if keys and all(key.fault is Fault.HAMI for key in keys):
            kept = ", ".join(key.text for key in keys)
            yield f"{_place(quota.meta)} was not imported: only HAMi's scheduler enforces {kept}. Keep it."
        elif not keys and not others:
            without_gpus.append(quota)
    own = [each for each in snapshot.quotas if each.policy]
    for left, why in (
        (without_gpus, "no GPU key"),
        (own, "gpuquota's own"),
        (made, "made from an owner's quota"),
    ):
        if left:
            yield f"not imported ({why}): {some([_name(each.meta) for each in left], 3)}"
    for each in snapshot.custom:
        if isinstance(each.kueue, ClusterQueue) and any(
            classify(name).names_a_gpu for _, name in each.kueue.quotas
        ):
            yield f"{_place(each.meta)} was not imported: Kueue enforces it, and works beside a policy. Keep it."
    yield from (f"not imported: {line}" for line in unjudged(snapshot))


def _name(meta: Meta) -> str:
    return f"{meta.ref} in {meta.namespace}" if meta.namespace else meta.ref


def _place(meta: Meta) -> str:
    place = meta.origin or (meta.namespace and f"namespace {meta.namespace}")
    return f"{place}: {meta.ref}" if place else meta.ref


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
    plain = f"{namespaces[0] if namespaces else 'selected'}-{stem}".rstrip("-")
    shared = [stem] if len(namespaces) != 1 and stem else []
    yield from (name for name in (*shared, plain) if len(name) <= LONGEST_POLICY_NAME)
    digest = hashlib.sha256(ascii((quota, namespaces)).encode())
    while True:
        yield f"{plain[: LONGEST_POLICY_NAME - 7].rstrip('-')}-{digest.hexdigest()[:6]}"
        digest.update(b"again")
