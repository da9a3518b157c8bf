"""A watch that notes when each event arrived."""

import http.client
import json
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from gpuquota.model.meta import Json
from gpuquota.sandbox.api import Api
from gpuquota.sandbox.processes import wait_for


class Watch:
    def __init__(self, api: Api, path: str, **params: str) -> None:
        self.events: list[tuple[float, str, Json]] = []
        version = api.get(path, limit="1", **params)["metadata"]["resourceVersion"]
        self._connection = api.open_watch(path, resourceVersion=version, **params)
        self._thread = threading.Thread(
            target=self._follow, args=[self._connection.getresponse()], daemon=True
        )

    def __enter__(self) -> "Watch":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._connection.sock.shutdown(socket.SHUT_RDWR)
        self._thread.join()

    def _follow(self, response: http.client.HTTPResponse) -> None:
        with suppress(OSError, ValueError, http.client.HTTPException):
            for line in response:
                at, event = time.perf_counter(), json.loads(line)
                self.events.append((at, event["type"], event["object"]))

    def first(self, since: int, matches: Callable[[Json], object], timeout: float = 60) -> float:
        """When the first matching object after event number `since` arrived."""

        def arrival() -> float | None:
            return next((at for at, _, each in self.events[since:] if matches(each)), None)

        return wait_for("a watch event", arrival, timeout, every=0.05)
