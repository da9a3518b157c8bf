"""`gpuquota report`, from dumps of ledgers that are written by hand."""

import csv
import io
import json
from datetime import UTC
from fractions import Fraction
from functools import partial
from zoneinfo import ZoneInfo

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuquota.cli.main import cli
from gpuquota.cluster import kinds
from gpuquota.ledger.burn_down import burn_down
from gpuquota.ledger.page import Account, Page, combined
from gpuquota.ledger.report import Question
from gpuquota.ledger.series import DAY, HOUR, PARTS, HeldSeries, next_cut
from gpuquota.ledger.spending import Spending
from gpuquota.ledger.stored import PageReader, ledger_objects
from gpuquota.model.meta import parse_time
from gpuquota.model.names import API_VERSION
from gpuquota.model.periods import period_at, time_zone

NOVEMBER, DECEMBER = "2025-11-01T00:00:00Z", "2025-12-01T00:00:00Z"
H100, A100 = "NVIDIA-H100-PCIe", "NVIDIA-A100-SXM4-80GB"
ACCOUNTS = [
    {"namespace": "dev", "policy": "research", "model": H100, "rate": "4", "changes": "0:+2 36000:-2"},
    {
        "namespace": "dev",
        "policy": "research",
        "model": A100,
        "partsPerGPU": 7,
        "totals": "86400/86400:25200",
    },
    {"namespace": "prod", "policy": "serving", "model": A100, "changes": "0:+1"},
]


def page(accounts=ACCOUNTS, name="20251101-000000", **more):
    spec = {
        "format": 1,
        "began": NOVEMBER,
        "since": NOVEMBER,
        "through": DECEMBER,
        "accounts": accounts,
        **more,
    }
    return {"apiVersion": API_VERSION, "kind": "GPULedger", "metadata": {"name": name}, "spec": spec}


def run(*flags, objects=None):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects or [page()]})
    period = (
        []
        if any(each.startswith(("--period", "--since", "--until")) for each in flags)
        else ["--period=2025-11"]
    )
    return CliRunner().invoke(cli, ["report", "-f", "-", *period, *flags], text, catch_exceptions=False)


def data(*flags, objects=None):
    done = run("-o", "json", *flags, objects=objects)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def rows(found, *keys):
    return [tuple(row[key] for key in keys) for row in found["rows"]]


def test_the_table_has_rated_hours_and_prices_what_was_held():
    done = run("--price=H100=3", "--price=1.10")
    (note,) = done.stderr.splitlines()
    assert done.exit_code == 0 and note.startswith("note: The fleet's hours are unknown")
    assert done.stdout.splitlines()[2:] == [
        "NAMESPACE  POLICY    MODEL                  GPU-HOURS  HELD    COST",
        "dev        research  NVIDIA-A100-SXM4-80GB  1.00       1.00    1.10",
        "dev        research  NVIDIA-H100-PCIe       80.00      20.00   60.00",
        "prod       serving   NVIDIA-A100-SXM4-80GB  720.00     720.00  792.00",
        "TOTAL                                       801.00     741.00  853.10",
    ]


def test_rows_are_grouped_and_name_only_what_their_accounts_agree_on():
    keys = ("namespace", "policy", "model", "gpuHours")
    assert rows(data("--by=namespace"), *keys) == [
        ("dev", "research", None, 81),
        ("prod", "serving", A100, 720),
    ]
    assert rows(data("--by=model"), *keys) == [(None, None, A100, 721), ("dev", "research", H100, 80)]
    assert rows(data("--by=policy", "-n", "prod"), *keys) == [("prod", "serving", A100, 720)]


def test_a_model_without_a_price_costs_an_unknown_amount():
    found = data("--price=H100=3")
    assert (rows(found, "cost"), found["total"]["cost"]) == ([(None,), (60,), (None,)], None)
    assert any(A100 in note for note in found["notes"])


def test_pods_under_two_policies_are_billed_once():
    objects = [page([*ACCOUNTS, ACCOUNTS[2] | {"policy": "urgent", "repeat": True}])]
    assert rows(data("--by=policy", objects=objects), "gpuHours", "repeatedGPUHours") == [
        (81, 0),
        (720, 0),
        (720, 720),
    ]
    found = data("--by=namespace", objects=objects)
    assert (rows(found, "gpuHours"), found["total"]["gpuHours"]) == ([(81,), (720,)], 801)


@pytest.mark.parametrize("by", [[], ["--by=policy"], ["--by=namespace"], ["--by=policy", "--by=model"]])
def test_the_costs_in_a_csv_add_up_to_the_total_under_a_department_and_its_teams(by):
    department = [each | {"policy": "science", "repeat": True} for each in ACCOUNTS]
    objects = [page([*ACCOUNTS, *department, ACCOUNTS[2] | {"namespace": "staff", "policy": "science"}])]
    flags = ("--price=H100=3", "--price=1.10", *by)
    found = list(csv.DictReader(io.StringIO(run("-o", "csv", *flags, objects=objects).stdout)))
    assert sum(Fraction(row["cost"]) for row in found) == Fraction("1645.1")
    whole = data(*flags, objects=objects)
    assert whole["total"]["cost"] == 1645.1
    assert [float(row["cost"]) + float(row["repeatedCost"]) for row in found] == pytest.approx(
        [row["cost"] for row in whole["rows"]]
    )


def test_time_that_is_unmetered_in_one_namespace_is_reported_for_it_and_for_no_other():
    gap = {"namespace": "lab", "since": "2025-11-30T00:00:00Z"}
    objects = [page(namespaceGaps=[gap])]
    whole = data(objects=objects)
    assert (whole["unmeteredSeconds"], whole["unmeteredNamespaces"]) == (DAY, ["lab"])
    assert data("-n", "dev", objects=objects)["unmeteredSeconds"] == 0
    assert data("-n", "lab", "--period=2025-11-30", objects=objects)["total"]["gpuHours"] is None


@pytest.mark.parametrize(
    ("flags", "hours", "estimated"),
    [
        (["--period=2025-11", "--time-zone=Europe/Paris"], 719 + 81, 0),
        (["--period=2025-11-02"], 25, 0),
        (["--period=2025-Q4"], 801, 0),
        (["--since=2025-11-01T09:00+02:00", "--until=2025-11-02"], 17 + 24, 0),
        (["--until=2025-11-02T12:00"], 36 + 80.5, 0.5),
    ],
)
def test_any_span_can_be_asked_for_and_a_part_of_a_total_is_marked_as_estimated(flags, hours, estimated):
    total = data(*flags)["total"]
    assert (total["gpuHours"], total["estimatedGPUHours"]) == (hours, estimated)


def test_gaps_missing_pages_and_the_time_after_a_dump_are_unmetered():
    gap = {"since": "2025-11-03T00:00:00Z", "until": "2025-11-03T00:01:00Z"}
    early = page(through="2025-11-10T00:00:00Z", gaps=[gap, gap], sealed=True)
    late = page(
        [], "20251120-000000", since="2025-11-20T00:00:00Z", through="2025-11-29T00:00:00Z", sequence=7
    )
    found = data(objects=[late, early])
    assert (found["unmeteredSeconds"], found["total"]["gpuHours"]) == (60 + 12 * DAY, 81 + 9 * 24)
    metadata = {"name": "gpuquota", "annotations": {"gpuquota.dev/ledger": f"20251120-000000 7 {2 * 10**9}"}}
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}
    assert data(objects=[late, early, lease])["unmeteredSeconds"] == 60 + 10 * DAY


def test_a_period_before_the_ledger_is_unknown_and_not_zero():
    found = data("--period=2025-09")
    assert (found["rows"], found["total"]["gpuHours"], found["unmeteredSeconds"]) == ([], None, 30 * DAY)


@pytest.mark.parametrize(("day", "hours"), [("2025-11-02", 0), ("2025-11-03", None), ("2025-12-01", None)])
def test_a_period_of_which_nothing_was_metered_is_unknown_and_not_zero(day, hours):
    objects = [page([], gaps=[{"since": "2025-11-02T12:00:00Z", "until": "2025-11-04T00:00:00Z"}])]
    assert data(f"--period={day}", objects=objects)["total"]["gpuHours"] == hours


def test_a_namespace_that_the_ledger_does_not_know_is_pointed_out():
    assert "no hours of devv" in run("-n", "devv").stderr
    assert run("-n", "dev").stderr == ""


def test_two_dumps_of_one_page_count_once():
    assert data(objects=[page(), page(through="2025-11-10T00:00:00Z")])["total"]["gpuHours"] == 801


def test_a_dump_of_a_statement_is_read_too():
    statement = page(ACCOUNTS[:2]) | {
        "kind": "GPUStatement",
        "metadata": {"name": "hours", "namespace": "dev"},
    }
    assert rows(data("--by=namespace", objects=[statement]), "namespace", "gpuHours") == [("dev", 81)]


def test_names_stay_text_in_a_spreadsheet_a_page_and_a_terminal():
    name = '=cmd|"/c x"!A0\n<script>\x1b[2J'
    objects = [page([{"namespace": name, "policy": name, "model": name, "changes": "0:+1"}])]
    (row,) = csv.DictReader(io.StringIO(run("-o", "csv", objects=objects).stdout))
    assert row["model"].startswith("'=cmd") and (row["gpuHours"], row["cost"], row["unmeteredSeconds"]) == (
        "720",
        "",
        "0",
    )
    html = run("-o", "html", objects=objects).stdout
    assert "&lt;script&gt;" in html and "<script" not in html
    assert "\\x1b[2J" in run(objects=objects).stdout


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ({"format": 2}, "upgrade gpuquota"),
        ({"through": "soon"}, "spec.through"),
        ({"through": "2020-01-01T00:00:00Z"}, "before spec.since"),
        ({"accounts": 5}, "spec.accounts"),
        ({"continuedIn": ["lost"]}, "lost, which is missing"),
        (
            {
                "limits": [
                    {"policy": "p", "since": NOVEMBER, "limit": "1", "period": "Day", "timeZone": "Mars"}
                ]
            },
            "Mars",
        ),
        *(
            ({"accounts": [ACCOUNTS[2] | each]}, "spec.accounts[0]")
            for each in (
                {"changes": "0:1x"},
                {"changes": "0:1" + "0" * 99},
                {"changes": "9999999999:+1"},
                {"totals": "0/0:1"},
                {"totals": "5/5:1 0/5:1"},
                {"totals": "0/5:" + "9" * 19},
                {"partsPerGPU": 17},
                {"rate": "1/0"},
            )
        ),
    ],
)
def test_a_damaged_page_is_named_and_its_time_is_unmetered(damage, complaint):
    later = page(ACCOUNTS[2:], "20251201-000000", since=DECEMBER, through="2026-01-01T00:00:00Z")
    done = run("--period=2025-Q4", "-o", "json", objects=[page(**damage), later])
    assert done.exit_code == 2 and "GPULedger/20251101-000000" in done.stderr and complaint in done.stderr
    found = json.loads(done.stdout)
    assert (found["total"]["gpuHours"], found["unmeteredSeconds"]) == (31 * 24, 30 * DAY)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--period=2025-13"], "not a period"),
        (["--period=2025-11-00"], "not a period"),
        (["--period=0000"], "not a period"),
        (["--period=2025-11", "--since=7d"], "leave out"),
        (["--since=yesterday"], "not a time"),
        (["--since=2025-11-02", "--until=2025-11-02"], "must be before"),
        (["--since=2025-10-26T02:30", "--time-zone=Europe/Paris"], "add an offset"),
        (["--time-zone=../etc"], "not a time zone"),
        (["--price=2,50"], "not a price"),
    ],
)
def test_a_mistake_in_a_flag_says_what_to_write(flags, complaint):
    done = run(*flags)
    assert (done.exit_code, done.stdout) == (2, "") and complaint in done.stderr


def test_a_dump_without_a_ledger_says_how_to_make_one():
    done = run(objects=[{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "dev"}}])
    assert done.exit_code == 2 and "kubectl get gpuledgers" in done.stderr


def test_the_burn_down_starts_each_period_at_its_limit_less_the_overspend():
    limit = {"policy": "serving", "since": NOVEMBER, "limit": "20", "period": "Day"}
    grant = {"policy": "serving", "name": "g", "uid": "1", "hours": "3", "since": NOVEMBER, "until": DECEMBER}
    stored = page(limits=[limit], grants=[grant])
    ledger, spending = combined([PageReader().read(kinds.LEDGER.parse(stored))]), Spending()
    spending.follow(ledger)
    start = ledger.since
    points = dict(
        burn_down(ledger, spending, Question(start, start + 3 * DAY, UTC, start), "serving", "prod").points
    )
    assert [points[start + each] for each in (0, DAY - 1, DAY, 2 * DAY)] == [
        23,
        Fraction(1, HOUR) - 1,
        19,
        15,
    ]
    html = run("-o", "html", "--period=2025-11-01", objects=[stored]).stdout
    assert "1.00 over" in html and "3.00 granted" in html and "80.00 spent" in html


@pytest.mark.parametrize(
    ("kind", "zone", "moment", "start", "hours"),
    [
        ("Day", "Europe/Paris", "2027-03-28T12:00Z", "2027-03-27T23:00Z", 23),
        ("Day", "America/Santiago", "2025-09-07T12:00Z", "2025-09-07T04:00Z", 23),  # it has no 00:00
        ("Week", "Europe/Paris", "2027-10-31T22:59Z", "2027-10-24T22:00Z", 169),
        ("Month", "Asia/Kolkata", "2028-01-31T18:30Z", "2028-01-31T18:30Z", 29 * 24),
        ("Quarter", "UTC", "2026-12-31T23:59Z", "2026-10-01T00:00Z", 92 * 24),
        ("Year", "Pacific/Auckland", "2026-12-31T11:00Z", "2026-12-31T11:00Z", 365 * 24),
    ],
)
def test_periods_follow_the_local_calendar(kind, zone, moment, start, hours):
    period = period_at(kind, time_zone(zone), parse_time(moment))
    assert period == (parse_time(start), parse_time(start) + hours * HOUR)


_START = int(parse_time("2027-10-28T00:00Z"))
_SECOND = st.integers(_START, _START + 6 * DAY)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(_SECOND, _SECOND, st.integers(1, 99), _SECOND), max_size=12))
def test_folding_and_storing_keep_every_local_day_exact(lives):
    zone, series, end = ZoneInfo("Europe/Paris"), HeldSeries(), _START + 6 * DAY
    for one, other, sevenths, fold_at in lives:
        series.change(min(one, other), sevenths * PARTS // 7)
        series.change(max(one, other), -sevenths * PARTS // 7)
        series.fold(fold_at, partial(next_cut, zone=zone))
    account = Account("dev", "p", H100, Fraction(1, 3))
    (stored,) = ledger_objects(Page(_START, _START, end, {account: series}, name="page"))
    read = PageReader().read(kinds.LEDGER.parse(stored)).accounts.get(account, HeldSeries())
    for moment in range(_START, end, DAY):
        for since, until in (period_at("Day", each, moment) for each in (UTC, zone)):
            true = sum(
                each * max(min(max(a, b), until) - max(min(a, b), since), 0) for a, b, each, _ in lives
            )
            assert read.held(since, until) == (true * PARTS // 7, 0)
