"""How soon a standby leads, in virtual time."""

import asyncio

import pytest

from gpuquota.controller.leadership import Leadership
from gpuquota.controller.tasks import cancel
from tests.support.fake_api import FakeApi
from tests.support.virtual_time import VirtualLoop


class Mortal:
    """A replica's connection. Once the replica is killed, nothing more leaves it."""

    def __init__(self, api):
        self._api, self.killed = api, False

    def __getattr__(self, name):
        if self.killed:
            raise asyncio.CancelledError
        return getattr(self._api, name)


@pytest.mark.parametrize("killed_after", [5, 5.7, 6.4, 7.1])
def test_a_standby_leads_within_20_seconds_of_the_leader_being_killed(killed_after):
    loop, terms = VirtualLoop(), []
    api = FakeApi(loop.clock)

    async def lead():
        terms.append(loop.time())
        await asyncio.Event().wait()

    def replica(client):
        return loop.create_task(Leadership(client, "home", 15, loop.clock).run(lead, lambda: None))

    leader = Mortal(api)
    tasks = [replica(leader)]
    loop.advance(1)
    tasks.append(replica(api))
    loop.advance(killed_after)
    leader.killed = True
    loop.advance(12)
    assert len(terms) == 1
    loop.advance(8)
    assert len(terms) == 2
    for task in tasks:
        loop.run_until_complete(cancel(task))
    loop.close()
