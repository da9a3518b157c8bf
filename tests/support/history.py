"""Every version of every managed quota, and what must be true of the step from one to the next."""

import http.client
import json
import socket
import threading
from contextlib import closing, suppress
from fractions import Fraction
from itertools import pairwise

from gpuquota.model.names import BUDGETS_ANNOTATION, POLICY_LABEL, RECOUNT_KEY
from gpuquota.sandbox.processes import wait_for

QUOTAS = "/api/v1/resourcequotas"


class History:
    """A watch, which takes up again where it stopped if the API server goes away."""

    def __init__(self, api):
        self._api = api
        listing = api.get(QUOTAS, labelSelector=POLICY_LABEL)
        self._version = listing["metadata"]["resourceVersion"]
        self.events = [{"type": "ADDED", "object": each} for each in listing["items"]]
        self._done = threading.Event()
        self._socket = None
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        with suppress(AttributeError, OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._thread.join(15)

    def _follow(self):
        while not self._done.wait(0.1):
            with (
                suppress(OSError, http.client.HTTPException, json.JSONDecodeError),
                closing(
                    self._api.open_watch(QUOTAS, labelSelector=POLICY_LABEL, resourceVersion=self._version)
                ) as connection,
            ):
                self._socket = connection.sock
                response = connection.getresponse()
                for event in map(json.loads, response if response.status == 200 else ()):
                    if event["type"] != "ERROR":
                        self._version = event["object"]["metadata"]["resourceVersion"]
                        self.events.append(event)

    def catch_up(self):
        """A watch that had expired would never get here, so a history with a gap fails."""
        stored = self._api.items(QUOTAS, labelSelector=POLICY_LABEL)
        newest = max(int(each["metadata"]["resourceVersion"]) for each in stored)
        wait_for("the history to catch up", lambda: int(self._version) >= newest)

    def steps(self, namespace):
        return list(
            pairwise(
                each["object"] for each in self.events if each["object"]["metadata"]["namespace"] == namespace
            )
        )

    def lost(self):
        return [each["object"]["metadata"]["namespace"] for each in self.events if each["type"] == "DELETED"]


def bounds(quota):
    """By dimension, the budget and each key's weight in GPUs, as the guard reads them."""
    found = {}
    for line in quota["metadata"]["annotations"][BUDGETS_ANNOTATION].splitlines():
        dimension, limit, unit, terms = line.split()
        weights = {
            key: Fraction(int(weight), int(unit)) for key, weight in (t.split("=") for t in terms.split(","))
        }
        found[dimension] = Fraction(int(limit), int(unit)), weights
    return found


def budget(quota):
    return max(limit for limit, _ in bounds(quota).values())


def used(quota):
    return {key: int(count) for key, count in quota.get("status", {}).get("used", {}).items()}


def is_charge(before, after):
    """Use rose, and it was admission that raised it, not the quota controller's recount."""
    raised = {f"f:{key}" for key, count in used(after).items() if count > used(before).get(key, 0)}
    return any(
        raised & entry["fieldsV1"].get("f:status", {}).get("f:used", {}).keys()
        for entry in after["metadata"]["managedFields"]
        if entry["manager"] == "kube-apiserver"
    )


def loosened(before, after):
    """Each way in which the later version admits more than the earlier."""
    # The operator moves status.hard below the spec, so only a key that leaves it loosens anything there.
    for part in ("spec", "status"):
        limits = after.get(part, {}).get("hard", {})
        for key, limit in before.get(part, {}).get("hard", {}).items():
            if key != RECOUNT_KEY and (
                key not in limits or (part == "spec" and int(limits[key]) > int(limit))
            ):
                yield f"{part}.hard[{key}] went from {limit} to {limits.get(key)}"
    for dimension, (limit, weights) in bounds(before).items():
        new_limit, new_weights = bounds(after)[dimension]
        if new_limit > limit:
            yield f"the {dimension} budget went from {limit} to {new_limit}"
        for key, weight in weights.items():
            if new_weights.get(key, 0) < weight:
                yield f"the {dimension} weight of {key} went from {weight} to {new_weights.get(key)}"
