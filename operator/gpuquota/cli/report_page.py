"""The report of hours as one HTML page that loads nothing and runs nothing."""

from collections.abc import Iterator
from datetime import datetime
from heapq import nlargest
from itertools import islice
from math import ceil, floor, log10

from gpuquota.cli.report_output import cell, figure_columns, fleet_columns, hours
from gpuquota.ledger.burn_down import BurnDown, burn_down, teams
from gpuquota.ledger.page import Gap, Page
from gpuquota.ledger.report import BY_LABEL, Question, unmetered
from gpuquota.ledger.series import DAY
from gpuquota.ledger.spending import Spending
from gpuquota.model.html import render_page
from gpuquota.model.meta import Json
from gpuquota.model.periods import PeriodKind, period_at
from gpuquota.model.quantity import format_duration
from gpuquota.usage.wording import money

MOST_CHARTS, MOST_ROWS = 200, 2000  # a browser draws no more with ease; JSON and CSV have every row
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 508, 10, 170  # the plot, in a picture of 520 by 194
_MOST_GAPS = 100


def as_html(data: Json, ledger: Page | None, question: Question) -> str:
    charts, count = [], 0
    if ledger:
        spending, gaps = Spending(), unmetered(ledger, question)
        spending.follow(ledger)
        every = list(teams(ledger, question))
        every.sort(key=lambda team: -spending.spent(team[0], team[1], question.since, question.until))
        lines = (burn_down(ledger, spending, question, *team) for team in every[:MOST_CHARTS])
        charts, count = [_chart(each, question, gaps) for each in lines], len(every)
    return render_page(
        "gpuquota.ledger",
        data=data,
        title=_title(question),
        names={
            name: name.removeprefix(BY_LABEL) if ":" in name else name.title() for name in question.columns
        },
        cell=cell,
        fleet_columns=data["fleet"] and fleet_columns(data["fleet"], question),
        columns=figure_columns(data, question, wide=False),
        rows=_largest(data["rows"]),
        charts=charts,
        hidden_charts=count - len(charts),
        priced=question.price is not None,
        unmetered=format_duration(data["unmeteredSeconds"]) if data["unmeteredSeconds"] else "none",
        plot={"left": _LEFT, "right": _RIGHT, "top": _TOP, "bottom": _BOTTOM},
        hours=hours,
        money=money,
    )


def _largest(rows: list[Json]) -> list[Json]:
    """In their order."""
    return [
        rows[each] for each in sorted(nlargest(MOST_ROWS, range(len(rows)), lambda at: rows[at]["gpuHours"]))
    ]


def _title(question: Question) -> str:
    start, end = (datetime.fromtimestamp(each, question.zone) for each in (question.since, question.until))
    if period_at("Month", question.zone, question.since) == (question.since, question.until):
        return f"{start:%B %Y}"
    return f"{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}"


def _chart(line: BurnDown, question: Question, gaps: list[Gap]) -> Json:
    last = line.last
    values = [float(value) for _, value in line.points] + ([float(last.allowed)] if last else [])
    step = _round_step(max([0.0, *values]) - min([0.0, *values]))
    low, high = floor(min([0.0, *values]) / step), max(ceil(max([0.0, *values]) / step), 1)

    def x(moment: float) -> float:
        return round(
            _LEFT + (_RIGHT - _LEFT) * (moment - question.since) / (question.until - question.since), 1
        )

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value / step - low) / (high - low), 1)

    points = [(x(moment), y(float(value))) for moment, value in line.points]
    is_one_period = last is not None and (line.period_start, last.period_end) == (
        question.since,
        question.until,
    )
    longest = sorted(gaps, key=lambda gap: gap[0] - gap[1])[:_MOST_GAPS]
    return {
        "line": line,
        "spent": float(line.spent),
        "left": float(last.allowed - last.spent) if last else None,
        "path": " ".join(f"{across},{up}" for across, up in points),
        "ends": (points[0], points[-1]) if points else None,
        "zero": y(0),
        "limit": y(float(last.allowed)) if last else None,
        "pace": is_one_period,
        "levels": [(y(each * step), f"{each * step:,.6g}") for each in range(low, high + 1)],
        "days": [(x(moment), text) for moment, text in _time_marks(question)],
        "gaps": [(x(start), max(x(end) - x(start), 1)) for start, end in longest],
    }


def _round_step(span: float) -> float:
    """One, two or five times a power of ten, so that about four cover the span."""
    power = 10.0 ** floor(log10(span / 4)) if span > 0 else 1.0
    return next(each * power for each in (1, 2, 5, 10) if each * power * 4 >= span)


def _time_marks(question: Question) -> Iterator[tuple[int, str]]:
    length = question.until - question.since
    if length <= 2 * DAY:
        moments, form = [question.since + length * part // 4 for part in range(4)], "%H:%M"
    else:
        kind: PeriodKind = "Day" if length < 100 * DAY else "Month"
        moments, form = [], "%b %d" if kind == "Day" else "%b %Y"
        moment = period_at(kind, question.zone, question.since - 1).end
        while moment < question.until:
            moments.append(moment)
            moment = period_at(kind, question.zone, moment).end
    for moment in islice(moments, 0, None, ceil(len(moments) / 5)):
        yield moment, datetime.fromtimestamp(moment, question.zone).strftime(form)
