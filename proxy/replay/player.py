"""Playing a script through the proxy's own conversation and meter, with a stand-in provider."""

import time
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path

from msgspec import Struct
from yarl import URL

from foldline.engines.core.message import Message, fingerprint
from foldline.engines.economics.prices import Usage
from foldline.proxy.admin.figures import SessionFigures, session_figures
from foldline.proxy.admin.lookup import find_session
from foldline.proxy.http.routes import Route
from foldline.proxy.replay.script import Cue, Script
from foldline.proxy.request.agent_request import AgentRequest
from foldline.proxy.request.background import settle
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.request.meter import Meter
from foldline.proxy.services import Services
from foldline.proxy.sessions.live import session_label
from foldline.proxy.sessions.placement import place
from foldline.proxy.sessions.session import Session
from foldline.proxy.upstream.client import Headers
from foldline.proxy.wire.protocol import Round
from foldline.storage.store import Identity

OWNER = "replay"  # no credential hashes to this, so no agent's tools can reach a replay
ENGINES = frozenset({"digest"})  # the others need a model


class RecordedClock:
    """The time of the turn being played, so that caches expire as they did. Otherwise, now."""

    def __init__(self) -> None:
        self.time: float | None = None

    def __call__(self) -> float:
        return self.time or time.time()


class Replayed(Struct):
    file: str
    session: SessionFigures
    window: int
    notes: list[str]


class Cache:
    """A provider's prompt cache, which holds the last request."""

    def __init__(self) -> None:
        self._head: tuple[str, int] | None = None
        self._view: list[Message] = []

    def bill(self, conversation: AgentRequest, reply: list[Message]) -> Usage:
        turn, cached = conversation.turn, 0
        head, view = (conversation.inbound.model.name, turn.head_tokens), turn.view.messages
        if head == self._head and not conversation.expired:
            pairs = zip(view, self._view, strict=False)
            same = takewhile(lambda pair: pair[0].raw == pair[1].raw, pairs)
            cached = turn.head_tokens + sum(message.tokens for message, _ in same)
        self._head, self._view = head, view
        return Usage(turn.estimate, cached, sum(message.tokens for message in reply))


class Player:
    def __init__(self, services: Services, clock: RecordedClock) -> None:
        self._services, self._clock = services, clock

    async def play(self, path: Path, script: Script, advance: Callable[[], None]) -> Replayed:
        """Replaying a file again replaces its session."""
        services, name = self._services, path.name.partition(".json")[0]
        id = f"{session_label(name)}-{fingerprint(bytes(path.resolve())).hex()[:12]}"
        if await services.store.listing(id):
            await services.store.delete(id)
        identity = Identity(id, OWNER, session_label(name), script.wire.name, time.time(), True)
        session, cache = await services.sessions.open(identity), Cache()
        window = services.settings.window or script.recording.window
        with services.sessions.using(session):
            for cue in script:
                self._clock.time = cue.time
                conversation = await self._turn(session, cue, window, cache)
                advance()
            self._clock.time = None
            await settle(conversation, cue.reply)
            await session.save(self._clock())
        services.sessions.forget(id)
        figures = session_figures(await find_session(services.store, id))
        notes = list(dict.fromkeys(script.recording.notes))
        return Replayed(str(path), figures, conversation.turn.terms.window, notes)

    async def _turn(
        self, session: Session, cue: Cue, window: int | None, cache: Cache
    ) -> AgentRequest:
        services, body = self._services, cue.body
        inbound = Inbound(
            route=Route(URL(), "", body.wire),
            headers=Headers(),
            owner=OWNER,
            body=body,
            previous=session.threads[-1] if session.threads else None,
            lineup=services.suite.lineup(ENGINES, body.envelope.tool_names),
            model=services.models.get("", body.envelope.model, {}),
            window=window,
            side=False,
            heavy=False,
        )
        conversation = await place(services, session, inbound)
        await conversation.prepare()
        meter = Meter(conversation)
        meter.count(Round(cue.reply, cache.bill(conversation, cue.reply)), conversation.altered)
        services.sessions.report(session, meter.report(200))
        return conversation
