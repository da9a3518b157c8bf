"""What the heartbeat tells the recount guard."""

import asyncio
from email.utils import formatdate

import pytest

from gpuquota.controller.clock import Clock, ServerClock
from gpuquota.controller.leadership import Leadership
from gpuquota.controller.tasks import cancel
from gpuquota.model.meta import parse_time
from gpuquota.model.names import COUNTING_ANNOTATION, HEARTBEAT_NAME
from tests.support.fake_api import FakeApi
from tests.support.virtual_time import VirtualLoop


@pytest.mark.parametrize("error", [0, 86400, -86400])
def test_the_operator_promises_to_count_for_seconds_of_the_servers_clock_whatever_its_own_says(error):
    loop = VirtualLoop()
    api, own = FakeApi(loop.clock), Clock(lambda: loop.clock.now() + error, loop.clock.monotonic)
    server, counting = ServerClock(own), [True]
    server.hear(formatdate(loop.clock.now(), usegmt=True), 0)

    def left():
        annotations = api.stored("limitranges", HEARTBEAT_NAME, "home")["metadata"]["annotations"]
        return (until := parse_time(annotations.get(COUNTING_ANNOTATION))) and until - loop.clock.now()

    leadership = Leadership(api, "home", 15, own)
    task = loop.create_task(
        leadership.run(asyncio.Event().wait, lambda: server.now() if counting[0] else None)
    )
    loop.advance(3)
    for _ in range(40):
        loop.advance(0.25)
        assert 0 < left() <= 6
    counting[0] = False
    loop.advance(6)
    assert left() <= 0
    counting[0] = True
    loop.advance(3)
    assert left() > 0
    loop.run_until_complete(cancel(task))
    loop.advance(6)
    assert left() <= 0
    loop.close()
