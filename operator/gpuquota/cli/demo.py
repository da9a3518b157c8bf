"""`gpuquota demo`."""

from importlib.util import find_spec

import click

from gpuquota.sandbox.binaries import KUBERNETES, NEWEST, SandboxError
from gpuquota.sandbox.programs import FOLDER_VARIABLE
from gpuquota.sandbox.scenes import MAIN_STORY, SCENES


@click.command(epilog=f"Scenes: {', '.join(SCENES)}, or all.")
@click.argument("scenes", nargs=-1, type=click.Choice([*SCENES, "all"]), metavar="[SCENE]...")
@click.option("--keep", is_flag=True, help="Leave the cluster up until Ctrl-C, and print how to reach it.")
@click.option(
    "--kubernetes",
    type=click.Choice(list(KUBERNETES)),
    help=f"The version to run. By default that of the servers in the folder ${FOLDER_VARIABLE}, or else {NEWEST}.",
)
def command(scenes: tuple[str, ...], keep: bool, kubernetes: str | None) -> None:
    """Tell the main story, or the scenes named, on a local control plane.

    Your own kubeconfig and cluster are never touched.
    """
    if not (find_spec("rattler") and find_spec("cryptography")):
        raise SandboxError("the image leaves out what the demo needs; run `pip install .` in a clone")
    from gpuquota.sandbox.demo import run_demo

    chosen = [each for each in SCENES if each in scenes or "all" in scenes]
    run_demo(chosen or MAIN_STORY, kubernetes, keep)
