"""Playing a script through the proxy's own request path, with a stand-in provider.

The baseline is what the recording says that each call used. Only where it says nothing is the
baseline estimated, as it is for a live session.
"""

import time
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from foldline.engines.core.message import Message, fingerprint
from foldline.engines.core.steps import Answer, Ask
from foldline.engines.economics.report import Report
from foldline.proxy.admin.figures import SessionFigures, session_figures
from foldline.proxy.admin.lookup import find_session
from foldline.proxy.admin.wording import counted
from foldline.proxy.errors import ProxyError
from foldline.proxy.replay.counting import Counter
from foldline.proxy.replay.recording import BadRecording, Said
from foldline.proxy.replay.script import Cue, Script
from foldline.proxy.request.agent_request import AgentRequest
from foldline.proxy.request.client_limits import setup_of
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.request.meter import MAX_MODEL_NAME
from foldline.proxy.request.outgoing import Outgoing
from foldline.proxy.services import Services
from foldline.proxy.sessions.live import session_label
from foldline.proxy.sessions.session import Session
from foldline.proxy.upstream.models import Model
from foldline.proxy.wire.protocol import Additions, Failure, Round
from foldline.storage.store import Identity

OWNER = "replay"  # no credential hashes to this, so no agent's tools can reach a replay
ENGINES = frozenset({"digest"})  # the others need a model
NO_USAGE = "It records no usage, so both sides are estimates."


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
    has_usage: bool  # if not, the baseline is an estimate too
    notes: list[str]


class StandIn:
    """A provider that gives one recorded reply."""

    spoke = False
    retry_after = 0.0

    def __init__(self, cue: Cue, model: Model, counter: Counter) -> None:
        self._cue = cue
        self._model = model
        self._counter = counter

    async def send(self, outgoing: Outgoing, full_tokens: int) -> Round:
        return Round(self._cue.reply, self._counter.count(self._cue, outgoing, self._model))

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
    """Plays one script."""

    def __init__(self, services: Services, clock: RecordedClock, script: Script) -> None:
        self._services = services
        self._clock = clock
        self._script = script
        self._counter = Counter(script.density())
        self._unrecorded_compactions = 0

    async def play(self, path: Path, advance: Callable[[], None]) -> Replayed:
        services = self._services
        session = await self._new_session(path)
        with services.sessions.using(session):
            for cue in self._script.cues(self._is_spared):
                self._clock.time = cue.time
                for summary in cue.summaries:
                    self._bill_side_call(session, summary, cue, is_spared=not cue.restarts)
                    self._unrecorded_compactions += summary.usage is None and not summary.inherited
                request = await self._turn(session, cue)
                advance()
            for said in self._script.side_calls():
                self._bill_side_call(session, said, cue, is_spared=False)
            self._clock.time = None
            await request.settle()
            await session.save(self._clock())
        services.sessions.forget(session.id)
        figures = session_figures(await find_session(services.store, session.id))
        window = request.turn.terms.window
        return Replayed(str(path), figures, window, self._script.has_usage, self._notes())

    async def _new_session(self, path: Path) -> Session:
        """Replaying a file again replaces its session."""
        label = session_label(path.name.partition(".json")[0])
        id = f"{label}-{fingerprint(bytes(path.resolve())).hex()[:12]}"
        if await self._services.store.listing(id):
            await self._services.store.delete(id)
        identity = Identity(id, OWNER, label, self._script.wire.name, time.time(), True)
        return await self._services.sessions.open(identity)

    def _is_spared(self) -> bool:
        """A client whose prompt has not been shortened would compact behind foldline too.

        An estimated baseline compacts by itself, so it needs the whole history.
        """
        return self._counter.is_rewritten or not self._script.has_usage

    async def _turn(self, session: Session, cue: Cue) -> AgentRequest:
        services = self._services
        recording = self._script.recording
        envelope = cue.body.envelope
        model = services.models.get("", envelope.model, recording.headers)
        inbound = Inbound(
            owner=OWNER,
            body=cue.body,
            lineup=services.suite.lineup(ENGINES, envelope.tool_names),
            model=model,
            previous=session.caches[-1] if session.caches else None,
            window=services.settings.window or recording.window,
            agent=recording.agent,
            setup=setup_of(recording.agent, envelope.model, recording.headers, {}),
        )
        request = await AgentRequest.open(services, session, inbound)
        await request.answer(StandIn(cue, model, self._counter))
        if cue.usage:
            # Nothing has been awaited since the report was made, so it is not stored yet.
            session.reports[-1].baseline = model.prices_for(envelope).bill(cue.usage)
        return request

    def _bill_side_call(self, session: Session, said: Said, cue: Cue, is_spared: bool) -> None:
        usage = said.usage
        if usage is None or said.inherited:
            return
        name = self._script.model or said.model or cue.body.envelope.model
        prices = self._services.models.get("", name, {}).prices_for(cue.body.envelope)
        report = Report("side", said.time or cue.time, name[:MAX_MODEL_NAME])
        report.baseline = prices.bill(usage)
        report.dollars_per_million = prices.dollars_for(report.baseline, usage)
        report.history_tokens = usage.prompt
        if not is_spared:
            report.cost = report.baseline
            report.view_tokens = usage.prompt
            report.input_tokens = usage.input
            report.cached_tokens = usage.cached
            report.output_tokens = usage.output
        self._services.sessions.report(session, report)

    def _notes(self) -> list[str]:
        script = self._script
        notes = list(dict.fromkeys(script.recording.notes))
        if not script.has_usage:
            return [NO_USAGE, *notes]
        unrecorded = []
        if self._unrecorded_compactions:
            unrecorded.append(counted(self._unrecorded_compactions, "compaction"))
        if script.unbilled:
            unrecorded.append(counted(script.unbilled, "turn"))
        if unrecorded:
            notes.append(f"Neither side counts {' and '.join(unrecorded)} with no recorded usage.")
        return notes
