"""The codec of the ledger's objects."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction

from gpuquota.api.ledger import FORMAT, LedgerLimit, LedgerSpec, StatementSpec
from gpuquota.api.policy import parse_model
from gpuquota.ledger import stored_details
from gpuquota.ledger.page import GrantRecord, HoursTerms, Page
from gpuquota.ledger.series import HeldSeries
from gpuquota.ledger.stored_details import DETAILS_SUFFIX, DetailsLot
from gpuquota.ledger.stored_series import (
    account_json,
    exact_text,
    in_lots,
    parse_account,
    parse_moment,
    parse_series,
    series_json,
)
from gpuquota.model import names
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Json, Meta, format_time
from gpuquota.model.periods import FOREVER, time_zone
from gpuquota.model.records import Document

LEDGER_KIND, STATEMENT_KIND = "GPULedger", "GPUStatement"
STATEMENT_NAME = "hours"
LABELS_STATEMENT_NAME = "hours-by-label"  # apart, because not all who may see the hours may see who held them
PAGE_LABEL = f"{names.GROUP}/page"  # open or sealed
CONFIRMED_ANNOTATION = f"{names.GROUP}/ledger"  # on the Lease
MOST_BYTES = 512 * 1024  # of entries in one object; etcd takes three times as much

_ENTRIES = ("limits", "grants", "accounts")  # a page may have any number of these
NeedsDetails = Callable[[Page], bool]  # to read a year's for one month's report would take long


def page_name(since: int) -> str:
    return re.sub("[-:Z]", "", format_time(since)).replace("T", "-")


def ledger_objects(page: Page) -> list[Json]:
    """In the order in which to write them. The page itself is last: until then, the others count for nothing."""
    spec = page_spec(page)
    first, *rest = _in_lots(spec)
    spec |= {key: first.get(key, []) for key in _ENTRIES}
    frame, prefix = _frame(page), _prefix(page)
    others = [
        _object(LEDGER_KIND, {"name": f"{prefix}-{index}"}, frame | lot | {"continues": page.name})
        for index, lot in enumerate(rest, 2)
    ]
    if others:
        spec["continuedIn"] = [each["metadata"]["name"] for each in others]
    labels = {PAGE_LABEL: "sealed" if page.sealed else "open"}
    return [*others, _object(LEDGER_KIND, {"name": page.name, "labels": labels}, spec)]


def details_objects(page: Page) -> list[Json]:
    """To write before the page. Their names put them before it in a list, too."""
    lots, prefix = stored_details.annotations(page), _prefix(page).replace("-", "--", 1)
    every = [f"{prefix}-{index}" for index in range(1, len(lots) + 1)]
    spec = _frame(page) | {
        "writer": page.writer,
        "sequence": page.sequence,
        "continues": page.name + DETAILS_SUFFIX,
        "continuedIn": every,
        "accounts": [],  # for scripts that go through every object's
    }
    return [
        _object(LEDGER_KIND, {"name": name, "labels": {PAGE_LABEL: "details"}, "annotations": lot}, spec)
        for name, lot in zip(every, lots, strict=True)
    ]


def _prefix(page: Page) -> str:
    """Never the same twice, so that the stored page keeps its own objects until it is replaced."""
    return f"{page.name}-{page.writer.rpartition('/')[2]}-{page.sequence}"


def _frame(page: Page) -> Json:
    times = {"began": page.began, "since": page.since, "through": page.through}
    return {"format": FORMAT} | {key: format_time(moment) for key, moment in times.items()}


def statement_objects(namespace: str, page: Page) -> list[Json]:
    """In the order in which to write them, so that the details are never behind."""
    specs = {STATEMENT_NAME: page_spec(page)}
    if page.details:
        specs = {LABELS_STATEMENT_NAME: _frame(page) | {"details": stored_details.details_json(page)}} | specs
    return [
        _object(STATEMENT_KIND, {"name": name, "namespace": namespace}, spec) for name, spec in specs.items()
    ]


def _object(kind: str, metadata: Json, spec: Json) -> Json:
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def _in_lots(spec: Json) -> list[Json]:
    lots = in_lots(({key: each} for key in _ENTRIES for each in spec[key]), MOST_BYTES)
    return [
        {key: found for key in _ENTRIES if (found := [each[key] for each in lot if key in each])}
        for lot in lots
    ]


def page_spec(page: Page) -> Json:
    held = ((key, series_json(each, page.since, page.through)) for key, each in sorted(page.accounts.items()))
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
        **_frame(page),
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
        "accounts": [account_json(account) | series for account, series in held if series],
    }


def _terms_json(terms: HoursTerms | None) -> Json:
    if terms is None:
        return {}
    return {
        "limit": exact_text(terms.limit),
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
        "hours": exact_text(grant.hours),
        **{key: format_time(moment) for key, moment in times.items() if moment is not None},
    }


def every_page(_page: Page) -> bool:
    return True


class PageReader:
    """Makes pages of objects that come one at a time, in order of name."""

    def __init__(self, needs_details: NeedsDetails = every_page) -> None:
        self._needs_details = needs_details
        self._details: dict[str, list[DetailsLot]] = {}  # by the page, which is still to come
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
            if meta.kind == STATEMENT_KIND:
                page.details = stored_details.parse_accounts(spec.details) if spec.details else {}
                return page
        except InputError as error:
            self._complain(meta, error)
            return None
        if spec.continues is None:
            self._incomplete[meta.name] = page, set(spec.continued_in or ())
        else:
            self.continuations.setdefault(spec.continues, []).append(meta.name)
        name = spec.continues or meta.name
        if name.endswith(DETAILS_SUFFIX):
            lot = DetailsLot(meta, spec, str(document.spec.get(names.DETAILS_ANNOTATION, "")))
            self._details.setdefault(name.removesuffix(DETAILS_SUFFIX), []).append(lot)
        whole, missing = self._incomplete.get(name, (None, set()))
        if whole and meta.name in missing:
            missing.remove(meta.name)
            whole.accounts |= page.accounts
            whole.grants |= page.grants
            for policy, changes in page.limits.items():
                whole.limits.setdefault(policy, {}).update(changes)
        return self._with_details(self._incomplete.pop(name)[0], meta) if whole and not missing else None

    def _with_details(self, page: Page, meta: Meta) -> Page:
        """Details that are damaged cost the page nothing else."""
        lots = self._details.pop(page.name, [])
        page.fleet_gaps = [(page.began if page.first else page.since, FOREVER)]
        try:
            if lots and self._needs_details(page):
                stored_details.read_lots(lots, page)
        except InputError as error:
            self._complain(meta, error)
        return page

    def _complain(self, meta: Meta, error: InputError) -> None:
        self.problems.append(f"{f'{meta.origin}: ' if meta.origin else ''}{meta.ref}: {error}")

    def finish(self) -> None:
        self.problems += [
            f"{LEDGER_KIND}/{name}: it continues in {min(missing):.253}, which is missing; restore that too"
            for name, (_, missing) in self._incomplete.items()
        ]
        self._incomplete.clear()
        self._details.clear()


def _parse_spec(raw: Mapping[str, object]) -> StatementSpec:
    version = raw.get("format")
    if isinstance(version, int) and version != FORMAT:
        raise InputError(
            f"it is in format {version}, and this gpuquota reads format {FORMAT}; upgrade gpuquota"
        )
    return parse_model(StatementSpec, raw, "gpuledger")


def _parse_page(name: str, spec: LedgerSpec) -> Page:
    since, through = parse_moment(spec.since, "since"), parse_moment(spec.through, "through")
    if through < since:
        raise InputError("spec.through is before spec.since; restore the object from a backup")
    page = Page(
        min(parse_moment(spec.began, "began"), since),
        since,
        through,
        gaps=[
            (parse_moment(each.since, "gaps"), parse_moment(each.until, "gaps")) for each in spec.gaps or ()
        ],
        name=name,
        first=bool(spec.first),
        sealed=bool(spec.sealed),
        sequence=spec.sequence,
        writer=spec.writer or "",
    )
    for gap in spec.namespace_gaps or ():
        until = parse_moment(gap.until, "namespaceGaps") if gap.until else FOREVER
        page.namespace_gaps.setdefault(gap.namespace, []).append(
            (parse_moment(gap.since, "namespaceGaps"), until)
        )
    for limit in spec.limits or ():
        page.limits.setdefault(limit.policy, {})[parse_moment(limit.since, "limits")] = _parse_terms(limit)
    for grant in spec.grants or ():
        span = (parse_moment(grant.since, "grants"), parse_moment(grant.until, "grants"))
        deleted = parse_moment(grant.deleted, "grants") if grant.deleted else None
        page.grants[grant.uid] = GrantRecord(
            grant.policy, grant.name, grant.namespace, Fraction(grant.hours), *span, deleted
        )
    for index, each in enumerate(spec.accounts or ()):
        try:
            series = parse_series(each.parts_per_gpu, each.changes, each.totals, (since, through))
            page.accounts.setdefault(parse_account(each), HeldSeries()).add(series)
        except InputError as error:
            raise InputError(f"spec.accounts[{index}].{error}; restore the object from a backup") from None
    return page


def _parse_terms(limit: LedgerLimit) -> HoursTerms | None:
    if limit.limit is None or limit.period is None:
        return None
    time_zone(limit.time_zone)
    return HoursTerms(Fraction(limit.limit), limit.period, limit.time_zone or "UTC", bool(limit.shared))
