"""The operator's rounds of ResourcePoolStatusRequests, and what they have shown."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping

from gpuquota.api.pools import RequestSupport
from gpuquota.audit.checks.dra import status_mismatch
from gpuquota.cluster.client import ApiError
from gpuquota.cluster.pool_status import PoolAsker
from gpuquota.fleet.dra.pool_answers import PoolAnswer, Reported, difference
from gpuquota.fleet.dra.pools import Pool
from gpuquota.model.devices import PoolKey
from gpuquota.model.findings import Finding

log = logging.getLogger(__name__)

LASTING = 3  # answers in a row
_BY_NAME_A_ROUND = 10

CurrentPools = Callable[[], Awaitable[Mapping[PoolKey, Pool]]]


class Survey:
    def __init__(self, asker: PoolAsker, current_pools: CurrentPools) -> None:
        self._asker, self._current_pools = asker, current_pools
        self.support: RequestSupport = "Unknown"
        self.answers: dict[str, PoolAnswer] = {}  # by driver, without their pools
        self.reported: dict[PoolKey, Reported] = {}
        self.results: Counter[tuple[str, str]] = Counter()  # requests, by driver and result
        self._differences: dict[PoolKey, tuple[int, Finding]] = {}
        self._cursors: dict[str, str] = {}

    def mismatches(self) -> Iterator[tuple[PoolKey, Finding]]:
        return ((key, finding) for key, (times, finding) in self._differences.items() if times >= LASTING)

    async def run_round(self, drivers: Collection[str], kubernetes: tuple[int, int] | None) -> None:
        try:
            served = await self._asker.is_served()
        except ApiError as error:
            log.warning("cannot tell whether ResourcePoolStatusRequests are served: %s", error)
            return
        self.support = "Served" if served else "NotServed"
        for driver in [each for each in self.answers if not served or each not in drivers]:
            del self.answers[driver]
            self._forget(driver, lambda _name: True)
        if served:
            try:
                await self._asker.sweep()
            except ApiError as error:  # each request below tries again first, and reports the failure
                log.warning("cannot sweep up ResourcePoolStatusRequests: %s", error)
            for driver in sorted(drivers):
                await self._survey(driver, kubernetes)

    async def _survey(self, driver: str, kubernetes: tuple[int, int] | None) -> None:
        answer = await self._ask(driver, None, kubernetes)
        last = self.answers.get(driver)
        if not answer.usable and (last is None or last.result != answer.result):
            log.warning("ResourcePoolStatusRequest for %s: %s: %s", driver, answer.result, answer.message)
        self.answers[driver] = PoolAnswer(answer.result, answer.time, answer.message)
        pools = {name: pool for (each, name), pool in (await self._current_pools()).items() if each == driver}
        heard = answer.usable
        # Asking by name gets past the limit, and past the one incomplete pool that silences the rest.
        if answer.result == "Truncated" or (
            answer.result == "NoAnswer" and any(p.flaw for p in pools.values())
        ):
            cursor = self._cursors.get(driver, "")
            left_out = (name for name, pool in pools.items() if name not in answer.pools and not pool.flaw)
            for name in sorted(left_out, key=lambda name: (name <= cursor, name))[:_BY_NAME_A_ROUND]:
                self._cursors[driver] = name
                if not (await self._ask(driver, name, kubernetes)).usable:
                    break
                heard = True
        self._forget(
            driver,
            lambda name: (
                not heard or (name not in answer.pools and (name not in pools or bool(pools[name].flaw)))
            ),
        )

    async def _ask(self, driver: str, name: str | None, kubernetes: tuple[int, int] | None) -> PoolAnswer:
        before = dict(await self._current_pools())
        answer = await self._asker.ask(driver, name)
        self.results[driver, answer.result] += 1
        after = await self._current_pools()
        covered = set(answer.pools)
        if answer.result == "Complete":
            covered |= {name} if name else {pool for each, pool in after if each == driver}
        for key in ((driver, each) for each in covered):
            pool, reported = after.get(key), answer.pools.get(key[1])
            self.reported.pop(key, None)
            if reported:
                self.reported[key] = reported
            how = difference(pool, reported, kubernetes)
            if how is None or difference(before.get(key), reported, kubernetes) is None:
                self._differences.pop(key, None)
            elif pool == before.get(key):  # one that changed meanwhile proves nothing
                times, _ = self._differences.get(key, (0, None))
                self._differences[key] = (times + 1, status_mismatch(key, pool, how))
        return answer

    def _forget(self, driver: str, is_stale: Callable[[str], bool]) -> None:
        for index in (self.reported, self._differences):
            for key in [key for key in index if key[0] == driver and is_stale(key[1])]:
                del index[key]
