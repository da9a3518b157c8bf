"""Which programs a sandbox runs, given a folder of the user's own."""

from pathlib import Path

import pytest

from gpuquota.sandbox import devices
from gpuquota.sandbox import programs as module
from gpuquota.sandbox.binaries import NEWEST, SandboxError
from gpuquota.sandbox.programs import FOLDER_VARIABLE, default_version, programs
from tests.support.cli import gpuquota

SERVERS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
ENVTEST = ("kube-apiserver", "etcd", "kubectl")


@pytest.fixture
def put(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    monkeypatch.setattr(module, "kubernetes_binaries", lambda version: Path(f"conda-{version}"))

    def put(names, says, mode=0o755):
        for name in names:
            (tmp_path / name).write_text(f"#!/bin/sh\necho '{says}'\n")
            (tmp_path / name).chmod(mode)

    return put


def sources(version):
    found = programs(version).items()
    return {name: "own" if path.is_absolute() else path.parent.name for name, path in found}


def test_without_a_folder_everything_is_conda_forges(put, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, "")
    assert set(sources(default_version()).values()) == {f"conda-{NEWEST}"}


def test_a_folder_of_servers_sets_the_version_and_borrows_etcd_and_kubectl(put):
    put(SERVERS, "Kubernetes v1.36.2-eks-1+abc")

    assert default_version() == "1.36"
    assert sources("1.36") == dict.fromkeys(SERVERS, "own") | dict.fromkeys(ENVTEST[1:], f"conda-{NEWEST}")
    assert set(sources("1.30").values()) == {"conda-1.30"}


def test_envtests_folder_borrows_the_controllers_of_its_own_version(put):
    put(ENVTEST, "Kubernetes v1.33.0")
    assert sources("1.33") == dict.fromkeys(ENVTEST, "own") | dict.fromkeys(SERVERS[1:], "conda-1.33")


@pytest.mark.parametrize(
    ("contents", "error"),
    [
        ([], "there is no .*/kube-apiserver"),
        ([(ENVTEST, "Kubernetes v1.36.0")], "has no kube-controller-manager or kube-scheduler"),
        ([(SERVERS, "Kubernetes v1.9.1")], "is Kubernetes 1.9, and gpuquota needs 1.30"),
        ([(SERVERS, "Kubernetes v0.0.0-master")], "printed 'Kubernetes v0.0.0-master'"),
        ([(SERVERS, "Kubernetes v1.36.0", 0o644)], "cannot run .*Permission denied"),
        (
            [(SERVERS, "Kubernetes v1.36.0"), (["kube-scheduler"], "Kubernetes v1.35.1")],
            "kube-scheduler is Kubernetes 1.35, but kube-apiserver is 1.36",
        ),
    ],
)
def test_a_folder_that_cannot_be_run_is_refused_with_the_reason(put, contents, error):
    for each in contents:
        put(*each)
    with pytest.raises(SandboxError, match=f"{FOLDER_VARIABLE}: .*{error}"):
        programs(default_version())


def test_the_demo_does_not_fall_back_from_a_bad_folder(put):
    done = gpuquota("demo")
    assert done.returncode and FOLDER_VARIABLE in done.stderr and "Traceback" not in done.stderr


def test_a_pool_stays_complete_when_its_counters_move_to_their_own_slice():
    parts, counters = devices.partitionable_a100()
    shaped = devices.with_counters_apart(
        [
            devices.resource_slice("a", devices.whole_gpus(1), name="plain", slices=2),
            devices.resource_slice("a", parts, counters, slices=2),
            devices.resource_slice("b", devices.whole_gpus(1)),
        ]
    )
    held = [each["spec"].keys() & {"devices", "sharedCounters"} for each in shaped]
    assert held == [{"devices"}, {"sharedCounters"}, {"devices"}, {"devices"}]
    assert [each["spec"]["pool"]["resourceSliceCount"] for each in shaped] == [3, 3, 3, 1]
