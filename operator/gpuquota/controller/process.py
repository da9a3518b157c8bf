"""The operator's process: caches, leadership, and /metrics, /healthz and /readyz."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import Metric

from gpuquota import __version__
from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError, Client
from gpuquota.cluster.own_kinds import OwnKinds
from gpuquota.cluster.store import Store
from gpuquota.cluster.watch import keep_current
from gpuquota.controller.handlers import Services, run_kopf
from gpuquota.controller.jobs.context import Job
from gpuquota.controller.leader import Leader
from gpuquota.controller.leadership import Leadership
from gpuquota.controller.metrics import WRITES, replica_metrics
from gpuquota.controller.reclaim.idleness import IdleSource
from gpuquota.controller.state import ESSENTIAL
from gpuquota.controller.tasks import supervised
from gpuquota.fleet.inventory import FleetSettings
from gpuquota.model.errors import GpuquotaError

log = logging.getLogger(__name__)

# kopf watches those in gpuquota's own group.
WATCHED = (
    *ESSENTIAL,
    kinds.REPORT,
    kinds.GUARD,
    kinds.GUARD_BINDING,
    kinds.PRIORITY_CLASS,
    kinds.POD,
    kinds.CLAIM,
    kinds.TAINT_RULE,
    kinds.REFUSALS,
)
_REQUEST_TIMEOUT = 15.0
_VERSION_INTERVAL = 60.0


@dataclass(frozen=True)
class Options:
    kubeconfig: str | None
    context: str | None
    listen: tuple[str, int]
    leader_namespace: str | None
    lease_duration: float
    fleet: FleetSettings
    jobs: Mapping[str, Job]
    idle_source: IdleSource | None = None


async def run_operator(options: Options) -> None:
    """Until SIGTERM or SIGINT."""
    connect = partial(Client, options.kubeconfig, options.context, _REQUEST_TIMEOUT)
    # The lease has a client of its own: it must be written when nothing else may be, and never queue.
    async with connect() as client, connect() as lease_client:
        await _Replica(options, client, lease_client).run()


class _Replica:
    def __init__(self, options: Options, client: Client, lease_client: Client) -> None:
        self._options, self._client = options, client
        self._store = Store(WATCHED)
        namespace = options.leader_namespace or client.credentials.pod_namespace
        self._leadership = Leadership(lease_client, namespace, options.lease_duration)
        self._leader = Leader(
            client,
            self._store,
            options.fleet,
            self._leadership.identity,
            options.jobs,
            idle_source=options.idle_source,
        )
        self._leadership.heartbeat = self._leader.heartbeat
        lease_client.after_answer = self._leader.server_clock.hear
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        client.before_write = self._leadership.require
        client.after_write = lambda plural, result: WRITES.labels(plural, result).inc()

    def collect(self) -> Iterator[Metric]:
        yield from replica_metrics(not self._problems(), self._leadership.leading)
        yield from self._leader.metrics()

    def _problems(self) -> list[str]:
        return [*self._store.problems(), *filter(None, [self._leadership.problem])]

    async def run(self) -> None:
        client, store = self._client, self._store
        own_kinds = OwnKinds(client, store)
        services: Services = {
            "version": self._follow_version,
            "leadership": partial(
                self._leadership.run,
                partial(supervised, "leading", self._leader.lead),
                self._leader.counting_at,
            ),
            **{
                f"{kind.plural} {kind.field_selector}".strip(): partial(keep_current, client, store, cache)
                for kind, cache in store.caches.items()
                if cache not in own_kinds.caches
            },
        }
        server = await self._serve()
        log.info("started", extra={"version": __version__, "server": client.credentials.server})
        await run_kopf(own_kinds, services)
        await server.cleanup()

    async def _follow_version(self) -> None:
        """An upgrade changes which quota keys count a device."""
        while True:
            with contextlib.suppress(ApiError):  # the caches report it
                version = await self._client.kubernetes_version() or (0, 0)
                if version != self._store.kubernetes:
                    self._store.kubernetes = version
                    self._store.health_changed()
            await asyncio.sleep(_VERSION_INTERVAL if self._store.kubernetes else 1)

    async def _serve(self) -> web.AppRunner:
        async def healthz(_: web.Request) -> web.Response:
            # A restart mends no outage, so this says only that the loop runs.
            return web.Response(text="ok\n")

        async def readyz(_: web.Request) -> web.Response:
            problems = self._problems()
            return web.Response(status=503 if problems else 200, text="\n".join(problems or ["ok"]) + "\n")

        async def metrics(_: web.Request) -> web.Response:
            return web.Response(
                body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
            )

        app = web.Application()
        app.add_routes(
            [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)]
        )
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        host, port = self._options.listen
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            raise GpuquotaError(
                f"cannot listen on {host}:{port}: {error.strerror}. Choose another with --listen."
            ) from None
        return runner
