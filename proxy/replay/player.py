"""Playing a script through the proxy's own request path, with a stand-in provider."""

import time
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path

from msgspec import Struct

from foldline.engines.core.message import Message, fingerprint
from foldline.engines.core.steps import Answer, Ask
from foldline.engines.economics.prices import Usage
from foldline.engines.economics.report import Report
from foldline.proxy.admin.figures import SessionFigures, session_figures
from foldline.proxy.admin.lookup import find_session
from foldline.proxy.errors import ProxyError
from foldline.proxy.replay.recording import BadRecording
from foldline.proxy.replay.script import Cue, Script
from foldline.proxy.request.agent_request import AgentRequest
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.request.outgoing import Outgoing
from foldline.proxy.services import Services
from foldline.proxy.sessions.live import session_label
from foldline.proxy.sessions.session import Session
from foldline.proxy.wire.protocol import Additions, Failure, Round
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


class StandIn:
    """A provider that gives the recorded replies. Its prompt cache holds the last request."""

    spoke = False
    retry_after = 0.0

    def __init__(self) -> None:
        self._head: tuple[str, int] | None = None
        self._cached: Sequence[Message] = []
        self._time = 0.0

    def expect(self, cue: Cue, cache_seconds: float) -> None:
        if cue.time - self._time > cache_seconds:
            self._head = None
        self._time = cue.time
        self._cue = cue

    async def send(self, outgoing: Outgoing, full_tokens: int) -> Round:
        head_tokens = outgoing.estimate - sum(message.tokens for message in outgoing.messages)
        head = (self._cue.body.envelope.model, head_tokens)
        cached = 0
        if head == self._head:
            pairs = zip(outgoing.messages, self._cached, strict=False)
            same = takewhile(lambda pair: pair[0].raw == pair[1].raw, pairs)
            cached = head_tokens + sum(message.tokens for message, _ in same)
        self._head = head
        self._cached = outgoing.messages
        output = sum(message.tokens for message in self._cue.reply)
        return Round(self._cue.reply, Usage(outgoing.estimate, cached, output))

    async def ask(self, ask: Ask, additions: Additions, background: bool) -> tuple[Answer, Report]:
        raise BadRecording("needs a model's answer, which a replay cannot give.")

    def received(self) -> list[Message]:
        return self._cue.reply

    async def flush(self) -> None:
        """No client is waiting."""

    async def finish(self) -> None:
        """No client is waiting."""

    async def fail(self, failure: Failure) -> None:
        raise BadRecording(f"cannot be replayed: {failure.body.decode()}")

    def own_failure(self, error: ProxyError) -> Failure:
        return Failure(error.status, str(error).encode())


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
        session = await services.sessions.open(identity)
        provider = StandIn()
        window = services.settings.window or script.recording.window
        with services.sessions.using(session):
            for cue in script:
                self._clock.time = cue.time
                request = await self._turn(session, cue, window, provider)
                advance()
            self._clock.time = None
            await request.settle()
            await session.save(self._clock())
        services.sessions.forget(id)
        figures = session_figures(await find_session(services.store, id))
        notes = list(dict.fromkeys(script.recording.notes))
        return Replayed(str(path), figures, request.turn.terms.window, notes)

    async def _turn(
        self, session: Session, cue: Cue, window: int | None, provider: StandIn
    ) -> AgentRequest:
        services = self._services
        envelope = cue.body.envelope
        model = services.models.get("", envelope.model, {})
        inbound = Inbound(
            owner=OWNER,
            body=cue.body,
            lineup=services.suite.lineup(ENGINES, envelope.tool_names),
            model=model,
            previous=session.caches[-1] if session.caches else None,
            window=window,
        )
        provider.expect(cue, envelope.cache_seconds or model.cache_seconds)
        request = await AgentRequest.open(services, session, inbound)
        await request.answer(provider)
        return request
