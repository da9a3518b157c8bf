"""What `gpuquota reclaim` asks for, and what it and other commands show."""

import pytest

from gpuquota.cli.reclaim_hours import reclaimed
from gpuquota.cli.reclaim_output import is_current, print_reclaims, reclaim_json
from gpuquota.cli.reclaim_source import concerning, naming
from gpuquota.cli.why_subject import Wanted
from gpuquota.cluster.reclaims import RECLAIM
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Meta, Owner, format_time
from gpuquota.reclaim import requests
from tests.support.cli import gpuquota
from tests.support.stopping import notice

NOW, HOUR = 1_800_000_000, 3600
STOPPED = {"phase": "Stopped", "state": "Stopped", "stoppedAt": format_time(NOW - 3 * HOUR)}


def reclaim(status=None, **spec):
    return RECLAIM.parse(notice("ml", now=NOW, **spec) | {"status": status or {}})


def test_keep_counts_from_now_and_never_brings_a_stop_forward():
    until = {"keepUntil": format_time(NOW + 8 * HOUR)}
    assert requests.keep(reclaim(), 8 * HOUR, NOW) == until
    assert requests.keep(reclaim(**until), 2 * HOUR, NOW) == {}
    assert requests.keep(reclaim(), 25 * HOUR, NOW) == {"keepUntil": format_time(NOW + 25 * HOUR)}


@pytest.mark.parametrize(
    ("ask", "why"),
    [
        (lambda: requests.keep(reclaim(), 26 * HOUR, NOW), "which is in 25h. Choose a shorter --for"),
        (lambda: requests.keep(reclaim(), 1e300, NOW), "Choose a shorter --for"),
        (lambda: requests.keep(reclaim(), HOUR, NOW + 30 * HOUR), "and no longer"),
        (lambda: requests.keep(reclaim(STOPPED), HOUR, NOW), "is Stopped, so it cannot be kept"),
        (lambda: requests.approve(reclaim({"phase": "Withdrawn"})), "is Withdrawn"),
        (lambda: requests.approve(reclaim(warnOnly=True)), "only warns"),
        (lambda: requests.undo(reclaim()), "gpuquota reclaim keep idle -n ml"),
        (lambda: requests.undo(reclaim(STOPPED, reversible=False)), "evicted, which cannot be undone"),
        (lambda: requests.undo(reclaim(STOPPED | {"endedAt": format_time(NOW)})), "was deleted"),
        (lambda: requests.undo(reclaim({"phase": "Restored"})), "nothing to undo"),
    ],
)
def test_what_cannot_be_asked_for_is_explained(ask, why):
    with pytest.raises(InputError, match=why):
        ask()


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("keep idle", "keep needs --for"),
        ("undo idle --for 1h", "goes with keep"),
        ("approve", "name what to"),
    ],
)
def test_a_mistaken_command_needs_no_cluster_to_be_refused(words, why, tmp_path):
    done = gpuquota("reclaim", *words.split(), "--kubeconfig", tmp_path / "none")
    assert (done.returncode, why in done.stderr) == (2, True)


def test_the_list_says_when_and_whether_there_is_a_way_back(capsys):
    print_reclaims([reclaim(reversible=False), reclaim(STOPPED), reclaim(warnOnly=True)], NOW, wide=False)
    assert [line.split()[5:] for line in capsys.readouterr().out.splitlines()[1:]] == [
        ["Pending", "-", "in", "60m", "no"],
        ["Stopped", "Stopped", "3h", "ago", "yes"],
        ["Pending", "-", "-", "yes"],
    ]
    data = reclaim_json(reclaim())
    assert [data[key] for key in ("namespace", "name", "reason", "phase")] == [
        "ml",
        "idle",
        "Idle",
        "Pending",
    ]


def test_status_shows_a_stop_while_it_stands_and_an_eviction_for_a_day():
    evicted = reclaim(STOPPED, reversible=False)
    assert is_current(reclaim(STOPPED), NOW + 99 * HOUR) and is_current(evicted, NOW)
    assert not is_current(evicted, NOW + 24 * HOUR)
    assert not is_current(reclaim({"phase": "Withdrawn"}), NOW)


def test_a_notice_is_found_by_its_workload_or_pod_and_not_by_a_namesake():
    found = [reclaim()]
    for name in ("deploy/serve", "deployments.apps/serve", "pod/serve-1"):
        assert naming(found, Wanted.parse((name,))) == found
    assert naming(found, Wanted.parse(("job/serve",))) == []
    assert concerning(
        found, Meta("ReplicaSet", "serve-a", "ml", "2", owner=Owner("Deployment", "serve", "1"))
    )
    assert not concerning(found, Meta("Deployment", "serve", "ml", "a later one"))


def test_report_counts_the_hours_given_back_within_its_period_and_up_to_now():
    found = [reclaim(STOPPED), reclaim()]  # two GPUs, three hours ago
    assert reclaimed(found, NOW - 2 * HOUR, NOW + 99 * HOUR, NOW)["gpuHours"] == 4
    assert reclaimed(found, NOW - 9 * HOUR, NOW - 3 * HOUR, NOW) is None
    assert "there may have been more" in reclaimed(found, 0, NOW, NOW)["summary"]
