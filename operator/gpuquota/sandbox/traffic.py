"""Many clients at once, and what a namespace held meanwhile."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction

from gpuquota.model.meta import Json
from gpuquota.sandbox.api import Answer, Api, path_of
from gpuquota.sandbox.objects import pod
from gpuquota.sandbox.watching import Watch


@dataclass
class Holdings:
    """What was held just after each create, in etcd's order."""

    after_creates: list[Fraction] = field(default_factory=list)

    @property
    def peak(self) -> Fraction:
        return max(self.after_creates, default=Fraction(0))

    def over(self, limit: Fraction | int) -> int:
        return sum(held > limit for held in self.after_creates)


@contextmanager
def holdings(api: Api, namespace: str, weigh: Callable[[Json], Fraction | int]) -> Iterator[Holdings]:
    """Filled in on exit. The namespace must start empty, and have room for one small pod at the end."""
    found = Holdings()
    with Watch(api, f"/api/v1/namespaces/{namespace}/pods") as watch:
        yield found
        last = api.create(pod(namespace, {"cpu": "1m"}))
        watch.first(0, lambda each: each["metadata"]["uid"] == last["metadata"]["uid"])
    api.delete(path_of(last))
    held = Fraction(0)
    for _, kind, each in watch.events:
        if (
            kind != "MODIFIED"
            and each["metadata"]["uid"] != last["metadata"]["uid"]
            and (weight := weigh(each))
        ):
            held += weight if kind == "ADDED" else -weight
            found.after_creates += [held] if kind == "ADDED" else []


def burst(api: Api, manifests: Iterable[Json], clients: int = 16) -> list[Answer]:
    """Creates them all at once, and returns the answers in order."""
    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(api.try_create, manifests))


@contextmanager
def churning(api: Api, make: Callable[[], Json], clients: int, kept: int) -> Iterator[list[Answer]]:
    """Clients create objects as fast as they can. Once `kept` exist, two more delete the oldest. Yields the creates."""
    created: list[Answer] = []
    alive: deque[Json] = deque()
    stop = threading.Event()

    def create() -> None:
        while not stop.is_set():
            if (answer := api.try_create(make())).ok:
                created.append(answer)
                alive.append(answer.body)
            else:
                stop.wait(0.05)

    def delete() -> None:
        while not stop.wait(0.01):
            if len(alive) >= kept:
                api.delete(path_of(alive.popleft()))

    with ThreadPoolExecutor(clients + 2) as pool:
        running = [pool.submit(work) for work in [create] * clients + [delete] * 2]
        try:
            yield created
        finally:
            stop.set()
    for each in running:
        each.result()


def config_map(namespace: str) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": namespace, "generateName": "settings-"},
    }
