"""Playing the script as an agent would, through a private proxy with a scratch store.

The script is far too short for a rewrite to pay. So one request names a window that it nearly
fills. That request returns a tool's result, so the view keeps the reasoning that led to the call,
which is the case that providers are strictest about.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import aiohttp
from yarl import URL

from foldline.engines.core.errors import FoldlineError
from foldline.engines.core.message import Message, Part, PartKind
from foldline.engines.economics.report import Report, Totals
from foldline.engines.fold.state import FoldStatus
from foldline.proxy.admin.log import changes
from foldline.proxy.admin.log.inspection import describe
from foldline.proxy.check import script
from foldline.proxy.check.budget import Budget
from foldline.proxy.check.script import Script
from foldline.proxy.check.tap import Call, Tap, read_body, read_round
from foldline.proxy.check.target import Target
from foldline.proxy.config import MIN_WINDOW, Settings
from foldline.proxy.health import Fault
from foldline.proxy.http.server import serving
from foldline.proxy.request.terms import RESERVED_SHARE
from foldline.proxy.services import Services
from foldline.proxy.upstream.client import is_local
from foldline.proxy.upstream.lessons import Lesson
from foldline.proxy.upstream.roles import Roles
from foldline.proxy.wire.protocol import Failure, Round
from foldline.proxy.wire.values import dumps

Step = Literal["start", "rewrite", "recall", "fold"]

SESSION = "check"
CROWDED_SHARE = 0.92  # of the window, for the request that is to be rewritten
BAD_FIELD = (400, 422)
RETRIES = 2
MOST_REREADS = 2
KEPT_REPLIES = 2  # before the one whose call is being answered
CACHE_SECONDS = 1.5  # a provider's cache takes a moment to fill


@dataclass(slots=True)
class Played:
    """One request of the agent's, and the calls that it led to."""

    step: Step
    calls: list[Call]
    reply: Round  # as the agent received it
    report: Report | None


@dataclass(slots=True)
class Transcript:
    fact: str
    turns: list[Played] = field(default_factory=list)
    failure: Failure | None = None  # that ended the session early
    objection: str = ""  # the budget's, if it ended the session early
    calls_tools: bool = True  # False once the script has had to make a call for the model
    fold: FoldStatus | None = None
    totals: Totals = field(default_factory=Totals)
    lessons: list[Lesson] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)

    def calls(self, *steps: Step) -> list[Call]:
        """Those of these steps, or else all."""
        calls = []
        for turn in self.turns:
            if not steps or turn.step in steps:
                calls += turn.calls
        return calls


class _Stopped(FoldlineError):
    """The session cannot go on. The transcript says why."""


async def play(
    settings: Settings, target: Target, text: Script, budget: Budget, tell: Callable[[Step], None]
) -> Transcript:
    """`tell` hears of each step as it begins."""
    tap = Tap(settings.limits, target, budget)
    timeout = aiohttp.ClientTimeout()  # the proxy has its own
    async with _proxy(settings, tap) as services, aiohttp.ClientSession(timeout=timeout) as http:
        agent = _Agent(services, http, tap, target, text)
        transcript = agent.transcript
        try:
            await agent.play(tell)
        except _Stopped:
            transcript.objection = tap.objection
        if transcript.calls("fold"):
            await services.sessions.flush()
            inspection = (await describe(services, SESSION, "", 0)).inspection
            transcript.fold = inspection.fold if inspection else None
        transcript.totals = services.health.totals
        transcript.lessons = services.lessons.in_force()
        transcript.faults = list(services.health.faults)
    return transcript


@asynccontextmanager
async def _proxy(settings: Settings, tap: Tap) -> AsyncIterator[Services]:
    try:
        with TemporaryDirectory(prefix="foldline-check-") as folder:
            scratch = settings.model_copy(update={"db": str(Path(folder, "log.db"))})
            async with serving(scratch) as services:
                services.upstream = tap
                services.roles = Roles(settings.roles, tap, services.models, services.clock)
                yield services
    finally:
        await tap.close()


class _Agent:
    def __init__(
        self,
        services: Services,
        http: aiohttp.ClientSession,
        tap: Tap,
        target: Target,
        text: Script,
    ) -> None:
        self.transcript = Transcript(text.fact)
        self._services = services
        self._lasting_tasks = set(services.tasks)
        self._http = http
        self._tap = tap
        self._target = target
        self._wire = target.wire
        self._text = text
        self._step: Step = "start"
        self._spellings = list(target.dialect.spellings)
        self._history: list[Message] = []
        self._unanswered: list[Part] = []
        self._report: Report | None = None  # of the newest request
        services.health.watchers.append(self._note_report)

    async def play(self, tell: Callable[[Step], None]) -> None:
        steps: dict[Step, Callable[[], Awaitable[None]]] = {
            "start": self._start,
            "rewrite": self._rewrite,
            "recall": self._recall,
            "fold": self._fold,
        }
        for step, work in steps.items():
            self._step = step
            tell(step)
            await work()

    async def _start(self) -> None:
        await self._have_read(script.READ_SURVEY, script.SURVEY)
        self._answer(self._text.survey)
        await self._keep_fact_from_view(await self._send())
        await self._have_read(script.READ_TIDES, script.TIDES)

    async def _rewrite(self) -> None:
        self._answer(script.TIDES_TEXT)
        await self._send({"X-Foldline-Window": str(self._crowded_window())})

    async def _recall(self) -> None:
        await self._say(script.ASK_FACT)
        for _ in range(MOST_REREADS):
            if self._unanswered:
                self._answer(script.GONE)
                await self._send()

    async def _fold(self) -> None:
        await self._services.sessions.flush()
        await changes.fold(self._services, SESSION, "")
        await self._say(script.THANK)
        await self._say(script.CLOSE)  # whose view takes in the checkpoint

    async def _have_read(self, prompt: str, path: str) -> None:
        """If the model does not call its tool, a call takes the place of its reply."""
        reply = await self._say(prompt)
        if self._unanswered:
            return
        self.transcript.calls_tools = False
        del self._history[len(self._history) - len(reply) :]
        call = self._target.dialect.call(f"call{len(self._history):05}", {"path": path})
        self._keep([self._wire.describe(dumps(call))])

    async def _keep_fact_from_view(self, reply: list[Message]) -> None:
        """A model that remarks on the fact would keep it in view, and so need no lookup."""
        for position, message in enumerate(reply, len(self._history) - len(reply)):
            if texts := dict.fromkeys(self._parts_with_fact(message, "text"), script.DONE):
                self._history[position] = self._wire.edit(message, texts)
        # Upstreams refuse altered reasoning. But a rewrite drops that of all but the last replies.
        if any(self._parts_with_fact(message, "reasoning") for message in reply):
            for _ in range(KEPT_REPLIES):
                await self._say(script.THANK)

    def _parts_with_fact(self, message: Message, kind: PartKind) -> list[int]:
        parts = enumerate(message.parts)
        fact = self._text.fact
        return [index for index, part in parts if part.kind == kind and fact in part.text.lower()]

    async def _say(self, text: str) -> list[Message]:
        self._answer(script.GONE)
        self._history.append(self._wire.user(text))
        return await self._send()

    def _answer(self, text: str) -> None:
        """The first open call gets this text, and any others get nothing of use."""
        results: list[tuple[Part, str]] = []
        for call in self._unanswered:
            results.append((call, script.GONE if results else text))
        self._history += self._wire.results(results)
        self._unanswered = []

    def _keep(self, reply: list[Message]) -> None:
        self._history += reply
        self._unanswered = Round(reply).calls

    def _crowded_window(self) -> int:
        turn = self.transcript.turns[-1]
        prompt = turn.report.view_tokens if turn.report else 0
        room = prompt / CROWDED_SHARE
        reply = turn.calls[-1].body.envelope.output_tokens
        window = min(room + reply, room / (1 - RESERVED_SHARE))
        return max(int(window), MIN_WINDOW)

    async def _send(self, headers: dict[str, str] | None = None) -> list[Message]:
        """Gives the reply, as it was added to the history."""
        retries = 0
        while failure := (await self._post(headers or {})).failure:
            if self._tap.objection:
                raise _Stopped
            is_first = len(self._history) == 1
            if is_first and failure.status in BAD_FIELD and len(self._spellings) > 1:
                del self._spellings[0]
            elif retries < RETRIES and self._upstream_is_busy():
                retries += 1
                await asyncio.sleep(self._services.settings.limits.retry_seconds * 2**retries)
            else:
                self.transcript.failure = failure
                raise _Stopped
        reply = self.transcript.turns[-1].reply.messages
        if not any(message.text.strip() for message in reply):
            reply = []  # no upstream takes an empty reply back
        self._keep(reply)
        if not is_local(self._target.route.url.host or ""):
            await asyncio.sleep(CACHE_SECONDS)
        return reply

    def _upstream_is_busy(self) -> bool:
        calls = self.transcript.turns[-1].calls
        failure = calls[-1].round.failure if calls else None
        return failure is not None and (failure.status == 429 or failure.status >= 500)

    async def _post(self, extra_headers: dict[str, str]) -> Round:
        target = self._target
        history = [message.raw for message in self._history]
        body = target.dialect.body(target.model, self._text.system, history)
        data = dumps(self._spellings[0] | body)
        url = URL(self._services.url + target.dialect.path(target.model), encoded=True)
        headers = {"Content-Type": "application/json", "X-Session-Id": SESSION}
        headers |= target.headers | extra_headers
        earlier_calls = len(self._tap.calls)
        self._report = None
        # The proxy passes a redirect on, and to follow it would take the key elsewhere.
        async with self._http.post(url, data=data, headers=headers, allow_redirects=False) as got:
            answer = await got.read()
        while background := self._services.tasks - self._lasting_tasks:
            await asyncio.wait(background)
        reply = read_round(read_body(self._wire, data), got.status, got.content_type, answer)
        calls = self._tap.calls[earlier_calls:]
        self.transcript.turns.append(Played(self._step, calls, reply, self._report))
        return reply

    def _note_report(self, session: str, report: Report) -> None:
        if report.kind == "turn":
            self._report = report
