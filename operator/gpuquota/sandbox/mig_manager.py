"""Simulated nodes with MIG, and a stand-in for NVIDIA's MIG manager that partitions them by their label."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import yaml

from gpuquota.fleet.vendors import MIG_STATE
from gpuquota.model.meta import Json
from gpuquota.sandbox.api import Api, path_of
from gpuquota.sandbox.objects import GPU, deployment, mig, node
from gpuquota.sandbox.processes import wait_for

A100_40GB = "NVIDIA-A100-SXM4-40GB"
CONFIG, STRATEGY = "nvidia.com/mig.config", "nvidia.com/mig.strategy"
MANAGER = "nvidia-mig-manager"

Cards = Sequence[Mapping[str, int]]  # each card's instances; none for one with MIG off


def _advertised(cards: Cards, product: str, strategy: str) -> tuple[dict[str, int], dict[str, str]]:
    """What the device plugin offers, and GPU Feature Discovery's labels."""
    instances = sum(map(Counter, cards), Counter[str]())
    if strategy == "single" and instances:
        ((profile, count),) = instances.items()
        return {GPU: count}, {f"{GPU}.product": f"{product}-MIG-{profile}", f"{GPU}.count": str(count)}
    offers = {mig(profile): count for profile, count in instances.items()}
    labels = {f"{name}.count": str(count) for name, count in offers.items()}
    labels |= {f"{GPU}.product": product, f"{GPU}.count": str(len(cards))}
    return offers | {GPU: sum(not each for each in cards)}, labels


def partitioned_node(
    name: str,
    cards: Cards,
    product: str = A100_40GB,
    strategy: str = "mixed",
    labels: Mapping[str, str] | None = None,
    cpu: int = 1000,
) -> Json:
    offers, discovered = _advertised(cards, product, strategy)
    return node(name, offers | {"cpu": cpu}, {STRATEGY: strategy, **discovered, **(labels or {})})


def mig_config_map(namespace: str, profile: str, count: int) -> Json:
    """With one layout, of that many instances on every card."""
    layout = [{"devices": "all", "mig-enabled": True, "mig-devices": {profile: count}}]
    text = yaml.safe_dump({"version": "v1", "mig-configs": {f"all-{profile}": layout}}, sort_keys=False)
    metadata = {"name": "mig-layouts", "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"config.yaml": text}}


def _daemon_set(namespace: str, config_map: str) -> Json:
    volumes = [{"name": "mig-parted-config", "configMap": {"name": config_map}}]
    manifest = deployment(namespace, MANAGER, {}, 1, volumes=volumes, tolerations=[{"operator": "Exists"}])
    del manifest["spec"]["replicas"]
    manifest["spec"]["template"]["spec"]["affinity"] = {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{"matchExpressions": [{"key": STRATEGY, "operator": "Exists"}]}]
            }
        }
    }
    return manifest | {"kind": "DaemonSet"}


@dataclass
class _Manager:
    """One pod. It keeps the file that it started with, as a real one does until the kubelet refreshes it."""

    layouts: Json
    seen: str | None = None  # the label's value


@contextmanager
def mig_manager(api: Api, config_map: Json, cards: Mapping[str, int]) -> Iterator[None]:
    """`cards` says how many each node has. The managers are a DaemonSet beside the ConfigMap."""
    namespace, stop = config_map["metadata"]["namespace"], threading.Event()
    daemon_set = _daemon_set(namespace, config_map["metadata"]["name"])
    managers: dict[str, _Manager] = {}

    def look() -> int:
        """Returns how many managers run."""
        # A label that was set after a pod was deleted must not reach that pod, so the nodes are read first.
        nodes = {each["metadata"]["name"]: each for each in api.items("/api/v1/nodes")}
        running = 0
        for pod in api.items(f"/api/v1/namespaces/{namespace}/pods", labelSelector=f"app={MANAGER}"):
            name, uid = pod["spec"].get("nodeName"), pod["metadata"]["uid"]
            if name in cards and uid not in managers:
                mounted = pod["spec"]["volumes"][0]["configMap"]["name"]
                if found := api.find(f"/api/v1/namespaces/{namespace}/configmaps/{mounted}"):
                    managers[uid] = _Manager(yaml.safe_load(found["data"]["config.yaml"])["mig-configs"])
                    nodes[name] = api.get(f"/api/v1/nodes/{name}")
            if uid in managers:
                running += 1
                _follow_label(api, managers[uid], nodes[name], cards[name])
        return running

    def run() -> None:
        while not stop.wait(0.1):
            look()

    api.apply(daemon_set)
    wait_for("the MIG managers", lambda: look() == len(cards))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            yield
        finally:
            stop.set()
            api.delete(path_of(daemon_set))
            running.result()


def _follow_label(api: Api, manager: _Manager, node: Json, cards: int) -> None:
    wanted = node["metadata"]["labels"].get(CONFIG)
    if wanted and wanted != manager.seen:
        manager.seen, entries = wanted, manager.layouts.get(wanted)
        if entries:
            _partition(api, node, [_instances(entries, card) for card in range(cards)])
        state = {MIG_STATE: "success" if entries else "failed"}
        api.patch(f"/api/v1/nodes/{node['metadata']['name']}", {"metadata": {"labels": state}})


def _instances(entries: list[Json], card: int) -> Mapping[str, int]:
    (entry,) = (each for each in entries if each["devices"] == "all" or card in each["devices"])
    return dict(entry["mig-devices"]) if entry["mig-enabled"] else {}


def _partition(api: Api, old: Json, cards: Cards) -> None:
    path, labels = f"/api/v1/nodes/{old['metadata']['name']}", old["metadata"]["labels"]
    offers, discovered = _advertised(cards, labels[f"{GPU}.product"].partition("-MIG-")[0], labels[STRATEGY])
    api.patch(
        path, {"metadata": {"labels": {key: None for key in labels if key.startswith(mig(""))} | discovered}}
    )
    # As on a real node, the old names linger at 0.
    counts = {name: "0" for name in old["status"]["capacity"] if name.startswith("nvidia.com/")}
    counts |= {name: str(count) for name, count in offers.items()}
    api.patch(f"{path}/status", {"status": {"capacity": counts, "allocatable": counts}})
