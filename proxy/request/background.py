"""Engines' work after a reply has gone, while the agent does its own.

The request is over by then, and hands its turn on to these jobs.
"""

from contextlib import suppress
from functools import partial

from foldline.engines.core.engine import Engine
from foldline.engines.core.records import Record
from foldline.engines.core.steps import Ask, Request
from foldline.engines.core.turn import Turn
from foldline.proxy.request.host import Done, Host, advance
from foldline.proxy.services import off_loop
from foldline.proxy.sessions.placement import Place
from foldline.proxy.sessions.session import no_change
from foldline.storage.store import StoreError


async def start_jobs(host: Host, turn: Turn, place: Place) -> None:
    for engine in host.inbound.lineup.engines:
        has_work = type(engine).after is not Engine.after
        if has_work and engine not in host.session.jobs:
            await _Job(host, turn, place, engine).start()


class _Job:
    """One engine's `after`. The session goes on between its steps."""

    def __init__(self, host: Host, turn: Turn, place: Place, engine: Engine) -> None:
        self._host = host
        self._services = host.services
        self._session = host.session
        self._turn = turn
        self._place = place
        self._engine = engine
        self._steps = engine.after(turn)
        self._epoch = host.session.epoch
        self._last: Record | None = None  # the newest that it has logged

    async def start(self) -> None:
        """Most jobs end with their first step. Only the others get a task of their own."""
        self._session.jobs.add(self._engine)
        if request := await self._proceed(None):
            self._services.spawn(self._finish(request))

    async def _finish(self, request: Request | None) -> None:
        with self._services.sessions.using(self._session):
            while request:
                request = await self._proceed(request)

    async def _proceed(self, asked: Request | None) -> Request | None:
        """Answer what the job asked for. Gives what it asks for next, unless it has ended."""
        result = None
        try:
            answer = await self._host.perform(asked) if asked else None
            result = await self._step(asked, answer)
        except StoreError as error:
            self._services.health.fault("store", str(error))
        except Exception as error:
            self._services.health.fault("background", type(error).__name__, error)
        if result is None or isinstance(result, Done):
            self._session.jobs.discard(self._engine)
            return None
        return result

    async def _step(self, asked: Request | None, answer: object) -> Request | Done | None:
        """Take a step and store it, so that no other process repeats the work.

        None once what the work rests on has left the log.
        """
        session = self._session
        turn = self._turn
        step = partial(advance, self._steps, answer)
        heavy = isinstance(asked, Ask) or self._place.heavy  # a role's answer may be huge
        async with session.lock:
            if asked is not None:
                with suppress(StoreError):
                    await session.sync()
            elif self._place.cache not in session.caches:
                return None  # the agent has gone on, so the work starts after its newer turn
            if not self._still_logged():
                return None
            turn.now = self._services.clock()
            length = len(turn.log.records)
            with session.change():
                result = await off_loop(step) if heavy else step()
            if len(turn.log.records) > length:
                self._last = turn.log.records[-1]
                await session.commit(no_change, turn.now)
            return result if self._still_logged() else None

    def _still_logged(self) -> bool:
        if self._epoch == self._session.epoch:
            return True
        log = self._turn.log
        branch = self._turn.branch
        if not log.has(branch.tip):
            return False
        numbers = [entry.number for entry in log.path(branch.tip.number)]
        if numbers != [entry.number for entry in branch.entries]:
            return False
        return self._last is None or self._last in reversed(log.records)
