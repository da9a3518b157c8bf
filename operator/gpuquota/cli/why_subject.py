"""The object that `gpuquota why` is asked about."""

from collections.abc import Iterable
from dataclasses import dataclass

import click

from gpuquota.audit.spelling import nearest
from gpuquota.cli.output import printable
from gpuquota.cluster import kinds
from gpuquota.explain.family import Relations
from gpuquota.explain.inquiry import Subject, is_stored
from gpuquota.model.errors import InputError
from gpuquota.model.pods import Workload
from gpuquota.model.related import Related, Surroundings
from gpuquota.model.snapshot import Snapshot

BUILT_IN = {kind.name: kind for kind in (kinds.POD, kinds.CLAIM, *kinds.WORKLOADS)}
_SPELLINGS = {
    **{word: kind.name for kind in BUILT_IN.values() for word in (kind.name.lower(), kind.plural)},
    "po": "Pod",
    "claim": "ResourceClaim",
    "claims": "ResourceClaim",
    "deploy": "Deployment",
    "rs": "ReplicaSet",
    "sts": "StatefulSet",
    "ds": "DaemonSet",
    "cj": "CronJob",
    "rc": "ReplicationController",
    "wl": "Workload",
    "kwl": "Workload",
}


class NoSuchSubject(InputError):
    pass


@dataclass(frozen=True)
class Wanted:
    kind: str
    name: str
    group: str = ""  # as typed after the kind, perhaps with a version before it

    @classmethod
    def parse(cls, words: tuple[str, ...]) -> "Wanted":
        """As kubectl takes them: deploy/x, deployments.apps/x or `deployment x`."""
        kind, _, name = "/".join(words).partition("/")
        if not kind or not name or "/" in name:
            raise click.UsageError("name one object as KIND/NAME, such as pod/train-0 or deployment/serve")
        kind, _, group = kind.partition(".")
        return cls(_SPELLINGS.get(kind.lower(), kind), name, group)

    def is_of(self, kind: str) -> bool:
        word = kind.lower()
        return self.kind.lower() in (word, f"{word}s", f"{word}es", f"{word[:-1]}ies")


def find(
    wanted: Wanted, snapshot: Snapshot, around: Surroundings, namespace: str | None, where: str
) -> Subject:
    every: Iterable[Subject] = (*snapshot.pods, *snapshot.workloads, *snapshot.claims)
    candidates = [
        each for each in every if wanted.is_of(each.meta.kind) and namespace in (None, each.meta.namespace)
    ]
    found = [each for each in candidates if each.meta.name == wanted.name] or [
        Workload(each.meta, ())
        for each in around.objects
        if each.meta.name == wanted.name and wanted.is_of(each.meta.kind)
        if namespace in (None, each.meta.namespace) and _may_lead_to_gpus(each, snapshot, around)
    ]
    title = f"{wanted.kind}/{wanted.name}"
    namespaces = sorted({each.meta.namespace or "(none)" for each in found})
    if len(namespaces) > 1:
        raise InputError(printable(f"{title} is in {', '.join(namespaces)}; choose one with -n"))
    if found:
        return max(found, key=is_stored)
    place = f"namespace {namespace} of {where}" if namespace else where
    if close := nearest(wanted.name, (each.meta.name for each in candidates), 2):
        advice = f"Did you mean {close}?"
    elif wanted.kind in ("Pod", "ResourceClaim"):
        advice = (
            "One that was refused is never stored: name its workload, or pass -f MANIFEST --against cluster."
        )
    else:
        advice = "Check the name and -n."
    raise NoSuchSubject(printable(f"there is no {title} that asks for a GPU in {place}. {advice}"))


def _may_lead_to_gpus(related: Related, snapshot: Snapshot, around: Surroundings) -> bool:
    """A custom kind may ask for them in any form. One of Kubernetes' own must own something that does."""
    if "." in related.group and not related.group.endswith(".k8s.io"):
        return True
    family = Relations(related.meta.namespace, snapshot, around).family(related.meta)
    return any(each.pod or each.workload for each in family)
