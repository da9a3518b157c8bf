"""The wheel, an install from git and the Dockerfile's steps, each in a clean environment outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuquota import __version__
from gpuquota.cli.main import COMMANDS
from gpuquota.install.workload import USER, deployment
from gpuquota.model.names import SYSTEM_NAMESPACE
from gpuquota.sandbox import objects
from gpuquota.sandbox.binaries import NEWEST, fetch, kubernetes_binaries
from gpuquota.sandbox.operator import Operator
from gpuquota.sandbox.scenes import MAIN_STORY, SCENES
from tests.support.installers import ROOT, by_name, helm, kustomized

# On kind, the image itself runs.
pytestmark = pytest.mark.loopback

LOCK = ROOT / "requirements-dev.lock"
PREFIX = "/opt/gpuquota"
PUBLISHED = f"registry.example:5000/platform/gpuquota:{__version__}"
STORY = (
    r"2 admitted, 1 refused\. 403: exceeded quota",  # a plain quota works
    r"14 admitted, 0 refused",  # until MIG walks past it
    r"gpuquotapolicy\S*/research condition met",
    r"\b[1-9]\d* admitted, [1-9]\d* refused\. 403: exceeded quota: \S+ exceeded GPU budget of policy research",
    r"nvidia\.com/mig-2g\.20gb has no key",
    r"7 admitted, 5 refused",  # 2 GPUs hold seven 2g.20gb
    r"exceeded GPU budget of policy vision: requested 2, in use 5, budget 6",
    r"notebooks True 8 8",
    r"IdleAllocation notebooks",
    r"kubectl scale -n notebooks deployment/jupyter --replicas=0",
)
OTHER_SCENES = (
    r"would serve 4 of 4 waiting pods",
    r"The scheduler has bound 4 of 4",
    r"Plain quota: \d+ of \d+ creates",
    r"Policy: 0 of \d{3} creates",
    r"a Deployment of 3 one-GPU pods gets 3.*WarnOnly.*Deployment/serve",
    r"operator is frozen\..* requested 1, in use 8, budget 2 .* deadline paper 8 \S+ Ended",
    r"Deployment/chat uses 1 of the surge.* in use 4, budget 3 .* All three are updated",
    r"GPU limit for user alice .* You hold 1, .* bob class 0\.29 1",
    r"Job/sweep 8 OverBudget Pending AwaitingApproval.* Job/sweep was suspended.* The Job is as it was",
    r"batch batch NVIDIA-H100-PCIe 0\.0*[1-9]",
)


def run(*command, cwd, **env):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("PYTHONPATH", "VIRTUAL_ENV", "PYTHONDONTWRITEBYTECODE")
    }
    env = inherited | {"KUBECONFIG": str(cwd / "none"), "NO_COLOR": "1"} | env
    done = subprocess.run(
        command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def pip_install(env, what):
    """In place of any gpuquota that is there. The lock only constrains, so an undeclared dependency is missed."""
    pip = [sys.executable, "-m", "pip", "--python", env / "bin" / "python"]
    run(*pip, "uninstall", "--yes", "gpuquota", cwd=env)
    assert not (env / "bin" / "gpuquota").exists()
    run(*pip, "install", "--no-compile", "--constraint", LOCK, what, cwd=env)
    return env / "bin"


def assert_both_entry_points_work(programs, cwd):
    kubectl = kubernetes_binaries(NEWEST) / "kubectl"
    assert __version__ in run(programs / "gpuquota", "--version", cwd=cwd)
    assert by_name(run(kubectl, "gpuquota", "manifests", cwd=cwd, PATH=str(programs))) == kustomized(
        "config/default"
    )
    modules = ", ".join(f"gpuquota.cli.{module}" for module, _ in COMMANDS.values())
    origin = run(programs / "python", "-c", f"import {modules}; print(gpuquota.__file__)", cwd=cwd)
    assert Path(origin.strip()).is_relative_to(programs.parent)


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    """Empty at first, and shared, because the dependencies take a while to install."""
    folder = tmp_path_factory.mktemp("env")
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """What a release publishes."""
    folder, path = tmp_path_factory.mktemp("dist"), f"{fetch('kubernetes-helm')}:{os.environ['PATH']}"
    run("make", "-C", ROOT, "dist", f"DIST={folder}", f"IMAGE={PUBLISHED}", cwd=folder, PATH=path)
    return folder


def test_a_releases_chart_and_manifests_name_its_image(dist):
    chart = helm("template", "gpuquota", dist / f"gpuquota-{__version__}.tgz", f"-n={SYSTEM_NAMESPACE}")
    for text in (chart.stdout, (dist / "gpuquota.yaml").read_text()):
        (container,) = by_name(text)["Deployment", "gpuquota"]["spec"]["template"]["spec"]["containers"]
        assert container["image"] == PUBLISHED


def assert_tells(story, beats):
    print(story)
    rest = " ".join(story.split())
    for beat in beats:
        found = re.search(beat, rest)
        assert found, f"the story lacks, at this point: {beat}"
        rest = rest[found.end() :]


def test_the_wheel_works_outside_the_checkout_and_its_demo_tells_the_main_story(env, dist, tmp_path):
    (wheel,) = dist.glob("gpuquota-*-py3-none-any.whl")
    programs = pip_install(env, wheel)
    assert_both_entry_points_work(programs, tmp_path)

    assert_tells(run(programs / "gpuquota", "demo", cwd=tmp_path), [*STORY, "More scenes.*: pools, layout"])


def test_the_demo_plays_its_other_scenes_by_name(tmp_path):
    others = [each for each in SCENES if each not in MAIN_STORY]
    assert_tells(run(sys.executable, "-m", "gpuquota", "demo", *others, cwd=tmp_path), OTHER_SCENES)


def test_an_install_from_git_works_outside_the_checkout(env, tmp_path):
    assert_both_entry_points_work(pip_install(env, f"git+{ROOT.as_uri()}"), tmp_path)


def stages():
    """Each stage of the Dockerfile, as its instructions and their arguments."""
    text = re.sub(r"(?m)^#.*\n", "", (ROOT / "Dockerfile").read_text()).replace("\\\n", " ")
    return [
        [line.split(maxsplit=1) for line in stage.splitlines()[1:] if line]
        for stage in re.split(r"(?m)^FROM", text)[1:]
    ]


def build(stage, folder):
    """Carries out the build stage under a folder, with only the files that .dockerignore lets through."""
    context = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    source = folder / "src"
    for instruction, argument in stage:
        if instruction == "WORKDIR":
            source.mkdir()
        elif instruction == "COPY":
            *names, target = argument.split()
            assert set(names) <= context
            for each in (ROOT / name for name in names):
                if each.is_dir():
                    shutil.copytree(each, source / target, ignore=shutil.ignore_patterns("__pycache__"))
                else:
                    shutil.copy(each, source / target)
        else:
            assert instruction == "RUN"
            path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
            run(
                "sh",
                "-c",
                argument.replace(PREFIX, f"{folder}{PREFIX}"),
                cwd=source,
                PATH=path,
                PIP_COMPILE="0",
            )
    shutil.rmtree(source)


def files_in(folder):
    return {each: each.lstat().st_mtime_ns for each in folder.rglob("*")}


def test_the_dockerfile_passes_hadolint(tmp_path):
    run(
        Path(sys.executable).with_name("hadolint"),
        "--failure-threshold=style",
        ROOT / "Dockerfile",
        cwd=tmp_path,
    )


def test_the_dockerfiles_steps_give_an_operator_that_enforces_and_writes_no_file(world, tmp_path):
    first, last = stages()
    build(first, tmp_path)
    image = dict(last)
    pod = deployment(SYSTEM_NAMESPACE)["spec"]["template"]["spec"]
    assert image["COPY"] == f"--from=build {PREFIX} {PREFIX}"
    # The kubelet accepts runAsNonRoot without runAsUser only if the image's user is a number.
    assert image["USER"] == f"{USER}:{USER}"
    assert json.loads(image["CMD"]) == pod["containers"][0]["args"]

    (entry_point,) = json.loads(image["ENTRYPOINT"])
    programs = Path(f"{tmp_path}{entry_point}").parent
    assert not [each for name in ("rattler", "cryptography") for each in programs.parent.rglob(name)]
    assert_both_entry_points_work(programs, tmp_path)
    demo = subprocess.run([programs / "gpuquota", "demo"], capture_output=True, text=True, timeout=120)
    assert (demo.returncode, "pip install" in demo.stderr) == (2, True)

    env = dict(each.split("=") for each in image["ENV"].split()) | {
        "HOME": tmp_path / "home",
        "TMPDIR": tmp_path,
    }
    operator = Operator(world.cluster)
    flags = [f"--listen={operator.address}", f"--kubeconfig={operator.kubeconfig}"]
    # The last --listen counts, so it stays on loopback.
    operator.command = [
        "env",
        "-i",
        f"--chdir={tmp_path}",
        *(f"{name}={value}" for name, value in env.items()),
        f"{tmp_path}{entry_point}",
        *json.loads(image["CMD"]),
        *flags,
    ]
    before = files_in(tmp_path)
    world.operators.append(operator)
    operator.start()
    operator.wait_ready()
    team = world.namespace()
    world.api.apply(objects.whole_node("whole"))
    world.enforce("research", team, gpus=1)
    assert "exceeded" in world.api.try_create(objects.pod(team, {objects.GPU: 2})).message
    assert operator.stop() == 0
    assert files_in(tmp_path) == before
