"""The one loop: send the view, answer our tools, and give the client a single reply."""

import asyncio

from aiohttp import ClientResponse, web

from foldline.engines.core.message import Message
from foldline.proxy.errors import ProxyError
from foldline.proxy.http.downstream import Downstream
from foldline.proxy.request.agent_request import AgentRequest
from foldline.proxy.request.background import settle
from foldline.proxy.request.hidden import keep_exchange, run_tools, withdraw_pictures
from foldline.proxy.request.meter import Meter
from foldline.proxy.request.recovery import Recovery
from foldline.proxy.upstream.client import Headers, end_to_end, is_stream
from foldline.proxy.wire.protocol import Additions, Failure, Round, Unreadable

CONTINUE = "Continue the task from where you left off."
FOLLOW_UP_ATTEMPTS = 3
CLIENT_GONE = 499


class Loop:
    def __init__(self, request: web.BaseRequest, conversation: AgentRequest) -> None:
        self._conversation, self._services = conversation, conversation.services
        self._inbound, self._limits = conversation.inbound, conversation.services.settings.limits
        self._wire, self._hidden = self._inbound.body.wire, conversation.hidden
        self._client = Downstream(request, conversation.session.id, self._limits.keep_alive_seconds)
        self._reply = self._wire.reply(self._inbound.body.envelope, self._hidden)
        self._meter, self._recovery = Meter(conversation), Recovery(conversation)
        self._held = b""  # output that arrived with a round's end
        self._spoke = False  # the client has seen part of the round in progress
        self._error_headers: Headers | None = None
        self._waiting: asyncio.TimerHandle | None = None
        self._status = CLIENT_GONE

    async def run(self) -> web.StreamResponse:
        try:
            await self._rounds()
        except ConnectionError:
            self._status = CLIENT_GONE
        finally:
            self._client.close()
            report = self._meter.report(self._status)
            self._services.sessions.report(self._conversation.session, report)
        return self._client.response or web.Response(status=CLIENT_GONE)

    async def _rounds(self) -> None:
        conversation, cued = self._conversation, False
        for number in range(1, self._limits.rounds + 1):
            await conversation.prepare()
            last = number == self._limits.rounds
            round = await self._round(last, follow_up=number > 1)
            if round.failure:
                return await self._fail(round.failure)
            ours = [call for call in round.calls if call.name in self._hidden]
            silent = not round.calls and not any(said.prose.strip() for said in round.messages)
            if ours and len(ours) == len(round.calls):
                await self._flush()
                await run_tools(conversation, round.messages, ours)
            elif silent and number > 1 and not (cued or last or round.truncated):
                await self._flush()
                conversation.turn.rounds.append(self._wire.user(CONTINUE).owned())
                cued = True
            else:
                received = self._reply.received()
                if ours or number > 1:
                    await keep_exchange(conversation, received, round.messages, ours)
                return await self._finish(received)
        message = (
            f"The model was still calling foldline's tools after {self._limits.rounds} rounds."
        )
        return await self._fail(self._own_failure(ProxyError(502, "round_limit", message)))

    async def _round(self, last: bool, follow_up: bool) -> Round:
        """One round, sent again for as long as its failure can be put right unseen."""
        attempt = 0
        while True:
            additions = self._conversation.additions(last)
            try:
                round = await self._send(additions)
            except ProxyError as refused:
                round = Round(failure=self._own_failure(refused))
            failure = round.failure
            if failure is None or self._spoke:
                return round
            # A link may have expired, or the model may not see. Servers refuse that in any way.
            if failure.status != 429 and withdraw_pictures(self._conversation):
                continue
            if follow_up and (failure.status == 429 or failure.status >= 500):
                attempt += 1
                if attempt == FOLLOW_UP_ATTEMPTS:
                    return round
                await asyncio.sleep(self._limits.retry_seconds * 2 ** (attempt - 1))
            elif not await self._recovery.mend(failure, additions):
                return round

    async def _send(self, additions: Additions) -> Round:
        inbound, upstream = self._inbound, self._services.upstream
        data, headers = self._conversation.outgoing(additions), inbound.headers_for(additions)
        if self._meter.rounds and "Idempotency-Key" in headers:
            headers = headers.copy()
            headers["Idempotency-Key"] += f"-{self._meter.rounds}"
        self._spoke, self._error_headers = False, None
        self._waiting = self._services.roles.give_way(inbound)
        try:
            async with upstream.request("POST", inbound.route.url, headers, data) as response:
                if response.status >= 300:
                    self._error_headers = end_to_end(response.headers)
                    return Round(failure=Failure(response.status, await upstream.read(response)))
                round = await self._read(response)
        finally:
            if self._waiting:
                self._waiting.cancel()
        if round.usage or not round.failure:
            self._meter.count(round, self._conversation.altered)
        return round

    async def _read(self, response: ClientResponse) -> Round:
        upstream, reply = self._services.upstream, self._reply
        self._client.headers = end_to_end(response.headers)
        if is_stream(response, reply.envelope.stream):
            self._client.keep_alive()
            try:
                self._held = await upstream.stream(response, reply, self._write)
            except ProxyError:
                reply.end_round()
                raise
            self._spoke |= bool(self._held)
            return reply.end_round()
        body = await upstream.read(response)
        try:
            if self._client.started:
                raise Unreadable("a whole reply in the middle of a stream")
            reply.load(body)
        except Unreadable as unreadable:
            if self._meter.rounds or self._client.started:
                message = f"The upstream's answer to a hidden round is no reply: {unreadable}."
                raise ProxyError(502, "bad_reply", message) from None
            # Whatever this is, the client knows best what to make of it.
            self._error_headers = self._client.headers
            return Round(failure=Failure(200, body))
        return reply.end_round()

    async def _write(self, output: bytes) -> None:
        if output:
            self._spoke |= not output.startswith(b":")
            if self._waiting:
                self._waiting.cancel()
            await self._client.write(output)

    async def _flush(self) -> None:
        held, self._held = self._held, b""
        await self._client.write(held)

    async def _finish(self, received: list[Message]) -> None:
        self._status = 200
        self._services.roles.accept(self._inbound.owner)
        try:
            await self._client.end(self._held + self._reply.finish())
        finally:
            self._services.spawn(settle(self._conversation, received))

    async def _fail(self, failure: Failure) -> None:
        self._status = failure.status
        await self._flush()
        if self._client.started:
            return await self._client.end(self._reply.fail(failure))
        self._client.headers = self._error_headers or Headers({"Content-Type": "application/json"})
        return await self._client.end(failure.body, failure.status)

    def _own_failure(self, refused: ProxyError) -> Failure:
        self._error_headers = None
        self._conversation.note_fault("upstream", str(refused))
        return Failure(refused.status, self._wire.error(refused.status, str(refused), refused.code))
