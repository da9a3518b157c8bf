"""`gpuquota why`."""

from dataclasses import replace

import click

from gpuquota.cli.main import EXIT_FAILED, EXIT_FOUND
from gpuquota.cli.options import driver_option, output_option
from gpuquota.cli.output import print_data, printable, warn
from gpuquota.cli.prose import say
from gpuquota.cli.reclaim_output import print_stories, reclaims_json, story
from gpuquota.cli.reclaim_source import concerning, naming, open_reclaims
from gpuquota.cli.source import Input, report_gaps, source_options, version_option
from gpuquota.cli.why_output import explanation_json, print_explanation
from gpuquota.cli.why_subject import NoSuchSubject, Wanted, find
from gpuquota.cluster.surroundings import Gatherer
from gpuquota.explain.causes import Explanation
from gpuquota.explain.inquiry import Subject, is_stored
from gpuquota.explain.why import SHARED_KINDS, explain
from gpuquota.fleet.inventory import FleetSettings
from gpuquota.model.related import Surroundings
from gpuquota.model.snapshot import Forbidden, Snapshot
from gpuquota.policy.applying import with_applying_quotas
from gpuquota.policy.recall import inventory_of

_NO_RIGHT = "no right to list "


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
    """Explain why a pod, workload or claim is refused or pending. Exits 0 only if it sees that all is well.

    \b
    gpuquota why deployment/serve -n ml
    gpuquota why pod/train -f pod.yaml --against cluster
    """
    wanted, settings = Wanted.parse(words), FleetSettings(drivers)
    source = source.of_version(kubernetes, against == "cluster")
    if source.files and against == "files":
        subject, snapshot, around, failed = _from_files(source, wanted)
        now, unchecked = snapshot.now, list[str]()
        inventory = inventory_of(snapshot, now, settings)
        _report_absences(with_applying_quotas(snapshot, inventory, now), subject)
        explanation = explain(subject, snapshot, inventory, now, around=around)
    else:
        explanation, now, unchecked, failed = _from_cluster(source, wanted, settings)
    reclaims = concerning(open_reclaims(source, explanation.about.namespace), explanation.about)
    if output in ("json", "yaml"):
        data = explanation_json(explanation, now) | reclaims_json(reclaims)
        print_data(data | ({"unchecked": unchecked} if unchecked else {}), output)
    else:
        print_stories(reclaims)
        print_explanation(explanation, now, wide=output == "wide")
        if unchecked:
            say(f"Not checked, because you may not list them: {', '.join(unchecked)}.")
    if failed or explanation.blockages or any(each.status.stopped_at for each in reclaims):
        raise SystemExit(EXIT_FAILED if failed else EXIT_FOUND)


def _from_files(source: Input, wanted: Wanted) -> tuple[Subject, Snapshot, Surroundings, bool]:
    gatherer = Gatherer(source.namespace)
    snapshot = source.read_files(keep_others=True, on_object=gatherer.from_file)
    around = gatherer.gathered()
    failed = report_gaps(replace(snapshot, problems=(*snapshot.problems, *around.problems)))
    return find(wanted, snapshot, around, source.namespace, "the files"), snapshot, around, failed


def _from_cluster(
    source: Input, wanted: Wanted, settings: FleetSettings
) -> tuple[Explanation, float, list[str], bool]:
    from gpuquota.cli.why_cluster import ClusterReader  # the client is slow to load

    namespace, failed = source.namespace or source.context_namespace(), False
    if source.files:
        gatherer = Gatherer(namespace)
        files = replace(source, namespace=namespace).read_files(
            keep_others=True, on_object=gatherer.from_file
        )
        failed = report_gaps(files)
        subject = find(wanted, files, gatherer.gathered(), source.namespace, "the files")
        reader = ClusterReader(source, subject.meta.namespace)
        snapshot = reader.around_manifest(files)
    else:
        reader = ClusterReader(source, None if source.all_namespaces else namespace)
        try:
            subject, snapshot = reader.look_up(wanted)
        except NoSuchSubject as error:
            stopped = [
                each for each in naming(open_reclaims(source, namespace), wanted) if each.status.stopped_at
            ]
            raise (
                NoSuchSubject(printable(f"it is gone: {story(stopped[-1])}")) if stopped else error
            ) from None
    now, everywhere = snapshot.now, frozenset[str]()
    inventory = inventory_of(snapshot, now, settings)
    explanation = explain(subject, snapshot, inventory, now, everywhere, reader.gatherer.gathered())
    if explanation.blockages or not is_stored(subject):
        snapshot, everywhere = reader.widen(snapshot, subject)
        explanation = explain(subject, snapshot, inventory, now, everywhere, reader.gatherer.gathered())
    # A namespace's own users, who ask most, may list none of the cluster's kinds. The answer says if it matters.
    rest = {kind: reason for kind, reason in snapshot.unread.items() if not isinstance(reason, Forbidden)}
    failed |= report_gaps(replace(snapshot, unread=rest))
    return explanation, now, _unchecked(explanation, snapshot, everywhere, is_stored(subject)), failed


def _unchecked(
    explanation: Explanation, snapshot: Snapshot, everywhere: frozenset[str], stored: bool
) -> list[str]:
    """A refusal is explained by the namespace's own objects. A wait takes the cluster's."""
    states = [each.state for each in explanation.blockages]
    own_only = all(each.startswith(("cannot", "can never", "would be refused")) for each in states)
    if (
        own_only
        and (states or stored)
        and snapshot.unread.keys().isdisjoint(("ResourceQuota", "LimitRange", "Event"))
    ):
        return []
    denied = {kind: reason for kind, reason in snapshot.unread.items() if isinstance(reason, Forbidden)}
    return [
        *(reason.removeprefix(_NO_RIGHT) if kind == "Custom" else kind for kind, reason in denied.items()),
        *(f"{kind} in other namespaces" for kind in sorted(SHARED_KINDS - everywhere - set(denied))),
    ]


def _report_absences(snapshot: Snapshot, subject: Subject) -> None:
    quotas = [each for each in snapshot.quotas if each.meta.namespace == subject.meta.namespace]
    kinds_read = {
        "ResourceQuota of its namespace": quotas,
        "Node or ResourceSlice": snapshot.nodes or snapshot.slices,
    }
    for what in (what for what, found in kinds_read.items() if not found):
        warn(f"the files hold no {what}, so none was checked", label="note")
