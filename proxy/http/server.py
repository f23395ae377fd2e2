"""Putting the parts together, listening, and stopping cleanly."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError

from foldline.proxy.admin.site import mount
from foldline.proxy.config import ConfigError, Settings
from foldline.proxy.health import Health
from foldline.proxy.http.access import Access
from foldline.proxy.http.relay import Relay
from foldline.proxy.http.routes import Routes
from foldline.proxy.plugins import make_suite
from foldline.proxy.services import Services
from foldline.proxy.sessions.live import Sessions
from foldline.proxy.upstream.client import Upstream
from foldline.proxy.upstream.lessons import Lessons
from foldline.proxy.upstream.models import Models
from foldline.proxy.upstream.roles import Roles
from foldline.storage.opening import open_store
from foldline.storage.retention import Retainer

READ_BUFFER = 4 << 20


def _without_request_bytes(record: logging.LogRecord) -> bool:
    """aiohttp quotes the line that it could not parse, and that line may hold a key."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, HttpProcessingError | web.RequestPayloadError):
        record.msg = "400 A request was not valid HTTP (%s). Its sender was told why."
        record.args = (type(error).__name__,)
        record.exc_info = None
    return True


HTTP_LOG = logging.getLogger("foldline.http")
HTTP_LOG.addFilter(_without_request_bytes)


@asynccontextmanager
async def started(
    settings: Settings, clock: Callable[[], float] = time.time
) -> AsyncIterator[Services]:
    """Everything but the listening socket. Raises `StoreError` if the store cannot be opened."""
    async with AsyncExitStack() as stack:
        health = Health(clock)
        store = await open_store(settings.db, _max_bytes(settings), partial(health.fault, "store"))
        stack.push_async_callback(store.close)
        upstream = Upstream(settings.limits)
        stack.push_async_callback(upstream.close)
        models = Models(settings, clock)
        services = Services(
            settings,
            clock,
            store,
            await Access.open(settings, store),
            health,
            Sessions(store, health, int(settings.limits.memory_mb * 1e6), clock),
            make_suite(settings),
            Routes(settings.upstream, settings.upstreams),
            upstream,
            models,
            Lessons(clock),
            Roles(settings.roles, upstream, models, clock),
        )
        stack.push_async_callback(_stop, services)
        services.spawn(services.sessions.trail())
        yield services


@asynccontextmanager
async def serving(
    settings: Settings, clock: Callable[[], float] = time.time
) -> AsyncIterator[Services]:
    """Leaving the block lets open streams finish, then stores what trails."""
    async with started(settings, clock) as services:
        app = web.Application()
        mount(app, services)
        app.router.add_route("*", "/{path:.*}", Relay(services).handle)
        runner = web.AppRunner(
            app,
            logger=HTTP_LOG,
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=settings.limits.drain_seconds,
            read_bufsize=READ_BUFFER,
            max_field_size=65_536,
        )
        await runner.setup()
        try:
            await _listen(runner, settings)
            host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
            host = f"[{host}]" if ":" in host else host
            services.url = f"http://{host}:{runner.addresses[0][1]}"
            if settings.retention.days or settings.retention.size_mb:
                services.spawn(_retain(services))
            yield services
        finally:
            await runner.cleanup()


async def _listen(runner: web.AppRunner, settings: Settings) -> None:
    try:
        await web.TCPSite(runner, settings.host, settings.port, backlog=1024).start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise ConfigError(
            f"Cannot listen on {settings.host}, port {settings.port}: {cause}. "
            "Choose another --port or --host."
        ) from None


async def _stop(services: Services) -> None:
    await asyncio.sleep(0)  # the last replies are logged by tasks that are about to run
    while services.tasks:
        for task in services.tasks:
            task.cancel()
        await asyncio.wait(services.tasks)
        await asyncio.sleep(0)
    await services.sessions.flush()


def _max_bytes(settings: Settings) -> int | None:
    megabytes = settings.retention.size_mb
    return int(megabytes * 1e6) if megabytes else None


async def _retain(services: Services) -> None:
    retainer = Retainer(
        services.store,
        services.settings.retention.days,
        _max_bytes(services.settings),
        services.clock,
        on_deleted=services.sessions.forget,
        on_fault=partial(services.health.fault, "store"),
    )
    await retainer.run()
