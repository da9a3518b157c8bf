import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gpuquota.sandbox.processes import free_port
from tests.support.cli import gpuquota


def unanswered(**cluster):
    return json.dumps(
        {
            "current-context": "a",
            "clusters": [{"name": "a", "cluster": {"server": f"https://127.0.0.1:{free_port()}", **cluster}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "users": [{"name": "a", "user": {"token": "a"}}],
        }
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "there is no kubeconfig at"),
        (lambda: "", "it lacks a cluster, a user or a context"),
        (lambda: "clusters: [", "line 1"),
        (unanswered, "connection refused"),
        (lambda: unanswered(server="https://127.0.0.1:port"), "cannot use the kubeconfig"),
        (
            lambda: unanswered(**{"proxy-url": "socks5://127.0.0.1:1"}),
            "proxy-url is not the address of an HTTP proxy",
        ),
        (lambda: unanswered(**{"proxy-url": f"127.0.0.1:{free_port()}"}), "the proxy at 127.0.0.1"),
    ],
)
def test_a_cluster_that_cannot_be_reached_is_one_line_and_exit_code_2(tmp_path, text, cause):
    if text:
        (tmp_path / "config").write_text(text())
    done = gpuquota("--kubeconfig", tmp_path / "config", "status")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert cause in done.stderr


def test_a_netrc_file_has_no_bearing_on_the_cluster(tmp_path):
    (tmp_path / "config").write_text(unanswered())
    (tmp_path / "netrc").write_text("default login a password b\n")
    done = gpuquota("--kubeconfig", tmp_path / "config", "status", env={"NETRC": str(tmp_path / "netrc")})
    assert (done.returncode, "connection refused" in done.stderr) == (2, True)


def test_the_environments_proxy_gets_its_password_and_the_error_does_not(tmp_path):
    asked = []

    class Refuser(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.append((self.path, self.headers["Proxy-Authorization"], self.headers["Authorization"]))
            self.send_error(407)

    (tmp_path / "config").write_text(unanswered(server="https://cluster.invalid:6443"))
    with HTTPServer(("127.0.0.1", 0), Refuser) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        env = {"HTTPS_PROXY": f"http://me:s3cret@127.0.0.1:{proxy.server_port}", "NO_PROXY": "other.invalid"}
        done = gpuquota("--kubeconfig", tmp_path / "config", "status", env=env)
        proxy.shutdown()
    assert set(asked) == {("cluster.invalid:6443", "Basic bWU6czNjcmV0", None)}
    assert (done.returncode, "the proxy answered 407" in done.stderr, "s3cret" in done.stderr) == (
        2,
        True,
        False,
    )
