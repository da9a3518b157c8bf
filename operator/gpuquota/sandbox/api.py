"""A small blocking client, for setting a sandbox's scene and seeing what the API server answers."""

import http.client
import json
import ssl
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from gpuquota.model.meta import Json
from gpuquota.sandbox.binaries import SandboxError


@dataclass(frozen=True)
class Answer:
    status: int  # 0: no answer
    body: Json

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def message(self) -> str:
        return str(self.body.get("message", ""))

    def expect_ok(self) -> Json:
        if not self.ok:
            raise SandboxError(f"the API server answered {self.status}: {self.message}")
        return self.body


def path_of(obj: Mapping[str, Any], named: bool = True) -> str:
    """The URL path of an object, or of its collection."""
    version, kind, metadata = obj["apiVersion"], obj["kind"].lower(), obj.get("metadata", {})
    plural = kind[:-1] + "ies" if kind.endswith("y") else kind + "es" if kind.endswith("s") else kind + "s"
    inside = f"/namespaces/{metadata['namespace']}" if metadata.get("namespace") else ""
    return f"/{'apis' if '/' in version else 'api'}/{version}{inside}/{plural}" + (
        f"/{metadata['name']}" if named else ""
    )


class Api:
    """Safe to share between threads; each keeps its own connection."""

    def __init__(self, server: str, ca_file: Path, token: str) -> None:
        self.server, self.ca_file, self.token = server, ca_file, token
        self.tls = ssl.create_default_context(cafile=ca_file)
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._local = threading.local()

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        **params: str,
    ) -> Answer:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        target = f"{path}?{urlencode(params)}" if params else path
        while True:
            reused = getattr(self._local, "connection", None)
            connection = self._local.connection = reused or http.client.HTTPSConnection(
                urlsplit(self.server).netloc, context=self.tls, timeout=60
            )
            try:
                connection.request(
                    method, target, None if body is None else json.dumps(body).encode(), headers
                )
                response = connection.getresponse()
                text = response.read()
            except (OSError, http.client.HTTPException) as error:
                connection.close()
                self._local.connection = None
                if reused:  # the server may have closed it while it was idle
                    continue
                return Answer(0, {"message": str(error)})
            is_json = "json" in response.getheader("Content-Type", "")
            return Answer(response.status, json.loads(text) if is_json else {"message": text.decode()})

    def open_watch(self, path: str, **params: str) -> http.client.HTTPSConnection:
        """A connection of its own, whose response has an event a line."""
        connection = http.client.HTTPSConnection(urlsplit(self.server).netloc, context=self.tls)
        target = f"{path}?{urlencode({'watch': 'true', **params})}"
        connection.request("GET", target, headers={"Authorization": f"Bearer {self.token}"})
        return connection

    def get(self, path: str, **params: str) -> Json:
        return self.request("GET", path, **params).expect_ok()

    def find(self, path: str) -> Json | None:
        answer = self.request("GET", path)
        return None if answer.status == 404 else answer.expect_ok()

    def items(self, path: str, **params: str) -> list[Json]:
        return list(self.get(path, **params)["items"] or ())

    def dry_run(self, manifest: Json) -> Answer:
        """What a create would be answered. It is never charged, so the budget guard does not see it."""
        return self.request("POST", path_of(manifest, named=False), manifest, dryRun="All")

    def try_create(self, obj: Mapping[str, Any]) -> Answer:
        return self.request("POST", path_of(obj, named=False), obj)

    def create(self, obj: Mapping[str, Any]) -> Json:
        return self.try_create(obj).expect_ok()

    def apply(self, *objects: Mapping[str, Any]) -> None:
        """Server-side apply. A Node's status is applied too, as a kubelet would."""
        for obj in objects:
            for suffix in ("", "/status") if obj["kind"] == "Node" else ("",):
                self.request(
                    "PATCH",
                    path_of(obj) + suffix,
                    obj,
                    "application/apply-patch+yaml",
                    fieldManager="sandbox",
                    force="true",
                ).expect_ok()

    def patch(self, path: str, change: Mapping[str, Any]) -> Json:
        return self.request("PATCH", path, change, "application/merge-patch+json").expect_ok()

    def delete(self, path: str) -> None:
        """An object or a whole collection, at once: there is no kubelet to wait for."""
        answer = self.request("DELETE", path, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
        if answer.status != 404:
            answer.expect_ok()
