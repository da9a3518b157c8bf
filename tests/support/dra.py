"""Publishing devices in a test's cluster, and hearing what the real scheduler does with claims."""

import json

from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.processes import wait_for


class Dra:
    def __init__(self, world):
        self.world, self.api = world, world.api

    def versioned(self, manifest):
        return devices.in_version(manifest, self.world.cluster.dra_version)

    def publish(self, *manifests):
        """With a Node for each slice that names one."""
        nodes = {each["spec"].get("nodeName") for each in manifests if each["kind"] == "ResourceSlice"}
        self.world.cluster.publish(*map(objects.node, nodes - {None}), *manifests)

    def offer(self, manifest):
        return self.api.try_create(self.versioned(manifest))

    def schedule(self, claim):
        """Creates a claim and its pod. The devices that it is given; none if the scheduler finds no room."""
        claim, metadata = self.versioned(claim), claim["metadata"]
        self.api.create(claim)
        pod = self.api.create(devices.claim_pod(metadata["namespace"], metadata["name"]))

        def decided():
            stored = self.api.get(path_of(pod))
            refusal = " ".join(each.get("message", "") for each in stored["status"].get("conditions", ()))
            return stored["spec"].get("nodeName") or "cannot allocate all claims" in refusal

        wait_for(f"the scheduler to decide on {metadata['name']}", decided, every=0.02)
        return self.devices_of(claim)

    def devices_of(self, claim):
        allocation = self.api.get(path_of(self.versioned(claim)))["status"].get("allocation")
        return [each["device"] for each in allocation["devices"]["results"]] if allocation else []

    def allocate(self, claim):
        """For a claim that must fit: the scheduler may look at it before it has seen the slices."""
        return self.schedule(claim) or wait_for("an allocation", lambda: self.devices_of(claim))

    def withdraw(self, claim):
        metadata = claim["metadata"]
        self.api.delete(f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}")
        self.api.delete(path_of(self.versioned(claim)))

    def pools(self, *flags):
        done = self.world.cli("pools", "-o", "json", *flags)
        assert done.returncode == 0, done.stderr
        return {each["pool"]: each for each in json.loads(done.stdout)["pools"]}

    def reported_pool(self, name):
        return next((each for each in self.world.report().get("pools", ()) if each["pool"] == name), {})

    def codes(self):
        return {each["code"] for each in self.world.report().get("findings", ())}


def counts(pool):
    return tuple(pool.get(name) for name in ("total", "allocated", "available", "unavailable"))
