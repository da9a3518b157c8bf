"""The operator beside 5,000 nodes, 1,000 namespaces, 10,000 claims and 30,000 GPU pods.

One control plane is filled to a tenth of that size and measured, then to the whole and measured again.
First sync runs from the process's start until the report has every pool and the audit's totals; both
its CPU and the bare client's include starting Python. Memory is the process's peak over the whole run.
Heartbeats come at a kubelet's rate: each node's status once in five minutes.
"""

import json
import re
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks import large_cluster, rollout
from benchmarks.result import Result
from benchmarks.stage import bare_cluster, operating, run_bare_client, wait_until_idle
from gpuquota.controller.reclaim.notices import MOST_OPEN
from gpuquota.install.reclaim import reclaim_rights
from gpuquota.model.meta import format_time
from gpuquota.model.names import API_VERSION
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.processes import wait_for

NAMESPACES = 1000
CHANGES = 40
HEARTBEAT_SECONDS = 45
REPORT = f"/apis/{API_VERSION}/gpuclusterreports/cluster"
POLICY = objects.policy("everyone", gpus=64, namespaceSelector={"matchLabels": large_cluster.LABELS})
# The last one stays in force for the other figures.
POLICIES = {
    "team rollout": POLICY | {"spec": POLICY["spec"] | {"sharedGPUs": 64 * NAMESPACES}},
    "rollout": POLICY,
}
LISTED = ["/api/v1/" + each for each in ("nodes", "namespaces", "pods", "resourcequotas")] + [
    "/apis/resource.k8s.io/v1/" + each for each in ("resourceclaims", "resourceslices", "deviceclasses")
]


def run():
    with bare_cluster(flags=["--disable-admission-plugins=ServiceAccount"]) as cluster:
        cluster.api.apply(*devices.nvidia_classes())
        large_cluster.fill(cluster.api, range(NAMESPACES // 10))
        tenth = _measure(cluster, NAMESPACES // 10)
        large_cluster.fill(cluster.api, range(NAMESPACES // 10, NAMESPACES))
        whole = _measure(cluster, NAMESPACES)
    yield Result("a pod, as JSON", whole["pod size"], "KiB")
    yield Result("a node, as JSON", whole["node size"], "KiB")
    yield Result("peak resident memory", whole["memory"], "MiB", at_most=200)
    yield Result("the same, with reclaim", whole["memory with reclaim"], "MiB", at_most=220)
    yield Result("first sync, CPU", whole["sync"], "s", whole["bare sync"], 3)
    yield Result("one policy's quotas written", whole["rollout"], "s", whole["bare rollout"], 2)
    yield Result("a team's quotas written", whole["team rollout"], "s", whole["bare team rollout"], 2)
    for change in ("pod", "namespace"):
        # Ten times the cluster; anything that grew with it would show as a ratio near 10.
        yield Result(f"one {change} changes, CPU, whole against tenth", whole[change], "ms", tenth[change], 2)
        yield Result(
            f"one {change} changes, writes, whole against tenth",
            whole[f"{change} writes"],
            "",
            tenth[f"{change} writes"],
            2,
        )
    yield Result("heartbeats only, CPU", whole["idle"], "% of a core", at_most=2)
    yield Result("heartbeats only, writes", whole["idle writes"], at_most=0)
    for what, unit in (("sync", "s of CPU"), ("rollout", "s"), ("team rollout", "s"), ("memory", "MiB")):
        yield Result(f"{what}, whole against tenth", whole[what], unit, tenth[what], 10)
    yield Result("bare rollout, whole against tenth", whole["bare rollout"], "s", tenth["bare rollout"])
    yield Result("findings", sum(whole["findings"].values()), " ".join(whole["findings"]), at_most=0)
    yield Result("policy with its status", whole["status size"], "KiB", at_most=256)
    yield Result("cluster report", whole["report size"], "KiB", at_most=256)


def _cpu(pid):
    """Seconds, from the scheduler's own count, which is finer than the 10 ms of /proc/PID/stat."""
    return (
        sum(int(each.read_text().split()[0]) for each in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


def _writes(operator):
    pattern = r"gpuquota_writes_total{.*} (\S+)"
    return sum(map(float, re.findall(pattern, operator.fetch("/metrics")[1])))


def _kib(obj):
    return len(json.dumps(obj, separators=(",", ":"))) / 1024


def _measure(cluster, size):
    api, figures, quotas = cluster.api, {}, {}
    figures["pod size"] = _kib(api.get("/api/v1/namespaces/team-0/pods/trainer-0"))
    figures["node size"] = _kib(api.get("/api/v1/nodes/node-1"))
    wait_until_idle(cluster)
    figures["bare sync"] = run_bare_client(cluster, list=LISTED)["cpu"]
    with operating(cluster) as operator:

        def reported():
            status = (api.find(REPORT) or {}).get("status", {})
            return "totals" in status and status.get("dra", {}).get("poolCount") == size

        wait_for("the first report", reported, 600, every=0.2)
        figures["sync"] = _cpu(operator.pid)
        for name, policy in POLICIES.items():
            figures[name] = rollout.roll_out(cluster, operator, policy, size)
            quotas[name] = rollout.copy_quotas(cluster)
        for name, change in (("pod", _change_pod), ("namespace", _change_namespace)):
            wait_until_idle(cluster, operator)
            cpu, writes = _cost(
                operator, lambda change=change: [change(api, index) for index in range(CHANGES)]
            )
            figures[name], figures[f"{name} writes"] = 1000 * cpu / CHANGES, writes / CHANGES
        wait_until_idle(cluster, operator)
        cpu, figures["idle writes"] = _cost(operator, lambda: _beat(api, size * large_cluster.NODES))
        figures["idle"] = 100 * cpu / HEARTBEAT_SECONDS
        report = api.get(REPORT)
        figures["status size"], figures["report size"] = _kib(api.get(path_of(POLICY))), _kib(report)
        # Rightly reported: the budgets add up to more than the fleet, and each pool's node has a device plugin too.
        found = report["status"]["totals"].get("byCode", {})
        figures["findings"] = {
            code: count for code, count in found.items() if code not in ("Oversubscribed", "OfferedTwice")
        }
        figures["memory"] = _peak_memory(operator)
        if size == NAMESPACES:
            with _reclaiming(api):
                figures["memory with reclaim"] = _peak_memory(operator)
    for name, policy in POLICIES.items():
        figures[f"bare {name}"] = rollout.write_bare(cluster, policy, quotas[name])
    api.delete(REPORT)
    return figures


def _peak_memory(operator):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{operator.pid}/status").read_text())[1]) / 1024


@contextmanager
def _reclaiming(api):
    """The worst case: every pod meets a rule, and as many notices are open as may be. None is approved."""
    path, rights = f"/apis/{API_VERSION}/gpureclaims", reclaim_rights()
    api.apply(*rights, POLICY | {"spec": POLICY["spec"] | {"reclaim": {"heldFor": "1s"}}})
    wait_for("the notices", lambda: len(api.items(path)) >= MOST_OPEN, 600, every=2)
    yield
    for each in rights:
        api.delete(path_of(each))


def _cost(operator, work):
    """CPU seconds and writes. Scraping costs CPU, so it stays outside."""
    writes, cpu = _writes(operator), _cpu(operator.pid)
    work()
    cpu = _cpu(operator.pid) - cpu
    return cpu, _writes(operator) - writes


def _change_pod(api, index):
    if index % 2:
        api.delete(f"/api/v1/namespaces/team-{index - 1}/pods/extra")
    else:
        api.create(objects.pod(f"team-{index}", {objects.GPU: 1}, "extra"))
    time.sleep(0.5)


def _change_namespace(api, index):
    labels = large_cluster.LABELS if index % 2 else dict.fromkeys(large_cluster.LABELS)
    api.patch(f"/api/v1/namespaces/team-{index - index % 2}", {"metadata": {"labels": labels}})
    time.sleep(0.5)


def _beat(api, nodes):
    began, rate = time.monotonic(), nodes / 300
    for index in range(round(rate * HEARTBEAT_SECONDS)):
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": format_time(time.time())}
        api.patch(f"/api/v1/nodes/node-{index}/status", {"status": {"conditions": [ready]}})
        time.sleep(max(began + (index + 1) / rate - time.monotonic(), 0))
