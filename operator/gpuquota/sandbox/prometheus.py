"""A real Prometheus on loopback, which scrapes targets and can be given a past."""

import json
import struct
import tempfile
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode

from gpuquota.model.meta import Json
from gpuquota.sandbox.binaries import SandboxError, fetch
from gpuquota.sandbox.exporter import Sample
from gpuquota.sandbox.processes import Process, free_port

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# What Prometheus stores when a series drops out of a scrape.
_STALE = struct.pack("<Q", 0x7FF0000000000002)
_SAMPLES_A_WRITE = 100_000

_Series = tuple[str, tuple[tuple[str, str], ...]]


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


@lru_cache(maxsize=256)
def _sample(value: bytes, milliseconds: int) -> bytes:
    return _field(2, b"\x09" + value + b"\x10" + _varint(milliseconds))


@lru_cache(maxsize=2**16)
def _label(name: str, value: str) -> bytes:
    return _field(1, _field(1, name.encode()) + _field(2, value.encode()))


def _write_request(series: Mapping[_Series, list[bytes]]) -> bytes:
    """Remote write is a protobuf in snappy's format, which allows one uncompressed run."""
    parts = []
    for (name, labels), samples in series.items():
        pairs = sorted([("__name__", name), *labels])
        head = b"".join(_label(*pair) for pair in pairs)
        parts.append(_field(1, head + b"".join(samples)))
    message = b"".join(parts)
    return _varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message


class LocalPrometheus(Process):
    def __init__(self, folder: Path, config: Json, flags: Sequence[str]) -> None:
        self.url = f"http://127.0.0.1:{free_port()}"
        (folder / "prometheus.yml").write_text(json.dumps(config))
        own = [
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={self.url.removeprefix('http://')}",
            "--web.enable-remote-write-receiver",
            # A sample is refused once it is half a block older than the newest.
            *(
                f"--storage.tsdb.{name}=60d"
                for name in ("min-block-duration", "max-block-duration", "retention.time")
            ),
        ]
        super().__init__([fetch("prometheus") / "prometheus", *own, *flags], folder / "prometheus.log")

    def request(self, path: str, body: bytes | None = None) -> tuple[int, str]:
        """Status 0 if nothing answers."""
        try:
            with _DIRECT.open(self.url + path, body, timeout=120) as response:
                return response.status, response.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()
        except OSError as error:
            return 0, str(error)

    def api(self, name: str, **params: object) -> Any:
        status, text = self.request(f"/api/v1/{name}?{urlencode(params)}")
        if status != 200:
            raise SandboxError(f"Prometheus answered {status}: {text}")
        return json.loads(text)["data"]

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        return [
            (row["metric"], float(row["value"][1])) for row in self.api("query", query=expression)["result"]
        ]

    def backfill(self, read: Callable[[float], Iterable[Sample]], moments: Iterable[float]) -> None:
        """Stores what a scrape at each of these moments, in order, would have stored."""
        waiting: dict[_Series, list[bytes]] = defaultdict(list)
        before: dict[_Series, bytes] = {}
        count = 0
        for moment in moments:
            now = {
                (name, tuple(labels.items())): struct.pack("<d", value)
                for name, labels, value in read(moment)
            }
            stamp = round(moment * 1000)
            for key, value in (dict.fromkeys(before, _STALE) | now).items():
                waiting[key].append(_sample(value, stamp))
            before, count = now, count + len(now)
            if count >= max(_SAMPLES_A_WRITE, 20 * len(now)):
                self._write(waiting)
                count = 0
        self._write(waiting)

    def _write(self, series: dict[_Series, list[bytes]]) -> None:
        status, text = self.request("/api/v1/write", _write_request(series)) if series else (204, "")
        if status != 204:
            raise SandboxError(f"Prometheus refused samples ({status}): {text}")
        series.clear()


def scrape_job(name: str, *addresses: str, honor_labels: bool = True, **labels: str) -> Json:
    targets = [{"targets": list(addresses), "labels": labels}]
    return {"job_name": name, "honor_labels": honor_labels, "static_configs": targets}


@contextmanager
def prometheus(
    *jobs: Json, rules: Sequence[Path] = (), flags: Sequence[str] = ()
) -> Iterator[LocalPrometheus]:
    """Scrapes, and evaluates rules, twice a second."""
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(each) for each in rules],
        "scrape_configs": list(jobs),
    }
    with tempfile.TemporaryDirectory(prefix="gpuquota-prometheus-") as folder:
        server = LocalPrometheus(Path(folder), config, flags)
        server.start()
        try:
            server.wait_until("Prometheus to be ready", lambda: server.request("/-/ready")[0] == 200)
            yield server
        finally:
            server.stop(grace=0)
