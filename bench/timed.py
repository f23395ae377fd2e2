"""An agent and an upstream that time whatever stands between them, and parse next to nothing."""

import asyncio
import itertools
import random
import sysconfig
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from weakref import WeakValueDictionary

import orjson
from aiohttp import web

from bench import roles
from tests.support.agent import Agent, Heard
from tests.support.dialect import dumps
from tests.support.script import HISTORY_FIELDS, Answer, Call, Request
from tests.support.upstream import Upstream

THINK_SECONDS = 0.01
RESULT_CHARACTERS = 5000
NOTES = "The modules read so far need no change. " * 20


@cache
def sources():
    """Real text that nothing was tuned on: Python's standard library."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return [(path.name, path.read_text(errors="replace")) for path in paths]


@dataclass
class Timing:
    """Milliseconds spent outside the upstream."""

    whole: float
    first: float  # to the first bytes of content
    sent: int  # bytes that reached the upstream


class TimedUpstream:
    def __init__(self, event_seconds=0.0):
        """With no time between events, a reply comes in one burst."""
        self._event_seconds = event_seconds

    async def __aenter__(self):
        self.dialects = Upstream().dialects
        self.agents = WeakValueDictionary()  # by key
        self.answers = {}  # by key: one for each coming round
        self.busy = {}  # by key: when each round was received and answered, and its size
        app = web.Application()
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, http):
        body = await http.content.read()
        received, key = time.perf_counter(), http.headers["Authorization"]
        role, agent = http.headers.get("X-Foldline-Role"), self.agents.get(key)
        if agent is None:
            return web.Response(status=401)  # a fold has outlived its session
        answer = _role_answer(role, body) if role else self.answers[key].pop(0)
        kind, pieces = agent.reply(answer, len(body) // 4)
        await asyncio.sleep(THINK_SECONDS)
        if not role:
            self.busy[key].append((received, time.perf_counter(), len(body)))
        response = web.StreamResponse(headers={"Content-Type": kind})
        await response.prepare(http)
        for piece in pieces:
            await response.write(piece)
            if self._event_seconds:
                await asyncio.sleep(self._event_seconds)
        return response


def _role_answer(role, body):
    request = orjson.loads(body)
    if "contents" in request:
        history = [{"content": request["contents"][-1]["parts"]}]
    else:
        history = request.get("messages") or request["input"]
    return Answer(roles.reply(role, {"messages": history}, NOTES))


class TimedAgent:
    """Reads one source file after another. Its history is spliced, so it costs little to send."""

    _numbers = itertools.count(1)

    def __init__(self, upstream, protocol, stream=True, seed=0):
        self._upstream, self._stream, self._random = upstream, stream, random.Random(seed)
        self._agent = Agent(None, "", protocol, stream, model="claude-sonnet-4-5")
        self._agent.extra = {} if protocol == "gemini" else {"stream": stream}
        if protocol == "chat" and stream:
            self._agent.extra["stream_options"] = {"include_usage": True}
        self._agent.add_user(f"Review the standard library, part {seed}.")
        self._key = f"Bearer key-{next(self._numbers)}"
        upstream.agents[self._key] = self
        self._spelled = bytearray()
        self.size = self.turns = 0

    def grow(self, size):
        """Add turns, unsent, until the body has this many bytes."""
        while self.size < size:
            self.advance(self.answer(), min(size, RESULT_CHARACTERS))

    def answer(self, words=20):
        self._file = self._random.choice(sources())
        call = Call("read", {"path": f"lib/{self._file[0]}"}, f"call_{next(self._numbers)}")
        return Answer("Now I will read on. " * (words // 5), [call])

    def advance(self, answer, characters=RESULT_CHARACTERS):
        agent, whole = self._agent, self._render(answer, 0)[1]
        if agent.protocol == "chat":
            agent.history.append(whole["choices"][0]["message"])
        elif agent.protocol == "gemini":
            agent.history.append(whole["candidates"][0]["content"])
        elif agent.protocol == "messages":
            agent.history.append({"role": "assistant", "content": whole["content"]})
        else:
            agent.history += whole["output"]
        start = self._random.randrange(max(len(self._file[1]) - characters, 1))
        agent.heard = Heard(calls=answer.calls)
        agent.add_results(self._file[1][start : start + characters])
        self._spelled += b"".join(orjson.dumps(said) + b"," for said in agent.history[:-1])
        del agent.history[:-1]
        self.size, self.turns = len(self._spelled) + characters, self.turns + 1

    async def ask(self, client, url, *answers):
        """Send the history; the upstream gives these answers, one a round."""
        upstream, last = self._upstream, self._agent.body()
        field = HISTORY_FIELDS.get(self._agent.protocol, "messages")
        newest = orjson.dumps(last[field][-1])
        data = orjson.dumps(last).replace(newest, self._spelled + newest)
        upstream.answers[self._key] = list(answers)
        busy = upstream.busy[self._key] = []
        headers = {"Authorization": self._key, "Content-Type": "application/json"}
        sent = time.perf_counter()
        path = self._agent.path()
        async with client.post(url + path, data=data, headers=headers) as response:
            await response.content.readany()
            first = time.perf_counter()
            await response.content.read()
        done = time.perf_counter()
        if response.status != 200 or upstream.answers[self._key]:
            raise RuntimeError(f"{url} answered {response.status} after {len(busy)} rounds")
        inside = sum(answered - received for received, answered, _ in busy)
        return Timing((done - sent - inside) * 1e3, (first - sent - inside) * 1e3, busy[0][2])

    def _render(self, answer, tokens):
        protocol = self._agent.protocol
        path, _, query = self._agent.path().partition("?")
        request = Request(
            protocol, "POST", path, query, {}, b"", tokens=tokens, output=50, answer=answer
        )
        request.body = {"model": self._agent.model, "store": False, **self._agent.extra}
        request.items, request.binding = [], ""
        number = int(answer.calls[0].id.removeprefix("call_")) if answer.calls else 0
        return request, self._upstream.dialects[protocol].whole(request, answer, number)

    def reply(self, answer, tokens):
        request, whole = self._render(answer, tokens)
        if not self._stream:
            return "application/json", [dumps(whole)]
        stream = self._upstream.dialects[request.protocol].stream(request, whole)
        return "text/event-stream", [*stream.opening, *stream.content, *stream.ending]
