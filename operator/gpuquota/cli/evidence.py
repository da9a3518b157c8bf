"""What a command finds of gpuquota's own parts in a cluster: the guards, and whether the operator runs."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from gpuquota.api.conditions import Verdict
from gpuquota.api.status import Reason
from gpuquota.cli.source import Input
from gpuquota.cluster.client import Client
from gpuquota.cluster.installation import Liveness, read_guards, read_liveness
from gpuquota.guards.policies import guard_names
from gpuquota.guards.verify import check_guards
from gpuquota.model import names
from gpuquota.model.records import Document, Namespace
from gpuquota.model.snapshot import Forbidden, Snapshot
from gpuquota.policy.enforcement import Evidence

_IN_EVERY_VERSION = (names.BUDGET_GUARD, names.NAME_GUARD, names.CLAIM_GUARD, names.QUOTA_GUARD)


def with_guards(source: Input, snapshot: Snapshot, now: float) -> Snapshot:
    """With the coverage guards, and without the quotas' reports if no operator keeps them current."""

    async def read() -> tuple[tuple[Document, ...] | None, bool]:
        async with Client(source.kubeconfig, source.context) as client:
            guards = await read_guards(client, (names.COVERAGE_GUARD, f"{names.COVERAGE_GUARD}-claims"))
            reported = source.namespace and any(
                names.REST_OF_TEAM_REPORT in each.reports for each in snapshot.quotas
            )
            return guards, bool(reported) and (await read_liveness(client, now)).running is False

    guards, stale = asyncio.run(read())
    quotas = tuple(replace(each, reports={}) for each in snapshot.quotas) if stale else snapshot.quotas
    unread = (
        {"ValidatingAdmissionPolicy": Forbidden("no right to read the coverage guard")}
        if guards is None
        else {}
    )
    return replace(snapshot, guards=guards or (), quotas=quotas, unread={**snapshot.unread, **unread})


def gather_evidence(source: Input, namespaces: Iterable[Namespace], now: float) -> Evidence:
    async def read() -> tuple[tuple[Document, ...] | None, Liveness]:
        async with Client(source.kubeconfig, source.context) as client:
            return await read_guards(client, guard_names()), await read_liveness(client, now)

    guards, operator = asyncio.run(read())
    check = check_guards(guards or ())
    problem = check.problem
    if problem and problem.reason == Reason.GUARD_MODIFIED:
        problem = Verdict("Unknown", problem.reason, problem.message)
    lacks_one = sum(each.meta.name in _IN_EVERY_VERSION for each in guards or ()) < 2 * len(_IN_EVERY_VERSION)
    unguarded = {each.meta.name: found for each in namespaces if (found := check.leaves_out(each))}
    return Evidence(guards is not None, problem, not lacks_one, unguarded, operator.running, operator.renewed)
