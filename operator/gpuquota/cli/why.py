"""`gpuquota why`."""

import time
from collections.abc import Iterable
from dataclasses import replace

import click

from gpuquota.audit.spelling import nearest
from gpuquota.cli.main import EXIT_FAILED, EXIT_FOUND
from gpuquota.cli.options import driver_option, output_option
from gpuquota.cli.output import print_data, printable, warn
from gpuquota.cli.prose import say
from gpuquota.cli.source import Input, report_gaps, source_options, version_option
from gpuquota.cli.why_output import explanation_json, print_explanation
from gpuquota.cluster import kinds
from gpuquota.cluster.custom_workloads import CUSTOM_WORKLOADS, KUEUE_LOCAL_QUEUE, KUEUE_WORKLOAD
from gpuquota.explain.causes import Explanation
from gpuquota.explain.why import SHARED_KINDS, Subject, explain, is_stored
from gpuquota.fleet.inventory import FleetSettings
from gpuquota.model.errors import InputError
from gpuquota.model.pods import Workload
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.recall import inventory_of

_SUBJECTS = (kinds.POD, kinds.CLAIM, *kinds.WORKLOADS)
_SHORT_NAMES = {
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
_KINDS = {
    spelling: kind
    for kind in (*_SUBJECTS, *CUSTOM_WORKLOADS, KUEUE_WORKLOAD)
    for spelling in (kind.name.lower(), kind.plural)
}
_AROUND = (*kinds.FLEET, kinds.NAMESPACE, kinds.POD, kinds.CLAIM, kinds.CLAIM_TEMPLATE, kinds.TAINT_RULE)
_EVENTS = (*kinds.CREATE_FAILURES, kinds.REFUSALS, kinds.SCHEDULING_FAILURES)


@click.command()
@click.argument("words", metavar="KIND/NAME", nargs=-1, required=True)
@source_options
@click.option(
    "--against",
    type=click.Choice(["cluster", "files"]),
    default="files",
    help="With -f: cluster tries a manifest against the live cluster. A refused pod or claim leaves no "
    "object to ask about, so this is how to explain one.",
)
@version_option
@driver_option
@output_option()
def command(
    words: tuple[str, ...],
    source: Input,
    against: str,
    drivers: tuple[str, ...],
    output: str,
    kubernetes: tuple[int, int] | None,
) -> None:
    """Explain why a pod, workload or claim is refused or pending. Exits 1 if it is.

    \b
    gpuquota why deployment/serve -n ml
    gpuquota why pod/train -f pod.yaml --against cluster
    """
    kind, name = _parse(words)
    source = source.of_version(kubernetes, against == "cluster")
    everywhere = SHARED_KINDS
    if source.files and against == "files":
        snapshot = source.read_files(keep_others=True)
        failed = report_gaps(snapshot)
        subject = _find(snapshot, kind, name, source.namespace, "the files")
        _report_absences(snapshot, subject)
    else:
        subject, snapshot, failed = _from_cluster(source, kind, name)
        everywhere = frozenset()

    now = time.time()
    inventory = inventory_of(snapshot, now, FleetSettings(drivers))
    explanation = explain(subject, snapshot, inventory, now, everywhere)
    # Every namespace's pods take a while to read, and are only needed to explain a wait.
    if not everywhere and (explanation.blockages or not is_stored(subject)):
        snapshot, everywhere = _widen(snapshot, source)
        explanation = explain(subject, snapshot, inventory, now, everywhere)
    unchecked = _unchecked(explanation, snapshot, everywhere)
    if output in ("json", "yaml"):
        print_data(
            explanation_json(explanation, now) | ({"unchecked": unchecked} if unchecked else {}), output
        )
    else:
        print_explanation(explanation, now, wide=output == "wide")
        if unchecked:
            say(f"Not checked, because you may not list them: {', '.join(unchecked)}.")
    if failed or explanation.blockages:
        raise SystemExit(EXIT_FAILED if failed else EXIT_FOUND)


def _parse(words: tuple[str, ...]) -> tuple[str, str]:
    """As kubectl takes them: deploy/x, deployments.apps/x or `deployment x`."""
    kind, _, name = "/".join(words).partition("/")
    if not kind or not name or "/" in name:
        raise click.UsageError("name one object as KIND/NAME, such as pod/train-0 or deployment/serve")
    kind = kind.partition(".")[0]
    known = _KINDS.get(kind.lower())
    return known.name if known else _SHORT_NAMES.get(kind.lower(), kind), name


def _from_cluster(source: Input, kind: str, name: str) -> tuple[Subject, Snapshot, bool]:
    if not source.files and kind.lower() not in _KINDS:
        raise InputError(
            f"cannot look up a {printable(kind)} in a cluster; name one of its pods, or one of: "
            + ", ".join(each.name.lower() for each in _SUBJECTS)
        )
    namespace = source.namespace or source.context_namespace()
    cluster = replace(source, files=(), namespace=None if source.all_namespaces else namespace)
    if source.files:
        files = replace(source, namespace=namespace).read_files(keep_others=True)
        failed = report_gaps(files)
        subject = _find(files, kind, name, source.namespace, "the files")
        snapshot = replace(cluster, namespace=subject.meta.namespace).read(_AROUND)
        # The claims and templates that it comes with count as applied too.
        snapshot = replace(
            snapshot,
            claims=(*snapshot.claims, *(each for each in files.claims if not is_stored(each))),
            claim_templates=(*files.claim_templates, *snapshot.claim_templates),
        )
    else:
        own = _KINDS[kind.lower()]
        owned = kinds.WORKLOADS if own.field == "workloads" else ()
        snapshot, failed = cluster.read((own, *owned, *_AROUND, *_EVENTS), needs=[own]), False
        subject = _find(snapshot, kind, name, cluster.namespace, "the cluster")
        if _may_be_queued(subject, snapshot):
            queues = cluster.read((KUEUE_WORKLOAD, KUEUE_LOCAL_QUEUE))
            complete, unread = snapshot.complete | queues.complete, {**snapshot.unread, **queues.unread}
            snapshot = replace(snapshot, custom=queues.custom, complete=complete, unread=unread)
    from gpuquota.cli.evidence import with_guards  # the client is slow to load

    snapshot = with_guards(replace(cluster, namespace=subject.meta.namespace), snapshot, time.time())
    snapshot = cluster.with_model_kinds(snapshot)
    # A namespace's own users, who ask most, may list none of the cluster's kinds. The answer says if it matters.
    rest = {kind: reason for kind, reason in snapshot.unread.items() if not reason.startswith("no right")}
    return subject, snapshot, report_gaps(replace(snapshot, unread=rest)) or failed


def _unchecked(explanation: Explanation, snapshot: Snapshot, everywhere: frozenset[str]) -> list[str]:
    """A refusal is explained by the namespace's own objects. A wait takes the cluster's."""
    states = [each.state for each in explanation.blockages]
    refused = bool(states) and all(
        each.startswith(("cannot", "can never", "would be refused")) for each in states
    )
    if (refused or not states) and kinds.QUOTA.name not in snapshot.unread:
        return []
    denied = [kind for kind, reason in snapshot.unread.items() if reason.startswith("no right")]
    return [
        *denied,
        *(f"{kind} in other namespaces" for kind in sorted(SHARED_KINDS - everywhere - set(denied))),
    ]


def _may_be_queued(subject: Subject, snapshot: Snapshot) -> bool:
    is_held = isinstance(subject, Workload) and (
        subject.suspended or subject.meta.kind == KUEUE_WORKLOAD.name
    )
    return is_held or any(pod.spec.scheduling.gated for pod in snapshot.pods)


def _widen(snapshot: Snapshot, source: Input) -> tuple[Snapshot, frozenset[str]]:
    """With other namespaces' pods, claims and quotas, as far as the user may list them."""
    shared = (kinds.POD, kinds.CLAIM, kinds.QUOTA)
    wide = replace(source, files=(), namespace=None).read(shared)
    fields = {kind.field: getattr(wide, kind.field) for kind in shared if kind.name in wide.complete}
    if "claims" in fields:
        fields["claims"] += tuple(each for each in snapshot.claims if not is_stored(each))
    return replace(snapshot, **fields), wide.complete


def _find(snapshot: Snapshot, kind: str, name: str, namespace: str | None, where: str) -> Subject:
    every: Iterable[Subject] = (*snapshot.pods, *snapshot.workloads, *snapshot.claims)
    candidates = [
        each
        for each in every
        if kind.lower() in (each.meta.kind.lower(), f"{each.meta.kind.lower()}s")
        and namespace in (None, each.meta.namespace)
    ]
    found = [each for each in candidates if each.meta.name == name]
    namespaces = sorted({each.meta.namespace or "(none)" for each in found})
    if len(namespaces) > 1:
        raise InputError(printable(f"{kind}/{name} is in {', '.join(namespaces)}; choose one with -n"))
    if found:
        return max(found, key=is_stored)
    place = f"namespace {namespace} of {where}" if namespace else where
    if close := nearest(name, (each.meta.name for each in candidates), 2):
        advice = f"Did you mean {close}?"
    elif kind in ("Pod", "ResourceClaim"):
        advice = (
            "One that was refused is never stored: name its workload, or pass -f MANIFEST --against cluster."
        )
    else:
        advice = "Check the name and -n."
    raise InputError(printable(f"there is no {kind}/{name} that asks for a GPU in {place}. {advice}"))


def _report_absences(snapshot: Snapshot, subject: Subject) -> None:
    quotas = [each for each in snapshot.quotas if each.meta.namespace == subject.meta.namespace]
    kinds_read = {
        "ResourceQuota of its namespace": quotas,
        "Node or ResourceSlice": snapshot.nodes or snapshot.slices,
    }
    for what in (what for what, found in kinds_read.items() if not found):
        warn(f"the files hold no {what}, so none was checked", label="note")
