"""What is left of a period's GPU-hours, what is carried over, and when the budget closes and opens."""

from fractions import Fraction
from random import Random

import pytest

from gpuquota.api.fields import GpuHours
from gpuquota.budget.schedule import ALWAYS_IN_FORCE
from gpuquota.hours.balance import HoursGrant, balance, opening
from gpuquota.hours.report import stored_hours
from gpuquota.model.meta import Meta, parse_time
from gpuquota.model.names import HOURS_REPORT
from gpuquota.model.periods import FOREVER
from gpuquota.model.records import Quota

HOUR, DAY = 3600, 86400
MONDAY = int(parse_time("2027-03-01T00:00:00Z"))


def terms(limit, period="Day", **more):
    return GpuHours.model_validate({"limit": limit, "period": period, **more})


def grant(hours, start, end):
    return HoursGrant(f"{start} {end}", None, Fraction(hours), MONDAY + start, MONDAY + end)


def stand(history, pods, now, grants=()):
    """`pods` are (GPUs, start, end). All times are in seconds from MONDAY, and so are the closures'."""
    history = history if isinstance(history, list) else [(0, history)]

    def spent(since, until):
        overlaps = (
            (gpus, min(MONDAY + end, until) - max(MONDAY + start, since)) for gpus, start, end in pods
        )
        return sum((Fraction(gpus * seconds, HOUR) for gpus, seconds in overlaps if seconds > 0), Fraction(0))

    rate = Fraction(sum(gpus for gpus, start, end in pods if start <= now < end))
    opened = opening([(MONDAY + at, each) for at, each in history], grants, spent, MONDAY + now)
    report, closures = balance(history[-1][1], opened, spent, rate, MONDAY + now)
    return report, [
        tuple(t if t in (ALWAYS_IN_FORCE, FOREVER) else t - MONDAY for t in each) for each in closures
    ]


def test_the_budget_closes_when_what_runs_will_have_spent_the_hours_and_opens_with_the_next_period():
    report, closures = stand(terms(10), [(2, HOUR, FOREVER)], 2 * HOUR)

    assert (report.spent, report.left_at(report.at), report.rate) == (2, 8, 2)
    assert closures == [(6 * HOUR, DAY), *((n * DAY + 5 * HOUR, (n + 1) * DAY) for n in (1, 2, 3))]


def test_steady_use_foresees_the_same_moment_whenever_it_is_asked():
    found = {stand(terms("10/3"), [(3, 7, FOREVER)], now)[1][0] for now in range(7, HOUR, 97)}
    assert found == {(7 + 4000, DAY)}


def test_nothing_closes_while_nothing_runs():
    assert stand(terms(10), [(2, 0, HOUR)], 2 * HOUR)[1] == []


def test_an_overspend_is_carried_until_it_is_paid_off_and_unspent_hours_are_not():
    pods = [(5, DAY, DAY + 7 * HOUR)]  # 35 hours on the second day

    assert stand(terms(10), pods, DAY + 8 * HOUR)[1] == [(ALWAYS_IN_FORCE, 4 * DAY)]
    assert [stand(terms(10), pods, day * DAY)[0].carried for day in range(1, 7)] == [0, 25, 15, 5, 0, 0]


def test_a_debt_follows_the_limit_of_its_own_time():
    pods = [(1, 0, 20 * HOUR), (1, DAY, DAY + 20 * HOUR)]

    assert stand([(0, terms(24)), (2 * DAY, terms(1))], pods, 2 * DAY)[0].carried == 0
    assert stand([(0, terms(15)), (2 * DAY, terms(99))], pods, 2 * DAY)[0].carried == 10
    assert stand([(0, None), (DAY + 1, terms(15))], pods, 2 * DAY)[0].carried == 5
    assert stand([(0, terms(1, "Week")), (2 * DAY, terms(15))], pods, 2 * DAY)[0].carried == 0


def test_a_debt_outlasts_a_time_without_a_limit_but_that_time_leaves_none():
    pods, limit = [(1, 0, 20 * HOUR)], terms(5)

    assert stand([(0, limit), (DAY + 1, None), (DAY + 9, limit)], pods, DAY + 9)[0].carried == 15
    assert stand([(0, limit), (DAY - 9, None), (2 * DAY, limit)], pods, 2 * DAY)[0].carried == 10
    assert stand([(0, limit), (HOUR, None), (DAY, limit)], pods, DAY)[0].carried == 0


@pytest.mark.parametrize("spec", [terms(1, "Once"), terms(0)], ids=["once", "none at all"])
def test_some_hours_never_come_back(spec):
    report, closures = stand(spec, [(1, 0, HOUR)], DAY)
    assert (closures, report.returns_at) == ([(ALWAYS_IN_FORCE, FOREVER)], None)


def test_a_day_of_daylight_saving_ends_at_its_own_midnight():
    start = int(parse_time("2027-03-28T00:00:00+01:00")) - MONDAY
    closures = stand([(start, terms(1, timeZone="Europe/Paris"))], [(1, start, FOREVER)], start)[1]
    assert closures[0] == (start + HOUR, start + 23 * HOUR)


def test_granted_hours_reopen_the_budget_and_leave_no_debt_behind():
    pods, grants = [(1, 0, 14 * HOUR)], [grant(20, 12 * HOUR, 16 * HOUR)]

    assert stand(terms(10), pods, 11 * HOUR, grants)[1][0] == (ALWAYS_IN_FORCE, 12 * HOUR)
    assert stand(terms(10), pods, 15 * HOUR, grants)[1] == [(16 * HOUR, DAY)]
    assert stand(terms(10), pods, 17 * HOUR, grants)[0].granted == 4
    assert stand(terms(10), pods, DAY, grants)[0].carried == 0


def test_a_grant_over_several_periods_is_given_once():
    pods, grants = [(1, day * DAY, day * DAY + 14 * HOUR) for day in range(3)], [grant(10, 0, 9 * DAY)]
    reports = [stand(terms(10), pods, day * DAY, grants)[0] for day in range(4)]
    assert [(each.granted, each.carried) for each in reports] == [(10, 0), (6, 0), (2, 0), (0, 2)]


def test_the_foreseen_moment_is_the_first_at_which_nothing_is_left():
    chance, checked = Random(15), 0
    for _ in range(150):
        spec, now = terms(chance.randint(1, 60)), chance.randrange(3 * DAY)
        pods = [(chance.randint(1, 3), start := chance.randrange(now + 1), start + chance.randrange(DAY))]
        pods = [(gpus, start, end if end <= now else FOREVER) for gpus, start, end in pods]
        pods.append((chance.randint(0, 2), chance.randrange(now + 1), FOREVER))
        starts = (chance.randrange(4 * DAY) for _ in range(chance.randint(0, 3)))
        grants = [grant(chance.randint(1, 30), each, each + chance.randint(1, DAY)) for each in starts]
        report, closures = stand(spec, pods, now, grants)

        assert report.is_spent(MONDAY + now) == (report.left_at(MONDAY + now) == 0)
        if report.runs_out_at(MONDAY + now):
            before, then = (stand(spec, pods, closures[0][0] + step, grants)[0] for step in (-1, 0))
            assert (before.left_at(before.at) > 0, then.left_at(then.at)) == (True, 0)
            checked += 1
    assert checked > 20


@pytest.mark.parametrize("pods", [[], [(2, 0, FOREVER)], [(20, 0, HOUR)]])
def test_a_report_reads_back_from_its_quota(pods):
    report = stand(terms(10), pods, 2 * HOUR)[0]

    def read(text):
        return stored_hours(Quota(Meta("ResourceQuota", "q"), {}, reports={HOURS_REPORT: text}))

    assert read(report.text) == report
    assert read(report.text.replace("-03-", "-13-")) is read("at=") is None
