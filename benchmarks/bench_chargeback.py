"""The ledger of a class of 5,000 users for a year, without a cluster.

Each user has one of 20 courses as a label, and a session of an hour or two on two days of every week. The pages are
those that a leader would have sealed. Memory is what a new leader holds once it has read them.
"""

import gc
import random
import sys
import time
from datetime import UTC

from benchmarks.result import Result
from gpuquota.cluster import kinds
from gpuquota.ledger.book import Book
from gpuquota.ledger.page import USER, Account, combined
from gpuquota.ledger.report import Question, bears_on, hours_report
from gpuquota.ledger.series import DAY, HOUR, PARTS
from gpuquota.ledger.spending import Spending
from gpuquota.ledger.stored import PageReader, details_objects, ledger_objects, statement_objects
from gpuquota.ledger.stored_series import size_of
from gpuquota.model.periods import period_at
from gpuquota.sandbox.objects import A100

USERS, DAYS, START = 5000, 365, 1798761600
END = START + DAYS * DAY


def run():
    objects = list(_history())
    sizes = list(map(size_of, objects))
    yield Result(f"a year, in {len(sizes)} objects", sum(sizes) / 2**20, "MiB")
    book, seconds = _timed(lambda: _lead(objects))
    yield Result("a new leader reads it, CPU", seconds, "s")
    statement, seconds = _timed(lambda: statement_objects("class", book.statement("class", END)))
    yield Result("the statement is made, CPU", seconds, "s")
    yield Result("the largest object", max(*sizes, *map(size_of, statement)) / 1024, "KiB", at_most=1024)
    report, seconds = _timed(lambda: _report(objects))
    yield Result(f"a month's report, of {len(report['rows'])} rows, CPU", seconds, "s")
    yield Result("the leader's memory for it", _bytes_of(book) / 2**20, "MiB")


def _bytes_of(root):
    seen, left, size = set(), [root], 0
    while left:
        each = left.pop()
        if id(each) not in seen and not callable(each):
            seen.add(id(each))
            size += sys.getsizeof(each)
            left += gc.get_referents(each)
    return size


def _timed(work):
    began = time.process_time()
    return work(), time.process_time() - began


def _history():
    book, rng = Book(Spending(), START, START, lambda _: 0), random.Random(0)
    book.start(None)
    labels = (((USER, f"student-{each:04}"), ("course", f"course-{each % 20}")) for each in range(USERS))
    accounts = [Account("class", "class", A100, labels=each) for each in labels]
    for day in range(START, END, DAY):
        for account in rng.sample(accounts, USERS * 2 // 7):
            start = day + rng.randrange(20 * HOUR)
            book.hold(account, start, PARTS // 7)
            book.hold(account, start + rng.randint(HOUR, 2 * HOUR), -PARTS // 7)
        book.advance(day + DAY)
        if book.is_full:
            page = book.seal()
            page.writer = "operator/0"
            yield from (*details_objects(page), *ledger_objects(page))


def _pages(objects, reader):
    return filter(None, (reader.read(kinds.LEDGER.parse(each)) for each in objects))


def _lead(objects):
    book = Book(Spending(), END, END, lambda _: 0)
    for page in _pages(objects, PageReader()):
        book.read(page)
    book.start(None)
    return book


def _report(objects):
    month = period_at("Month", UTC, END - 40 * DAY)
    ledger = combined(_pages(objects, PageReader(lambda page: bears_on(page, *month))))
    return hours_report(ledger, Question(*month, UTC, END, ("user", "label:course")))
