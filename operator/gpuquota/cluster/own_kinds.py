"""The HTTP session through which kopf lists and watches gpuquota's own kinds.

kopf tells its handlers of single objects. It never says that a list is complete, that an object went
while nobody watched, or that a watch is failing, so the caches learn those from its requests.
"""

import asyncio
from contextlib import suppress

import aiohttp

from gpuquota.cluster.client import ApiError, Client
from gpuquota.cluster.kinds import Kind
from gpuquota.cluster.live import Listing
from gpuquota.cluster.store import Cache, Store
from gpuquota.cluster.watch import CRD_MISSING, DISCOVERY_INTERVAL
from gpuquota.model.names import GROUP


class OwnKinds:
    def __init__(self, client: Client, store: Store) -> None:
        self._client, self._store = client, store
        self.caches = [cache for kind, cache in store.caches.items() if kind.group == GROUP]
        self._asked_at: dict[Cache, float] = {}
        self._answered = False  # kopf's latest request

    def start_over(self) -> None:
        """No cache was kept current while kopf was stopped."""
        self._asked_at.clear()
        for kind, cache in self._store.caches.items():
            self._store.set_problem(cache, f"{kind.plural} have not been listed yet")

    def open_session(self) -> tuple[str, aiohttp.ClientSession]:
        """The server's address, and a session with the client's present credentials."""
        login = self._client.credentials

        async def send(
            request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            request.server_hostname = login.server_name
            await self._pace(request)
            if session.closed:
                raise aiohttp.ClientConnectionError("the credentials have changed")
            try:
                return await self._observe(request, handler)
            except aiohttp.ClientConnectionError:
                if self._client.credentials != login:
                    await session.close()  # kopf then logs in again
                raise

        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=login.tls()),
            headers=[("Content-Type", "application/json"), *login.headers],
            proxy=login.proxy,
            middlewares=[send],
        )
        return login.server, session

    async def newly_served(self) -> Kind:
        """Waits for a kind that is served, and that kopf did not find when it started."""
        while True:
            await asyncio.sleep(DISCOVERY_INTERVAL)
            for cache in (each for each in self.caches if each not in self._asked_at):
                with suppress(ApiError):  # the other caches report an outage
                    if not await self._client.served_version(cache.kind):
                        self._fail(cache, CRD_MISSING)
                    elif self._answered and cache not in self._asked_at:
                        return cache.kind

    def _cache_of(self, request: aiohttp.ClientRequest) -> Cache | None:
        return next((each for each in self.caches if request.url.path.endswith(each.kind.path())), None)

    async def _pace(self, request: aiohttp.ClientRequest) -> None:
        """kopf opens a watch again at once, however soon it was closed."""
        if cache := self._cache_of(request):
            loop = asyncio.get_running_loop()
            await asyncio.sleep(self._asked_at.get(cache, 0.0) + 0.5 - loop.time())
            self._asked_at[cache] = loop.time() if "watch" in request.url.query else 0.0

    async def _observe(
        self, request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        cache, is_list = self._cache_of(request), "watch" not in request.url.query
        if cache and is_list:
            cache.begin_list()
        self._answered = False
        try:
            response = await handler(request)
            if cache and is_list and response.ok:
                answer, listing = await response.json(), Listing()
                for each in answer["items"]:
                    listing.add(cache.kind.read(each))
                cache.replace(listing.records, answer["metadata"]["resourceVersion"], listing.unreadable)
        except (aiohttp.ClientError, TimeoutError) as error:
            self._fail(cache, f"cannot reach the API server: {str(error) or 'it did not answer in time'}")
            raise
        self._answered = response.ok
        problem = f"the API server answered {response.status} {response.reason}"
        if not response.ok:
            self._fail(cache, CRD_MISSING if response.status == 404 else problem)
        elif cache:
            self._store.set_problem(cache, None)
        # kopf exits on these two, and tries again after a connection error.
        if response.status == 401 or (cache and response.status == 404):
            response.close()
            raise aiohttp.ClientConnectionError(problem)
        return response

    def _fail(self, cache: Cache | None, cause: str) -> None:
        if cache and cache.kind.add_on and cause == CRD_MISSING:
            cache.replace((), "")
            self._store.set_problem(cache, None)
        elif cache:
            self._store.set_problem(cache, f"cannot watch {cache.kind.plural}: {cause}")
