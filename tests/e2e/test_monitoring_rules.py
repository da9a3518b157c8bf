"""config/monitoring/'s rules, on a real Prometheus."""

import re
import time
from pathlib import Path

import pytest
import yaml
from pytest import approx

from gpuquota.fleet.cards import CARDS
from gpuquota.sandbox.exporter import SimulatedDevice as Device
from gpuquota.sandbox.exporter import exporter, samples_of
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.prometheus import prometheus, scrape_job
from gpuquota.usage import dcgm
from tests.support.telemetry import dump, lower_cased, renamed, report

ROOT = Path(__file__).parents[2]
RULES = ROOT / "config/monitoring/rules.yaml"
ALERTS = {rule["alert"]: rule for rule in yaml.safe_load(RULES.read_text())["groups"][1]["rules"]}


def mixed_fleet():
    """Every card in the table, and every way in which a series can mislead."""
    models = [
        "A100-SXM4-40GB",
        "A100 80GB PCIe",
        "H100 80GB HBM3",
        "H100 NVL",
        "GH200 480GB",
        "GH200 144G HBM3e",
    ]
    models += [
        "H200",
        "B200",
        "GB200",
        "A30",
        "RTX PRO 6000 Blackwell Server Edition",
        "RTX PRO 5000 Blackwell",
    ]
    models += [card.model for card in CARDS[len(models) :]]
    devices = [
        Device("mig", number, load, f"ml/p{number}-{instance}", profile, instance, f"NVIDIA {model}")
        for number, (card, model) in enumerate(zip(CARDS, models, strict=True))
        for instance, (profile, load) in enumerate(
            [(next(iter(card.profiles)), 0.9), (next(iter(card.profiles)), 0.2)], 1
        )
    ]
    return [
        *devices,
        Device("mig", 0, None, metrics={dcgm.UTIL.name: 0}),
        Device("mig", 100, 0.6, "ml/unnamed", "2g.12gb", 1, ""),
        Device("mig", 101, 0.6, "ml/new", "3g.999gb", 1, "NVIDIA X9"),
        Device("whole", 0, 0.7, "web/whole"),
        Device("whole", 1, None, "web/old", metrics={dcgm.UTIL.name: 35}),
        Device("whole", 2, None, "web/blank", metrics={dcgm.ENGINE.name: 140737488355328}),
        Device("whole", 3, 0.0),
        Device("whole", 6, 0.0, "web/stuck", metrics={dcgm.UTIL.name: 90}),
        Device("percent", 0, None, "web/percent", metrics={dcgm.UTIL.renamed: 45}),
        Device("whole", 4, 0.1, labels={"pod_namespace": "legacy", "pod_name": "x"}),
        *(Device("whole", 5, 0.5, f"slice-{n % 2}/s{n}", labels={"vgpu": str(n)}) for n in range(3)),
    ]


def test_the_recording_rules_and_the_command_agree(tmp_path):
    spelt = [
        Device(node, card, *rest, model="NVIDIA A30", metrics=metrics)
        for node in ("new", "lower", "new-lower")
        for card, (*rest, metrics) in enumerate(
            [(0.8, f"{node}/mig", "2g.12gb", 1, {}), (None, f"{node}/util", {dcgm.UTIL.name: 30})]
        )
    ]

    def scrape(moment):
        yield from samples_of(mixed_fleet(), moment)
        yield from renamed(samples_of(spelt[:2], moment))
        yield from lower_cased(samples_of(spelt[2:4], moment))
        yield from lower_cased(renamed(samples_of(spelt[4:], moment)))

    with (
        exporter(scrape) as address,
        prometheus(
            scrape_job("honoured", address, namespace="gpu", pod="nvidia-dcgm-exporter-a"),
            scrape_job("renamed", address, honor_labels=False, namespace="gpu", pod="metrics-b"),
            rules=[RULES],
        ) as server,
    ):
        steady = "count_over_time(up[1m]) > 6 and min_over_time(up[3s]) == 1"
        wait_for("both scrapes", lambda: len(server.query(steady)) == 2)
        wait_for("the rules", lambda: server.query("gpuquota:namespace_utilisation:ratio"))
        data = report("--prometheus-url", server.url, "--window", "2s", "-f", dump(tmp_path / "none.json"))

        for section, key, field, rule, label in [
            ("gpus", "uuid", "utilisation", "card_utilisation:ratio", "UUID"),
            ("nodes", "node", "utilisation", "node_utilisation:ratio", "node"),
            ("namespaces", "namespace", "utilisation", "namespace_utilisation:ratio", "namespace"),
            ("namespaces", "namespace", "usedGPUs", "namespace_working:gpus", "namespace"),
        ]:
            recorded = {labels[label]: value for labels, value in server.query(f"gpuquota:{rule}")}
            reported = {row[key]: row[field] for row in data[section] if row[field] is not None}
            assert len(reported) > 1 and recorded == approx(reported, abs=1e-5), rule
        ((_, cluster),) = server.query("gpuquota:cluster_utilisation:ratio")
        assert cluster == approx(data["cluster"]["utilisation"], abs=1e-5)
        assert not [
            rule
            for group in server.api("rules")["groups"]
            for rule in group["rules"]
            if rule.get("lastError")
        ]


def operator_metrics(troubled):
    def pick(bad, good):
        return bad if troubled else good

    yield "gpuquota_ready", {}, 1
    yield "gpuquota_leader", {}, pick(0, 1)
    yield "gpuquota_ledger_lag_seconds", {}, pick(900, 2)
    yield "gpuquota_usage_up", {}, pick(0, 1)
    yield "gpuquota_policy_enforced", {"policy": "lost"}, pick(0, 1)
    yield "gpuquota_policy_enforced", {"policy": "solo"}, 1
    yield "gpuquota_policy_enforced", {"policy": "on-trial"}, 0
    yield "gpuquota_policy_warn_only", {"policy": "on-trial"}, 1
    for code in pick(("DeadKey", "UncappedResource", "StaleKey"), ()):
        yield "gpuquota_namespace_findings", {"namespace": code.lower(), "code": code, "severity": "error"}, 1
    for namespace in pick(("over", ""), ()):  # a team's finding is in no namespace
        yield (
            "gpuquota_namespace_findings",
            {"namespace": namespace, "code": "OverBudget", "severity": "warning"},
            1,
        )
    for policy, used in (("spent", pick(2, 0)), ("on-trial", 2)):
        yield "gpuquota_team_budget_gpus", {"policy": policy}, 0
        yield "gpuquota_team_used_gpus", {"policy": policy, "dimension": "compute"}, used
    if troubled:
        yield "gpuquota_reclaims_awaiting_approval", {"policy": "solo", "namespace": "class"}, 1
        yield "gpuquota_refused_pods", {"namespace": "web", "kind": "Deployment", "workload": "serve"}, 2
    # Only `idle` and `member` are both out of budget and known to do no work.
    held = {
        "idle": pick(8, 7),
        "busy": pick(8, 7),
        "unmeasured": pick(8, 7),
        "video": pick(8, 7),
        "roomy": 4,
        "member": 4,
        "closed": 0,
    }
    for namespace, gpus in held.items():
        labels = {"policy": "team" if namespace == "member" else "solo", "namespace": namespace}
        yield "gpuquota_budget_gpus", labels, 8 if gpus else 0
        yield "gpuquota_used_gpus", labels | {"dimension": "compute"}, gpus
    yield "gpuquota_hours_running_out", {"policy": "solo", "namespace": "busy"}, pick(1, 0)
    yield "gpuquota_hours_running_out", {"policy": "solo", "namespace": "roomy"}, 0
    yield "gpuquota_hours_running_out", {"policy": "team", "namespace": ""}, pick(1, 0)
    yield "gpuquota_team_budget_gpus", {"policy": "team"}, 16
    yield "gpuquota_team_used_gpus", {"policy": "team", "dimension": "memory"}, pick(15, 8)
    loads = {
        "idle": [0.01] * 8,
        "busy": [0.9] * 5 + [0] * 3,
        "unmeasured": [0],
        "roomy": [0] * 4,
        "member": [0] * 4,
    }
    cards = [
        Device(name, card, load, f"{name}/pod")
        for name, own in loads.items()
        for card, load in enumerate(own)
    ]
    cards += [Device("video", n, 0.0, "video/pod", metrics={"DCGM_FI_DEV_ENC_UTIL": 70}) for n in range(8)]
    yield from renamed(samples_of(cards, time.time()))


def test_every_alert_fires_for_its_cause_alone_and_clears(tmp_path):
    quick = tmp_path / "rules.yaml"  # the same expressions, in seconds for hours
    quick.write_text(re.sub(r"for: \w+", "for: 1s", RULES.read_text()).replace("[5m]", "[3s]"))
    expected = {
        *((f"GPUQuota{code}", code.lower()) for code in ("DeadKey", "UncappedResource", "StaleKey")),
        *(("GPUBudgetNearlyFull", name) for name in ("idle", "busy", "unmeasured", "video")),
        *(("GPUBudgetFullButIdle", name) for name in ("idle", "member")),
        ("GPUTeamBudgetNearlyFull", "team"),
        ("GPUBudgetExceeded", "over"),
        ("GPUTeamBudgetExceeded", "spent"),
        ("GPUServiceRefused", "web"),
        ("GPUReclaimAwaitsApproval", "class"),
        *(("GPUHoursRunningOut", name) for name in ("busy", "team")),
        ("GPUQuotaEnforcementLost", "lost"),
        ("GPULedgerBehind", None),
        ("GPUQuotaOperatorDown", None),
        ("GPUQuotaUsageUnknown", None),
    }
    assert {name for name, _ in expected} == set(ALERTS)
    troubled = True
    with (
        exporter(lambda _: operator_metrics(troubled)) as address,
        prometheus(scrape_job("all", address), rules=[quick]) as server,
    ):

        def active(*states):
            found = (each["labels"] for each in server.api("alerts")["alerts"] if each["state"] in states)
            return {(each["alertname"], each.get("namespace") or each.get("policy")) for each in found}

        wait_for(
            "these alerts and no others", lambda: active("firing") == active("firing", "pending") == expected
        )
        texts = [text for each in server.api("alerts")["alerts"] for text in each["annotations"].values()]
        assert not [text for text in texts if re.search("error expanding|<no value>|{{|  ", text)]
        troubled = False
        wait_for("every alert to clear", lambda: not active("firing", "pending"))


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_links_to_its_section_of_the_manual(name):
    page, anchor = ALERTS[name]["annotations"]["runbook"].split("#")
    assert f"\n## {anchor}\n" in (ROOT / page).read_text().lower()
