"""`gpuquota manifests`."""

import re
from collections.abc import Callable

import click

from gpuquota.cli.output import print_data
from gpuquota.guards.mutations import MUTATION_VERSIONS, mutations
from gpuquota.install.bundle import bundle
from gpuquota.install.coverage import EXEMPT_NAMESPACES, FREE_CLASSES, coverage
from gpuquota.install.reclaim import reclaim_rights
from gpuquota.install.text import as_yaml
from gpuquota.install.workload import IMAGE
from gpuquota.model.names import SYSTEM_NAMESPACE

_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"


def _like(pattern: str, advice: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {advice}")
        return text

    return check


_NAMESPACE = _like(_LABEL, "a namespace's name; use up to 63 lower-case letters, digits and dashes")
_CLASS = _like(rf"{_LABEL}(\.{_LABEL})*", "a DeviceClass's name; write it like nic.example.com")
_GROUP = _like(r"\S(.*\S)?", "a group's name; write it like platform-team")
_IMAGE = _like(r"[\w\[][-\w.:/@\[\]]*", "an image's name; write it like registry.example.com/gpuquota:1.0")


@click.command()
@click.option(
    "-n",
    "--namespace",
    type=_NAMESPACE,
    default=SYSTEM_NAMESPACE,
    metavar="NAME",
    show_default=True,
    help="Where the operator runs. Any but the default must exist already.",
)
@click.option(
    "--image",
    type=_IMAGE,
    default=IMAGE,
    metavar="NAME",
    show_default=True,
    help="The image that you built and pushed.",
)
@click.option(
    "--operator-arg",
    "flags",
    multiple=True,
    metavar="FLAG",
    help="A further flag for `gpuquota operator`. Repeatable.",
)
@click.option(
    "--reader-group",
    "groups",
    type=_GROUP,
    multiple=True,
    metavar="NAME",
    help="A further group that may see whether budgets are enforced. Repeatable.",
)
@click.option(
    "--coverage",
    "covered",
    is_flag=True,
    help="Add the guard that refuses GPUs in a namespace with no managed quota.",
)
@click.option(
    "--exempt-namespace",
    "exempt",
    type=_NAMESPACE,
    multiple=True,
    metavar="NAME",
    help=f"A namespace that this guard leaves alone. Repeatable. Replaces {', '.join(EXEMPT_NAMESPACES)}.",
)
@click.option(
    "--free-class",
    "free",
    type=_CLASS,
    multiple=True,
    metavar="NAME",
    help=f"A DeviceClass that this guard lets pass. Repeatable. Replaces {', '.join(FREE_CLASSES)}.",
)
@click.option(
    "--mutation",
    type=click.Choice(MUTATION_VERSIONS),
    is_flag=False,
    flag_value=MUTATION_VERSIONS[0],
    help="Add the policies that choose a pod's GPU model: v1beta1, if no version is given, or v1 from Kubernetes 1.36.",
)
@click.option(
    "--reclaim",
    is_flag=True,
    help="Add the rights to stop workloads where a policy has spec.reclaim, and the guards on those rights.",
)
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), default="yaml", help="Output format.")
def command(
    namespace: str,
    image: str,
    flags: tuple[str, ...],
    groups: tuple[str, ...],
    covered: bool,
    exempt: tuple[str, ...],
    free: tuple[str, ...],
    reclaim: bool,
    output: str,
    mutation: str | None = None,
) -> None:
    """Print the objects that install gpuquota. It reads no cluster.

    \b
    gpuquota manifests --image registry.example.com/gpuquota:1.0 | kubectl apply -f -
    """
    if (exempt or free) and not covered:
        raise click.UsageError("--exempt-namespace and --free-class tune the coverage guard; add --coverage")
    objects = bundle(namespace, image, flags, groups)
    if covered:
        objects += coverage(exempt or EXEMPT_NAMESPACES, free or FREE_CLASSES)
    if mutation:
        objects += mutations(mutation)
    if reclaim:
        objects += reclaim_rights(namespace)
    if output == "json":
        print_data({"apiVersion": "v1", "kind": "List", "items": objects}, output)
    else:
        click.echo(as_yaml(objects), nl=False)
