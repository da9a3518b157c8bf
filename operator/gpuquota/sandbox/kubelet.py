"""Stands in for the kubelets where pods must become ready, and take time to stop."""

import threading
import time
from collections.abc import Collection

from gpuquota.model.meta import Json, format_time
from gpuquota.sandbox.api import Api

BROKEN_IMAGE = "workload.invalid/broken"  # its pods run, and are never ready
_PAUSE = 0.1


class Kubelet:
    """A pod is only seen to stop if it has a terminationGracePeriodSeconds. Clear `starting` to keep pods unready."""

    def __init__(self, api: Api, namespaces: Collection[str], stop_seconds: float = 1.0) -> None:
        self._api, self._namespaces, self._stop_seconds = api, namespaces, stop_seconds
        self._stopping: dict[str, float] = {}  # since when, by uid
        self._done, self.starting = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self.starting.set()

    def __enter__(self) -> "Kubelet":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._done.wait(_PAUSE):
            for namespace in self._namespaces:
                path = f"/api/v1/namespaces/{namespace}/pods"
                answer = self._api.request("GET", path, fieldSelector="spec.nodeName!=")
                for pod in answer.body.get("items") or ():
                    self._tend(f"{path}/{pod['metadata']['name']}", pod)

    def _tend(self, path: str, pod: Json) -> None:
        """A write that fails is made again on the next round."""
        uid = pod["metadata"]["uid"]
        if pod["metadata"].get("deletionTimestamp"):
            if time.monotonic() - self._stopping.setdefault(uid, time.monotonic()) >= self._stop_seconds:
                self._api.request("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
        elif pod["status"]["phase"] == "Pending" and self.starting.is_set():
            now, is_ready = format_time(time.time()), pod["spec"]["containers"][0]["image"] != BROKEN_IMAGE
            ready = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": now}
            status = {"phase": "Running", "startTime": now, "conditions": [ready]}
            change = {"metadata": {"uid": uid}, "status": status}
            self._api.request("PATCH", f"{path}/status", change, "application/strategic-merge-patch+json")
