"""How a page's hours by label, and the fleet's size, are stored.

An earlier operator rewrites the open page without what it does not know, and its CRD prunes such fields. So
details are in objects of their own, in an annotation. Those pose as the continuation of a page that does not
exist, which that operator neither reads nor deletes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import msgspec

from gpuquota.api.ledger import DetailAccount, LedgerDetails, LedgerSpec
from gpuquota.api.policy import parse_model
from gpuquota.ledger.page import USER, Account, Accounts, Gap, Page, accounts_ended, merged_gaps
from gpuquota.ledger.series import LONGEST_TOTAL, HeldSeries
from gpuquota.ledger.stored_series import (
    account_json,
    in_lots,
    parse_account,
    parse_moment,
    parse_series,
    series_json,
)
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Json, Meta, format_time
from gpuquota.model.names import DETAILS_ANNOTATION
from gpuquota.model.periods import FOREVER

DETAILS_SUFFIX = "/details"
MOST_BYTES = 100 * 1024  # annotations have 256 KiB in all, and `kubectl apply` adds a copy of them
_MOST_OF_USERS = 16 * 1024  # in one entry


class DetailsLot(NamedTuple):
    meta: Meta
    spec: LedgerSpec
    text: str


def details_json(page: Page) -> Json:
    return {
        "since": format_time(page.since),
        "through": format_time(page.through),
        "accounts": list(_entries(page)),
    }


def annotations(page: Page) -> list[dict[str, str]]:
    """Of each object."""
    whole = details_json(page)
    first, *rest = (whole | {"accounts": lot} for lot in in_lots(whole["accounts"], MOST_BYTES))
    first["fleetGaps"] = [
        {"since": format_time(since)} | ({"until": format_time(until)} if until < FOREVER else {})
        for since, until in page.fleet_gaps
    ]
    return [{DETAILS_ANNOTATION: msgspec.json.encode(each).decode()} for each in (first, *rest)]


def _entries(page: Page) -> Iterator[Json]:
    """Users are a line each, because there are thousands."""
    users: dict[Account, list[str]] = defaultdict(list)
    for account, series in page.details.items():
        if not (held := series_json(series, page.since, page.through)):
            continue
        if (user := account.label(USER)) is None:
            yield _head(account) | held
        else:
            fields = (user, held.get("partsPerGPU", 1), held.get("changes", ""), held.get("totals", ""))
            users[account._replace(labels=account.labels[1:])].append(";".join(map(str, fields)))
    for account, lines in users.items():
        yield from (_head(account) | {"users": lot} for lot in in_lots(lines, _MOST_OF_USERS))


def _head(account: Account) -> Json:
    return account_json(account) | ({"labels": dict(account.labels)} if account.labels else {})


def read_lots(lots: Sequence[DetailsLot], page: Page) -> None:
    """Gives the page the details that were written for it, as far as they hold."""
    latest = _latest(lots, page)
    if not latest:
        return
    parsed = [_parse_lot(each) for each in latest]
    accounts: Accounts = defaultdict(HeldSeries)
    for account, series in chain.from_iterable(parse_accounts(each).items() for each in parsed):
        accounts[account].add(series)
    gaps = [
        (parse_moment(gap.since, "fleetGaps"), parse_moment(gap.until, "fleetGaps") if gap.until else FOREVER)
        for each in parsed
        for gap in each.fleet_gaps or ()
    ]
    if latest[0].spec.writer == page.writer:  # it writes them whenever they change
        page.details, page.fleet_gaps = dict(accounts), gaps
    else:
        end = _takeover(page, parse_moment(parsed[0].through, "through"))
        page.details, page.fleet_gaps = (
            accounts_ended(accounts, end),
            merged_gaps([*gaps, (end, FOREVER)], 0, FOREVER),
        )


def _latest(lots: Sequence[DetailsLot], page: Page) -> list[DetailsLot]:
    """Those of one write. Any from after the page's last write count for nothing, as does a spec alone."""
    writes: dict[tuple[bool, int, str], list[DetailsLot]] = defaultdict(list)
    for each in lots:
        if each.text and each.spec.sequence <= page.sequence:
            writes[each.spec.writer == page.writer, each.spec.sequence, each.spec.writer or ""].append(each)
    for (is_own, _, _), found in sorted(writes.items(), reverse=True):
        missing = set(found[0].spec.continued_in or ()) - {each.meta.name for each in found}
        if not missing:
            return found
        if is_own:
            raise InputError(
                f"its details continue in {min(missing):.253}, which is missing; restore that too"
            )
    return []


def _takeover(page: Page, written: int) -> int:
    """Until when nothing changed, before an operator that keeps no details took over. That left a gap."""
    return next((max(start, written) for start, _ in merged_gaps(page.gaps, written, page.through)), written)


def _parse_lot(lot: DetailsLot) -> LedgerDetails:
    try:
        return parse_model(LedgerDetails, msgspec.json.decode(lot.text), "gpustatement")
    except (msgspec.DecodeError, RecursionError, InputError):
        raise InputError(
            f"the annotation {DETAILS_ANNOTATION} of {lot.meta.name} is damaged; restore it from a backup"
        ) from None


def parse_accounts(details: LedgerDetails) -> Accounts:
    span = parse_moment(details.since, "details.since"), parse_moment(details.through, "details.through")
    accounts: Accounts = {}
    for index, each in enumerate(details.accounts or ()):
        try:
            accounts.update(_parse_entry(each, span))
        except InputError as error:
            raise InputError(f"details.accounts[{index}].{error}; restore them from a backup") from None
    return accounts


def _parse_entry(entry: DetailAccount, span: Gap) -> Iterator[tuple[Account, HeldSeries]]:
    account = parse_account(entry)._replace(labels=tuple(sorted((entry.labels or {}).items())))
    if entry.users is None:
        yield account, parse_series(entry.parts_per_gpu, entry.changes, entry.totals, span, LONGEST_TOTAL)
    for line in entry.users or ():
        user, *fields = line.split(";")
        if len(fields) != 3 or not fields[0].isdecimal() or len(fields[0]) > 10:
            raise InputError("users: it is not in the form that `kubectl explain gpustatement` gives")
        series = parse_series(int(fields[0]), fields[1], fields[2], span, LONGEST_TOTAL)
        yield account._replace(labels=((USER, user), *account.labels)), series
