"""The real kubectl and gpuquota are given the same kubeconfigs, and must ask the same server as the same user."""

import asyncio
import base64
import json
import os
import pty
import ssl
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest
import yaml

from gpuquota.cluster.client import Client
from gpuquota.cluster.login.kube_context import context_namespace
from gpuquota.model.errors import GpuquotaError
from gpuquota.sandbox.binaries import NEWEST, kubernetes_binaries
from gpuquota.sandbox.certificates import write_loopback_certificate

V1 = "client.authentication.k8s.io/v1"
FAILS = "fails"


def jwt(subject, lifetime):
    claims = json.dumps({"sub": subject, "exp": int(time.time() + lifetime)}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.signature"


class Handler(BaseHTTPRequestHandler):
    """An API server that says who asked, and an OpenID provider whose refresh tokens work once."""

    def do_GET(self):
        if self.path.endswith("openid-configuration"):
            return self.answer(200, {"token_endpoint": f"{self.server.url}/token"})
        names = ("authorization", "impersonate")
        headers = sorted(
            [name.lower(), value] for name, value in self.headers.items() if name.lower().startswith(names)
        )
        certificate = bool(self.server.url.startswith("https") and self.connection.getpeercert())
        seen = {"path": self.path.partition("?")[0], "headers": headers, "certificate": certificate}
        return self.answer(401 if "revoked" in self.headers.get("Authorization", "") else 200, seen)

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        if form.get("client_id") != ["cli"] or form["refresh_token"] != [f"refresh-{self.server.refreshes}"]:
            return self.answer(400, {"error": "invalid_grant"})
        self.server.refreshes += 1
        tokens = {"id_token": jwt("new", 600), "refresh_token": f"refresh-{self.server.refreshes}"}
        return self.answer(200, tokens | {"access_token": "a", "token_type": "Bearer"})

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(json.dumps(body))))
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url, server.refreshes = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}", 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Home:
    """Kubeconfigs in a folder that is not the working one."""

    def __init__(self, folder, server, monkeypatch):
        self.folder, self.server, self.monkeypatch = folder, server, monkeypatch

    def write(self, name="config", user=None, cluster=None, entry="a", namespace=None, **top):
        usual = {"server": f"{self.server.url}/{name}", "certificate-authority": "ca.pem"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": entry,
            "clusters": [{"name": entry, "cluster": usual | (cluster or {})}],
            "users": [{"name": entry, "user": {"token": name} if user is None else user}],
            "contexts": [
                {"name": entry, "context": {"cluster": entry, "user": entry, "namespace": namespace}}
            ],
        }
        (self.folder / name).write_text(yaml.safe_dump(config | top))
        self.use(name)
        return self.folder / name

    def use(self, *names):
        self.monkeypatch.setenv("KUBECONFIG", ":".join(name and str(self.folder / name) for name in names))

    def plugin(self, script, **more):
        (self.folder / "plugin").write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / "plugin").chmod(0o700)
        return {"exec": {"apiVersion": V1, "command": "./plugin", "interactiveMode": "IfAvailable", **more}}

    def oidc(self, lifetime, **more):
        config = {"idp-issuer-url": self.server.url, "client-id": "cli", "refresh-token": "refresh-0"}
        config |= {"idp-certificate-authority": str(self.folder / "ca.pem"), "id-token": jwt("old", lifetime)}
        return {"auth-provider": {"name": "oidc", "config": config | more}}

    def data(self, name):
        return base64.b64encode((self.folder / name).read_bytes()).decode()


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / "kube"
    folder.mkdir()
    write_loopback_certificate(folder / "ca.pem", folder / "key.pem")
    write_loopback_certificate(folder / "other.pem", folder / "other-key.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "ca.pem", folder / "key.pem")
    tls.load_verify_locations(folder / "ca.pem")
    tls.verify_mode = ssl.CERT_OPTIONAL
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with serving(tls) as server:
        yield Home(folder, server, monkeypatch)


def by_kubectl(context=None):
    command = [
        kubernetes_binaries(NEWEST) / "kubectl",
        "--cache-dir=cache",
        "get",
        "--raw",
        "/whoami",
        f"--context={context or ''}",
    ]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return FAILS if done.returncode else json.loads(done.stdout)


def ask(times=1, context=None):
    async def run():
        async with Client(None, context) as client:
            return [await client.get("/whoami") for _ in range(times)]

    return asyncio.run(run())


def by_gpuquota(context=None):
    try:
        return ask(1, context)[0]
    except GpuquotaError:
        return FAILS


def agreed(context=None):
    ours, theirs = by_gpuquota(context), by_kubectl(context)
    if FAILS not in (ours, theirs):
        theirs["path"] = ours["path"]  # `get --raw` alone leaves out the server's own path
    assert ours == theirs
    return ours


def bearer(token):
    return [["authorization", f"Bearer {token}"]]


def prints(status, version=V1):
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    return f"cat <<END\n{answer}\nEND"


def test_the_first_file_chooses_the_context_and_wins_each_name_whole(home):
    home.write("staging", entry="staging", namespace="ml")
    home.write("prod", entry="prod")
    home.write("twin", {"token": "twin", "as": "admin"}, entry="staging")
    home.write("unset", entry="other", **{"current-context": ""})
    (home.folder / "empty").touch()
    for files, context, winner in [
        (["staging", "prod"], None, "staging"),
        (["prod", "staging"], None, "prod"),
        (["staging", "prod"], "prod", "prod"),
        (["missing", "", "empty", "unset", "staging", "twin", "staging"], None, "staging"),
    ]:
        home.use(*files)
        seen = agreed(context)
        assert (seen["path"], seen["headers"]) == (f"/{winner}/whoami", bearer(winner))
        assert asyncio.run(context_namespace(None, context)) == ("ml" if winner == "staging" else "default")


def test_a_relative_path_starts_at_the_file_that_holds_it(home):
    home.write("clusters", users=None)
    (home.folder / "users").mkdir()
    (home.folder / "users/token").write_text("from-file\n")
    home.write("users/config", {"tokenFile": "token", "token": "stale"}, clusters=None, contexts=None)
    home.use("clusters", "users/config")
    assert agreed()["headers"] == bearer("from-file")


def test_a_file_reads_the_same_however_it_was_saved(home):
    path = home.write()
    text = path.read_text()
    for saved in (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        json.dumps(yaml.safe_load(text), indent="\t").encode(),
        f"---\n# mine\n{text}---\n".encode(),
    ):
        path.write_bytes(saved)
        assert agreed()["headers"] == bearer("config")


def test_impersonation_is_sent_whole(home):
    extra = {"example.com/team": ["a", "b"]}
    home.write(
        user={"token": "t", "as": "jo", "as-uid": "7", "as-groups": ["dev", "ops"], "as-user-extra": extra}
    )
    assert len(agreed()["headers"]) == 7


def test_no_secret_leaves_the_machine_over_plain_http(home):
    with serving() as plain:
        home.write(
            user={"token": "t", "as": "jo"},
            cluster={"server": "http://cluster.invalid", "proxy-url": plain.url},
        )
        assert agreed()["headers"] == [["impersonate-user", "jo"]]


def test_a_client_certificate_comes_from_a_file_from_data_or_from_a_plugin(home):
    pair = {
        "clientCertificateData": (home.folder / "ca.pem").read_text(),
        "clientKeyData": (home.folder / "key.pem").read_text(),
    }
    for user in (
        {"client-certificate": "ca.pem", "client-key": "key.pem", **home.plugin("exit 1")},
        {"client-certificate-data": home.data("ca.pem"), "client-key-data": home.data("key.pem")},
        None,
    ):
        home.write(user=user or home.plugin(prints(pair)))
        assert agreed()["certificate"]


@pytest.mark.parametrize(
    ("cluster", "works"),
    [
        ({"certificate-authority": None}, False),
        ({"certificate-authority": "other.pem"}, False),
        ({"certificate-authority": "missing.pem"}, False),
        ({"certificate-authority": None, "insecure-skip-tls-verify": "false"}, False),
        ({"certificate-authority": None, "insecure-skip-tls-verify": True}, True),
        ({"insecure-skip-tls-verify": True}, False),
        ({"tls-server-name": "localhost"}, True),
        ({"tls-server-name": "other.invalid"}, False),
    ],
)
def test_the_server_is_verified_unless_the_kubeconfig_says_not_to(home, cluster, works):
    home.write(cluster=cluster)
    assert (agreed() != FAILS) == works


@pytest.mark.parametrize(
    "user",
    [
        {"token": "t", "username": "u", "password": "p"},
        {"token": "t", "as-groups": ["x"]},
        {"token": "two\nlines"},
        {"tokenFile": "missing"},
        {"client-certificate": "ca.pem"},
        {"client-certificate-data": "not base64!", "client-key": "key.pem"},
        {"auth-provider": {"name": "gcp"}},
    ],
)
def test_a_user_that_kubectl_refuses_is_refused(home, user):
    home.write(user=user)
    assert agreed() == FAILS


def test_a_plugin_gets_its_arguments_its_environment_and_the_cluster(home):
    script = 'echo "$KUBERNETES_EXEC_INFO" >> told\n' + prints({"token": "$1-$TEAM"})
    user = home.plugin(script, args=["a b"], env=[{"name": "TEAM", "value": "ml"}], provideClusterInfo=True)
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}
    home.write(user=user, cluster={"extensions": [extension], "tls-server-name": "localhost"})
    assert agreed()["headers"] == bearer("a b-ml")
    ours, theirs = map(json.loads, (home.folder.parent / "told").read_text().strip().splitlines())
    assert ours == theirs


@pytest.mark.parametrize(
    ("script", "more", "said"),
    [
        (prints({"token": "s3cret"}) + "\necho session expired >&2; exit 3", {}, "exit code 3"),
        ("echo s3cret", {}, "did not print an ExecCredential"),
        (prints({}), {}, "neither a token nor a certificate"),
        (prints({"token": "s3cret", "clientKeyData": "k"}), {}, "only one of"),
        (prints({"token": "s3cret"}, f"{V1}beta1"), {}, "apiVersion"),
        (prints({"token": "s3cret"}), {"interactiveMode": "Always"}, "not a terminal"),
        (prints({"token": "s3cret"}), {"interactiveMode": None}, "interactiveMode"),
        (
            "",
            {"command": "no-such-plugin", "installHint": "Ask the\nplatform team."},
            "Ask the platform team.",
        ),
    ],
)
def test_a_plugin_that_fails_stops_the_command_and_says_why(home, capfd, script, more, said):
    home.write(user=home.plugin(script, **more))
    with pytest.raises(GpuquotaError, match=said) as error:
        ask()
    assert "s3cret" not in str(error.value)
    assert ("session expired" in capfd.readouterr().err) == ("session expired" in script)
    assert by_kubectl() == FAILS


def test_a_plugin_can_prompt_on_a_terminal(home):
    home.write(user=home.plugin("echo Password: >&2; read word\n" + prints({"token": "$word"})))
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"typed\n")
    code = "import asyncio, gpuquota.cluster.login.credentials as c\n"
    code += "print(asyncio.run(c.load_credentials(None, None)).headers)"
    done = subprocess.run([sys.executable, "-c", code], stdin=terminal, capture_output=True, text=True)
    os.close(keyboard)
    os.close(terminal)
    assert "Bearer typed" in done.stdout and done.stderr == "Password:\n"


@pytest.mark.parametrize(
    ("first", "tokens"),
    [
        ({"token": "first"}, ["first"] * 3),
        ({"token": "first", "expirationTimestamp": "2999-01-01T00:00:00Z"}, ["first"] * 3),
        ({"token": "first", "expirationTimestamp": "2001-01-01T00:00:00Z"}, ["second"] * 3),
        ({"token": "revoked"}, ["second"] * 3),
    ],
)
def test_a_plugin_runs_again_only_when_its_answer_expires_or_is_rejected(home, first, tokens):
    script = f"if [ -e ran ]; then\n{prints({'token': 'second'})}\nelse touch ran\n{prints(first)}\nfi"
    home.write(user=home.plugin(script))
    assert [each["headers"] for each in ask(2) + ask()] == list(map(bearer, tokens))


def test_an_expired_id_token_is_refreshed_once_and_saved_for_kubectl(home):
    home.write("clusters", users=None)
    path = home.write("users", home.oidc(-60), clusters=None, preferences={"colors": True})
    path.chmod(0o600)
    (home.folder / "link").symlink_to(path)
    home.use("clusters", "link")
    seen, saved = agreed(), yaml.safe_load(path.read_text())
    config = saved["users"][0]["user"]["auth-provider"]["config"]
    assert (seen["headers"], config["refresh-token"]) == (bearer(config["id-token"]), "refresh-1")
    assert (home.server.refreshes, path.stat().st_mode & 0o777) == (1, 0o600)
    assert saved["preferences"] == {"colors": True} and (home.folder / "link").is_symlink()


@pytest.mark.parametrize(
    ("lifetime", "more", "works"),
    [
        (600, {}, True),
        (-60, {"idp-certificate-authority": ""}, False),
        (-60, {"refresh-token": "spent"}, False),
        (-60, {"refresh-token": ""}, False),
        (600, {"id-token": "opaque"}, False),
    ],
)
def test_the_kubeconfig_is_left_alone_unless_a_refresh_works(home, lifetime, more, works):
    path = home.write(user=home.oidc(lifetime, **more))
    before = path.read_text()
    assert (agreed() != FAILS, home.server.refreshes, path.read_text()) == (works, 0, before)
