"""`make test-image`: the operator from the built image, started as its pod would start it."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from gpuquota.install.rbac import ACCOUNT
from gpuquota.install.workload import USER, deployment
from gpuquota.model.names import SYSTEM_NAMESPACE
from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU, pod
from gpuquota.sandbox.operator import Operator
from gpuquota.sandbox.processes import wait_for
from tests.support.world import LEASE, LEDGER

pytestmark = pytest.mark.image

BUILDER, IMAGE = os.environ.get("GPUQUOTA_BUILDER"), os.environ.get("GPUQUOTA_IMAGE")
NAME = f"gpuquota-test-{os.getpid()}"


def builder(*args):
    return subprocess.run([BUILDER, *args], check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def container(*flags):
    """The command that runs the image's entry point, as the image's user."""
    if BUILDER == "buildah":
        builder("from", "--pull-never", f"--name={NAME}", IMAGE)
        entry_point = json.loads(builder("inspect", NAME))["OCIv1"]["config"]["Entrypoint"]
        command, remove = ["run", "--isolation=chroot", *flags, NAME, "--", *entry_point], ["rm", NAME]
    else:
        confined = ["--read-only", "--security-opt=no-new-privileges", "--pull=never"]
        command, remove = ["run", f"--name={NAME}", *confined, *flags, IMAGE], ["rm", "--force", NAME]
    try:
        yield [shutil.which(BUILDER), *command]
    finally:
        builder(*remove)


def mounted_account(cluster, secrets):
    """What the kubelet gives a pod: its token, the API server's certificate, and where that server is."""
    folder = secrets / "kubernetes.io" / "serviceaccount"
    folder.mkdir(parents=True)
    (folder / "token").write_text(cluster.token_for(SYSTEM_NAMESPACE, ACCOUNT))
    (folder / "namespace").write_text(SYSTEM_NAMESPACE)
    (folder / "ca.crt").write_text(Path(cluster.api.ca_file).read_text())
    server = urlsplit(cluster.api.server)
    return [
        f"--volume={secrets}:/run/secrets:ro",  # /var/run links to /run
        f"--env=KUBERNETES_SERVICE_HOST={server.hostname}",
        f"--env=KUBERNETES_SERVICE_PORT={server.port}",
    ]


def test_the_image_enforces_a_policy_as_its_own_user_with_only_its_service_account(world, tmp_path):
    (spec,) = deployment(SYSTEM_NAMESPACE)["spec"]["template"]["spec"]["containers"]
    operator, team = Operator(world.cluster), world.namespace()
    # The last --listen counts, so it stays on loopback.
    args = [*spec["args"], f"--listen={operator.address}"]
    account = mounted_account(world.cluster, tmp_path / "secrets")
    with container("--network=host", "--cap-drop=ALL", *account) as command:
        operator.command = [*command, *args]
        world.operators.append(operator)
        operator.start()
        try:
            operator.wait_ready()
            world.api.apply(objects.whole_node("whole"))
            world.enforce("research", team, gpus=1, gpuHours={"limit": 100, "period": "Week"})
            world.admit(pod(team, {GPU: 1}))
            assert "exceeded quota" in world.api.try_create(pod(team, {GPU: 1})).message
            wait_for("the ledger", lambda: world.api.items(LEDGER))
            wait_for("the report", world.report)
            assert operator.fetch("/metrics")[0] == 200
            program = psutil.Process(operator.pid)  # an engine's client passes the signal on
            if BUILDER == "buildah":
                (program,) = (each for each in program.children(recursive=True) if not each.children())
                assert (program.uids().effective, program.gids().effective) == (USER, USER)
            program.terminate()
            wait_for("the operator to stop", lambda: not operator.running)
        finally:
            stopped = operator.stop()
    assert stopped == 0
    assert not world.api.get(LEASE)["spec"].get("holderIdentity")
    assert {json.loads(line)["level"] for line in operator.log.read_text().splitlines()} == {"INFO"}
