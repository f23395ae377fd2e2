"""What happens once a reply has gone: it is logged, and engines work while the agent does."""

from contextlib import suppress
from functools import partial

from foldline.engines.core.engine import Engine
from foldline.engines.core.message import Message
from foldline.engines.core.records import Record
from foldline.engines.core.steps import Ask, Request
from foldline.proxy.request.agent_request import RACES, AgentRequest
from foldline.proxy.request.host import Done, advance
from foldline.proxy.services import off_loop
from foldline.proxy.sessions.live import reply_mark
from foldline.proxy.sessions.placement import note_handover
from foldline.storage.store import Conflict, StoreError


async def settle(conversation: AgentRequest, received: list[Message]) -> None:
    services, session, turn = conversation.services, conversation.session, conversation.turn
    with services.sessions.using(session):
        async with session.lock:
            conversation.rematch()
            if received and not conversation.inbound.body.envelope.bypass:
                note_handover(session, turn.branch, received[-1], conversation.log_reply(received))
                if not turn.side:
                    session.marks.append(reply_mark(*[turn.branch.messages[-1], *received][-2:]))
        if turn.side or not conversation.rewrites:
            return
        turn.rounds, turn.mixed = [], False
        for engine in conversation.inbound.lineup.engines:
            if type(engine).after is not Engine.after and engine not in session.jobs:
                await _Job(conversation, engine).start()


class _Job:
    """One engine's `after`. The session goes on between its steps."""

    def __init__(self, conversation: AgentRequest, engine: Engine) -> None:
        self._conversation, self._engine = conversation, engine
        self._steps = engine.after(conversation.turn)
        self._epoch = conversation.session.epoch
        self._last: Record | None = None  # the newest that it has logged

    async def start(self) -> None:
        """Most jobs end with their first step. Only the others get a task of their own."""
        self._conversation.session.jobs.add(self._engine)
        if request := await self._proceed(None):
            self._conversation.services.spawn(self._finish(request))

    async def _finish(self, request: Request | None) -> None:
        with self._conversation.services.sessions.using(self._conversation.session):
            while request:
                request = await self._proceed(request)

    async def _proceed(self, asked: Request | None) -> Request | None:
        """Answer what the job asked for. Gives what it asks for next, unless it has ended."""
        conversation, result = self._conversation, None
        try:
            answer = await conversation.host(background=True).perform(asked) if asked else None
            result = await self._step(asked, answer)
        except StoreError as error:
            conversation.services.health.fault("store", str(error))
        except Exception as error:
            conversation.services.health.fault("background", type(error).__name__, error)
        if result is None or isinstance(result, Done):
            conversation.session.jobs.discard(self._engine)
            return None
        return result

    async def _step(self, asked: Request | None, answer: object) -> Request | Done | None:
        """Take a step and store it, so that no other process repeats the work.

        None once what the work rests on has left the log.
        """
        conversation, step = self._conversation, partial(advance, self._steps, answer)
        session, turn, waited = conversation.session, conversation.turn, asked is not None
        heavy = isinstance(asked, Ask) or conversation.inbound.heavy  # a role's answer may be huge
        async with session.lock:
            if waited:
                with suppress(StoreError):
                    await session.sync()
            # If the agent has already gone on, the work starts after its newer turn instead.
            if not (self._still_logged() and (waited or conversation.thread in session.threads)):
                return None
            turn.now, length = conversation.services.clock(), len(turn.log.records)
            with session.change():
                result = await off_loop(step) if heavy else step()
            if len(turn.log.records) > length:
                self._last = turn.log.records[-1]
                await self._save()
            return result if self._still_logged() else None

    async def _save(self) -> None:
        conversation = self._conversation
        for races in range(1, RACES + 1):
            with suppress(Conflict):
                await conversation.session.save(conversation.turn.now)
                break
            await conversation.catch_up(races)

    def _still_logged(self) -> bool:
        log, branch = self._conversation.turn.log, self._conversation.turn.branch
        if self._epoch == self._conversation.session.epoch:
            return True
        path = log.path(branch.tip.number) if log.has(branch.tip) else []
        same = [entry.number for entry in path] == [entry.number for entry in branch.entries]
        return same and (self._last is None or self._last in reversed(log.records))
