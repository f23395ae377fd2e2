"""The way in for every API request: to the loop if it asks for a reply, otherwise straight on."""

import asyncio
from functools import partial

import aiohttp
from aiohttp import web

from foldline.proxy.errors import ProxyError
from foldline.proxy.http.loop import Loop
from foldline.proxy.http.routes import Route, error_wire
from foldline.proxy.request import clients
from foldline.proxy.request.agent_request import AgentRequest
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.services import Services, off_loop
from foldline.proxy.sessions.placement import place
from foldline.proxy.upstream.client import Headers, end_to_end
from foldline.proxy.upstream.models import discover
from foldline.proxy.wire.body import split
from foldline.proxy.wire.chunks import Chunks
from foldline.proxy.wire.protocol import Unreadable, Wire

HEAVY_BYTES = 200_000
DISCOVERY_BYTES = 6000  # no window is so small that a shorter request needs to know it
DISCOVERY_SECONDS = 1.0


class Relay:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._limits = services.settings.limits
        self._engines = frozenset(services.settings.engines)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        anthropic = "anthropic-version" in request.headers
        try:
            self._services.access.check_site(request)
            if request.headers.get("Upgrade", "").lower() == "websocket":
                raise ProxyError(426, "no_websocket", "foldline has no WebSocket. Use HTTP.")
            route = self._services.routes.resolve(request.raw_path, anthropic)
            opened = await self._open(request, route)
            if not isinstance(opened, AgentRequest):
                return opened
            with self._services.sessions.using(opened.session):
                return await Loop(request, opened).run()
        except ProxyError as refused:
            self._services.health.passed(refused.status, f"{request.path}: {refused}")
            wire = error_wire(request.path, anthropic)
            body = wire.error(refused.status, str(refused), refused.code)
            return web.Response(body=body, status=refused.status, content_type="application/json")

    async def _read(self, request: web.BaseRequest) -> Chunks:
        room, chunks = self._limits.body_mb * 1e6, []
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            fits = (request.content_length or 0) <= room
            while fits and not request.content.at_eof():
                chunk, _ = await request.content.readchunk()
                chunks.append(chunk)
                fits = (room := room - len(chunk)) >= 0
        except web.RequestPayloadError:
            message = "The request body does not match its Content-Encoding or Content-Length."
            raise ProxyError(400, "bad_encoding", message) from None
        if not fits:
            message = f"The request body is over {self._limits.body_mb:g} MB. Raise limits.body_mb."
            raise ProxyError(413, "request_too_large", message)
        return Chunks(chunks)

    async def _open(
        self, request: web.BaseRequest, route: Route
    ) -> AgentRequest | web.StreamResponse:
        """The body's bytes go no further, so that a long stream does not keep them in memory."""
        data, headers = await self._read(request), end_to_end(request.headers)
        if route.wire is None or request.method != "POST":
            return await self._pass(request, route, headers, bytes(data))
        try:
            conversation = await self._begin(request, route, route.wire, headers, data)
        except ProxyError:
            raise
        except Unreadable as unreadable:
            return await self._pass(request, route, headers, bytes(data), str(unreadable))
        except Exception as error:
            self._services.health.fault("proxy", type(error).__name__, error)
            return await self._pass(request, route, headers, bytes(data), "a fault in foldline")
        if route.counts:
            additions = conversation.additions()
            headers = conversation.inbound.headers_for(additions)
            return await self._pass(request, route, headers, conversation.outgoing(additions))
        return conversation

    async def _begin(
        self, request: web.BaseRequest, route: Route, wire: Wire, headers: Headers, data: Chunks
    ) -> AgentRequest:
        services, given = self._services, request.headers
        engines, window = clients.chosen_engines(given), clients.chosen_window(given)
        caller = (services.access.owner(request), wire.name, clients.session_name(given))
        previous = services.sessions.previous(caller, data)
        earlier = previous.body if previous else None
        shared = earlier.spelling.shared(data) if earlier else 0
        heavy = len(data) - (earlier.spelling.end(shared) if earlier else 0) > HEAVY_BYTES
        work = partial(split, wire, data, earlier, shared, self._limits.messages)
        body = await off_loop(work) if heavy else work()

        model = services.models.get(route.base, body.envelope.model, given)
        if model.discovery is None and len(data) > DISCOVERY_BYTES:
            model.discovery = services.spawn(
                discover(model, route.base, headers, services.upstream)
            )
            if model.limit(window) is None:
                await asyncio.wait([model.discovery], timeout=DISCOVERY_SECONDS)
        engines = self._engines if engines is None else engines
        lineup = services.suite.lineup(engines, body.envelope.tool_names)
        side = route.counts or clients.declares_side(given, body)
        inbound = Inbound(
            route, headers, caller[0], body, previous, lineup, model, window, side, heavy
        )
        return await place(services, await services.sessions.find(caller, body), inbound)

    async def _pass(
        self, request: web.BaseRequest, route: Route, headers: Headers, data: bytes, why: str = ""
    ) -> web.StreamResponse:
        upstream, health = self._services.upstream, self._services.health
        async with upstream.request(request.method, route.url, headers, data) as reply:
            health.passed(reply.status, f"{request.method} {request.path}", why)
            response = web.StreamResponse(status=reply.status, headers=end_to_end(reply.headers))
            if "Content-Encoding" not in reply.headers:
                response.content_length = reply.content_length
            try:
                await response.prepare(request)
                async for chunk in reply.content.iter_any():
                    await response.write(chunk)
            except (aiohttp.ClientError, ConnectionError, TimeoutError):
                # Dropping the connection is the only way left to say that the reply is not whole.
                if request.transport:
                    request.transport.abort()
            return response
