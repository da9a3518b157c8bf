"""ResourcePoolStatusRequests for a control plane too old to serve them: a proxy that answers them itself.

It follows Kubernetes' pkg/controller/resourcepoolstatusrequest, at 1.36 and at 1.37, and counts the real
API server's raw objects with none of gpuquota's code. The real server still decides who may do what.
In front of a server that does serve them, it takes that server's place, so that a test can spoil an answer.
"""

import asyncio
import json
import re
import uuid
from datetime import UTC, datetime

from aiohttp import web

from tests.support.proxy import Proxy, refusal

GROUP = "/apis/resource.k8s.io"
PLURAL = "resourcepoolstatusrequests"
REQUESTS = f"{GROUP}/v1alpha3/{PLURAL}"
_SUBDOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _ended(kind, reason, message):
    return [
        {"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": _now()}
    ]


def failed(message):
    return {"poolCount": 0, "conditions": _ended("Failed", "CalculationFailed", message)}


def _is_tainted(spec, device, rules):
    taints = list(device.get("taints", ()))
    place = {"driver": spec["driver"], "pool": spec["pool"]["name"], "device": device["name"]}
    for rule in (each["spec"] for each in rules):
        chosen = rule.get("deviceSelector")
        if chosen is not None and all(chosen.get(field, value) == value for field, value in place.items()):
            taints.append(rule["taint"])
    return any(each["effect"] in ("NoSchedule", "NoExecute") for each in taints)


def pool_status(request, slices, claims, rules, minor):
    """The status that the controller writes, or None where it writes none."""
    specs = [each["spec"] for each in slices if each["spec"]["driver"] == request["driver"]]
    names = sorted({each["pool"]["name"] for each in specs})
    names = [name for name in names if request.get("poolName", name) == name]
    results = [
        result
        for each in claims
        for result in each.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
        if result["driver"] == request["driver"]
    ]
    pools = []
    for name in names[: request.get("limit", 100)]:
        parts = [each for each in specs if each["pool"]["name"] == name]
        generation = max(each["pool"]["generation"] for each in parts)
        parts = [each for each in parts if each["pool"]["generation"] == generation]
        if len(parts) < parts[0]["pool"]["resourceSliceCount"]:
            return None
        devices = [(part, device) for part in parts for device in part.get("devices") or ()]
        held = [each for each in results if each["pool"] == name]
        allocated, unavailable = len(held), 0
        if minor >= 37:
            allocated = len({each["device"] for each in held if not each.get("adminAccess")})
            unavailable = sum(_is_tainted(part, device, rules) for part, device in devices)
        nodes = {each.get("nodeName") for each in parts}
        pools.append(
            {
                "driver": request["driver"],
                "poolName": name,
                "generation": generation,
                "resourceSliceCount": len(parts),
                "totalDevices": len(devices),
                "allocatedDevices": allocated,
                "unavailableDevices": unavailable,
                "availableDevices": max(0, len(devices) - allocated - unavailable),
                **({"nodeName": min(nodes)} if len(nodes) == 1 and all(nodes) else {}),
            }
        )
    conditions = _ended("Complete", "CalculationComplete", f"Calculated status for {len(pools)} pools")
    return {"poolCount": len(names), "conditions": conditions, **({"pools": pools} if pools else {})}


class PoolStatusStandIn(Proxy):
    """`spoil(status)` returns the status to write instead, or None to write none."""

    def __init__(self, cluster, minor=36):
        super().__init__(cluster.api)
        self._taint_rules = f"/apis/{cluster.taint_rule_version}/devicetaintrules"
        self.minor = minor
        self.serving = True
        self.spoil = lambda status: status
        self.largest_limit = 1000  # a test lowers it rather than make a thousand pools
        self.stored = {}
        self.created = []
        self.most_at_once = 0
        self.discoveries = 0
        self._controller = set()

    async def _handle(self, incoming):
        if incoming.path == "/version":
            return web.json_response(
                {"major": "1", "minor": str(self.minor), "gitVersion": f"v1.{self.minor}.0"}
            )
        if incoming.path == f"{GROUP}/v1alpha3":
            self.discoveries += 1
            listing = await self._real("GET", incoming.path)
            others = [each for each in listing["resources"] if not each["name"].startswith(PLURAL)]
            verbs = ["create", "delete", "get", "list"]
            own = {"name": PLURAL, "kind": "ResourcePoolStatusRequest", "namespaced": False, "verbs": verbs}
            return web.json_response(listing | {"resources": others + [own] * self.serving})
        if incoming.path.startswith(REQUESTS):
            if not self.serving:
                return refusal(404)
            return (self.fault and self.fault(incoming)) or await self._serve(incoming)
        return await super()._handle(incoming)

    async def _real(self, method, path, body=None, login=None):
        headers = {"Authorization": login or f"Bearer {self._api.token}"}
        async with self._upstream.request(method, path, json=body, headers=headers) as answer:
            answer.raise_for_status()
            return await answer.json()

    async def _serve(self, incoming):
        name = incoming.path.removeprefix(REQUESTS).strip("/")
        verb = {"POST": "create", "DELETE": "delete", "GET": "get" if name else "list"}[incoming.method]
        review = await self._real(
            "POST",
            "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
            {"spec": {"resourceAttributes": {"group": "resource.k8s.io", "resource": PLURAL, "verb": verb}}},
            incoming.headers["Authorization"],
        )
        if not review["status"]["allowed"]:
            return refusal(403)
        if verb == "create":
            return self._create(json.loads(await incoming.read()))
        if verb == "list":
            key, _, value = incoming.query.get("labelSelector", "").partition("=")
            items = [
                each
                for each in self.stored.values()
                if each["metadata"].get("labels", {}).get(key, "") == value
            ]
            return web.json_response({"metadata": {}, "items": items})
        if name not in self.stored:
            return refusal(404)
        return web.json_response(self.stored.pop(name) if verb == "delete" else self.stored[name])

    def _create(self, request):
        spec, name = request["spec"], request["metadata"]["name"]
        if (
            not re.fullmatch(_SUBDOMAIN, spec.get("driver", "").lower())
            or not re.fullmatch(f"{_SUBDOMAIN}(/{_SUBDOMAIN})*", spec.get("poolName", "any"))
            or not 1 <= spec.setdefault("limit", 100) <= 1000
        ):
            return refusal(422)
        if name in self.stored:
            return refusal(409)
        request.pop("status", None)
        request["metadata"] |= {"uid": str(uuid.uuid4()), "creationTimestamp": _now()}
        self.stored[name] = request
        self.created.append(spec)
        self.most_at_once = max(self.most_at_once, len(self.stored))
        task = asyncio.create_task(self._answer(request))
        self._controller.add(task)
        task.add_done_callback(self._controller.discard)
        return web.json_response(request, status=201)

    async def _answer(self, request):
        paths = (f"{GROUP}/v1/resourceslices", f"{GROUP}/v1/resourceclaims", self._taint_rules)
        found = [(await self._real("GET", each))["items"] for each in paths]
        spec = request["spec"] | {"limit": min(request["spec"]["limit"], self.largest_limit)}
        status = pool_status(spec, *found, self.minor)
        if status and (status := self.spoil(status)):
            request["status"] = status

    async def _stop(self):
        for task in self._controller:
            task.cancel()
        await super()._stop()
