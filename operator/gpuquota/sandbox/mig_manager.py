"""Simulated nodes with MIG, and a stand-in for NVIDIA's MIG manager that partitions them by their label."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import yaml

from gpuquota.model.meta import Json
from gpuquota.sandbox.api import Api, path_of
from gpuquota.sandbox.objects import GPU, mig, node

A100_40GB = "NVIDIA-A100-SXM4-40GB"
CONFIG, STRATEGY = "nvidia.com/mig.config", "nvidia.com/mig.strategy"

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


@contextmanager
def mig_manager(api: Api, config_map: Json, cards: Mapping[str, int]) -> Iterator[None]:
    """`cards` says how many each node has."""
    stop = threading.Event()

    def labelled() -> dict[str, Json]:
        return {name: api.get(f"/api/v1/nodes/{name}") for name in cards}

    applied = {name: each["metadata"]["labels"].get(CONFIG) for name, each in labelled().items()}

    def run() -> None:
        while not stop.wait(0.1):
            for name, each in labelled().items():
                if (wanted := each["metadata"]["labels"].get(CONFIG)) != applied[name]:
                    layouts = yaml.safe_load(api.get(path_of(config_map))["data"]["config.yaml"])[
                        "mig-configs"
                    ]
                    _partition(api, each, [_instances(layouts[wanted], card) for card in range(cards[name])])
                    applied[name] = wanted

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            yield
        finally:
            stop.set()
            running.result()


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
