"""The ledger at the size of `scale`, with 25 months of history, while 50 pods start and 50 end each second.

Every namespace has had a different total on each day of that history. The pods go to the namespaces in turn,
and each lives three seconds. Memory is the process's peak over the whole run. Writes are those of pages and
statements together. Quota admission is off and the controller manager is stopped, because with them two cores
cannot create pods at that rate. At the end, the ledger's hours for the run are set beside the pods' own timestamps.
"""

import asyncio
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import large_cluster
from benchmarks.result import Result
from benchmarks.stage import bare_cluster, operating, wait_until_idle
from gpuquota.cluster.client import Client
from gpuquota.cluster.ledger_source import read_ledger
from gpuquota.ledger.book import Book, oldest_kept
from gpuquota.ledger.page import Account, merged_gaps
from gpuquota.ledger.series import DAY, PARTS, HeldSeries, next_cut
from gpuquota.ledger.spending import Spending
from gpuquota.ledger.stored import ledger_objects
from gpuquota.ledger.stored_series import size_of
from gpuquota.model.meta import parse_time
from gpuquota.model.names import API_VERSION
from gpuquota.model.periods import time_zone
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.operator import install
from gpuquota.sandbox.processes import wait_for

NAMESPACES, PODS_A_SECOND, SECONDS, LIFE = 1000, 50, 60, 3
POLICY = objects.policy("everyone", gpus=64, namespaceSelector={"matchLabels": large_cluster.LABELS})
LEDGER = f"/apis/{API_VERSION}/gpuledgers"
MODEL = "Tesla-T4"  # only the short pods run on it


def run(namespaces=NAMESPACES, seconds=SECONDS):
    with bare_cluster(flags=["--disable-admission-plugins=ServiceAccount,ResourceQuota"]) as cluster:
        api = cluster.api
        api.apply(*devices.nvidia_classes(), objects.whole_node("short", product=MODEL))
        large_cluster.fill(api, range(namespaces))
        install(cluster)
        sizes = [size_of(api.create(each)) for each in _history(namespaces)]
        api.apply(POLICY)
        with operating(cluster) as operator:
            wait_for(
                "the ledger", lambda: _metric(operator, "gpuquota_ledger_lag_seconds") < 30, 600, every=1
            )
            wait_for("the quotas", lambda: _is_enforced(api), 600, every=1)
            wait_until_idle(cluster, operator)  # a new leader writes every statement once
            cluster.processes["kube-controller-manager"].stop(grace=0)
            writes, began = _writes(operator), time.monotonic()
            lives = _churn(api, namespaces, seconds)
            took = time.monotonic() - began
            writes, end = _writes(operator) - writes, time.time()
            sizes += [size_of(each) for each in api.items(LEDGER, labelSelector="gpuquota.dev/page=open")]
            wait_for("the last write", lambda: _open_through(operator) > end, 120, every=1)
            peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{operator.pid}/status").read_text())[1])
        ledger = asyncio.run(_read(cluster))
    short = (series for account, series in ledger.accounts.items() if account.model == MODEL)
    metered = sum(each.held(0, ledger.through).part_seconds for each in short) / PARTS
    yield Result("time to start the pods", took - LIFE, "s", seconds, 1.05)
    yield Result("peak resident memory", peak / 1024, "MiB", at_most=220)
    yield Result("writes of the ledger and statements", writes / took, "a second", at_most=1)
    yield Result(f"GPU-seconds lost or added, of {sum(lives):.0f}", abs(metered - sum(lives)), at_most=0)
    gaps = merged_gaps(ledger.gaps, int(end - took), int(end))
    yield Result("unmetered, as when the Lease is lost", sum(b - a for a, b in gaps), "s", at_most=0)
    yield Result("the largest object", max(sizes) / 1024, "KiB", at_most=1024)
    yield Result(f"25 months, in {len(sizes)} objects", sum(sizes) / 2**20, "MiB")


def _history(namespaces):
    """The pages that a leader would have sealed."""
    now, rng, cut_after = int(time.time()), random.Random(0), partial(next_cut, zone=time_zone("UTC"))
    book, moment = Book(Spending(), oldest_kept(now), oldest_kept(now), lambda _: 0), oldest_kept(now)
    book.start(None)
    accounts = [Account(f"team-{each}", "everyone", objects.A100) for each in range(namespaces)]
    while moment < now - DAY:
        start, moment = moment, cut_after(moment)
        for account in accounts:
            series = book.open.accounts.get(account) or book.open.accounts.setdefault(account, HeldSeries())
            series.add_total(start, moment, rng.randint(1, 64 * 7 * (moment - start)) * (PARTS // 7))
        book.open.through, book.open.sequence = moment, 1
        if moment % DAY == 0 and (book.is_full or moment >= now - DAY):
            yield from ledger_objects(book.seal())
            book.past.accounts.clear()


def _churn(api, namespaces, seconds):
    """Each pod's seconds, by the API server's timestamps."""
    began = time.monotonic()

    def live(index):
        time.sleep(max(began + index / PODS_A_SECOND - time.monotonic(), 0))
        manifest = objects.pod(f"team-{index % namespaces}", {objects.GPU: 1}, nodeName="short")
        pod = api.create(manifest)
        time.sleep(LIFE)
        metadata = api.request("DELETE", path_of(pod)).expect_ok()["metadata"]
        return parse_time(metadata["deletionTimestamp"]) - parse_time(metadata["creationTimestamp"])

    with ThreadPoolExecutor(PODS_A_SECOND * (LIFE + 2)) as pool:
        return list(pool.map(live, range(PODS_A_SECOND * seconds)))


def _is_enforced(api):
    conditions = api.get(path_of(POLICY))["status"].get("conditions", ())
    return any((each["type"], each["status"]) == ("Enforced", "True") for each in conditions)


def _metric(operator, name):
    found = re.findall(rf"^{name} (\S+)", operator.fetch("/metrics")[1], re.MULTILINE)
    return sum(map(float, found)) if found else float("inf")


def _open_through(operator):
    return time.time() - _metric(operator, "gpuquota_ledger_lag_seconds")


def _writes(operator):
    return _metric(operator, r'gpuquota_writes_total{kind="(?:gpuledgers|gpustatements)".*}')


async def _read(cluster):
    async with Client(str(cluster.kubeconfig)) as client:
        found = await read_ledger(client)
    assert not found.problems, found.problems
    return found.whole
