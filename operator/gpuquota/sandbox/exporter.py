"""A simulated dcgm-exporter. Its cards' UUIDs say so, and so does every report on them."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from gpuquota.usage import dcgm

A100 = "NVIDIA A100-SXM4-80GB"
_WHOLE_CARD_MIB = 81_000

SampleValue = float | Callable[[float], float | None] | None  # fixed, or by the time; None: not reported
Sample = tuple[str, dict[str, str], float]  # metric, labels, value


@dataclass
class SimulatedDevice:
    """A whole card, or with a profile one MIG instance of it."""

    node: str
    card: int
    activity: SampleValue
    pod: str = ""  # namespace/name
    profile: str = ""
    instance: int = 0
    model: str = A100
    memory_used: float | None = None  # MiB
    memory: float | None = None
    since: float = float("-inf")
    until: float = float("inf")
    labels: Mapping[str, str] = field(default_factory=dict)
    metrics: Mapping[str, SampleValue] = field(default_factory=dict)  # further ones, or in place of the usual

    @property
    def uuid(self) -> str:
        return f"{dcgm.SIMULATED}{self.node}-{self.card}"

    def samples(self, moment: float) -> Iterator[Sample]:
        if not self.since <= moment < self.until:
            return
        labels = {"gpu": str(self.card), "UUID": self.uuid, "modelName": self.model, "Hostname": self.node}
        if self.profile:
            labels |= {"GPU_I_PROFILE": self.profile, "GPU_I_ID": str(self.instance)}
        if self.pod:
            namespace, _, pod = self.pod.partition("/")
            labels |= {"container": "main", "namespace": namespace, "pod": pod}
        activity = self.activity(moment) if callable(self.activity) else self.activity
        values: dict[str, SampleValue] = {dcgm.ENGINE.name: activity}
        if activity is not None and not self.profile:
            values[dcgm.UTIL.name] = round(activity * 100, 3)
        if self.memory_used is not None:
            total = self.memory or dcgm.profile_memory(self.profile) or _WHOLE_CARD_MIB
            values |= {
                dcgm.MEMORY_USED.name: self.memory_used,
                dcgm.MEMORY_FREE.name: total - self.memory_used,
            }
        for name, each in {**values, **self.metrics}.items():
            if (value := each(moment) if callable(each) else each) is not None:
                yield name, {**labels, **self.labels}, value


def exposition(samples: Iterable[Sample], moment: float | None = None) -> str:
    """Prometheus' text format."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    stamp = "" if moment is None else f" {round(moment * 1000)}"
    return "".join(
        name
        + "{"
        + ",".join(f'{key}="{text.translate(escapes)}"' for key, text in labels.items())
        + f"}} {value}{stamp}\n"
        for name, labels, value in samples
    )


def samples_of(devices: Iterable[SimulatedDevice], moment: float) -> Iterator[Sample]:
    return (sample for device in devices for sample in device.samples(moment))


@contextmanager
def exporter(read: Callable[[float], Iterable[Sample]]) -> Iterator[str]:
    """Serves what `read` gives for the present moment, and yields the address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = f"# Simulated: no GPU was measured.\n{exposition(read(time.time()))}".encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
