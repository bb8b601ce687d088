"""One timer for many calls must end each as `asyncio.timeout` would."""

import asyncio

import pytest

from nonstick._gateway.upstreams.timeouts import SharedTimeout


async def test_each_call_gets_its_whole_time_and_a_finished_one_is_left_alone():
    timeout, loop = SharedTimeout(0.05), asyncio.get_running_loop()

    async def hang(after):
        await asyncio.sleep(after)
        began = loop.time()
        with pytest.raises(TimeoutError), timeout.start():
            await asyncio.Event().wait()
        assert not asyncio.current_task().cancelling()
        return loop.time() - began

    with timeout.start():
        pass
    assert min(await asyncio.gather(*map(hang, [0, 0, 0.02, 0.04, 0.2]))) >= 0.049


@pytest.mark.parametrize("also_late", [False, True])
async def test_somebody_elses_cancellation_stays_one(also_late):
    async def call():
        with SharedTimeout(0 if also_late else 60).start():
            try:
                if also_late:
                    await asyncio.Event().wait()
            finally:
                asyncio.current_task().cancel()
                await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(call())
