"""A conversation for plain, synchronous tests of the engines.

Each history becomes an `AgentRequest`, as in the server, with the desk in place of its client and
upstream. Tests set `terms` and `now` themselves, and queue the proxy's own calls' `answers`.
"""

import asyncio
import json
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cache
from itertools import count
from tempfile import TemporaryDirectory

from foldline.engines.core.message import Part
from foldline.engines.core.records import Notice
from foldline.engines.core.steps import Answer
from foldline.engines.core.turn import Terms
from foldline.engines.economics.report import Report
from foldline.engines.suite import EngineOptions, Suite
from foldline.proxy.config import Settings
from foldline.proxy.health import Health
from foldline.proxy.http.server import started
from foldline.proxy.request.agent_request import AgentRequest
from foldline.proxy.request.host import Host
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.wire.body import Body
from foldline.proxy.wire.chat.wire import Chat
from foldline.proxy.wire.protocol import Additions, Round
from foldline.storage.store import Identity
from tests.support.agent import file_text

WIRE = Chat()
SUMMARY = "The files were read, and nothing in them needed to be changed."
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
TOOLS = b'[{"type": "function", "function": {"name": "read"}}]'
ENVELOPE = WIRE.envelope({"model": b'"desk"', "tools": TOOLS}, [])
NUMBERS = count(1)


@cache
def _shared():
    """One event loop and one store, in which each desk is a session."""
    loop = asyncio.new_event_loop()
    stack = AsyncExitStack()
    settings = Settings(db=f"{stack.enter_context(TemporaryDirectory())}/desk.db")
    services = loop.run_until_complete(stack.enter_async_context(started(settings)))
    for task in services.tasks:
        task.cancel()  # nothing is stored behind a test's back
    return loop, services, stack


def close_desks():
    if _shared.cache_info().currsize:
        loop, _, stack = _shared()
        loop.run_until_complete(stack.aclose())
        loop.close()
        _shared.cache_clear()


class _Strict(Health):
    def fault(self, kind, cause, error=None):
        """The proxy would carry on, but a test must hear of it."""
        raise error or AssertionError(f"{kind} fault: {cause}")


class _Ends:
    """The transport. Its upstream accepts every view, and its client wants no reply."""

    spoke = False
    retry_after = 0.0

    def __init__(self, desk):
        self._desk = desk

    async def send(self, outgoing, full_tokens):
        return Round()

    async def ask(self, ask, additions, background):
        desk = self._desk
        desk.asks.append(ask)
        answer = desk.answers.pop(0) if desk.answers else Answer(SUMMARY)
        return answer, Report("role", desk.now, "desk")

    def received(self):
        return []

    async def finish(self):
        pass


class Desk:
    """The user's opening request is m00001; each `read` adds a call and its result."""

    def __init__(self, engines="acp", window=200_000, **options):
        self.now = 0.0
        self.asks = []
        self.answers = []
        loop, shared, _ = _shared()
        self._wait = loop.run_until_complete
        suite = Suite(EngineOptions(**options))
        self._services = replace(shared, suite=suite, clock=lambda: self.now, health=_Strict(float))
        self.lineup = suite.lineup(frozenset(engines.split()))
        self.terms = Terms(window=window, window_known=True, features=self.lineup.features)
        name = f"s{next(NUMBERS)}"
        self._session = self._wait(shared.sessions.open(Identity(name, name, name, WIRE.name, 0.0)))
        self.resend([WIRE.describe(b'{"role": "user", "content": "Fix the bug."}')])

    @property
    def turn(self):
        return self._request.turn

    @property
    def log(self):
        return self.turn.log

    @property
    def branch(self):
        return self.turn.branch

    @property
    def memo(self):
        return self.turn.memo

    def add(self, role, content, **fields):
        raw = json.dumps({"role": role, "content": content, **fields}).encode()
        self.resend([*self.branch.messages, WIRE.describe(raw)], len(self.branch))

    def resend(self, messages, same=0):
        inbound = Inbound(
            owner=self._session.identity.owner,
            body=Body(WIRE, ENVELOPE, list(messages), same),
            lineup=self.lineup,
            model=self._services.models.get("", "desk", {}),
            previous=self._session.caches[-1] if same else None,
        )
        self._request = self._wait(AgentRequest.open(self._services, self._session, inbound))
        self.terms.offer_tokens = self.turn.terms.offer_tokens
        self.turn.terms = self.terms
        self.turn.repeated = False  # a test that means a retry says so

    def call(self, name, *results, **arguments):
        ids = [f"c{len(self.log.entries)}_{at}" for at in range(len(results))]
        function = {"name": name, "arguments": json.dumps(arguments)}
        self.add("assistant", None, tool_calls=[{"id": id, "function": function} for id in ids])
        for id, result in zip(ids, results, strict=True):
            self.add("tool", result, tool_call_id=id)

    def read(self, files=1, size=4000, name="read"):
        for _ in range(files):
            number = len(self.log.entries) + 2
            self.call(name, file_text(number, size), path=f"f{number}.py")

    def say(self, text="Go on."):
        self.add("assistant", f"Done, as of message {len(self.log.entries)}.")
        self.add("user", text)

    def run(self, steps):
        inbound = self._request.inbound
        host = Host(self._services, self._session, inbound, _Ends(self), Additions)
        return self._wait(host.run(steps))

    def before(self, **flags):
        """Answers the request, and returns the notice that the engines added to it, if any."""
        length = len(self.log.records)
        self.turn.scratch.clear()
        for name, value in flags.items():
            setattr(self.turn, name, value)
        self._wait(self._request.answer(_Ends(self)))
        return "".join(new.text for new in self.log.records[length:] if isinstance(new, Notice))

    def tool(self, tool, given=None, /, **arguments):
        text = given if isinstance(given, str) else json.dumps(given or arguments)
        if "search" in tool:  # the index holds only what is stored
            self._wait(self._session.save(self.now))
        return self.run(self.lineup.tools[tool].run(self.turn, Part("call", text, "id", tool)))

    def compress(self, *ends, summary=SUMMARY):
        self.turn.scratch.clear()
        refs = [end if isinstance(end, str) else f"m{end}" for end in ends]
        pairs = zip(refs[::2], refs[1::2], strict=True)
        content = [{"startId": start, "endId": end, "summary": summary} for start, end in pairs]
        return self.tool("compress", content=content)

    @property
    def text(self):
        return "\n".join(message.text for message in self.turn.view.messages)

    @property
    def covers(self):
        """The first and last ref numbers, on a branch that has never forked, with the block."""
        return [(cover.start + 1, cover.stop, cover.block) for cover in self.turn.view.covers]
