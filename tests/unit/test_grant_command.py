"""`gpuquota grant`, and what the other commands say of grants and GPU-hours."""

import json
import time
from dataclasses import replace
from fractions import Fraction

import pytest
import yaml
from click.testing import CliRunner

from gpuquota.api.grant import parse_grant
from gpuquota.budget.schedule import HoursSpentPeriod
from gpuquota.cli.main import cli
from gpuquota.hours.report import HoursReport
from gpuquota.model.meta import format_time
from gpuquota.model.names import HOURS_REPORT
from gpuquota.policy.desired import desired
from gpuquota.sandbox.objects import GPU, deployment, grant, policy, whole_node
from tests.support.simulation import namespace
from tests.support.snapshots import rendered

HOUR, DAY = 3600, 86400


def run(*args):
    return CliRunner().invoke(cli, [str(each) for each in args])


def granted(*flags):
    return run("grant", "research", "--dry-run", *flags)


@pytest.fixture
def in_paris(monkeypatch):
    monkeypatch.setenv("TZ", "Europe/Paris")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.usefixtures("in_paris")
@pytest.mark.parametrize(
    ("flags", "until", "said"),
    [
        (["--until", "2099-01-08T17:00"], "2099-01-08T16:00:00Z", "Thu 2099-01-08 17:00:00 CET"),
        (["--until", "2099-07-08 17:00:30"], "2099-07-08T15:00:30Z", "17:00:30 CEST"),
        (["--until", "2099-01-08T17:00Z"], "2099-01-08T17:00:00Z", "18:00:00 CET"),
        (
            ["--until", "2099-01-08T17:00", "--time-zone", "Asia/Tokyo"],
            "2099-01-08T08:00:00Z",
            "17:00:00 JST",
        ),
        (["--from", "2099-01-08T17:00-05:00", "--for", "3d"], "2099-01-11T22:00:00Z", "23:00:00 CET"),
    ],
)
def test_the_end_is_printed_with_its_time_zone(flags, until, said):
    result = granted("--gpus", "500m", "-n", "dev", "--reason", "no: #1", *flags)
    spec = yaml.safe_load(result.stdout)["spec"]

    assert (spec["until"], spec["namespace"], spec["reason"]) == (until, "dev", "no: #1")
    assert parse_grant(spec).gpus == Fraction(1, 2)
    assert result.stderr.endswith(f"{said} ({until})\n")


def test_a_time_beyond_the_calendar_is_a_grant_without_an_end():
    spec = parse_grant(
        {"policy": "p", "gpus": 1, "from": "0001-01-01T00:00:00Z", "until": "9999-12-31T23:59:59Z"}
    )
    assert [
        each.limits.ceiling
        for each in desired(rendered(POLICY, whole_node("n")), [spec], (), "dev", 1).stages
    ] == [9]


def test_a_length_counts_from_now():
    before, result = time.time(), granted("--gpu-hours", "100", "--for", "3d", "-o", "json")
    assert before - 1 <= parse_grant(json.loads(result.stdout)["spec"]).until - 3 * DAY <= time.time()


@pytest.mark.usefixtures("in_paris")
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--gpus 8 --until 2020-01-08T17:00", "is in the past"),
        ("--gpus 8 --for 0s", "is in the past"),
        ("--gpus 8 --until 2099-10-25T02:30", "ambiguous: the clocks show it twice"),
        ("--gpus 8 --until 2099-03-29T02:30", "the clocks skip it"),
        ("--gpus 8 --until 2099-01-08", "no time of day"),
        ("--gpus 8 --until 01/08/2099", "--until '01/08/2099' is not a time"),
        ("--gpus 8 --until 2099-02-30T17:00", "is not a time"),
        ("--gpus 8 --for 999999999w", "edit the policy"),
        ("--gpus 8 --from 2099-01-09T17:00 --until 2099-01-08T17:00", "until must be after from"),
        ("--gpus 8 --for 3d --time-zone Paris", "not a time zone"),
        ("--gpus 8 --for 3d --until 2099-01-08T17:00", "one of --until and --for"),
        ("--gpus 8", "one of --until and --for"),
        ("--for 3d", "say what to add"),
        ("--gpus 0 --for 3d", "above 0"),
        ("--gpus -1 --for 3d", "--gpus: '-1' is not an amount"),
        ("--gpu-hours lots --for 3d", "--gpu-hours: 'lots' is not an amount"),
        ("--gpus 8 --for 3d -n Dev", "--namespace: "),
    ],
)
def test_a_grant_that_is_not_plainly_meant_is_refused(flags, words):
    result = granted(*flags.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


POLICY = policy("p", "dev", gpus=8, gpuHours={"limit": 100, "period": "Once"})


def dump(folder, closes, *more, grants=()):
    """A cluster in which two GPUs have been spending hours, which are back in two days."""
    now = int(time.time())
    closure, node = HoursSpentPeriod(max(now + closes, 0), now + 2 * DAY), whole_node("whole")
    specs = [parse_grant(each["spec"]) for each in grants]
    quota = desired(rendered(POLICY, node), specs, [closure], "dev", now - 60).manifest("dev")
    report = HoursReport(now - HOUR, closure.end, *map(Fraction, (100, 0, 0, 96 - closes // 1800 + 2, 2)))
    quota["metadata"]["annotations"][HOURS_REPORT] = replace(report, closure=closure).text
    hard = quota["spec"]["hard"]
    quota |= {"status": {"hard": hard, "used": dict.fromkeys(hard, "2")}}
    stored = [quota, node, namespace("dev"), *grants, *more]
    for each in stored:
        each["metadata"]["uid"] = "1"
    (folder / "dump.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": stored}))
    return ("-f", folder / "dump.json"), closure


def test_status_and_audit_say_when_the_hours_run_out(tmp_path):
    files, closure = dump(tmp_path, HOUR)
    shown, (entry,) = (
        run("status", *files).stdout,
        json.loads(run("status", *files, "-o", "json").stdout)["gpuHours"],
    )

    assert (round(entry["spent"], 1), round(entry["left"], 1)) == (98, 2)
    assert f"0 at {format_time(closure.start)}" in shown
    assert shown.split()[-2:] == [format_time(each) for each in closure]
    (finding,) = json.loads(run("audit", *files, "-o", "json").stdout)["findings"]
    assert (finding["code"], f"run out at {format_time(closure.start)}" in finding["message"]) == (
        "HoursRunningOut",
        True,
    )


def test_a_workload_that_waits_for_hours_is_not_said_to_be_too_large(tmp_path):
    files, closure = dump(
        tmp_path,
        -30,
        deployment("dev", "web", {GPU: 4}, 1) | {"kind": "ReplicaSet", "status": {"replicas": 0}},
    )
    (cause,) = json.loads(run("why", "replicaset/web", "-n", "dev", *files, "-o", "json").stdout)[
        "blockages"
    ][0]["causes"]
    codes = {each["code"] for each in json.loads(run("audit", *files, "-o", "json").stdout)["findings"]}

    assert (cause["reason"], f"come back at {format_time(closure.end)}" in cause["message"]) == (
        "HoursSpent",
        True,
    )
    assert "HoursRunningOut" in codes and "ExceedsBudget" not in codes


def test_plan_and_audit_refuse_an_invalid_grant_in_a_manifest_but_not_in_a_dump(tmp_path):
    def plan(**metadata):
        bad = grant("g", "p", time.time() + DAY, gpus=-3)
        bad["metadata"] |= metadata
        items = [whole_node("n"), policy("p", "ml", gpus=2), bad]
        (tmp_path / "all.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        return run("plan", "-f", tmp_path / "all.json")

    refused = plan()
    assert refused.exit_code == 2 and "GPUGrant/g: spec.gpus" in refused.stderr
    assert "GPUGrant/g: spec.gpus" in run("audit", "-f", tmp_path / "all.json").stderr
    assert plan(uid="1").exit_code == 1


def test_grants_and_spent_hours_are_no_drift_in_a_plan(tmp_path):
    grants = [grant("g", "p", time.time() + 3 * DAY, gpus=4)]
    files, _ = dump(tmp_path, -30, json.loads(json.dumps(POLICY)), grants=grants)

    def plan(**changes):
        (tmp_path / "p.json").write_text(json.dumps(POLICY | {"spec": POLICY["spec"] | changes}))
        return run("plan", *files, "-f", tmp_path / "p.json")

    assert plan().exit_code == 0
    changed = plan(gpus=10, gpuHours={"limit": 200, "period": "Once"})
    assert changed.exit_code == 1
    assert "200 (Once, UTC)" in changed.stdout and "14 GPUs from" in changed.stdout
