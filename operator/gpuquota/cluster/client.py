"""Raw JSON over HTTP to the API server."""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Self

import aiohttp
import msgspec

from gpuquota import __version__
from gpuquota.cluster.kinds import Kind
from gpuquota.cluster.login.credentials import Credentials, load_credentials
from gpuquota.cluster.parse.decode import decode
from gpuquota.model.errors import GpuquotaError
from gpuquota.model.meta import Json

PAGE = 500
MERGE = "application/merge-patch+json"
APPLY = "application/apply-patch+yaml"
_RELOAD_CREDENTIALS = 60.0
_THROTTLED_TRIES = 4
_TRICKLE = 128 * 1024
_RESOURCE = re.compile(r"/(?:api|apis/[^/]+)/[^/]+/(?:namespaces/[^/]+/)?([^/]+)")
_LONGEST_RETRY_AFTER = 10


class ApiError(GpuquotaError):
    """`status` is the HTTP status, or 0 if no answer came."""

    def __init__(self, status: int, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def may_have_landed(self) -> bool:
        return self.status == 0 or self.status >= 500


class _Page(msgspec.Struct):
    metadata: Json
    items: list[msgspec.Raw] | None = None


class Client:
    """Use as `async with Client(...) as client`."""

    def __init__(
        self, kubeconfig: str | None = None, context: str | None = None, timeout: float = 30.0
    ) -> None:
        self._source = (kubeconfig, context)
        self.timeout = timeout
        # Called just before each write leaves; raises to stop it.
        self.before_write: Callable[[], None] = lambda: None
        # Called after it, with the resource and "ok", "conflict" or "error".
        self.after_write: Callable[[str, str], None] = lambda _resource, _result: None
        # Called with each answer's Date header, and the seconds since its request left.
        self.after_answer: Callable[[str, float], None] = lambda _date, _took: None
        self._loaded_at = float("-inf")
        self._rejected = False
        self._login = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self.credentials = await load_credentials(*self._source)
        self._tls = self.credentials.tls()
        self._loaded_at = time.monotonic()
        self._session = aiohttp.ClientSession(headers={"User-Agent": f"gpuquota/{__version__}"})
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def fresh_credentials(self) -> Credentials:
        async with self._login:
            expired = self.credentials.expires is not None and self.credentials.expires < time.time()
            if expired or self._rejected or time.monotonic() - self._loaded_at > _RELOAD_CREDENTIALS:
                try:
                    loaded = await load_credentials(*self._source, self._rejected)
                    if loaded != self.credentials:
                        self.credentials, self._tls = loaded, loaded.tls()
                except GpuquotaError as error:
                    raise ApiError(401, str(error)) from None
                self._loaded_at, self._rejected = time.monotonic(), False
        return self.credentials

    def reject(self, login: Credentials) -> None:
        """Call on a 401. A late one, for credentials that were replaced since, changes nothing."""
        self._rejected |= login is self.credentials

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        body: object,
        content_type: str,
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        login = await self.fresh_credentials()
        headers = [("Content-Type", content_type), ("Accept", "application/json"), *login.headers]
        if method != "GET":
            self.before_write()
        began = time.monotonic()
        try:
            async with self._session.request(
                method,
                login.server + path,
                params=params,
                data=None if body is None else msgspec.json.encode(body),
                headers=headers,
                ssl=self._tls,
                server_hostname=login.server_name,
                proxy=login.proxy,
                timeout=timeout,
                allow_redirects=False,
            ) as response:
                if response.ok:
                    self.after_answer(response.headers.get("Date", ""), time.monotonic() - began)
                if response.status == 401:
                    self.reject(login)
                if response.status >= 300:
                    raise _refusal(response, await response.read())
                yield response
        except (aiohttp.ClientError, TimeoutError, OSError) as error:
            cause = _cause(error)
            raise ApiError(0, f"cannot reach the API server at {login.server}: {cause}") from None
        except msgspec.DecodeError:
            raise ApiError(
                0, f"{login.server} did not answer as an API server does; check the address"
            ) from None

    async def _call(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = "application/json",
        shape: Any = Json,
    ) -> Any:
        tries = 0
        while True:
            tries += 1
            try:
                limit = aiohttp.ClientTimeout(total=self.timeout)
                async with self._open(method, path, params, body, content_type, limit) as response:
                    return decode(await response.read(), shape)
            except ApiError as error:
                # Neither of these was carried out, so even a write is safe to repeat.
                if not (
                    (error.status == 429 and tries < _THROTTLED_TRIES) or (error.status == 401 and tries == 1)
                ):
                    raise
                await asyncio.sleep(error.retry_after)

    async def get(self, path: str, **params: str) -> Json:
        found: Json = await self._call("GET", path, params)
        return found

    async def find(self, path: str) -> Json | None:
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def write(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        **params: str,
    ) -> Json:
        result = "error"
        try:
            stored: Json = await self._call(method, path, params, body, content_type)
            result = "ok"
            return stored
        except ApiError as error:
            result = "conflict" if error.status == 409 else result
            raise
        finally:
            if "dryRun" not in params and (match := _RESOURCE.match(path)):
                self.after_write(match[1], result)

    async def pages(self, path: str, **params: str) -> AsyncIterator[tuple[list[msgspec.Raw], str]]:
        """Undecoded items and the list's resourceVersion, a page at a time, so that memory stays flat."""
        params = {"limit": str(PAGE)} | {name: value for name, value in params.items() if value}
        while True:
            page: _Page = await self._call("GET", path, params, shape=_Page)
            yield page.items or [], page.metadata.get("resourceVersion", "")
            if not page.metadata.get("continue"):
                return
            params["continue"] = page.metadata["continue"]

    async def watch(
        self,
        path: str,
        version: str,
        seconds: int,
        opened: Callable[[], None],
        pace: Callable[[], float],
        **params: str,
    ) -> AsyncIterator[Json]:
        """Events after `version`. The server ends the watch after `seconds`; if it doesn't, it has hung.

        A trickle of events is read `pace()` seconds apart, because waking costs more than parsing.
        """
        params = {name: value for name, value in params.items() if value}
        params |= {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(seconds),
        }
        limit = aiohttp.ClientTimeout(total=seconds + self.timeout, connect=self.timeout)
        async with self._open("GET", path, params, None, "application/json", limit) as response:
            opened()
            pending = b""
            async for chunk in response.content.iter_any():
                *lines, pending = (pending + chunk).split(b"\n")
                for line in filter(None, lines):
                    event = decode(line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"].get("code", 500), event["object"].get("message", ""))
                    yield event
                if not pending and len(chunk) < _TRICKLE and (pause := pace()):
                    await _rest(response, pause)

    async def served_version(self, kind: Kind) -> str | None:
        """The best version in which the cluster serves a kind, if any."""
        if not kind.optional:
            return kind.versions[0]
        group = await self.find(f"/apis/{kind.group}") or {}
        served = {each["version"] for each in group.get("versions", ())}
        for version in (each for each in kind.versions if each in served):
            listing = await self.find(f"/apis/{kind.group}/{version}") or {}
            if any(each["name"] == kind.plural for each in listing.get("resources", ())):
                return version
        return None

    async def kubernetes_version(self) -> tuple[int, int] | None:
        """The version that the server behaves as."""
        info = await self.get("/version")
        major, minor = (
            info.get(f"emulation{part.title()}") or info.get(part, "") for part in ("major", "minor")
        )
        match = re.match(r"(\d+)\.(\d+)", f"{major}.{minor}") or re.match(
            r"v(\d+)\.(\d+)", info.get("gitVersion", "")
        )
        return (int(match[1]), int(match[2])) if match else None


async def _rest(response: aiohttp.ClientResponse, seconds: float) -> None:
    if response.connection and (transport := response.connection.transport):
        transport.pause_reading()
        try:
            await asyncio.sleep(seconds)
        finally:
            if not transport.is_closing():
                transport.resume_reading()


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({error.certificate_error})"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}; check HTTPS_PROXY and NO_PROXY, or the kubeconfig's proxy-url"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return (
            f"the proxy at {error.host}:{error.port} does not answer; check it, or add the server to NO_PROXY"
        )
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the connection broke off"
    reason = getattr(error, "os_error", error)
    if isinstance(reason, ConnectionError) and reason.errno:
        return os.strerror(reason.errno).lower()
    return str(reason) or "it did not answer in time"


def _refusal(response: aiohttp.ClientResponse, body: bytes) -> ApiError:
    try:
        message = str(msgspec.json.decode(body)["message"])
    except (msgspec.DecodeError, KeyError, TypeError):
        message = f"the API server answered {response.status} {response.reason}"
    if response.status == 401:
        message = "the API server did not accept the credentials; log in again"
    wait = response.headers.get("Retry-After", "")
    return ApiError(response.status, message, min(int(wait), _LONGEST_RETRY_AFTER) if wait.isdecimal() else 0)
