"""The long-lived parts of a running proxy."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from foldline.engines.suite import Suite
from foldline.proxy.config import Settings
from foldline.proxy.health import Health
from foldline.proxy.http.access import Access
from foldline.proxy.http.routes import Routes
from foldline.proxy.request.client_limits import Setup
from foldline.proxy.sessions.live import Sessions
from foldline.proxy.upstream.client import Upstream
from foldline.proxy.upstream.lessons import Lessons
from foldline.proxy.upstream.models import Models
from foldline.proxy.upstream.roles import Roles
from foldline.storage.store import Store

T = TypeVar("T")

# Python runs one thread at a time, and each further one keeps a heap of its own.
WORKERS = ThreadPoolExecutor(2, "work")


@dataclass(slots=True)
class Services:
    settings: Settings
    clock: Callable[[], float]
    store: Store
    access: Access
    health: Health
    sessions: Sessions
    suite: Suite
    routes: Routes
    upstream: Upstream
    models: Models
    lessons: Lessons
    roles: Roles
    url: str = ""  # the origin, once it listens
    setups: dict[str, Setup] = field(default_factory=dict)  # of the agent that `run` has started
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)

    @property
    def token(self) -> str:
        return self.access.token

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run in the background, until it ends or the server stops."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._done)
        return task

    def _done(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.health.fault("background", type(error).__name__, error)


async def off_loop(work: Callable[[], T]) -> T:
    """Run on a thread. A cancelled caller waits for it, and so keeps any lock that it holds."""
    future = asyncio.get_running_loop().run_in_executor(WORKERS, work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.wait([future])
        raise
    finally:
        del future  # or a failure's traceback holds it, and with it the work's data, in a cycle
