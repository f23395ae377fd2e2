"""The private proxy's connection to the upstream, with every model call written down.

foldline puts most refusals right before its client can see them. Here they are all seen, and so
are hidden rounds and a fold's calls. This is also the one place where money is spent.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import cast

from aiohttp import ClientResponse
from yarl import URL

from foldline.engines.economics.prices import Usage
from foldline.proxy.check.budget import Budget
from foldline.proxy.check.receipts import Receipt, receipt_in
from foldline.proxy.check.target import Target
from foldline.proxy.config import Limits
from foldline.proxy.errors import ProxyError
from foldline.proxy.upstream.client import Headers, Upstream
from foldline.proxy.wire.body import Body, split
from foldline.proxy.wire.chunks import Chunks
from foldline.proxy.wire.protocol import Failure, Reply, Round, Unreadable, Wire
from foldline.proxy.wire.sse import Event, Framer, Framing

NO_ANSWER = 0  # a status
OUT_OF_BUDGET = 402  # after which the proxy tries no other view
LEAST_BYTES_PER_TOKEN = 2  # the script is English, which takes about twice as many
PREAMBLE_TOKENS = 1000  # what a provider may add to a prompt with tools
MOST_BYTES = 64_000_000
MOST_MESSAGES = 1000


@dataclass(slots=True)
class Call:
    """One request to the model, and what came of it."""

    role: str  # empty unless it is one of a fold's calls
    sent: bytes
    body: Body
    round: Round = field(default_factory=Round)
    receipt: Receipt | None = None
    status: int = NO_ANSWER  # as HTTP gave it; a failure may lie inside a 200
    answer: bytearray = field(default_factory=bytearray)

    @property
    def estimate(self) -> int:
        """Of the prompt's tokens, less reasoning, which not every server counts."""
        tokens = self.body.envelope.tool_tokens
        for message in (*self.body.envelope.system, *self.body.history):
            tokens += sum(part.tokens for part in message.parts if part.kind != "reasoning")
        return tokens

    @property
    def most_prompt(self) -> int:
        return len(self.sent) // LEAST_BYTES_PER_TOKEN + PREAMBLE_TOKENS


class Tap(Upstream):
    def __init__(self, limits: Limits, target: Target, budget: Budget) -> None:
        super().__init__(limits)
        self.calls: list[Call] = []
        self.objection = ""  # why a call was held back, if one was
        self._target = target
        self._budget = budget
        self._open: dict[ClientResponse, Call] = {}

    @asynccontextmanager
    async def request(
        self, method: str, url: URL, headers: Headers, body: bytes
    ) -> AsyncIterator[ClientResponse]:
        if method != "POST":
            async with super().request(method, url, headers, body) as response:
                yield response
            return
        call = Call(headers.get("X-Foldline-Role", ""), body, read_body(self._target.wire, body))
        self._admit(call)
        try:
            async with super().request(method, url, headers, body) as response:
                call.status = response.status
                self._open[response] = call
                yield response
            content_type = response.headers.get("Content-Type", "")
            call.round = read_round(call.body, call.status, content_type, bytes(call.answer))
        except BaseException as error:
            cause = str(error) if isinstance(error, ProxyError) else "The call was given up."
            call.round = Round(failure=Failure(NO_ANSWER, cause.encode()))
            raise
        finally:
            self._charge(call)

    async def read(self, response: ClientResponse) -> bytes:
        answer = await super().read(response)
        if call := self._open.get(response):
            call.answer += answer
        return answer

    async def stream(
        self, response: ClientResponse, reply: Reply, send: Callable[[bytes], Awaitable[None]]
    ) -> bytes:
        overheard = _Overheard(reply, self._open[response].answer)
        return await super().stream(response, cast(Reply, overheard), send)

    def _admit(self, call: Call) -> None:
        most_reply = self._target.dialect.output_tokens
        self.objection = self.objection or self._budget.objection(call.most_prompt, most_reply)
        if self.objection:
            raise ProxyError(OUT_OF_BUDGET, "max_cost", self.objection)
        self.calls.append(call)

    def _charge(self, call: Call) -> None:
        """A refusal is free. A call that reports no usage is taken to have been dear."""
        answer = bytes(call.answer)
        documents = [event.data for event in _events(Framer(MOST_BYTES), answer)]
        call.receipt = receipt_in([answer, *documents], self._target.protocol)
        failure = call.round.failure
        if call.receipt:
            self._budget.spend(call.receipt.usage)
        elif failure is None:
            written = sum(len(message.raw) for message in call.round.messages)
            self._budget.spend(Usage(call.most_prompt, output=written // LEAST_BYTES_PER_TOKEN))
        elif call.status == 200 and failure.status == NO_ANSWER:
            self._budget.spend(Usage(call.most_prompt, output=self._target.dialect.output_tokens))


class _Overheard:
    """As much of a `Reply` as `Upstream.stream` uses. It keeps a copy of each event."""

    def __init__(self, reply: Reply, heard: bytearray) -> None:
        self.framer = reply.framer
        self._reply = reply
        self._heard = heard

    @property
    def ended(self) -> bool:
        return self._reply.ended

    def feed(self, event: Event) -> bytes:
        self._heard += event.raw
        return self._reply.feed(event)


def read_body(wire: Wire, data: bytes) -> Body:
    return split(wire, Chunks([data]), None, 0, MOST_MESSAGES)


def read_round(request: Body, status: int, content_type: str, answer: bytes) -> Round:
    if status >= 300:
        return Round(failure=Failure(status, answer))
    reply = request.wire.reply(request.envelope, frozenset())
    if reply.is_stream(content_type):
        for event in _events(reply.framer(MOST_BYTES), answer):
            reply.feed(event)
    else:
        try:
            reply.load(answer)
        except Unreadable:
            return Round(failure=Failure(status, answer))
    return reply.end_round()


def _events(framer: Framing, stream: bytes) -> list[Event]:
    return [*framer.feed(stream), *framer.close()]
