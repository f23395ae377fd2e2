"""The way in for every API request. One that asks for no reply goes straight on."""

import asyncio
import weakref
from functools import partial

import aiohttp
from aiohttp import web

from foldline.proxy.errors import ProxyError
from foldline.proxy.held.histories import Histories, spares_reading
from foldline.proxy.http import residency
from foldline.proxy.http.downstream import Downstream
from foldline.proxy.http.routes import error_wire
from foldline.proxy.http.transport import HttpTransport
from foldline.proxy.request import clients
from foldline.proxy.request.agent_request import CLIENT_GONE, AgentRequest
from foldline.proxy.request.client_limits import setup_of
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.services import Services, off_loop
from foldline.proxy.sessions.session import Caller
from foldline.proxy.turns.origin import agent_product, parent_name
from foldline.proxy.upstream.client import end_to_end
from foldline.proxy.upstream.destination import Destination
from foldline.proxy.upstream.models import discover
from foldline.proxy.wire.body import Body, split
from foldline.proxy.wire.chunks import Chunks
from foldline.proxy.wire.protocol import Unreadable, Wire

HEAVY_BYTES = 200_000
HEAVY_PARTS = 400
DISCOVERY_BYTES = 6000  # no window is so small that a shorter request needs to know it
DISCOVERY_SECONDS = 1.0


class Relay:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._limits = services.settings.limits
        self._histories = Histories(services)
        self._engines = frozenset(services.settings.engines)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        anthropic = "anthropic-version" in request.headers
        try:
            self._services.access.check_site(request)
            if request.headers.get("Upgrade", "").lower() == "websocket":
                raise ProxyError(426, "no_websocket", "foldline has no WebSocket. Use HTTP.")
            route = self._services.routes.resolve(request.raw_path, anthropic)
            residency.check(route, request.headers)
            destination = Destination(route, end_to_end(request.headers))
            opened = await self._open(request, destination)
            if isinstance(opened, AgentRequest):
                return await self._answer(request, destination, opened)
            return opened
        except ProxyError as refused:
            self._services.health.passed(refused.status, f"{request.path}: {refused}")
            wire = error_wire(request.path, anthropic)
            body = wire.error(refused.status, str(refused), refused.code)
            return web.Response(body=body, status=refused.status, content_type="application/json")

    async def _answer(
        self, request: web.BaseRequest, destination: Destination, agent_request: AgentRequest
    ) -> web.StreamResponse:
        services = self._services
        session = agent_request.session
        client = Downstream(request, session.id, self._limits.keep_alive_seconds)
        inbound = agent_request.inbound
        hidden_tools = agent_request.hidden_tools
        # The request holds its transport. In a cycle, both would keep an evicted session in memory.
        remember = partial(self._histories.remember, weakref.proxy(agent_request))
        transport = HttpTransport(services, inbound, hidden_tools, destination, client, remember)
        with services.sessions.using(session):
            try:
                await agent_request.answer(transport)
            finally:
                client.close()
                services.spawn(agent_request.settle())
        return client.response or web.Response(status=CLIENT_GONE)

    async def _open(
        self, request: web.BaseRequest, destination: Destination
    ) -> AgentRequest | web.StreamResponse:
        """The body's bytes go no further, so that a long stream does not keep them in memory."""
        route = destination.route
        data = await self._read(request)
        if route.wire is None or request.method != "POST":
            return await self._pass(request, destination, bytes(data))
        try:
            inner = route.wire.unwrapped(bytes(data)) if route.counts else None
            readable = data if inner is None else Chunks([inner])
            agent_request = await self._begin(request, destination, route.wire, readable)
        except ProxyError:
            raise
        except Unreadable as unreadable:
            return await self._pass(request, destination, bytes(data), str(unreadable))
        except Exception as error:
            self._services.health.fault("proxy", type(error).__name__, error)
            return await self._pass(request, destination, bytes(data), "a fault in foldline")
        if route.counts:
            outgoing = agent_request.outgoing()
            headers = destination.headers_for(route.wire, outgoing.additions)
            body = outgoing.body if inner is None else route.wire.wrapped(outgoing.body)
            return await self._pass(request, Destination(route, headers), body)
        return agent_request

    async def _read(self, request: web.BaseRequest) -> Chunks:
        most_bytes = self._limits.body_mb * 1e6
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        chunks = []
        size = 0
        too_large = (request.content_length or 0) > most_bytes
        try:
            while not too_large and not request.content.at_eof():
                chunk, _ = await request.content.readchunk()
                chunks.append(chunk)
                size += len(chunk)
                too_large = size > most_bytes
        except web.RequestPayloadError:
            message = "The request body does not match its Content-Encoding or Content-Length."
            raise ProxyError(400, "bad_encoding", message) from None
        if too_large:
            message = f"The request body is over {self._limits.body_mb:g} MB. Raise limits.body_mb."
            raise ProxyError(413, "request_too_large", message)
        return Chunks(chunks)

    async def _begin(
        self, request: web.BaseRequest, destination: Destination, wire: Wire, data: Chunks
    ) -> AgentRequest:
        services = self._services
        headers = request.headers
        engines = clients.chosen_engines(headers)
        if engines is None:
            engines = self._engines
        window = clients.chosen_window(headers)
        owner = services.access.owner(request)
        caller = Caller(owner, wire.name, clients.session_name(headers))
        previous = services.sessions.previous(caller, data)
        earlier = previous.body if previous and spares_reading(previous.body) else None
        body, heavy = await self._split(wire, data, earlier)

        model = services.models.get(destination.route.base, body.envelope.model, headers, owner)
        agent = agent_product(headers)
        inbound = Inbound(
            owner=owner,
            body=body,
            lineup=services.suite.lineup(engines, body.envelope.tool_names),
            model=model,
            previous=previous,
            window=window,
            side=destination.route.counts or clients.declares_side(headers, body),
            heavy=heavy,
            agent=agent,
            parent=parent_name(headers),
            setup=setup_of(agent, body.envelope.model, headers, services.setups),
        )
        inbound = await self._histories.expand(inbound)

        if model.discovery is None and len(data) + inbound.body.unspelled > DISCOVERY_BYTES:
            model.discovery = services.spawn(
                discover(model, destination.headers, services.upstream, destination.route.key_query)
            )
            if not inbound.stated_window:
                await asyncio.wait([model.discovery], timeout=DISCOVERY_SECONDS)

        session = await services.sessions.find(caller, inbound.body)
        return await AgentRequest.open(services, session, inbound)

    async def _split(self, wire: Wire, data: Chunks, earlier: Body | None) -> tuple[Body, bool]:
        """The body, and whether so much of it is new that the work should leave the event loop."""
        shared_messages = earlier.spelling.shared(data) if earlier else 0
        shared_bytes = earlier.spelling.end(shared_messages) if earlier else 0
        work = partial(split, wire, data, earlier, shared_messages, self._limits.messages)
        if len(data) - shared_bytes > HEAVY_BYTES:
            return await off_loop(work), True
        body = work()
        new_parts = sum(len(message.parts) for message in body.history[body.same :])
        return body, new_parts > HEAVY_PARTS

    async def _pass(
        self, request: web.BaseRequest, destination: Destination, data: bytes, why: str = ""
    ) -> web.StreamResponse:
        upstream = self._services.upstream
        url = destination.route.url
        async with upstream.request(request.method, url, destination.headers, data) as reply:
            self._services.health.passed(reply.status, f"{request.method} {request.path}", why)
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
