"""`foldline serve`."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

from foldline.proxy.admin.gate import base_urls, dashboard_link
from foldline.proxy.config import Settings
from foldline.proxy.http.server import serving
from foldline.proxy.services import Services

T = TypeVar("T")


def run_loop(work: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        return asyncio.run(work)
    import uvloop

    return uvloop.run(work)


def serve(settings: Settings) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", level=logging.INFO)
    # Each request is logged, so skip what no line shows, as the logging HOWTO advises.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    # By default, a request waits 5 ms at each system call while the store's thread indexes.
    sys.setswitchinterval(0.0002)
    run_loop(_serve(settings))


async def _serve(settings: Settings) -> None:
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    async with serving(settings) as services:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        print(_greeting(services), flush=True)
        gc.freeze()  # what start-up made lives for ever, so collections need not visit it
        gc.set_threshold(100_000, 20, 20)  # live sessions are many objects and few cycles
        await stop.wait()
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait for streams


def _greeting(services: Services) -> str:
    lines = ["foldline is ready. Set the agent's base URL to:"]
    lines += (f"  {base:<40} for {upstream}" for base, upstream in base_urls(services).items())
    return "\n".join([*lines, f"Dashboard: {dashboard_link(services.url, services)}"])
