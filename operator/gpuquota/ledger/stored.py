"""The only codec of the ledger's objects."""

import re
from collections.abc import Mapping
from fractions import Fraction
from itertools import chain
from math import gcd
from operator import add

import msgspec

from gpuquota.api.ledger import EXACT_PATTERN, FORMAT, LedgerAccount, LedgerLimit, LedgerSpec
from gpuquota.api.policy import parse_model
from gpuquota.ledger.page import Account, GrantRecord, HoursTerms, Page
from gpuquota.ledger.series import LARGEST_TOTAL, LONGEST_TOTAL, PARTS, HeldSeries
from gpuquota.model import names
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Json, format_time, parse_time
from gpuquota.model.periods import FOREVER, time_zone
from gpuquota.model.records import Document

LEDGER_KIND, STATEMENT_KIND = "GPULedger", "GPUStatement"
STATEMENT_NAME = "hours"
PAGE_LABEL = f"{names.GROUP}/page"  # open or sealed
CONFIRMED_ANNOTATION = f"{names.GROUP}/ledger"  # on the Lease
MOST_BYTES = 512 * 1024  # of entries in one object; etcd takes three times as much

_ENTRIES = ("limits", "grants", "accounts")  # a page may have any number of these

LATEST = 2**32 - 1  # in 2106
_CHANGES = re.compile(r"(?: *+-?\d{1,10}:[-+]?\d{1,19}(?= |$))*+ *", re.ASCII)
_TOTALS = re.compile(r"(?: *+-?\d{1,10}/\d{1,5}:-?\d{1,19}(?= |$))*+ *", re.ASCII)


def page_name(since: int) -> str:
    return re.sub("[-:Z]", "", format_time(since)).replace("T", "-")


def size_of(value: object) -> int:
    return len(msgspec.json.encode(value))


def ledger_objects(page: Page) -> list[Json]:
    """In the order in which to write them. The page itself is last: until then, the others count for nothing."""
    spec = page_spec(page)
    first, *rest = _in_lots(spec)
    spec |= {key: first.get(key, []) for key in _ENTRIES}
    frame = {key: spec[key] for key in ("format", "began", "since", "through")}
    # Never the same name twice, so that the stored page keeps its own until it is replaced.
    prefix = f"{page.name}-{page.writer.rpartition('/')[2]}-{page.sequence}"
    others = [
        _object(LEDGER_KIND, {"name": f"{prefix}-{index}"}, frame | lot | {"continues": page.name})
        for index, lot in enumerate(rest, 2)
    ]
    if others:
        spec["continuedIn"] = [each["metadata"]["name"] for each in others]
    labels = {PAGE_LABEL: "sealed" if page.sealed else "open"}
    return [*others, _object(LEDGER_KIND, {"name": page.name, "labels": labels}, spec)]


def statement_object(namespace: str, page: Page) -> Json:
    return _object(STATEMENT_KIND, {"name": STATEMENT_NAME, "namespace": namespace}, page_spec(page))


def _object(kind: str, metadata: Json, spec: Json) -> Json:
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def _in_lots(spec: Json) -> list[Json]:
    lots: list[Json] = [{}]
    size = 0
    for key, entry in ((name, each) for name in _ENTRIES for each in spec[name]):
        own = size_of(entry) + 1
        if lots[-1] and size + own > MOST_BYTES:
            lots.append({})
            size = 0
        lots[-1].setdefault(key, []).append(entry)
        size += own
    return lots


def _exact_text(amount: Fraction) -> str:
    """One entry that the CRD refused would block the whole page, so a longer fraction is rounded."""
    return str(amount if re.fullmatch(EXACT_PATTERN, str(amount)) else amount.limit_denominator(10**18))


def page_spec(page: Page) -> Json:
    accounts = (_account_json(account, series, page) for account, series in sorted(page.accounts.items()))
    limits = [
        {"policy": policy, "since": format_time(since), **_terms_json(terms)}
        for policy, changes in sorted(page.limits.items())
        for since, terms in sorted(changes.items())
    ]
    optional = {
        "first": page.first,
        "sealed": page.sealed,
        "sequence": page.sequence,
        "writer": page.writer,
    }
    return {
        "format": FORMAT,
        "began": format_time(page.began),
        "since": format_time(page.since),
        "through": format_time(page.through),
        **{key: value for key, value in optional.items() if value},
        "gaps": [{"since": format_time(since), "until": format_time(until)} for since, until in page.gaps],
        "namespaceGaps": [
            {"namespace": namespace, "since": format_time(since)}
            | ({"until": format_time(until)} if until < FOREVER else {})
            for namespace, gaps in sorted(page.namespace_gaps.items())
            for since, until in gaps
        ],
        "limits": limits,
        "grants": [_grant_json(uid, each) for uid, each in page.grants.items()],
        "accounts": [each for each in accounts if "changes" in each or "totals" in each],
    }


def _terms_json(terms: HoursTerms | None) -> Json:
    if terms is None:
        return {}
    return {
        "limit": _exact_text(terms.limit),
        "period": terms.period,
        "timeZone": terms.time_zone,
        "shared": terms.shared,
    }


def _grant_json(uid: str, grant: GrantRecord) -> Json:
    times = {"since": grant.since, "until": grant.until, "deleted": grant.deleted}
    return {
        "policy": grant.policy,
        "name": grant.name,
        "uid": uid,
        **({"namespace": grant.namespace} if grant.namespace else {}),
        "hours": _exact_text(grant.hours),
        **{key: format_time(moment) for key, moment in times.items() if moment is not None},
    }


def _account_json(account: Account, series: HeldSeries, page: Page) -> Json:
    changes = sorted(each for each in series.changes.items() if each[0] <= page.through)
    totals = list(series.totals())
    unit = gcd(PARTS, *(each[-1] for each in chain(changes, totals)))
    fields = {
        "namespace": account.namespace,
        "policy": account.policy,
        "model": account.model,
        "rate": account.rate != 1 and _exact_text(account.rate),
        "repeat": account.repeat,
        "partsPerGPU": unit != PARTS and PARTS // unit,
        "changes": " ".join(f"{at - page.since}:{parts // unit:+}" for at, parts in changes),
        "totals": " ".join(f"{at - page.since}/{end - at}:{amount // unit}" for at, end, amount in totals),
    }
    return {key: value for key, value in fields.items() if value}


class PageReader:
    """Makes pages of objects that come one at a time, in order of name."""

    def __init__(self) -> None:
        self.problems: list[str] = []  # what these objects hold is left out, so their time is unmetered
        self.versions: dict[str, str] = {}  # of every object, by name
        self.continuations: dict[str, list[str]] = {}  # by page, with those that it no longer names
        self._incomplete: dict[str, tuple[Page, set[str]]] = {}

    def read(self, document: Document) -> Page | None:
        """The page that this object completes."""
        meta = document.meta
        self.versions[meta.name] = meta.version
        try:
            spec = _parse_spec(document.spec)
            page = _parse_page(meta.name, spec)
        except InputError as error:
            self.problems.append(f"{f'{meta.origin}: ' if meta.origin else ''}{meta.ref}: {error}")
            return None
        if spec.continues is None:
            self._incomplete[meta.name] = page, set(spec.continued_in or ())
        else:
            self.continuations.setdefault(spec.continues, []).append(meta.name)
        name = spec.continues or meta.name
        whole, missing = self._incomplete.get(name, (None, set()))
        if whole and meta.name in missing:
            missing.remove(meta.name)
            whole.accounts |= page.accounts
            whole.grants |= page.grants
            for policy, changes in page.limits.items():
                whole.limits.setdefault(policy, {}).update(changes)
        return self._incomplete.pop(name)[0] if whole and not missing else None

    def finish(self) -> None:
        self.problems += [
            f"{LEDGER_KIND}/{name}: it continues in {min(missing):.253}, which is missing; restore that too"
            for name, (_, missing) in self._incomplete.items()
        ]
        self._incomplete.clear()


def _parse_spec(raw: Mapping[str, object]) -> LedgerSpec:
    version = raw.get("format")
    if isinstance(version, int) and version != FORMAT:
        raise InputError(
            f"it is in format {version}, and this gpuquota reads format {FORMAT}; upgrade gpuquota"
        )
    return parse_model(LedgerSpec, raw, "gpuledger")


def _parse_page(name: str, spec: LedgerSpec) -> Page:
    since, through = _moment(spec.since, "since"), _moment(spec.through, "through")
    if through < since:
        raise InputError("spec.through is before spec.since; restore the object from a backup")
    page = Page(
        min(_moment(spec.began, "began"), since),
        since,
        through,
        gaps=[(_moment(each.since, "gaps"), _moment(each.until, "gaps")) for each in spec.gaps or ()],
        name=name,
        first=bool(spec.first),
        sealed=bool(spec.sealed),
        sequence=spec.sequence,
        writer=spec.writer or "",
    )
    for gap in spec.namespace_gaps or ():
        until = _moment(gap.until, "namespaceGaps") if gap.until else FOREVER
        page.namespace_gaps.setdefault(gap.namespace, []).append((_moment(gap.since, "namespaceGaps"), until))
    for limit in spec.limits or ():
        page.limits.setdefault(limit.policy, {})[_moment(limit.since, "limits")] = _parse_terms(limit)
    for grant in spec.grants or ():
        span = (_moment(grant.since, "grants"), _moment(grant.until, "grants"))
        deleted = _moment(grant.deleted, "grants") if grant.deleted else None
        page.grants[grant.uid] = GrantRecord(
            grant.policy, grant.name, grant.namespace, Fraction(grant.hours), *span, deleted
        )
    for index, each in enumerate(spec.accounts or ()):
        account = Account(
            each.namespace, each.policy, each.model or "", Fraction(each.rate or 1), bool(each.repeat)
        )
        try:
            _parse_series(each, page, page.accounts.setdefault(account, HeldSeries()))
        except InputError as error:
            raise InputError(f"spec.accounts[{index}].{error}; restore the object from a backup") from None
    return page


def _moment(text: str, where: str) -> int:
    try:
        moment = parse_time(text)
    except (ValueError, OverflowError):
        moment = None
    if moment is None or not 0 <= moment <= LATEST:
        raise InputError(f"spec.{where}: {text!r} is not a time; write one like 2026-11-01T00:00:00Z")
    return int(moment)


def _parse_terms(limit: LedgerLimit) -> HoursTerms | None:
    if limit.limit is None or limit.period is None:
        return None
    time_zone(limit.time_zone)
    return HoursTerms(Fraction(limit.limit), limit.period, limit.time_zone or "UTC", bool(limit.shared))


def _parse_series(account: LedgerAccount, page: Page, series: HeldSeries) -> None:
    unit, rest = divmod(PARTS, account.parts_per_gpu or 1)
    if rest:
        raise InputError(f"partsPerGPU: it must divide {PARTS}")
    for offset, parts in zip(*_columns(account.changes, _CHANGES, 2, "changes"), strict=True):
        if not 0 <= page.since + offset <= page.through or abs(parts * unit) > LARGEST_TOTAL:
            raise InputError(f"changes: {offset}:{parts} is out of range")
        series.change(page.since + offset, parts * unit)
    offsets, lengths, amounts = _columns(account.totals, _TOTALS, 3, "totals")
    if not offsets:
        return
    starts = [page.since + each for each in offsets]
    ends = list(map(add, starts, lengths))
    is_inside = (
        starts[0] >= 0 and max(ends) <= page.through and 0 < min(lengths) <= max(lengths) <= LONGEST_TOTAL
    )
    if not is_inside or starts != sorted(starts) or max(map(abs, amounts)) * unit > LARGEST_TOTAL:
        raise InputError("totals: they must be in order, inside the page, and of a day at most")
    series.add(HeldSeries.of_totals(starts, ends, [each * unit for each in amounts]))


def _columns(text: str | None, form: re.Pattern[str], count: int, where: str) -> list[list[int]]:
    """In bulk, because a new leader reads a million of them."""
    if text and not form.fullmatch(text):
        raise InputError(f"{where}: it is not in the form that `kubectl explain gpuledger` gives")
    numbers = list(map(int, (text or "").replace(":", " ").replace("/", " ").split()))
    return [numbers[column::count] for column in range(count)]
