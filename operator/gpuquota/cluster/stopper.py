"""Stops a workload and restores it. Every write names the UID and the version that were read."""

import json
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from http import HTTPStatus

from gpuquota.api.stops import Stop, StopChange, Way
from gpuquota.cluster.client import MERGE, ApiError, Client
from gpuquota.cluster.kinds import POD, Kind, workload_kind
from gpuquota.cluster.parse.decode import decode
from gpuquota.cluster.parse.disruptions import parse_disruption_budget, parse_running_pod
from gpuquota.cluster.parse.fields import entries, parse_meta, parse_owners, section
from gpuquota.cluster.writes import MANAGER
from gpuquota.model.meta import Json, Meta, Owner
from gpuquota.reclaim import stops
from gpuquota.reclaim.disruptions import objection
from gpuquota.reclaim.stops import Changed, LeftAlone, Protected

_LONGEST_CHAIN = 8
_TRIES = 5  # a controller that writes a status makes a write conflict
_QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_DISRUPTION_BUDGETS = workload_kind("PodDisruptionBudget", "policy")
_KUEUE_WORKLOADS = replace(
    workload_kind("Workload", stops.KUEUE_WORKLOAD[0]), versions=("v1beta2", "v1beta1"), optional=True
)


def _path(namespace: str, target: Owner | StopChange) -> str:
    group, _, version = target.api_version.rpartition("/")
    return workload_kind(target.kind, group).path(namespace, target.name, version)


def _is_controlled(raw: Json) -> bool:
    return any(each.get("controller") for each in entries(raw["metadata"], "ownerReferences"))


class Stopper:
    """It keeps nothing between calls. An ApiError passes through, and the call can then be repeated."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def owners(self, pod: Meta) -> tuple[Owner, ...]:
        """From the pod's own to the top one, or to the first of an unknown kind."""
        chain = await self._chain(pod.namespace, pod.owner, {})
        if gone := next((owner for owner, raw in chain if raw is None), None):
            raise LeftAlone(f"Its owner {gone.kind}/{gone.name} is gone.")
        return tuple(owner for owner, _ in chain)

    async def prepare(self, pods: Sequence[Meta]) -> Stop:
        """What would stop the workload that has these pods. It writes nothing."""
        namespace = pods[0].namespace
        read: dict[str, Json | None] = {}
        chains = [await self._checked_chain(each, read) for each in pods]
        top = chains[0][-1]
        if any(each[-1]["metadata"]["uid"] != top["metadata"]["uid"] for each in chains):
            raise LeftAlone("Its pods have different owners.")
        if top["kind"] == POD.name:
            stop = Stop(way=Way.EVICT, changes=(stops.change_of(top),))
        else:
            stop = await self._switching_off(namespace, top, [each[-2] for each in chains])
        if problem := await self._objection(namespace, top["metadata"]["uid"], read):
            raise Protected(problem, stop)
        return stop

    async def stop(self, namespace: str, stop: Stop) -> None:
        """A change that has been made already is passed over. If one is refused, the others are taken back."""
        if stop.way is Way.EVICT:
            await self._evict(namespace, stop)
            return
        try:
            for change in stop.changes:
                await self._set(namespace, change, change.before, change.after)
        except (Changed, ApiError) as error:
            is_refused = isinstance(error, Changed) or error.status in (400, 403, 422)
            if is_refused and len(stop.changes) > 1:
                await self.restore(namespace, stop)
            raise

    async def restore(self, namespace: str, stop: Stop) -> str:
        """Says what it left as it is, if anything: another's later change stands."""
        left = []
        for change in reversed(stop.changes if stop.can_be_undone else ()):
            try:
                await self._set(namespace, change, change.after, change.before)
            except Changed as error:
                left.append(str(error))
        return " ".join(left)

    async def reverted(self, namespace: str, stop: Stop) -> str:
        """Who undid the stop, as a sentence. '' while it stands, or if the workload is gone."""
        for change in stop.changes if stop.can_be_undone else ():
            raw = await self.find(namespace, change)
            if raw and stops.value_at(raw, change.path) != change.after:
                return _difference(change, raw)
        return ""

    async def find(self, namespace: str, target: Owner | StopChange) -> Json | None:
        """None if it is gone, or another object has its name."""
        raw = await self._client.find(_path(namespace, target))
        return raw if raw and raw["metadata"]["uid"] == target.uid else None

    async def _items(self, kind: Kind, namespace: str, version: str = "") -> AsyncIterator[Json]:
        async for page, _ in self._client.pages(kind.path(namespace, version=version)):
            for each in page:
                yield decode(each)

    async def _chain(
        self, namespace: str, owner: Owner | None, read: dict[str, Json | None]
    ) -> list[tuple[Owner, Json | None]]:
        """Each owner with its object, which is None if it is gone and empty if its kind is unknown."""
        chain: list[tuple[Owner, Json | None]] = []
        while owner:
            kind = stops.group_kind(owner.api_version, owner.kind)
            if kind not in stops.SWITCHES and kind not in stops.GO_BETWEENS:
                return [*chain, (owner, {})]
            if len(chain) == _LONGEST_CHAIN:  # they own each other, so none is the top one
                return [*chain, (owner, None)]
            if owner.uid not in read:
                read[owner.uid] = await self.find(namespace, owner)
            chain.append((owner, raw := read[owner.uid]))
            owner = parse_meta(owner.kind, raw, None).owner if raw else None
        return chain

    async def _checked_chain(self, pod: Meta, read: dict[str, Json | None]) -> list[Json]:
        """The pod and its owners, as they are now."""
        raw = await self.find(pod.namespace, Owner(POD.name, pod.name, pod.uid, "v1"))
        if raw is None:
            raise LeftAlone(f"{pod.ref} is gone.")
        chain = await self._chain(pod.namespace, parse_meta(POD.name, raw, None).owner, read)
        if problem := stops.left_alone(pod.namespace, [owner for owner, _ in chain], [pod]):
            raise LeftAlone(problem)
        objects = [raw]
        for owner, above in chain:
            if not above:
                raise LeftAlone(f"Its owner {owner.kind}/{owner.name} is gone.")
            if not _is_controlled(objects[-1]):
                raise LeftAlone(
                    f"{owner.kind}/{owner.name} owns it without controlling it, so stopping that would not stop it."
                )
            objects.append(above)
        return objects

    async def _switching_off(self, namespace: str, top: Json, children: Sequence[Json]) -> Stop:
        way = stops.way_of([Owner(top["kind"], "", "", top["apiVersion"])])
        assert way is not None
        targets = [top]
        if top["kind"] == stops.CRON_JOB[1]:  # suspended, it starts no more Jobs, and leaves those that run
            jobs = {each["metadata"]["uid"]: each for each in children if each["kind"] == "Job"}
            targets += await self._or_their_workloads(namespace, list(jobs.values()))
        elif way is Way.SUSPEND:
            targets = await self._or_their_workloads(namespace, targets)
            way = way if targets == [top] else Way.DEACTIVATE
        changes = tuple(each for each in map(stops.stopping, targets) if each.before != each.after)
        if not changes:
            raise LeftAlone(f"{top['kind']}/{top['metadata']['name']} is stopped already.")
        return Stop(way=way, changes=changes)

    async def _or_their_workloads(self, namespace: str, jobs: Sequence[Json]) -> list[Json]:
        """Kueue resumes an admitted job that is only suspended, so there its Workload is stopped."""
        queued: dict[str, list[Json]] = {each["metadata"]["uid"]: [] for each in jobs}
        if version := await self._client.served_version(_KUEUE_WORKLOADS):
            async for raw in self._items(_KUEUE_WORKLOADS, namespace, version):
                for uid in queued.keys() & {each.uid for each in parse_owners(raw)}:
                    queued[uid].append(raw)
        for job in jobs:
            metadata = job["metadata"]
            if version and _QUEUE_LABEL in section(metadata, "labels") and not queued[metadata["uid"]]:
                raise LeftAlone(f"{job['kind']}/{metadata['name']} has a queue, but no Workload.")
        return [each for job in jobs for each in queued[job["metadata"]["uid"]] or [job]]

    async def _objection(self, namespace: str, top: str, read: dict[str, Json | None]) -> str:
        """All of the workload's pods count, also those without a GPU."""
        found = [parse_disruption_budget(raw) async for raw in self._items(_DISRUPTION_BUDGETS, namespace)]
        if not (budgets := [each for each in found if each]):
            return ""
        pods = []
        async for raw in self._items(POD, namespace):
            pod = parse_running_pod(raw)
            if pod and any(each.selector.matches(pod.labels) for each in budgets):
                meta = parse_meta(POD.name, raw, None)
                chain = await self._chain(namespace, meta.owner, read)
                if top in (meta.uid, *(owner.uid for owner, _ in chain)):
                    pods.append(pod)
        return objection(budgets, pods)

    async def _set(self, namespace: str, change: StopChange, old: str | None, new: str | None) -> None:
        for tries_left in reversed(range(_TRIES)):
            raw = await self.find(namespace, change)
            if raw is None:
                raise Changed(f"{change.ref} is gone.")
            value = stops.value_at(raw, change.path)
            if value == new:
                return
            if value != old:
                raise Changed(_difference(change, raw))
            patch = stops.nested(change.path, None if new is None else json.loads(new))
            read = {"uid": change.uid, "resourceVersion": raw["metadata"]["resourceVersion"]}
            patch["metadata"] = patch.get("metadata", {}) | read
            try:
                await self._client.write(
                    "PATCH", _path(namespace, change), patch, MERGE, fieldManager=MANAGER
                )
                return
            except ApiError as error:
                if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT) or not tries_left:
                    raise

    async def _evict(self, namespace: str, stop: Stop) -> None:
        (pod,) = stop.changes
        raw = await self.find(namespace, pod)
        if raw is None or raw["metadata"].get("deletionTimestamp"):
            return
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            await self._client.write("POST", f"{_path(namespace, pod)}/eviction", eviction)
        except ApiError as error:
            if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                raise Protected(str(error), stop) from None
            raise


def _difference(change: StopChange, raw: Json) -> str:
    value, writer = stops.value_at(raw, change.path), stops.last_writer(raw, change.path)
    what = f"set to {value}" if value else "removed"
    return f"{'.'.join(change.path)} of {change.ref} was {what}{f' by {writer}' if writer else ''}."
