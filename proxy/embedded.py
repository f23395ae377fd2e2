"""A proxy inside a Python program.

It runs on a thread and an event loop of its own. So it serves blocking and async clients alike,
and starts from any thread, or from a notebook whose loop is already running.
"""

import asyncio
from concurrent.futures import Future
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from threading import Thread
from typing import Any

import aiohttp

from foldline.engines.core.errors import FoldlineError
from foldline.proxy.config import Settings, load
from foldline.proxy.http.server import serving
from foldline.proxy.services import Services


class _Server:
    """Starts at once, and serves until it is stopped."""

    def __init__(self, settings: Settings) -> None:
        self.started: Future[Services] = Future()
        self._stopping: Future[None] = Future()
        self._stopped: Future[None] = Future()
        # Running futures cannot be cancelled, so a caller that gives up still ends the server.
        self.started.set_running_or_notify_cancel()
        self._stopped.set_running_or_notify_cancel()
        Thread(target=self._run, args=[settings], name="foldline", daemon=True).start()

    def status(self) -> Future[dict[str, Any]]:
        if self._stopping.done():
            raise FoldlineError("The proxy has stopped. Ask for its status inside the block.")
        return asyncio.run_coroutine_threadsafe(self._status(), self._loop)

    def stop(self) -> Future[None]:
        self._stopping.set_result(None)
        return self._stopped

    def _run(self, settings: Settings) -> None:
        try:
            asyncio.run(self._serve(settings))
        except Exception as error:
            waiting = self._stopped if self.started.done() else self.started
            waiting.set_exception(error)
        else:
            self._stopped.set_result(None)

    async def _serve(self, settings: Settings) -> None:
        self._loop = asyncio.get_running_loop()
        async with serving(settings) as services:
            self.started.set_result(services)
            await asyncio.wrap_future(self._stopping)

    async def _status(self) -> dict[str, Any]:
        services = self.started.result()
        headers = {"Authorization": f"Bearer {services.token}"}
        async with aiohttp.request("GET", f"{services.url}/status", headers=headers) as response:
            status: dict[str, Any] = await response.json()
            return status


@dataclass(frozen=True)
class _Running:
    _server: _Server

    @property
    def url(self) -> str:
        """The base URL to give to an SDK."""
        return self._server.started.result().url

    @property
    def dashboard_url(self) -> str:
        """A link that signs in to the dashboard. It holds the admin token."""
        return f"{self.url}/ui?token={self._server.started.result().token}"


class Proxy(_Running):
    def status(self) -> dict[str, Any]:
        """What `GET /status` gives: sessions, costs, savings and faults."""
        return self._server.status().result()


class AsyncProxy(_Running):
    async def status(self) -> dict[str, Any]:
        """What `GET /status` gives: sessions, costs, savings and faults."""
        return await asyncio.wrap_future(self._server.status())


class Serving:
    """A proxy that runs for the length of a `with` or an `async with` block."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def __enter__(self) -> Proxy:
        self._server = _Server(self._settings)
        try:
            self._server.started.result()
        except BaseException:
            self._server.stop()
            raise
        return Proxy(self._server)

    def __exit__(self, *_: object) -> None:
        self._server.stop().result()

    async def __aenter__(self) -> AsyncProxy:
        self._server = _Server(self._settings)
        try:
            await asyncio.wrap_future(self._server.started)
        except BaseException:
            self._server.stop()
            raise
        return AsyncProxy(self._server)

    async def __aexit__(self, *_: object) -> None:
        await asyncio.wrap_future(self._server.stop())


def serve(
    upstream: str | None = None,
    *,
    port: int = 0,
    db: str | PathLike[str] | None = None,
    config: str | PathLike[str] | None = None,
    **settings: object,
) -> Serving:
    """Run a proxy in front of `upstream`, the base URL that the program used before.

    It takes a free port unless one is given. Any other setting of the YAML file may be a keyword,
    such as `window=128_000`. Keywords win over `FOLDLINE_*` variables, and those over `config`.
    Raises `FoldlineError` if a setting is wrong, or the database or the port cannot be opened.
    """
    file = Path(config) if config else None
    database = fspath(db) if db else None
    return Serving(load(file, upstream=upstream, port=port, db=database, **settings))
