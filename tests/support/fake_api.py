"""An API server in memory, for any kind, behind the real client's interface. It can misbehave."""

import asyncio
import itertools
import pickle
import re
from dataclasses import dataclass

import jsonpatch
import msgspec

from gpuquota.cluster.client import ApiError, Client
from gpuquota.sandbox.api import path_of

_PATH = re.compile(r"/(?:api|apis/[^/]+)/[^/]+/(?:namespaces/([^/]+)/(?=.))?([^/]+)(?:/([^/]+))?(/status)?")
_LATENCY = 0.002


@dataclass
class Call:
    at: float
    method: str
    plural: str
    namespace: str
    name: str
    to_status: bool
    dry_run: bool
    body: object

    @property
    def writes_a_quota(self):
        return self.plural == "resourcequotas" and self.method != "GET" and not self.dry_run


def deepcopy(value):
    """Several times faster than the standard library's, and a long simulation does little else."""
    return pickle.loads(pickle.dumps(value))


def merged(target, patch):
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    both = target | {key: merged(target.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in both.items() if value is not None}


def _key(path):
    namespace, plural, name, _ = _PATH.fullmatch(path).groups("")
    return plural, namespace, name


def _selected(stored, params):
    field, _, wanted = params.get("fieldSelector", "").partition("=")
    label, has_value, value = params.get("labelSelector", "").partition("=")
    fields = {"reason": stored.get("reason"), "metadata.name": stored["metadata"]["name"]}
    matches = stored.get("type") != wanted if field == "type!" else not field or fields[field] == wanted
    found = stored["metadata"].get("labels", {}).get(label)
    return matches and (not label or (found == value if has_value else found is not None))


class FakeApi(Client):
    """Every kind has a status subresource and a generation. To misbehave, set:

    - `fault(call)`: returns an ApiError in place of carrying the call out, or None.
    - `lose_answer(call)`: true if the call is carried out and the client hears nothing.
    - `webhook(object)`: edits what a client is about to store.
    - `unserved`: the plurals whose CRD is missing.
    """

    def __init__(self, clock):
        super().__init__()
        self.clock, self.calls, self.unserved = clock, [], set()
        self.fault = self.lose_answer = self.webhook = lambda _: None
        self.on_change = []  # called with the plural and the object, as a controller's watch would be
        self._objects, self._history, self._watchers = {}, [], []
        self._uids = itertools.count()

    # For the test, which no fault stops.

    def stored(self, plural, name, namespace=""):
        return deepcopy(self._objects.get((plural, namespace, name)))

    def put(self, *manifests):
        """Creates or replaces. An object keeps its status unless the manifest has one."""
        for manifest in deepcopy(manifests):
            key = _key(path_of(manifest))
            old = self._objects.get(key, {})
            self._store(key, {"status": old.get("status", {})} | manifest)

    def edit(self, plural, name, namespace="", **patch):
        self._store((plural, namespace, name), merged(self.stored(plural, name, namespace), patch))

    def remove(self, plural, name, namespace=""):
        self._announce("DELETED", plural, self._objects.pop((plural, namespace, name)))

    def _store(self, key, new):
        old = self._objects.get(key)
        metadata = old["metadata"] if old else {"uid": f"uid-{next(self._uids)}", "generation": 0}
        generation = metadata["generation"] + (not old or old.get("spec") != new.get("spec"))
        kept = {"uid": metadata["uid"], "resourceVersion": metadata.get("resourceVersion")}
        new["metadata"] |= kept | {"generation": generation}
        if new != old:
            self._objects[key] = new
            self._announce("MODIFIED" if old else "ADDED", key[0], new)
        return new

    def _announce(self, kind, plural, stored):
        stored["metadata"]["resourceVersion"] = str(len(self._history) + 1)
        self._history.append((plural, {"type": kind, "object": deepcopy(stored)}))
        for watcher in self._watchers:
            watcher.set()
        for callback in self.on_change:
            callback(plural, stored)

    # For the operator.

    async def served_version(self, kind):
        return None if kind.plural in self.unserved else kind.versions[0]

    async def _call(self, method, path, params=None, body=None, content_type="", shape=dict):
        params, key = params or {}, _key(path)
        body = msgspec.json.decode(msgspec.json.encode(body))
        call = Call(self.clock.monotonic(), method, *key, path.endswith("/status"), "dryRun" in params, body)
        self.calls.append(call)
        await asyncio.sleep(_LATENCY)
        if error := self.fault(call) or (call.plural in self.unserved and ApiError(404, "no such kind")):
            raise error
        answer = self._list(call, params) if method == "GET" and not call.name else self._serve(call, key)
        if self.lose_answer(call):
            raise ApiError(0, "it did not answer in time")
        return msgspec.json.decode(msgspec.json.encode(answer), type=shape)

    def _list(self, call, params):
        items = [
            each
            for (plural, namespace, _), each in self._objects.items()
            if plural == call.plural and call.namespace in ("", namespace) and _selected(each, params)
        ]
        return {"metadata": {"resourceVersion": str(len(self._history))}, "items": items}

    def _serve(self, call, key):
        if call.method == "POST":
            key = (*key[:2], call.body["metadata"]["name"])
        old, body = deepcopy(self._objects.get(key)), call.body
        if call.method == "PATCH" and call.plural in ("rolebindings", "limitranges"):  # server-side apply
            return self._store(key, deepcopy(body))
        if (old is None) != (call.method == "POST"):
            raise ApiError(409, "already exists") if old else ApiError(404, "not found")
        if call.method == "GET":
            return old
        if call.method == "PATCH":
            body = jsonpatch.apply_patch(old, body) if isinstance(body, list) else merged(deepcopy(old), body)
        expected = body.get("preconditions") or body["metadata"]
        if old and expected.get("resourceVersion") not in (None, old["metadata"]["resourceVersion"]):
            raise ApiError(409, "the object has been modified")
        if call.method == "DELETE":
            self.remove(call.plural, call.name, call.namespace)
            return old
        status = (body if call.to_status else old or {}).get("status", {})
        new = deepcopy(old if call.to_status else body) | {"status": status}
        if call.method == "POST" and call.plural == "resourcequotas":
            new["metadata"]["managedFields"] = [{"manager": "gpuquota"}]
        elif new["metadata"].get("managedFields") == [{}]:
            del new["metadata"]["managedFields"]
        self.webhook(new)
        return new if call.dry_run else self._store(key, new)

    async def watch(self, path, version, seconds, opened, pace, **params):
        plural, position, changed = _key(path)[0], int(version), asyncio.Event()
        call = Call(self.clock.monotonic(), "GET", plural, "", "", False, False, None)
        self._watchers.append(changed)
        try:
            while not (error := self.fault(call)):
                opened()
                changed.clear()
                news, position = self._history[position:], len(self._history)
                for each, event in news:
                    if each == plural and _selected(event["object"], params):
                        yield deepcopy(event)
                await changed.wait()
            raise error
        finally:
            self._watchers.remove(changed)
