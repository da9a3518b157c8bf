"""A client for the query API of Prometheus, and of the servers that copy it."""

import asyncio
import math
import netrc
import os
import re
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import aiohttp
import msgspec
from yarl import URL

from gpuquota.cluster.login.proxies import proxy_for
from gpuquota.model.errors import GpuquotaError, InputError
from gpuquota.usage.server import Server

LARGEST_ANSWER = 64 * 2**20
_BUSY = (429, 502, 503)
_ASK_FOR_LESS = "Use a shorter --window, a longer --step or a --prometheus-filter"


class PrometheusError(GpuquotaError):
    """The server cannot be used at all."""


class QueryError(PrometheusError):
    """The server could not answer this query, and may answer others."""


class ResultRow(msgspec.Struct, gc=False):
    metric: dict[str, str]
    value: tuple[Any, Any] | None = None  # absent for a native histogram

    @property
    def number(self) -> float:
        return number_in(self.value and self.value[1])


def number_in(value: Any) -> float:
    """NaN for what is no number."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


class _Data(msgspec.Struct):
    result: list[ResultRow] | None = None


class _Answer(msgspec.Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool | None = msgspec.field(default=None, name="isPartial")  # from VictoriaMetrics


@dataclass
class Prometheus:
    """Blocking, one query at a time, so that it asks little of the server and holds one answer in memory."""

    server: Server
    queries: int = 0
    warnings: list[str] = field(default_factory=list)

    def __enter__(self) -> Self:
        url = URL(self.server.url)
        self._url = (url.with_user(None) / "api/v1/query").with_query(url.query)
        self._headers = self._credentials(url)
        self._tls = self._trust()
        self._proxy = proxy_for(str(self._url), os.environ)
        self._runner = asyncio.Runner()
        self._session = self._runner.run(self._open())
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.run(self._session.close())
        self._runner.close()

    def query(self, expression: str, at: float) -> list[ResultRow]:
        self.queries += 1
        status, body = self._runner.run(self._ask(expression, at))
        try:
            answer = msgspec.json.decode(body, type=_Answer)
        except (msgspec.DecodeError, UnicodeError):
            answer = None
        if status != 200 or answer is None or answer.status != "success" or answer.data is None:
            raise self._refusal(status, answer, body)
        # "PromQL info" is advice on style, such as a counter's name; the answer is whole.
        said = (self._redacted(each) for each in answer.warnings or () if not each.startswith("PromQL info"))
        missing = ["some of its storage nodes did not answer"] if answer.is_partial else []
        self.warnings = list(dict.fromkeys([*self.warnings, *said, *missing]))[:3]
        return answer.data.result or []

    async def _open(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            headers=self._headers,
            timeout=aiohttp.ClientTimeout(total=self.server.timeout, sock_connect=10),
            proxy=self._proxy,
        )

    async def _ask(self, expression: str, at: float) -> tuple[int, bytearray]:
        form = {"query": expression, "time": f"{at:.3f}", "timeout": f"{self.server.timeout:.3f}"}
        try:
            status, body = await self._post(form)
            if status in _BUSY:
                await asyncio.sleep(1)
                status, body = await self._post(form)
        except aiohttp.ClientSSLError as error:
            cause = f"TLS failed ({error.__cause__}). Check http or https, and pass its CA with --prometheus-ca-file"
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            cause = "cannot connect. Check --prometheus-url, and that the server is up"
        except TimeoutError:
            cause = f"no answer in {self.server.timeout:g} s. {_ASK_FOR_LESS}, or raise --prometheus-timeout"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # Only the type: the text can quote the URL or a header.
            cause = (
                f"the exchange broke off ({type(error).__name__}). Check the server and any proxy before it"
            )
        else:
            return status, body
        raise PrometheusError(f"{self.server.name}: {cause}.")

    async def _post(self, form: dict[str, str]) -> tuple[int, bytearray]:
        # A redirect would take the extra headers to another host.
        async with self._session.post(self._url, data=form, ssl=self._tls, allow_redirects=False) as response:
            body = bytearray()
            async for chunk in response.content.iter_chunked(2**16):
                body += chunk
                if len(body) > LARGEST_ANSWER:
                    raise QueryError(
                        f"{self.server.name}: an answer is larger than {LARGEST_ANSWER >> 20} MiB. {_ASK_FOR_LESS}."
                    )
            return response.status, body

    def _refusal(self, status: int, answer: _Answer | None, body: bytearray) -> PrometheusError:
        name = self.server.name
        if status in (401, 403):
            return PrometheusError(
                f"{name}: access denied ({status}). Check --prometheus-token-file and --prometheus-header."
            )
        if status < 400 or status in (404, 405):
            return PrometheusError(
                f"{name}: the answer ({status}) is not from a query API. Give the address that /api/v1/query is "
                "under (for Mimir it ends in /prometheus); redirects and login pages are not followed."
            )
        said = self._redacted(answer.error if answer else body[:4096].decode(errors="replace"))
        fix = "Check --prometheus-filter and --exporter-pods" if "parse error" in said else _ASK_FOR_LESS
        return QueryError(f"{name}: a query failed ({status}): {said}. {fix}.")

    def _redacted(self, text: str) -> str:
        """A proxy's error page may echo the request."""
        url = URL(self.server.url)
        words = [word for value in self._headers.values() for word in value.split()[-1:]]
        for secret in filter(None, [*words, url.password, *url.query.values()]):
            text = text.replace(secret, "***")
        return " ".join(text.split())[:200]

    def _credentials(self, url: URL) -> dict[str, str]:
        headers = dict(self.server.headers)
        if url.raw_user is not None:
            headers["Authorization"] = aiohttp.encode_basic_auth(unquote(url.raw_user), url.password or "")
        if path := self.server.token_file:
            try:
                with Path(path).open("rb") as file:
                    raw = file.read(2**16)
            except OSError as error:
                raise InputError(f"--prometheus-token-file: cannot read {path}: {error.strerror}") from None
            encoding = "utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
            token = raw.decode(encoding, errors="replace").strip().removeprefix("Bearer ")
            if not re.fullmatch(r"[!-~]+", token):
                raise InputError(f"--prometheus-token-file: {path} must hold the token alone, on one line")
            headers["Authorization"] = f"Bearer {token}"
        if "authorization" not in map(str.lower, headers):
            with suppress(OSError, ValueError, netrc.NetrcParseError):
                if login := netrc.netrc(os.environ.get("NETRC")).authenticators(url.host or ""):
                    headers["Authorization"] = aiohttp.encode_basic_auth(login[0], login[2])
        return headers

    def _trust(self) -> ssl.SSLContext | bool:
        if not self.server.ca_file:
            return True
        try:
            context = ssl.create_default_context(cafile=self.server.ca_file)
        except OSError as error:
            raise InputError(
                f"--prometheus-ca-file: cannot use {self.server.ca_file} ({error.strerror}); give a PEM certificate"
            ) from None
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many cluster CAs lack extensions that it demands
        return context
