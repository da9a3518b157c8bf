"""Quotas inside other kinds. Each stands in for a ResourceQuota in every namespace that it covers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pydantic import ValidationError

from gpuquota.api.policy import LabelSelector
from gpuquota.audit.limits import gpu_keys
from gpuquota.audit.offers import Offers
from gpuquota.audit.tenant import Tenant
from gpuquota.model.custom import EmbeddedQuota
from gpuquota.model.findings import Code, Finding
from gpuquota.model.meta import Meta
from gpuquota.model.records import Quota
from gpuquota.model.snapshot import Snapshot
from gpuquota.model.wording import some

_ABOUT_KEYS = (Code.DEAD_KEY, Code.UNKNOWN_RESOURCE, Code.STALE_KEY)
_MOST_NAMED = 3


def namespaces_of(embedded: EmbeddedQuota, snapshot: Snapshot) -> list[str]:
    """Those that it names, that it selects, or where its controller has made a ResourceQuota."""
    holder = embedded.quota.meta
    found = {
        *embedded.namespaces,
        *(each.meta.namespace for each in snapshot.quotas if made_by(each, holder)),
    }
    try:
        selector = LabelSelector.model_validate(embedded.selector)
    except ValidationError:
        return sorted(found)
    return sorted(found | {each.meta.name for each in snapshot.namespaces if selector.matches(each.labels)})


def made_by(quota: Quota, holder: Meta) -> bool:
    return any((owner.kind, owner.name) == (holder.kind, holder.name) for owner in quota.owners)


class EmbeddedQuotas:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._holders: dict[Meta, Meta] = {}  # by the meta of a stand-in
        self._unplaced: list[EmbeddedQuota] = []
        self.stand_ins: list[Quota] = []
        self._selects_by_label = False
        for embedded in (each for holder in snapshot.custom for each in holder.quotas):
            holder, namespaces = embedded.quota.meta, namespaces_of(embedded, snapshot)
            self._selects_by_label |= embedded.selector is not None and not embedded.namespaces
            self._unplaced += [] if namespaces else [embedded]
            # Where none is known, its keys are checked in a namespace that nothing else can be in.
            for namespace in namespaces or [f"{holder.namespace}/{holder.ref}"]:
                meta = replace(holder, namespace=namespace)
                self._holders[meta] = holder
                self.stand_ins.append(replace(embedded.quota, meta=meta))

    def may_select(self, tenant: Tenant) -> bool:
        """Whether one may cover a namespace that holds GPUs, and whose labels were not seen."""
        return self._selects_by_label and tenant.namespace is None and bool(tenant.held)

    def reported_once(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        """On the object that somebody wrote, and not for each namespace or each quota made from it."""
        holders = {(each.kind, each.name) for each in self._holders.values()}
        made = {
            each.meta
            for each in self._snapshot.quotas
            if any((owner.kind, owner.name) in holders for owner in each.owners)
        }
        said = set()
        for finding in findings:
            if holder := self._holders.get(finding.about):
                if (identity := (holder, finding.code, finding.subject, finding.fix)) not in said:
                    said.add(identity)
                    yield replace(finding, about=holder)
            elif finding.about not in made or finding.code not in _ABOUT_KEYS:
                yield finding

    def holders_in(self, namespace: str) -> set[Meta]:
        return {holder for meta, holder in self._holders.items() if meta.namespace == namespace}

    def unchecked(self, offers: Offers) -> Iterator[str]:
        unplaced = [_place(each.quota.meta) for each in self._unplaced if gpu_keys(each.quota, offers)]
        if unplaced:
            yield f"use against {some(dict.fromkeys(unplaced), _MOST_NAMED)}: no namespace is known to be covered"


def unjudged(snapshot: Snapshot) -> Iterator[str]:
    """One line a kind. What a controller made only repeats its owner."""
    by_kind = defaultdict(list)
    for each in snapshot.custom:
        if each.unjudged and not (each.meta.owner and snapshot.complete):
            by_kind[each.meta.kind].append(f"{each.unjudged[0]} of {_place(each.meta)}")
    for _, places in sorted(by_kind.items()):
        yield f"GPU amounts in a form that cannot be judged: {some(places, _MOST_NAMED)}"


def _place(meta: Meta) -> str:
    where = meta.origin or meta.namespace
    return f"{meta.ref} ({where})" if where else meta.ref
