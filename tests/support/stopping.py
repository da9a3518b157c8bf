"""The rights to reclaim in a test's cluster, workloads that run there, and a GPUReclaim."""

import asyncio
import time
from contextlib import contextmanager

from gpuquota.cluster import kinds
from gpuquota.cluster.client import Client
from gpuquota.cluster.stopper import Stopper
from gpuquota.install.rbac import ACCOUNT
from gpuquota.install.reclaim import reclaim_rights
from gpuquota.model.meta import format_time
from gpuquota.model.names import API_VERSION, SYSTEM_NAMESPACE
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import Api, path_of
from gpuquota.sandbox.processes import wait_for

MERGE = "application/merge-patch+json"


def as_the_operator(world):
    return Api(world.api.server, world.api.ca_file, world.cluster.token_for(SYSTEM_NAMESPACE, ACCOUNT))


@contextmanager
def rights_to_reclaim(world):
    """Installs config/reclaim, waits until its rights and guards are in force, and removes it afterwards."""
    world.api.apply(*reclaim_rights())
    try:
        operator, inside = as_the_operator(world), world.namespace()
        probe = path_of(world.api.create(objects.deployment(inside, "probe", {}, 0)))

        def are_in_force():
            answers = (
                operator.request("PATCH", probe, {"spec": {"paused": True}}, MERGE, dryRun="All"),
                operator.dry_run(notice(inside, approved=True)),
            )
            return all("ValidatingAdmissionPolicy" in each.message for each in answers)

        wait_for("the rights to reclaim, and their guards", are_in_force)
        yield
    finally:
        for each in reclaim_rights():
            world.api.delete(path_of(each))


def notice(namespace, name="idle", now=None, **spec):
    """A GPUReclaim that is due in an hour, and can be kept for a day."""
    now = time.time() if now is None else now
    workload = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "serve", "uid": "1"}
    return {
        "apiVersion": API_VERSION,
        "kind": "GPUReclaim",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "policy": "ml",
            "reason": "Idle",
            "workload": workload,
            "gpus": "2",
            "evidence": "Its GPUs were idle for 4h.",
            "pods": ["serve-1"],
            "action": "It is scaled to zero.",
            "reversible": True,
            "noticedAt": format_time(now),
            "after": format_time(now + 3600),
            "keepLimit": format_time(now + 25 * 3600),
            "needsApproval": True,
            "warnOnly": False,
            **spec,
        },
    }


class BlockingStopper:
    """The Stopper, with only the operator's rights."""

    def __init__(self, world):
        self._kubeconfig = str(world.cluster.write_kubeconfig("stopper", as_the_operator(world).token))

    def __getattr__(self, name):
        async def call(*args):
            async with Client(self._kubeconfig) as client:
                return await getattr(Stopper(client), name)(*args)

        return lambda *args: asyncio.run(call(*args))


def metas(pods):
    return [kinds.POD.parse(each).meta for each in pods]
