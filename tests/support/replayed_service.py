"""A stand-in for a Deployment whose pods are evicted and rolled out, on a Simulation."""

from gpuquota.sandbox import objects
from tests.support.controllers import ReplicaSet

_STOP, _START, _POLL = 30, 20, 5  # seconds
_REVISIONS = "bcdfghjklmnpqrstvwxz"


class Service:
    """It rolls out with maxSurge: 0 and maxUnavailable: 1.

    Of its `replaced` pods, `lost` had their replacement refused although they had gone.
    """

    def __init__(self, pods, namespace, name, gpus, replicas):
        self._pods, self._loop, self._key = pods, pods.cluster.loop, ("deployments", name, namespace)
        self._gpus, self._sets, self._timers = gpus, [], []
        self.replaced = self.lost = 0
        pods.api.put(objects.deployment(namespace, name, {objects.GPU: gpus}, replicas))
        self._add_set(replicas)

    def drain(self):
        if self._sets[-1].running:
            self._replace(self._sets[-1], lambda: None)

    def roll_out(self):
        self._add_set(0)
        self._step()

    def delete(self):
        for timer in self._timers:
            timer.cancel()
        self._pods.api.remove(*self._key)
        while self._sets:
            self._sets.pop().delete()

    def _add_set(self, replicas):
        _, name, namespace = self._key
        name = f"{name}-{_REVISIONS[len(self._sets)]}"
        self._sets.append(ReplicaSet(self._pods, namespace, name, self._gpus, replicas))

    def _step(self):
        """Pods that the old revision never got go first. Then none may go while another is missing."""
        old, new = self._sets[-2:]
        if missing := old.wanted - len(old.running):
            old.scale(len(old.running))
            new.scale(new.wanted + missing)
        if len(new.running) < new.wanted:
            self._later(_POLL, self._step)
        elif old.running:
            old.scale(old.wanted - 1)
            new.scale(new.wanted + 1)
            self._replace(old, self._step)

    def _replace(self, owner, then):
        count, gone_at = self._count(), self._loop.time() + _STOP
        self.replaced += 1
        self._pods.stop(owner.running.pop(), _STOP, lambda: owner in self._sets and owner.wake())
        owner.wake()

        def look():
            if self._count() >= count:
                self._later(_START, then)
            elif self._sets[-1].refused_at > gone_at + 1:
                self.lost += 1
                then()
            else:
                self._later(_POLL, look)

        look()

    def _count(self):
        return sum(len(each.running) for each in self._sets)

    def _later(self, seconds, action):
        self._timers.append(self._loop.call_later(seconds, action))
