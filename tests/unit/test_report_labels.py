"""`gpuquota report --by user` and `--by label:KEY`, in every format."""

import csv
import io
import json
import random
from datetime import UTC
from fractions import Fraction
from functools import partial
from html import escape

import pytest
import yaml

from gpuquota.cluster import kinds
from gpuquota.cluster.ledger_source import dumped_ledger
from gpuquota.ledger import bounds
from gpuquota.ledger.book import Book
from gpuquota.ledger.breakdown import divided
from gpuquota.ledger.page import FLEET, NO_POLICY, USER, Account, Page
from gpuquota.ledger.series import DAY, HOUR, PARTS, HeldSeries, next_cut
from gpuquota.ledger.spending import Spending
from gpuquota.ledger.stored import details_objects, ledger_objects, statement_objects
from gpuquota.ledger.stored_series import size_of
from gpuquota.model.meta import parse_time
from gpuquota.model.names import DETAILS_ANNOTATION
from gpuquota.model.snapshot import Snapshot
from tests.unit.test_report import A100, DECEMBER, NOVEMBER, data, rows, run

START, END = int(parse_time(NOVEMBER)), int(parse_time(DECEMBER))
KEY = "example.com/project"


def book():
    made = Book(Spending(), START, START, lambda _: 0)
    made.start(None)
    return made


def account(user, project, namespace="class"):
    return Account(namespace, "course", A100, labels=((USER, user), (KEY, project)))


def objects_of(page):
    page.writer = "op/1"
    return [*details_objects(page), *ledger_objects(page)]


def ledger(*held):
    """Eight GPUs for a month, and each of these for an hour."""
    made = book()
    made.hold(Account(FLEET, NO_POLICY, A100), START, 8 * PARTS)
    for each in held:
        made.hold(each, START, PARTS)
        made.hold(each, START + HOUR, -PARTS)
    made.advance(END)
    return objects_of(made.open)


CLASS = ledger(account("ada", "x"), account("ada", "y"), account("", "x"), Account("stray", NO_POLICY, A100))


def test_the_table_has_a_column_for_each_grouping_and_then_the_fleet():
    done = run(f"--by=label:{KEY}", "--by=user", "--by=policy", "--price=2", objects=CLASS)
    assert done.stdout.splitlines()[2:] == [
        "POLICY  USER    EXAMPLE.COM/PROJECT  GPU-HOURS  COST",
        "(none)  (none)  (none)               1.00       2.00",
        "course  ada     x                    1.00       2.00",
        "course  ada     y                    1.00       2.00",
        "course  (none)  x                    1.00       2.00",
        "TOTAL                                4.00       8.00",
        "",
        "MODEL                  FLEET-GPU-HOURS  HELD  UNHELD    COST       UNHELD-COST",
        "NVIDIA-A100-SXM4-80GB  5,760.00         4.00  5,756.00  11,520.00  11,512.00",
        "TOTAL                  5,760.00         4.00  5,756.00  11,520.00  11,512.00",
    ]


def test_json_yaml_csv_and_the_page_have_the_same_rows():
    flags = ("--by=user", f"--by=label:{KEY}")
    found = data(*flags, objects=CLASS)
    expected = [("ada", "x"), ("ada", "y"), (None, "x"), (None, None)]
    assert rows(found, "user", "labels", "gpuHours") == [(user, {KEY: value}, 1) for user, value in expected]
    assert yaml.safe_load(run(*flags, "-o", "yaml", objects=CLASS).stdout) == found
    sheet = list(csv.DictReader(io.StringIO(run(*flags, "-o", "csv", objects=CLASS).stdout)))
    assert [(row["user"] or None, row[f"label:{KEY}"] or None) for row in sheet] == expected
    assert {row["fleetUnheldGPUHours"] for row in sheet} == {"5756"}
    page = "".join(run(*flags, "-o", "html", objects=CLASS).stdout.split())
    for user, value in expected:
        assert (
            f'<tdclass="text">{user or "(none)"}</td><tdclass="text">{value or "(none)"}</td><td>1.00</td>'
            in page
        )
    assert "<td>5,756.00</td>" in page


@pytest.mark.parametrize("text", ["=cmd|' /C calc'!A0", "<script>alert(1)</script>", "@x\x1b[2J"])
def test_a_value_in_a_dump_stays_text(text):
    flags, objects = ("--by=user", f"--by=label:{KEY}"), ledger(account(text, text))
    (row,) = csv.DictReader(io.StringIO(run(*flags, "-o", "csv", objects=objects).stdout))
    assert row["user"] == row[f"label:{KEY}"] and row["user"][0] in "'<"
    page = run(*flags, "-o", "html", objects=objects).stdout
    assert "<script" not in page and escape(text[:3], quote=False)[:2] in page
    assert "\x1b" not in run(*flags, objects=objects).stdout


@pytest.mark.parametrize("by", ["project", "label:", "label:a b", "label:(user)", "label:" + "a" * 999])
def test_a_wrong_grouping_is_refused_with_an_example(by):
    done = run(f"--by={by}")
    assert done.exit_code == 2 and "label:project" in done.stderr and len(done.stderr) < 500


def test_a_ledger_from_before_labels_has_all_its_hours_in_the_row_with_none():
    found = data("--by=user", "--by=label:project")
    assert rows(found, "user", "labels", "gpuHours") == [(None, {"project": None}, 801)]
    assert found["fleet"] is None and sum("on record" in note for note in found["notes"]) == 2


@pytest.mark.parametrize(
    "damage",
    [[], {"since": 5}, {"accounts": [{"users": ["ada"]}]}]
    + [
        {"accounts": [{"namespace": "a", "policy": "b", "users": [line]}]}
        for line in ("ada", "ada;x;;", "ada;17;;", "ada;1;soon;", "ada;1;;0/9999999:1", "ada;1;99999999:+1;")
    ],
)
def test_damaged_details_are_named_and_the_hours_are_still_whole(damage):
    details, page = json.loads(json.dumps(CLASS))
    notes = details["metadata"]["annotations"]
    notes[DETAILS_ANNOTATION] = json.dumps(damage and json.loads(notes[DETAILS_ANNOTATION]) | damage)
    done = run("--by=user", "-o", "json", objects=[details, page])
    assert done.exit_code == 2 and "GPULedger/20251101-000000: " in done.stderr and "backup" in done.stderr
    assert rows(json.loads(done.stdout), "user", "gpuHours") == [(None, 4)]


@pytest.mark.parametrize("seed", range(20))
def test_parts_that_are_folded_differently_add_up_exactly_in_any_period(seed):
    chance, page, whole = random.Random(seed), Page(0, 0, 3 * DAY), account("", "").whole
    page.accounts[whole] = HeldSeries()
    for key in [account(user, "x") for user in "abc"] + [whole] * (seed % 2):
        for _ in range(4):
            start, end = sorted(chance.sample(range(3 * DAY), 2))
            for series in (page.accounts[whole], page.details.setdefault(key, HeldSeries())):
                series.change(start, PARTS)
                series.change(end, -PARTS)
    page.details.pop(whole, None)
    for series in (*page.accounts.values(), *page.details.values()):
        series.fold(chance.randrange(3 * DAY), partial(next_cut, zone=UTC))
    for _ in range(20):
        span = tuple(sorted(chance.sample(range(3 * DAY), 2)))
        found = dict(divided(page, span))
        assert (
            sum(each.part_seconds for each in found.values()) == page.accounts[whole].held(*span).part_seconds
        )
        assert all(0 <= each.estimated <= each.part_seconds for each in found.values())
        assert seed % 2 or whole not in found  # prorating invents no row without a user


def test_a_class_of_5000_has_a_row_each_in_the_ledger_and_its_statement_and_every_object_is_small():
    made, stored, days = book(), [], 6
    users = [f"firstname-lastname-{each:04}-university-example---0a1b2c3d" for each in range(5000)]
    for day in range(days):
        for index, user in enumerate(users):
            labels = made.bounds.admit("class", account(user, f"course-{index % 20}").labels)
            for moment, parts in ((index, PARTS // 7), (index + HOUR + index % 7, -PARTS // 7)):
                made.hold(Account("class", "course", A100, labels=labels), START + day * DAY + moment, parts)
        made.details_are_due = True
        made.advance(START + (day + 1) * DAY)
        if made.is_full:
            stored += objects_of(made.seal())
    stored += objects_of(made.open)
    statements = statement_objects("class", made.statement("class", made.open.through))
    assert len(users) < bounds.MOST_USERS and max(map(size_of, [*stored, *statements])) < 2**20
    assert max(size_of(each["metadata"]) for each in stored) < 128 * 1024  # half of what annotations may have

    expected = {user: Fraction(days * (HOUR + index % 7) * PARTS, 7) for index, user in enumerate(users)}
    for snapshot in (
        Snapshot(ledger=tuple(map(kinds.LEDGER.parse, stored))),
        Snapshot(statements=tuple(map(kinds.STATEMENT.parse, statements))),
    ):
        whole = dumped_ledger(snapshot).whole
        assert {key.label(USER): held.part_seconds for key, held in divided(whole, (START, END))} == expected


def test_a_statement_that_cannot_hold_every_month_keeps_the_latest(monkeypatch):
    monkeypatch.setattr("gpuquota.ledger.book._LARGEST_STATEMENT", 1500)
    made = book()
    for month, start in enumerate((START, END, END + 31 * DAY)):
        for each in range(20):
            made.hold(account(f"user-{month}-{each:020}", "x"), start + 1, PARTS)
            made.hold(account(f"user-{month}-{each:020}", "x"), start + 2, -PARTS)
        made.advance(start + 9)
        made.seal()
    page = made.statement("class", made.open.through)
    assert {key.label(USER)[:6] for key in page.details} == {"user-2"}
    assert sum(held.part_seconds for _, held in divided(page, (START, page.through))) == 60 * PARTS
