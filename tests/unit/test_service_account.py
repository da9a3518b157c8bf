"""Logging in from a pod. tests/e2e/test_image.py does it against a real API server."""

import asyncio

import pytest

from gpuquota.cluster.login import credentials
from gpuquota.model.errors import GpuquotaError


@pytest.fixture
def mounted(tmp_path, monkeypatch):
    for name, text in {"token": "first\n", "ca.crt": "a certificate", "namespace": "ops"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    return tmp_path


def log_in():
    return asyncio.run(credentials.load_credentials(None, None))


@pytest.mark.parametrize(
    ("host", "server"), [("127.0.0.1", "https://127.0.0.1:6443"), ("::1", "https://[::1]:6443")]
)
def test_a_pod_logs_in_with_what_the_kubelet_gave_it(mounted, monkeypatch, host, server):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
    login = log_in()
    assert (login.server, login.headers) == (server, [("Authorization", "Bearer first")])
    assert (login.ca_file, login.verify, login.pod_namespace) == (str(mounted / "ca.crt"), True, "ops")


def test_a_rotated_token_is_picked_up(mounted):
    log_in()
    (mounted / "token").write_text("second")
    assert log_in().authorization == "Bearer second"


@pytest.mark.parametrize("name", ["token", "ca.crt"])
def test_a_file_that_is_not_mounted_is_named(mounted, name):
    (mounted / name).unlink()
    with pytest.raises(GpuquotaError, match=f"service account: cannot read .*/{name}: .*Mount its token"):
        log_in()
