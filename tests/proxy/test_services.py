import asyncio
import gc
import weakref
from contextlib import suppress

from foldline.proxy.services import off_loop


async def test_data_of_work_that_failed_off_the_loop_is_freed_without_a_collection():
    class Body:
        pass

    held = weakref.WeakSet()

    def work():
        held.add(body := Body())
        raise ValueError(body)

    gc.disable()
    try:
        with suppress(ValueError):
            await off_loop(work)
        async with asyncio.timeout(10):
            while held:  # the worker thread lets go of it a moment later
                await asyncio.sleep(0.01)
    finally:
        gc.enable()
    assert not held
