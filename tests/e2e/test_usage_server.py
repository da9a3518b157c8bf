"""What `gpuquota usage` does with a server that is guarded, limited, partial or broken."""

import json
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest

from gpuquota.sandbox.certificates import write_loopback_certificate
from gpuquota.sandbox.exporter import SimulatedDevice as Device
from gpuquota.sandbox.processes import free_port
from gpuquota.sandbox.prometheus import prometheus
from gpuquota.usage.prometheus import LARGEST_ANSWER
from tests.support.cli import gpuquota
from tests.support.telemetry import flagged, reader, report, scrapes, usage

SECRET = "s3cret-t0ken"


def fleet(node, size):
    return [Device(node, card, 0.0, f"ml/{node}-{card}", memory_used=100) for card in range(size)]


@pytest.fixture(scope="module")
def server():
    with prometheus() as running:
        running.backfill(reader(fleet("one", 1) + fleet("many", 30)), scrapes(every=120))
        yield running


@contextmanager
def front(server, change=lambda request, status, text: (status, text)):
    """A proxy before the real server, as Thanos, Mimir and OpenShift are. Yields its URL and what it was asked."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.query = parse_qs(body.decode())["query"][0]
            requests.append(self)
            status, text = change(self, *server.request("/api/v1/query", body))
            self.send_response(status)
            self.send_header("Location", server.url + "/api/v1/query")
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.handle_error = lambda *_: None
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}", requests
        finally:
            proxy.shutdown()


def test_with_no_cluster_it_goes_by_telemetry_alone_and_says_so(server):
    done = gpuquota("usage", "--prometheus-url", server.url)
    assert done.returncode == 0
    assert "IdleAllocation" in done.stdout and "21 more findings" in done.stdout
    assert "telemetry alone" in done.stderr
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_the_number_of_queries_does_not_grow_with_the_fleet(server):
    counts = []
    for node, size in (("one", 1), ("many", 30)):
        with front(server) as (url, requests):
            assert (
                len(report("--prometheus-url", url, "--prometheus-filter", f"Hostname={node}")["gpus"])
                == size
            )
        counts.append(len(requests))
    assert counts[0] == counts[1]


def test_the_token_headers_path_and_parameters_reach_the_server(server, tmp_path):
    (tmp_path / "token").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    with front(server) as (url, requests):
        flags = ["--prometheus-token-file", tmp_path / "token", "--prometheus-header", "X-Scope-OrgID: a|b"]
        report("--prometheus-url", f"{url}/prometheus/?namespace=ml", *flags)
    sent = {(each.path, each.headers["Authorization"], each.headers["X-Scope-OrgID"]) for each in requests}
    assert sent == {("/prometheus/api/v1/query?namespace=ml", f"Bearer {SECRET}", "a|b")}


def test_a_netrc_login_is_used_only_where_no_other_is_given(server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login a password b\n")
    (tmp_path / "token").write_text(SECRET)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for flags, sent in (
        ([], "Basic YTpi"),
        (["--prometheus-token-file", tmp_path / "token"], f"Bearer {SECRET}"),
    ):
        with front(server) as (url, requests):
            report("--prometheus-url", url, *flags)
        assert {each.headers["Authorization"] for each in requests} == {sent}


def test_a_server_is_reached_through_the_environments_proxy(server, monkeypatch):
    with front(server) as (url, requests):
        monkeypatch.setenv("HTTP_PROXY", url)
        monkeypatch.setenv("NO_PROXY", "other.invalid")
        assert report("--prometheus-url", "http://prometheus.invalid")["gpus"]
    assert {each.path for each in requests} == {"http://prometheus.invalid/api/v1/query"}


def test_a_certificate_is_checked_against_the_ca_given(tmp_path):
    certificate, key, config = tmp_path / "ca.pem", tmp_path / "key.pem", tmp_path / "web.json"
    write_loopback_certificate(certificate, key)
    config.write_text(
        json.dumps({"tls_server_config": {"cert_file": str(certificate), "key_file": str(key)}})
    )
    with prometheus() as secure:
        secure.stop()
        secure.command.append(f"--web.config.file={config}")
        secure.start()
        flags = ["--prometheus-url", secure.url.replace("http:", "https:")]
        secure.wait_until("TLS", lambda: usage(*flags, "--prometheus-ca-file", certificate).exit_code == 0)
        refused = usage(*flags)
    assert refused.exit_code == 2 and "--prometheus-ca-file" in refused.stderr


@pytest.mark.parametrize(
    ("mark", "said"),
    [({"warnings": ["store b is down"]}, "store b is down"), ({"isPartial": True}, "partial")],
)
def test_a_partial_answer_is_reported_and_calls_no_pod_idle(server, mark, said):
    def warned(_request, status, text):
        return status, json.dumps(json.loads(text) | mark)

    with front(server, warned) as (url, _):
        data = report("--prometheus-url", url)
    assert data["partial"] and len(data["gpus"]) == 31 and not data["findings"]
    assert any(said in note for note in data["notes"])


def test_a_server_that_refuses_a_pattern_for_names_gives_the_same_report(server):
    def like_google(request, *answer):
        refused = re.search("__name__[=!]~", request.query)
        return (400, '{"status":"error","error":"=~ is an unsupported matchtype"}') if refused else answer

    with front(server, like_google) as (url, requests):
        data = report("--prometheus-url", url)
        assert len(requests) <= 30
        assert not report("--prometheus-url", url, "--prometheus-filter", "Hostname=none")["gpus"]
    assert len(flagged(data, "IdleAllocation")) == 31 and not data["partial"]


@pytest.mark.parametrize("fault", ["slow", "cut short", "denied"])
def test_an_optional_query_that_gets_no_answer_makes_only_its_figure_unknown(server, fault):
    release = threading.Event()

    def faulty(request, status, text):
        if "GPU_TEMP" not in request.query:
            return status, text
        if fault == "slow":
            release.wait(60)
        return (403 if fault == "denied" else status), text[:20]

    with front(server, faulty) as (url, requests):
        data = report("--prometheus-url", url, "--prometheus-timeout=3s", "--prometheus-filter=Hostname=one")
        release.set()
    assert flagged(data, "IdleAllocation") and data["pods"][0]["memoryPeakMiB"] == 100
    assert sum("is unknown" in note for note in data["notes"]) == 1 and "MEMORY_TEMP" in requests[-1].query


@pytest.mark.parametrize("junk", ["NaN", "+Inf", "n/a", None])
@pytest.mark.parametrize("asked", ["", "FB_FREE", "sum_over_time", "count_values", "kube_"])
def test_a_value_that_is_no_number_is_unknown(server, junk, asked):
    def spoilt(request, status, text):
        answer = json.loads(text)
        if asked in request.query:
            rows = answer["data"]["result"] or [{"metric": {"UUID": "GPU-x"}}]
            answer["data"]["result"] = [
                {"metric": row["metric"] | {"xid": str(junk)}, "value": [0, junk]} for row in rows
            ]
        return status, json.dumps(answer)

    with front(server, spoilt) as (url, _):
        data = report(
            "--prometheus-url", url, "--prometheus-filter=Hostname=one", "--compare=1h", "--step=10m"
        )
    json.dumps(data, allow_nan=False)
    assert not flagged(data, "DeviceUnhealthy") and data["comparison"]["after"]["finishedJobs"] is None
    assert (data["cluster"]["memoryMiB"] is None) == (asked in ("", "FB_FREE"))
    assert (data["cluster"]["allocated"]["utilisation"] is None) == (asked in ("", "sum_over_time"))


def test_running_out_of_memory_is_a_sentence_and_exit_code_2(server, monkeypatch):
    monkeypatch.setattr("gpuquota.usage.prometheus.Prometheus.query", lambda *_: bytearray(2**60))
    done = usage("--prometheus-url", server.url)
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "ran out of memory" in done.stderr


def test_a_busy_server_is_asked_again_and_a_failed_detail_does_not_stop_the_rest(server):
    def flaky(request, status, text):
        if len(requests) == 1:
            return 429, "too many outstanding requests"
        return (
            (422, '{"status":"error","error":"too many series"}')
            if "FB_FREE" in request.query
            else (status, text)
        )

    with front(server, flaky) as (url, requests):
        data = report("--prometheus-url", url)
    assert len(flagged(data, "IdleAllocation")) == 31
    assert any("Memory is unknown" in note and "too many series" in note for note in data["notes"])


@pytest.mark.parametrize(
    ("status", "text", "said"),
    [
        (401, "no", "--prometheus-token-file"),
        (200, "<html>Sign in</html>", "not from a query API"),
        (307, "", "redirects"),
        (200, '{"status":"success","data":{"result":[{"metric":{', "not from a query API"),
        (500, f"bad request with {SECRET}", "a query failed (500)"),
        (200, None, "larger than 64 MiB"),
    ],
)
def test_a_bad_answer_is_an_error_that_names_the_fix_and_no_secret(server, status, text, said):
    with front(server, lambda *_: (status, " " * (LARGEST_ANSWER + 1) if text is None else text)) as (url, _):
        done = usage("--prometheus-url", url.replace("//", f"//me:{SECRET}@"))
    assert (done.exit_code, done.stdout) == (2, "")
    assert said in done.stderr and SECRET not in done.stderr


def test_a_slow_or_absent_server_is_an_error_and_not_an_idle_fleet(server):
    release = threading.Event()
    with front(server, lambda _request, *answer: release.wait(60) and answer) as (url, _):
        slow = usage("--prometheus-url", url, "--prometheus-timeout", "1s")
        release.set()
    absent = usage("--prometheus-url", f"http://127.0.0.1:{free_port()}")
    assert (slow.exit_code, absent.exit_code) == (2, 2)
    assert "--prometheus-timeout" in slow.stderr and "cannot connect" in absent.stderr


def test_the_servers_own_limit_is_passed_on_with_what_to_do():
    with prometheus(flags=["--query.max-samples=50"]) as small:
        small.backfill(reader(fleet("a", 4)), range(int(time.time()) - 3600, int(time.time()), 60))
        done = usage("--prometheus-url", small.url)
    assert done.exit_code == 2
    assert "too many samples" in done.stderr and "--window" in done.stderr
