"""What `gpuquota why` reads of a cluster: first the namespace's own kinds, and the rest only to explain a wait."""

import asyncio
from dataclasses import replace
from functools import cached_property

from gpuquota.cli.evidence import with_guards
from gpuquota.cli.output import printable
from gpuquota.cli.source import Input
from gpuquota.cli.why_subject import BUILT_IN, NoSuchSubject, Wanted, find
from gpuquota.cluster import kinds
from gpuquota.cluster.client import Client
from gpuquota.cluster.custom_workloads import KUEUE_CONFIG_MAP
from gpuquota.cluster.discovery import CustomKinds, discover
from gpuquota.cluster.surroundings import AUTOSCALER, LIMIT_RANGE, Gatherer
from gpuquota.explain.inquiry import Subject, is_stored
from gpuquota.model.errors import GpuquotaError, InputError
from gpuquota.model.kueue import KUEUE
from gpuquota.model.pods import Workload
from gpuquota.model.snapshot import Snapshot

_FLEET = (*kinds.FLEET, kinds.NAMESPACE, kinds.CLAIM, kinds.CLAIM_TEMPLATE, kinds.TAINT_RULE)
_EVENTS = replace(kinds.SCHEDULING_FAILURES, field_selector="")
# Of the kinds that are in no namespace, those that may hold a cap: queues, and autoscalers' pools.
_CAPPING = ("Queue", "Pool", "Provisioner")


class ClusterReader:
    def __init__(self, source: Input, namespace: str | None) -> None:
        """`namespace` is None for all."""
        self._source = replace(source, files=(), namespace=namespace)
        self.gatherer = Gatherer()
        self._has_custom = False

    def around_manifest(self, files: Snapshot) -> Snapshot:
        snapshot = self._source.read((*_FLEET, kinds.POD, self.gatherer.watching(LIMIT_RANGE)))
        # The claims and templates that it comes with count as applied too.
        snapshot = replace(
            snapshot,
            claims=(*snapshot.claims, *(each for each in files.claims if not is_stored(each))),
            claim_templates=(*files.claim_templates, *snapshot.claim_templates),
        )
        return self._with_guards(snapshot, self._source.namespace)

    def look_up(self, wanted: Wanted) -> tuple[Subject, Snapshot]:
        own = BUILT_IN.get(wanted.kind)
        watched = map(self.gatherer.watching, (kinds.POD, *kinds.WORKLOADS, _EVENTS, LIMIT_RANGE, AUTOSCALER))
        snapshot = self._source.read((*_FLEET, *watched), needs=filter(None, [own]))
        try:
            subject = self._find(wanted, snapshot)
        except NoSuchSubject:
            # Volcano, for one, has a Job of its own.
            named = [kind for kind, words in self._custom.spellings.items() if _is_meant(wanted, kind, words)]
            if own and not named:
                raise
            if not named:
                message = (
                    f"the cluster has no kind {wanted.kind} that makes pods; see `kubectl api-resources`"
                )
                raise InputError(printable(message)) from None
            snapshot = self._with_custom_kinds(snapshot)
            if not own and named[0].name not in snapshot.complete:
                message = (
                    f"{named[0].plural} could not be listed. Ask for that right, or name one of its pods."
                )
                raise GpuquotaError(message) from None
            subject = self._find(replace(wanted, kind=named[0].name), snapshot)
        return subject, self._with_guards(snapshot, subject.meta.namespace)

    def widen(self, snapshot: Snapshot, subject: Subject) -> tuple[Snapshot, frozenset[str]]:
        """With other namespaces' pods, claims and quotas, as far as the user may list them, and which those are."""
        if not self._has_custom and (is_stored(subject) or (isinstance(subject, Workload) and subject.queue)):
            snapshot = self._with_custom_kinds(snapshot)
        shared = (kinds.POD, kinds.CLAIM, kinds.QUOTA)
        wide = replace(self._source, namespace=None).read(shared)
        fields = {kind.field: getattr(wide, kind.field) for kind in shared if kind.name in wide.complete}
        if "claims" in fields:
            fields["claims"] += tuple(each for each in snapshot.claims if not is_stored(each))
        return replace(snapshot, **fields), wide.complete

    def _find(self, wanted: Wanted, snapshot: Snapshot) -> Subject:
        return find(wanted, snapshot, self.gatherer.gathered(), self._source.namespace, "the cluster")

    def _with_guards(self, snapshot: Snapshot, namespace: str | None) -> Snapshot:
        snapshot = with_guards(replace(self._source, namespace=namespace), snapshot, snapshot.now)
        return self._source.with_user_kinds(self._source.with_model_kinds(snapshot))

    @cached_property
    def _custom(self) -> CustomKinds:
        async def read() -> CustomKinds:
            async with Client(self._source.kubeconfig, self._source.context) as client:
                return await discover(client)

        return asyncio.run(read())

    def _with_custom_kinds(self, snapshot: Snapshot) -> Snapshot:
        """Any kind in the namespace may be owned by the subject, or stand between it and its pods."""
        self._has_custom = True
        wanted = [each for each in self._custom.spellings if each.namespaced or each.name.endswith(_CAPPING)]
        config = [KUEUE_CONFIG_MAP] if any(each.group == KUEUE for each in wanted) else []
        more = self._source.read((*map(self.gatherer.watching, wanted), *config))
        silent = dict.fromkeys(self._custom.unread, "its API server did not answer")
        return replace(
            snapshot,
            workloads=(*snapshot.workloads, *more.workloads),
            custom=more.custom,
            complete=snapshot.complete | (more.complete - BUILT_IN.keys()),
            unread={**snapshot.unread, **more.unread, **silent},
        )


def _is_meant(wanted: Wanted, kind: kinds.Kind, words: frozenset[str]) -> bool:
    return (
        kind.namespaced
        and wanted.kind.lower() in words
        and wanted.group in ("", kind.group, f"{kind.versions[0]}.{kind.group}")
    )
