"""The operator with a Prometheus, and the command with a cluster."""

import json
import re
import signal
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from gpuquota.model.meta import format_time
from gpuquota.sandbox import devices as dra
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.exporter import SimulatedDevice as Device
from gpuquota.sandbox.exporter import exporter, samples_of
from gpuquota.sandbox.narrator import Stage
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.prometheus import prometheus, scrape_job
from gpuquota.sandbox.scenes import idle
from gpuquota.usage import dcgm
from tests.support.telemetry import dump, flagged, report, save, scrapes

MONITORING = Path(__file__).parents[2] / "config/monitoring"
QUICK = ("--usage-interval=1s", "--window=4s", "--prometheus-timeout=3s")


def run_pod(world, namespace, name):
    """Returns the name of the pod, which a Deployment makes."""
    world.api.apply(objects.deployment(namespace, name, {objects.GPU: 1}, 1, nodeName="gpu"))
    (pod,) = wait_for(
        "the pod", lambda: [each for each in world.pods(namespace) if name in each["metadata"]["name"]]
    )
    pod |= {"apiVersion": "v1", "kind": "Pod"}
    status = {"phase": "Running", "startTime": format_time(time.time() - 600)}
    world.api.patch(f"{path_of(pod)}/status", {"status": status})
    return pod["metadata"]["name"]


def usage_metrics(operator):
    families = text_string_to_metric_families(operator.fetch("/metrics")[1])
    names = re.compile("utilisation|idle|usage_up")
    return {
        each.name: each.value for family in families if names.search(family.name) for each in family.samples
    }


def test_status_report_and_metrics_follow_telemetry_and_turn_unknown_without_it(world):
    team = world.namespace()
    world.api.apply(objects.whole_node("gpu"))
    cards = []
    with (
        exporter(lambda moment: samples_of(cards, moment)) as address,
        prometheus(scrape_job("dcgm", address)) as server,
    ):
        operator = world.start_operator(f"--prometheus-url={server.url}", *QUICK)
        world.enforce("research", team, gpus=2)
        for card, (name, load) in enumerate([("idle", 0.0), ("busy", 0.82)]):
            cards.append(Device("gpu", card, load, f"{team}/{run_pod(world, team, name)}"))

        def wait_usage(**expected):
            wait_for(f"usage to be {expected}", lambda: world.status("research").get("usage") == expected)

        def idle_findings():
            return [
                each["fix"].split()[4]
                for each in world.report().get("findings", [])
                if each["code"] == "IdleAllocation"
            ]

        measured = {"state": "Measured", "utilisationPercent": 40, "idleGPUs": "1", "window": "4s"}
        wait_usage(**measured)
        wait_for("the finding", lambda: idle_findings() == ["Deployment/idle"])
        assert usage_metrics(operator)["gpuquota_namespace_idle_gpus"] == 1

        cards[1].activity = 0.92  # 46% would round to 50
        wait_for(
            "the metric", lambda: usage_metrics(operator).get("gpuquota_policy_utilisation_ratio", 0) > 0.455
        )
        assert world.status("research")["usage"] == measured

        cards.clear()
        wait_usage(state="NoData")
        assert not usage_metrics(operator).get("gpuquota_policy_utilisation_ratio")
        server.send(signal.SIGSTOP)
        wait_usage(state="Unknown")
        assert usage_metrics(operator) == {"gpuquota_usage_up": 0}
        wait_for("the finding to go", lambda: not idle_findings())
    assert len(world.pods(team)) == 2


def test_a_prometheus_that_never_answers_delays_neither_enforcement_nor_shutdown(world):
    team = world.namespace()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://user:hunter2@127.0.0.1:{silent.getsockname()[1]}"
        operator = world.start_operator(f"--prometheus-url={url}", "--prometheus-timeout=1h")
        silent.settimeout(60)
        with silent.accept()[0] as query:
            world.enforce("research", team, gpus=1)
            assert "usage" not in world.status("research")
            assert operator.stop(grace=30) == 0
            query.settimeout(60)
            while query.recv(65536):  # until the process that asked has gone too
                pass
    assert "hunter2" not in operator.log.read_text()


@pytest.mark.loopback
def test_every_dashboard_query_gives_data_from_the_real_operator(world):
    team = world.namespace()
    world.api.apply(objects.whole_node("gpu"), objects.quota(team, "dead", {"limits.nvidia.com/gpu": 1}))
    operator = world.start_operator()
    world.enforce("team", team, sharedGPUs=2, gpuHours={"limit": 100, "period": "Once"})
    world.api.apply(objects.policy("trial", world.namespace(), gpus=1, enforcement="Warn"))
    world.enforce("capped", world.namespace(), gpus=2, models=[{"name": "a100", "gpus": 1}])
    world.api.apply(objects.deployment(team, "refused", {objects.GPU: 3}, 1))
    cards = [Device("gpu", 0, 0.0, f"{team}/{run_pod(world, team, 'idle')}")]
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    queries = [each["expr"] for panel in dashboard["panels"] for each in panel.get("targets", ())]
    queries += re.findall(r"label_values\((\w+),", json.dumps(dashboard["templating"]))
    assert len(queries) > 15
    with (
        exporter(lambda moment: samples_of(cards, moment)) as address,
        prometheus(
            scrape_job("dcgm", address),
            scrape_job("gpuquota", operator.address),
            rules=[MONITORING / "rules.yaml"],
        ) as server,
    ):
        for query in (*queries, "gpuquota_refused_pods"):
            filled = re.sub(r"\$(policy|namespace)", ".*", query.replace("$__rate_interval", "1m"))
            wait_for(query, lambda filled=filled: server.query(filled))
        # Shown by the first test here, and by test_reclaim_rules.py.
        elsewhere = {"gpuquota_usage_up", "gpuquota_reclaims_awaiting_approval"}
        names = set(server.api("label/__name__/values")) | elsewhere
        assert (
            set(re.findall(r"gpuquota[_:][\w:]+", (MONITORING / "rules.yaml").read_text() + str(queries)))
            <= names
        )


def test_the_printed_taint_rule_is_one_that_the_cluster_accepts(world, tmp_path):
    pool = dra.resource_slice("gpu", dra.whole_gpus(1, "simulated-gpu"))
    scrape = save(tmp_path / "x.prom", [Device("gpu", 0, 0.5, metrics={dcgm.XID.name: 79})], scrapes(0))
    finding = flagged(report("-f", scrape, "-f", dump(tmp_path / "pool.json", pool)), "DeviceUnhealthy")[
        "gpu"
    ]
    world.cluster.kubectl("apply", "--dry-run=server", "-f", "-", stdin=finding["fix"].partition("\n")[2])


def test_the_kustomization_holds_the_rules_the_monitor_and_the_dashboard(world):
    built = {
        each["kind"]: each for each in yaml.safe_load_all(world.cluster.kubectl("kustomize", MONITORING))
    }
    assert built["PrometheusRule"]["spec"] == yaml.safe_load((MONITORING / "rules.yaml").read_text())
    assert json.loads(built["ConfigMap"]["data"]["gpuquota.json"])["panels"]
    installed = yaml.safe_load_all(world.cluster.kubectl("kustomize", MONITORING.parent / "default"))
    service, monitor = next(each for each in installed if each["kind"] == "Service"), built["ServiceMonitor"]
    (endpoint,) = monitor["spec"]["endpoints"]
    assert monitor["metadata"]["namespace"] == service["metadata"]["namespace"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert endpoint["honorLabels"] and endpoint["port"] in [port["name"] for port in service["spec"]["ports"]]


def test_the_demo_shows_a_full_budget_that_is_idle(world, capsys):
    world.start_operator()
    world.namespaces.append(idle.NAME)
    with ExitStack() as props:
        idle.play(Stage(world.cluster, props))
    shown = capsys.readouterr().out
    assert re.search(r"notebooks +8 +8 +0\.0% +0% +32 +80\.00 +100%", shown), shown
    assert shown.count("IdleAllocation") == 2 and "Deployment/jupyter" in shown and "(simulated)" in shown
    assert len(shown.splitlines()) < 25
