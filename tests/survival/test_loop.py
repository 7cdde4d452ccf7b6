"""How a background loop ends."""

import asyncio
from contextlib import suppress

import pytest

from monitor.errors import Unavailable
from monitor.runtime.loop import repeat


@pytest.mark.parametrize("fails", [False, True])
async def test_a_loop_does_not_pause_after_its_work_swallowed_a_cancellation(fails):
    working = asyncio.Event()

    async def work():
        working.set()
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        if fails:
            raise Unavailable("redis_down", "Redis does not answer")

    loop = asyncio.create_task(repeat("swallowing", work, pause=3600))
    await working.wait()
    loop.cancel()
    for _ in range(10):
        await asyncio.sleep(0)

    assert loop.done()
