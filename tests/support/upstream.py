"""A strict mock upstream on loopback, for Chat Completions, Messages, Responses and Gemini.

    async with Upstream(window=50_000) as upstream:     # or the `upstream` fixture
        upstream.queue(Answer(calls=[Call("read", {"path": "a.py"})]), "Done.", HttpError(429))
        upstream.script = lambda request: "A summary." if request.role else None
        upstream.rules.deepseek = True
        ...
        assert "a.py" in upstream.requests[-1].text

A request is answered by `script` (a function of the `Request`, async or not) unless that returns
None; then by the queue, which the proxy's role calls never touch; then by default, with a distinct
sentence or with the call that `Agent.work` asks for. A step in the queue may be such a function
too. A rejected request uses no step. `script.py` has the steps, the rules and the record.

Endpoints are known by the end of their path, so `url` (an origin) works with any prefix.
"""

import asyncio
import inspect
import json
import time
from collections import deque
from dataclasses import replace
from urllib.parse import parse_qsl

from aiohttp import web

from tests.support.dialect import dumps, need
from tests.support.mock_chat import MockChat
from tests.support.mock_gemini import MockGemini
from tests.support.mock_messages import MockMessages
from tests.support.mock_responses import MockResponses
from tests.support.script import (
    CALL_HEADER,
    Answer,
    Call,
    HttpError,
    Raw,
    Rejected,
    Request,
    Rules,
    count,
)

MODEL = "mock-model"
ENDPOINTS = {
    "/chat/completions": "chat",
    "/messages": "messages",
    "/messages/count_tokens": "messages",
    "/responses": "responses",
    ":generateContent": "gemini",
    ":streamGenerateContent": "gemini",
    ":countTokens": "gemini",
}
EVENTS_TO_FIRST_CONTENT = {"chat": 1, "messages": 2, "responses": 3, "gemini": 1}


class Upstream:
    def __init__(self, window=1_000_000, **rules):
        self.window = window
        self.lists_window = False  # whether /models gives it
        self.thinks = False  # whether default replies have reasoning
        self.rules = Rules(**rules)
        self.script = None
        self.steps = deque()
        self.received = []  # every request, to whatever path
        self.violations = []  # broken rules; not overflows or refused signatures
        self.dialects = {
            "chat": MockChat(self.rules),
            "messages": MockMessages(self.rules),
            "responses": MockResponses(self.rules),
            "gemini": MockGemini(self.rules),
        }
        self._replies = 0

    async def __aenter__(self):
        app = web.Application(client_max_size=2**30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def queue(self, *steps):
        self.steps += steps

    @property
    def requests(self):
        """The model calls made for agents, hidden rounds and rejected ones included."""
        return [r for r in self.received if r.protocol and not r.role and not r.counts]

    @property
    def role_calls(self):
        return [request for request in self.received if request.role]

    def rejections(self, kind):
        return [r for r in self.received if r.rejected and r.rejected.kind == kind]

    def expire_cache(self):
        for dialect in self.dialects.values():
            dialect.cache.clear()

    async def _handle(self, http):
        protocol = next((name for end, name in ENDPOINTS.items() if http.path.endswith(end)), "")
        raw = await http.read()
        request = Request(protocol, http.method, http.path, http.query_string, http.headers, raw)
        self.received.append(request)
        if not protocol:
            return self._other(request)
        try:
            return await self._complete(http, request, self.dialects[protocol])
        except (asyncio.CancelledError, ConnectionError):
            request.abandoned.set()
            raise
        except AssertionError as error:
            # A client would only see a status of 500, and try again.
            self.violations.append(f"{request!r}: the script's own check failed: {error}")
            raise

    def _other(self, request):
        model = {"id": MODEL, "object": "model", "created": 0, "owned_by": "mock"}
        if self.lists_window:
            anthropic = "anthropic-version" in request.headers
            model["max_input_tokens" if anthropic else "context_length"] = self.window
        if request.path.endswith("/v1beta/models"):
            limit = {"inputTokenLimit": self.window} if self.lists_window else {}
            return web.json_response({"models": [{"name": f"models/{MODEL}", **limit}]})
        if request.path.endswith("/models"):
            return web.json_response({"object": "list", "data": [model], "has_more": False})
        if request.path.endswith(f"/models/{MODEL}"):
            return web.json_response(model)
        return web.json_response({"error": {"message": f"No {request.path} here."}}, status=404)

    async def _complete(self, http, request, dialect):
        try:
            units = self._read(request, dialect)
            if request.counts:
                return web.json_response(dialect.counted(request))
            dialect.overflow(request, self.window)
        except Rejected as rejected:
            request.rejected = rejected
            if rejected.kind == "rule":
                self.violations.append(f"{request!r}: {rejected}")
            late = rejected.kind == "overflow" and request.protocol == "responses"
            step = replace(rejected.error, in_stream=late)
        else:
            step = await self._step(request)
        if isinstance(step, Raw):
            response = web.StreamResponse(status=step.status, headers=step.headers)
            response.content_type = step.content_type
            await response.prepare(http)
            await _write(response, [step.body], step.chunk)
            return response
        if isinstance(step, Answer):
            dialect.charge(request, units)
            return await self._answer(http, request, dialect, step)
        if not (step.in_stream and request.stream):
            refusal = dialect.refusal(request, step)
            return web.json_response(refusal, status=step.status, headers=step.headers)
        whole = self.whole(request, dialect, Answer())
        events = dialect.stream(request, whole).opening
        events.append(dialect.stream_error(step, whole, len(events)))
        return web.Response(body=b"".join(events), content_type="text/event-stream")

    def _read(self, request, dialect):
        key = _key(request)
        need(self.rules.key in (None, key), "Invalid credential.", kind="other", status=401)
        fits = len(request.raw) <= self.rules.max_bytes
        need(fits, "Request exceeds the maximum size", kind="other", status=413)
        try:
            request.body = json.loads(request.raw)
            need(request.model, "model: Field required")
            units = dialect.read(request)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise Rejected(f"Malformed request: {error!r}") from error
        request.tokens = sum(unit.tokens for unit in units)
        return units

    async def _step(self, request):
        step = await _resolved(self.script, request)
        if step is None and self.steps and not request.role:
            step = await _resolved(self.steps.popleft(), request)
        if step is not None:
            return Answer(step) if isinstance(step, str) else step
        reasoning = f"Thought {self._replies + 1} on what comes next." if self.thinks else ""
        if (file := request.headers.get(CALL_HEADER)) and request.may_call and not request.role:
            call = Call("read", {"path": f"src/file_{file}.py"})
            return Answer(f"Reading file {file}.", [call], reasoning)
        text = f"This is reply number {self._replies + 1} from the mock upstream's model."
        return Answer(text, reasoning=reasoning)

    def whole(self, request, dialect, answer):
        self._replies += 1
        made = enumerate(answer.calls)
        calls = [replace(call, id=call.id or f"call_{self._replies}_{at}") for at, call in made]
        request.answer = answer = replace(answer, calls=calls)
        request.output = 1 + count(
            answer.text + answer.reasoning + "".join(c.spelled for c in calls)
        )
        if not isinstance(answer.usage, bool):
            request = replace(request, tokens=answer.usage, cached=0, written=0)
        return dialect.whole(request, answer, self._replies)

    async def _answer(self, http, request, dialect, answer):
        request.reply = whole = self.whole(request, dialect, answer)
        response = web.StreamResponse(headers={"x-request-id": f"request-{self._replies}"})
        if request.stream:
            stream, cut = dialect.stream(request, whole), EVENTS_TO_FIRST_CONTENT[request.protocol]
            first, rest = (
                stream.opening + stream.content[:cut],
                stream.content[cut:] + stream.ending,
            )
        else:
            body = dumps(whole)
            first, rest = [body[: len(body) // 2]], [body[len(body) // 2 :]]
        response.content_type = (
            dialect.stream_type(request) if request.stream else "application/json"
        )
        await _pause(answer.wait)
        request.seconds = time.perf_counter() - request.arrived
        await response.prepare(http)
        await _write(response, first, answer.chunk)
        await _pause(answer.stall)
        if answer.breaks == "drop":
            http.transport.close()
        elif answer.breaks == "error":
            error = HttpError(529, "Overloaded")
            await response.write(dialect.stream_error(error, whole, len(first)))
        elif not answer.breaks:
            await _write(response, rest, answer.chunk)
        return response


def _key(request):
    headers = request.headers
    bearer = headers.get("authorization", "").removeprefix("Bearer ")
    in_query = dict(parse_qsl(request.query)).get("key", "")
    return headers.get("x-api-key") or headers.get("x-goog-api-key") or bearer or in_query


async def _resolved(step, request):
    step = step(request) if callable(step) else step
    return await step if inspect.isawaitable(step) else step


async def _pause(until):
    if until:
        await (until.wait() if isinstance(until, asyncio.Event) else asyncio.sleep(until))


async def _write(response, events, chunk):
    if chunk:
        data = b"".join(events)
        events = [data[start : start + chunk] for start in range(0, len(data), chunk)]
    for piece in events:
        await response.write(piece)
        if chunk:
            await asyncio.sleep(0)
