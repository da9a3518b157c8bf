"""The GPU models in `gpuquota inventory`."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import click

from gpuquota.cli.output import print_table, warn
from gpuquota.fleet.dra.stock import by_pool
from gpuquota.fleet.inventory import Inventory
from gpuquota.fleet.models import device_model
from gpuquota.model.products import product_words
from gpuquota.model.snapshot import Snapshot
from gpuquota.model.wording import some


@dataclass(frozen=True, slots=True)
class ModelRow:
    name: str
    nodes: int
    offered: dict[str, int]  # by resource, or by DRA driver
    labels: list[str]


def model_rows(snapshot: Snapshot, inventory: Inventory, drivers: tuple[str, ...]) -> list[ModelRow]:
    rows, of_dra_nodes = [], {}
    for product in inventory.products:
        labels = [f"{key}={value}" for key, value in product.model_labels]
        names = [each for each in product.resources.values() if not each.is_class]
        offered = {each.name: each.offered if product.nodes else 0 for each in names}
        rows.append(ModelRow(product.name, len(product.nodes), offered, labels))
        if product.resources and not names:
            of_dra_nodes[product_words(product.name)] = labels
    devices: Counter[tuple[str, str]] = Counter()
    pools: Counter[tuple[str, str]] = Counter()
    for (driver, _), slices in by_pool(each for each in snapshot.slices if each.driver in drivers).items():
        found = Counter(
            (name, driver) for each in slices for one in each.devices if (name := device_model(one.shape))
        )
        devices += found
        pools.update(found.keys())
    published = {product_words(name) for name, _ in devices} & of_dra_nodes.keys()
    return [each for each in rows if product_words(each.name) not in published or each.offered] + [
        ModelRow(name, pools[name, driver], {driver: count}, of_dra_nodes.get(product_words(name), []))
        for (name, driver), count in sorted(devices.items())
    ]


def models_json(rows: list[ModelRow], inventory: Inventory) -> dict[str, Any]:
    return {
        "models": [
            {"name": each.name, "nodes": each.nodes, "offered": each.offered, "labels": each.labels}
            for each in rows
        ],
        "nodesOfUnknownModel": list(inventory.unknown_nodes.get("", ())),
    }


def print_model_rows(rows: list[ModelRow], inventory: Inventory) -> None:
    if not rows:
        return
    click.echo()
    print_table(
        ["MODEL", "NODES", "OFFERED", "NAMED BY"],
        (
            [
                each.name,
                each.nodes,
                ", ".join(f"{count} {name}" for name, count in each.offered.items()) or "-",
                ", ".join(dict.fromkeys(one.partition("=")[0] for one in each.labels)) or "-",
            ]
            for each in rows
        ),
    )
    if unknown := inventory.unknown_nodes.get(""):
        warn(
            f"no label names the model of {some(list(unknown), 3)}, so a policy with models sends no pod there.",
            label="note",
        )
