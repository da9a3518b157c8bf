"""`gpuquota usage -f`: files as people save them, and flags as they type them."""

import json

import pytest
from pytest import approx

from gpuquota.budget.amounts import Units
from gpuquota.budget.annotations import TeamBudgetHint
from gpuquota.cli.usage_files import LARGEST_SCRAPE
from gpuquota.sandbox import devices as dra
from gpuquota.sandbox import objects
from gpuquota.sandbox.exporter import SimulatedDevice as Device
from gpuquota.sandbox.exporter import exposition, samples_of
from tests.support.cli import gpuquota
from tests.support.snapshots import rendered
from tests.support.telemetry import dump, flagged, report, save, scrapes, usage

END = 1_800_000_000  # 2027-01-15T08:00:00Z
SCRAPE = """\
# HELP DCGM_FI_DEV_GPU_UTIL GPU utilization (in %).
# TYPE DCGM_FI_DEV_GPU_UTIL gauge
DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-a",modelName="NVIDIA L4",Hostname="n",namespace="ml",pod="p"} 40
DCGM_FI_DEV_GPU_UTIL{gpu="1",UUID="GPU-b",modelName="NVIDIA L4",Hostname="n",namespace="",pod=""} 0
# TYPE DCGM_FI_DEV_ECC_DBE_VOL_TOTAL counter
DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{gpu="1",UUID="GPU-b",modelName="NVIDIA L4",Hostname="n"} 3
go_goroutines 12
"""


@pytest.mark.parametrize(
    "saved",
    [
        SCRAPE.replace("\n", "\r\n").encode("utf-8-sig"),
        SCRAPE.encode("utf-16"),
        SCRAPE.replace("\n", "\r").encode(),
        SCRAPE.replace("} ", "}\t")
        .replace("DCGM_FI_DEV_GPU_UTIL{", "  DCGM_FI_DEV_GPU_UTIL{")
        .rstrip()
        .encode(),
        f"$ curl -i localhost:9400/metrics\nHTTP/1.1 200 OK\nContent-Type: text/plain\n\n{SCRAPE}{SCRAPE}".encode(),
    ],
    ids=["windows", "powershell", "carriage-returns", "tabs-and-indents", "from-a-terminal-twice"],
)
def test_a_scrape_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "metrics").write_bytes(saved)
    data = report("-f", tmp_path / "metrics")
    assert data == report("-f", "-", stdin=SCRAPE)
    assert data["nodes"][0]["utilisation"] == 0.2 and flagged(data, "DeviceUnhealthy")


def test_one_scrape_gives_utilisation_but_no_hours_and_no_idleness():
    data = report("-f", "-", "--price", "2", stdin=SCRAPE.replace("} 40", "} 0"))
    (namespace,) = data["namespaces"]
    assert (namespace["utilisation"], namespace["idleGPUHours"], namespace["idleCost"]) == (0, None, None)
    assert not data["idle"] and any("span no time" in note for note in data["notes"])


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('DCGM_FI_DEV_GPU_UTIL{UUID="GPU-c', "cut short"),
        ("DCGM_FI_DEV_GPU_UTIL{UUID=GPU-c} 1", "its labels"),
        ('DCGM_FI_DEV_GPU_UTIL{UUID="GPU-c"} 0,5', "'0,5' is not a number"),
        ('DCGM_FI_DEV_GPU_UTIL{UUID="GPU-c"} 1 1e99', "is not a number"),
        ('DCGM_FI_DEV_GPU_UTIL{UUID="' + "\\" * 20_000 + '"} 1', "longer than"),
    ],
    ids=range(5),
)
def test_a_bad_line_is_named_and_the_rest_is_still_read(line, said):
    done = usage("-f", "-", "-o", "json", stdin=f"\n{line}\n{SCRAPE}")
    assert done.exit_code == 2
    assert "<stdin>:2: " in done.stderr and said in done.stderr
    assert len(json.loads(done.stdout)["gpus"]) == 2


@pytest.mark.parametrize(
    "name",
    ["{epoch}.prom", "n1-{epoch}000.txt", "2027-01-15T07:{minute:02}:00Z.prom", "20270115-07{minute:02}"],
)
def test_a_folder_of_scrapes_takes_their_times_from_their_names(tmp_path, name):
    for minute in range(0, 60, 5):
        text = exposition(samples_of([Device("a", 0, float(minute >= 30), "ml/p")], 0))
        (tmp_path / name.format(epoch=END - 3600 + minute * 60, minute=minute)).write_text(text)
    (tmp_path / "notes.txt").write_text("taken on Friday")
    data = report("-f", tmp_path)
    assert (data["period"]["end"], data["period"]["seconds"]) == ("2027-01-15T07:55:00Z", 3600)
    assert data["pods"][0]["usedGPUHours"] == approx(0.5)


def test_openmetrics_times_are_seconds(tmp_path):
    lines = (f'DCGM_FI_DEV_GPU_UTIL{{UUID="GPU-a"}} 50 {moment}.000\n' for moment in (END - 60, END))
    assert report("-f", "-", stdin="".join(lines) + "# EOF\n")["period"]["end"] == "2027-01-15T08:00:00Z"


def test_scrapes_far_apart_do_not_vouch_for_the_time_between(tmp_path):
    path = save(tmp_path / "hourly.prom", [Device("a", 0, 0.0, "ml/p")], scrapes(6, 3600, END))
    assert not report("-f", path)["idle"]
    assert report("-f", path, "--step", "1h")["idle"]


def test_objects_can_be_piped_in_beside_a_scrape(tmp_path):
    (tmp_path / "a.prom").write_text(SCRAPE)
    policy = json.dumps(objects.policy("research", "ml", gpus=3))
    done = gpuquota("usage", "-f", tmp_path / "a.prom", "-f", "-", "-o", "json", stdin=policy)
    assert json.loads(done.stdout)["namespaces"][0]["budget"] == 3


def test_a_team_has_one_budget_and_each_member_its_allowance(tmp_path):
    team = objects.policy(
        "team", "other", namespaceSelector={"matchLabels": {"tier": "a"}}, sharedGPUs=6, gpus=4
    )
    member = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ml", "labels": {"tier": "a"}}}
    policy = rendered(team)
    quota = policy.manifest("ml", policy.annotations_for(Units((2, 2)), TeamBudgetHint(6, 4, False)))
    data = report("-f", "-", "-f", dump(tmp_path / "o.json", team, member, quota), stdin=SCRAPE)
    assert [(each["budget"], each["utilisation"]) for each in data["policies"]] == [(6, 0.4)]
    assert [(each["budget"], each["allowance"]) for each in data["namespaces"]] == [(4, 2), (4, None)]


def test_a_namespace_sees_its_own_pods_cards_and_findings_only(tmp_path):
    done = usage("-f", "-", "-n", "ml", "-o", "json", stdin=SCRAPE)
    data = json.loads(done.stdout)
    assert (done.exit_code, [each["uuid"] for each in data["gpus"]], data["findings"]) == (0, ["GPU-a"], [])


def test_a_claim_for_part_of_a_device_is_compared_in_the_same_unit(tmp_path):
    known = [dra.resource_slice("a", dra.whole_gpus(2))]
    for card in range(2):
        claim = dra.claim("ml", f"p{card}", dra.request("gpu.nvidia.com"))
        known += [
            dra.allocated(
                claim, "a", f"gpu-{card}", pods=[f"p{card}"], shareID="s", consumedCapacity={"memory": "20Gi"}
            ),
            dra.claim_pod("ml", f"p{card}", nodeName="a"),
        ]
    cards = [
        Device("a", card, 0.5, f"ml/p{card}", memory_used=used * 1024) for card, used in enumerate((5, 19))
    ]
    data = report("-f", save(tmp_path / "a.prom", cards, scrapes(1)), "-f", dump(tmp_path / "o.json", *known))
    assert list(flagged(data, "OversizedClaim")) == ["p0"]


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.prom").open("w") as file:
        file.write(SCRAPE)
        file.truncate(LARGEST_SCRAPE + 1)
    done = usage("-f", tmp_path / "huge.prom")
    assert done.exit_code == 2 and "at most 256 MiB" in done.stderr


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--price", "A100=2,50"], "decimal point"),
        (["--price", "L4=1", "--price", "NVIDIA=2"], "several prices"),
        (["--window", "0s"], "from 1s"),
        (["--window", "30d", "--step", "1s"], "--step"),
        (["--window", "2d", "--compare", "1d"], "overlap"),
        (["--compare", "1d"], "both periods"),
        (["--idle-below", "0.05"], "like 5%"),
        (["--prometheus-filter", 'a="b",c="d"'], "repeat the flag"),
        (["--prometheus-filter", "job=~("], "regular expression"),
        (["--prometheus-url", "me:hunter2@localhost:9090"], "http://localhost:9090"),
        (["--prometheus-url", "http://127.0.0.1:1"], "only one source"),
        (["--prometheus-header", "Bearer hunter2"], "not a header"),
        (["-f", "missing.prom"], "no such file"),
    ],
)
def test_a_bad_flag_says_what_to_write(flags, said):
    done = usage("-f", "-", *flags, stdin=SCRAPE)
    assert done.exit_code == 2
    assert said in done.stderr and "hunter2" not in done.stderr
