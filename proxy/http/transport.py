"""One request's rounds over HTTP: each goes upstream, and the client gets one reply."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import cast

from aiohttp import ClientResponse

from foldline.engines.core.message import Message, fingerprint
from foldline.engines.core.steps import Answer, Ask
from foldline.engines.economics.report import Report
from foldline.proxy.errors import ProxyError
from foldline.proxy.http.downstream import Downstream
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.request.outgoing import Outgoing
from foldline.proxy.services import Services
from foldline.proxy.upstream.client import Headers, end_to_end, retry_after
from foldline.proxy.upstream.destination import Destination
from foldline.proxy.wire.last_round import reply_for
from foldline.proxy.wire.protocol import Additions, Failure, Reply, Round, Unreadable
from foldline.proxy.wire.sse import Event

COPIED_BYTES = 8000


class _Copier:
    """Stands before a reply, and keeps the start of one round's stream as it came."""

    def __init__(self, reply: Reply) -> None:
        self.start = b""
        self.is_whole = True
        self.framer = reply.framer
        self._reply = reply

    @property
    def ended(self) -> bool:
        return self._reply.ended

    def feed(self, event: Event) -> bytes:
        if len(self.start) < COPIED_BYTES:
            self.start += event.raw
        else:
            self.is_whole = False
        return self._reply.feed(event)


class HttpTransport:
    def __init__(
        self,
        services: Services,
        inbound: Inbound,
        hidden_tools: frozenset[str],
        destination: Destination,
        client: Downstream,
        on_reply: Callable[[Reply, Outgoing], Awaitable[None]],
    ) -> None:
        """`on_reply` gets the whole reply and its last round, before the client sees it end."""
        self.spoke = False
        self.retry_after = 0.0
        self._services = services
        self._inbound = inbound
        self._destination = destination
        self._client = client
        self._on_reply = on_reply
        self._newest: Outgoing
        body = inbound.body
        envelope = inbound.held.envelope if inbound.held else body.envelope
        self._reply = reply_for(body.wire, envelope, hidden_tools, self._offers_tools)
        self._held = b""  # output that arrived with a round's end
        self._answered = False  # an earlier round has succeeded
        self._giving_way: asyncio.TimerHandle | None = None

    async def send(self, outgoing: Outgoing, full_tokens: int) -> Round:
        upstream = self._services.upstream
        url = self._destination.route.url
        self.spoke = False
        self.retry_after = 0.0
        self._newest = outgoing
        self._giving_way = self._services.roles.give_way(self._destination, self._inbound.model)
        try:
            async with upstream.request("POST", url, self._headers(outgoing), outgoing.body) as got:
                self._client.headers = end_to_end(got.headers)
                if got.status >= 300:
                    self.retry_after = retry_after(got.headers, self._services.clock())
                    round = Round(failure=Failure(got.status, await upstream.read(got)))
                elif self._reply.is_stream(got.headers.get("Content-Type", "")):
                    round = await self._read_stream(got, full_tokens)
                else:
                    round = await self._read_whole(got, full_tokens)
        finally:
            self._stop_giving_way()
        self._answered |= round.failure is None
        return round

    async def ask(self, ask: Ask, additions: Additions, background: bool) -> tuple[Answer, Report]:
        roles = self._services.roles
        return await roles.ask(ask, self._inbound, self._destination, additions, background)

    async def flush(self) -> None:
        await self._client.write(self._take_held())

    def received(self) -> list[Message]:
        return self._reply.received()

    async def finish(self) -> None:
        self._services.roles.accept(self._inbound.owner)
        await self._on_reply(self._reply, self._newest)
        await self._client.end(self._take_held() + self._reply.finish())

    async def fail(self, failure: Failure) -> None:
        await self.flush()
        if self._client.started or failure.inside_200:
            await self._client.end(self._reply.fail(failure))
        else:
            await self._client.end(failure.body, failure.status)

    def own_failure(self, error: ProxyError) -> Failure:
        self._client.headers = Headers({"Content-Type": "application/json"})
        body = self._inbound.body.wire.error(error.status, str(error), error.code)
        return Failure(error.status, body)

    def _offers_tools(self) -> bool:
        return bool(self._newest.additions.tools)

    def _headers(self, outgoing: Outgoing) -> Headers:
        headers = self._destination.headers_for(self._inbound.body.wire, outgoing.additions)
        if "Idempotency-Key" in headers and not outgoing.is_own:
            # A key stands for one body. A client's retry gives the same body, and so the same key.
            headers = headers.copy()
            headers["Idempotency-Key"] += f"-{fingerprint(outgoing.body).hex()[:12]}"
        return headers

    async def _read_stream(self, response: ClientResponse, full_tokens: int) -> Round:
        self._client.keep_alive(self._inbound.body.wire.keep_alive)
        copier = _Copier(self._reply)
        try:
            upstream = self._services.upstream
            self._held = await upstream.stream(response, cast(Reply, copier), self._write)
        except ProxyError:
            self._reply.end_round()
            raise
        self.spoke |= bool(self._held)
        round = self._reply.end_round(full_tokens)
        is_unread = round.failure and not round.failure.inside_200 and not self.spoke
        if is_unread and not self._answered and copier.is_whole and b"error" in copier.start:
            # An error in a form that its protocol does not have. The client may know that form.
            round.failure = Failure(502, copier.start, came_as=copier.start)
        return round

    async def _read_whole(self, response: ClientResponse, full_tokens: int) -> Round:
        body = await self._services.upstream.read(response)
        try:
            if self._client.started:
                raise Unreadable("a whole reply in the middle of a stream")
            self._reply.load(body)
        except Unreadable as unreadable:
            if self._answered or self._client.started:
                message = f"The upstream's answer to a hidden round is no reply: {unreadable}."
                raise ProxyError(502, "bad_reply", message) from None
            # Whatever this is, the client knows best what to make of it.
            return Round(failure=Failure(response.status, body))
        return self._reply.end_round(full_tokens)

    async def _write(self, output: bytes) -> None:
        if output:
            is_comment = output.startswith(b":")
            self.spoke |= not is_comment
            self._stop_giving_way()
            await self._client.write(output)

    def _take_held(self) -> bytes:
        held = self._held
        self._held = b""
        return held

    def _stop_giving_way(self) -> None:
        if self._giving_way:
            self._giving_way.cancel()
