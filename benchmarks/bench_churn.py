"""How often, and how far, Kubernetes' own recount lets a namespace past its limit.

The limit is 56 pods of one slice. For 40 s, 16 clients create pods as fast as they can while 20 a second
are deleted. A watch replays every create and delete in etcd's order, and counts the pods that exist.
The managed quotas get two names of one slice each, so that the budget guard is what binds.

Then freed GPUs are timed: 4 of 8 GPUs are freed, and a pod that needs them retries. Once with nothing
else going on, and once while another client creates a pod of one slice every second.
"""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmarks.result import Result
from benchmarks.stage import bare_cluster, enforce, operating, plain_quota
from benchmarks.strict import prompting, recount_guard
from gpuquota.sandbox.objects import GPU, mig, pod, policy
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.watching import Watch

SECONDS = 40
LIMIT = 56
NAMES = (mig("1g.10gb"), mig("1g.10gb.me"))
CASES = {"plain": "plain quota", "managed": "managed quota", "strict": "strict candidate"}


def run():
    with bare_cluster() as cluster:
        for namespace in CASES:
            cluster.add_namespace(namespace)
        plain_quota(cluster, "plain", {f"requests.{NAMES[0]}": LIMIT})
        cluster.api.apply(*recount_guard("strict"))
        with operating(cluster):
            for namespace in ("managed", "strict"):
                enforce(cluster, policy(namespace, namespace, gpus=8))
        for namespace, case in CASES.items():
            with ExitStack() as stack:
                if namespace == "strict":
                    stack.enter_context(
                        prompting(cluster.api, "/api/v1/namespaces/strict/resourcequotas/gpuquota-strict")
                    )
                counts = _churn(cluster.api, namespace, NAMES[:1] if namespace == "plain" else NAMES)
                yield Result(f"{case}: pods created", len(counts))
                yield Result(
                    f"{case}: creates that landed over the limit",
                    100 * sum(each > LIMIT for each in counts) / len(counts),
                    "%",
                )
                yield Result(f"{case}: most pods at once, of {LIMIT}", max(counts))
                for trickle in (False, True) if namespace != "plain" else ():
                    when = "beside a pod a second" if trickle else "in a quiet namespace"
                    yield Result(
                        f"{case}: freed GPUs usable {when}", _reuse(cluster.api, namespace, trickle), "s"
                    )


def _churn(api, namespace, names):
    """How many pods existed just after each create."""
    pods, created, until = f"/api/v1/namespaces/{namespace}/pods", [], time.monotonic() + SECONDS

    def create(seed):
        chance = random.Random(seed)
        while time.monotonic() < until:
            if (answer := api.try_create(pod(namespace, {chance.choice(names): 1}))).ok:
                created.append(answer.body["metadata"]["name"])

    with Watch(api, pods) as watch, ThreadPoolExecutor(24) as pool:
        clients = [pool.submit(create, seed) for seed in range(16)]
        while time.monotonic() < until:
            time.sleep(1 / 20)
            if created:
                pool.submit(api.delete, f"{pods}/{created.pop(0)}")
        for client in clients:
            client.result()
        last = api.create(pod(namespace))["metadata"]["name"]
        watch.first(0, lambda each: each["metadata"]["name"] == last)
    steps = [
        {"ADDED": 1, "DELETED": -1}.get(kind, 0)
        for _, kind, each in watch.events
        if each["metadata"]["name"] != last
    ]
    return [count for step, count in zip(steps, itertools.accumulate(steps), strict=True) if step > 0]


def _reuse(api, namespace, trickle):
    pods, stop = f"/api/v1/namespaces/{namespace}/pods", threading.Event()
    api.delete(pods)
    quota = f"/api/v1/namespaces/{namespace}/resourcequotas/gpuquota-{namespace}"
    wait_for("an empty quota", lambda: set(api.get(quota)["status"]["used"].values()) == {"0"})
    held = api.create(pod(namespace, {GPU: 4}))["metadata"]["name"]
    api.create(pod(namespace, {NAMES[0]: 1}))

    def keep_charging():
        # Each replaces the last, so that the namespace really holds next to nothing.
        while trickle and not stop.wait(1):
            if (answer := api.try_create(pod(namespace, {NAMES[0]: 1}))).ok:
                api.delete(f"{pods}/{answer.body['metadata']['name']}")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_charging)
        began = time.perf_counter()
        api.delete(f"{pods}/{held}")
        try:
            wait_for("the freed GPUs", lambda: api.try_create(pod(namespace, {GPU: 4})).ok, 120, every=0.02)
        finally:
            stop.set()
        return time.perf_counter() - began
