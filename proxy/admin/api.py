"""The JSON paths: health, status, metrics and the admin API."""

from functools import partial

import msgspec
from aiohttp import web
from msgspec.structs import asdict
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from foldline.proxy.admin import figures
from foldline.proxy.admin.gate import HEADERS, Gate, json_response, number
from foldline.proxy.admin.log import changes, originals
from foldline.proxy.admin.log.export import MEDIA_TYPES, export
from foldline.proxy.admin.log.inspection import describe, view_items
from foldline.proxy.admin.log.stored import opened
from foldline.proxy.admin.lookup import find_session
from foldline.proxy.admin.metrics import exposition
from foldline.proxy.errors import ProxyError
from foldline.proxy.services import Services
from foldline.storage.store import StoreError

MOST = 10_000
SESSION = "/admin/sessions/{session}"


class Compression(msgspec.Struct, forbid_unknown_fields=True):
    start: str = msgspec.field(name="from")
    end: str = msgspec.field(name="to")
    summary: str
    topic: str = ""


async def download(services: Services, request: web.Request) -> web.StreamResponse:
    id = (await find_session(services.store, request.match_info["session"])).identity.id
    format = request.query.get("format", "markdown")
    chunks = export(services, id, format, request.query.get("branch", ""))
    first = await anext(chunks)
    name = f"{id}.{'md' if format == 'markdown' else format}"
    response = web.StreamResponse(headers=HEADERS)
    response.headers["Content-Disposition"] = f'attachment; filename="{name}"'
    response.content_type, response.charset = MEDIA_TYPES[format], "utf-8"
    await response.prepare(request)
    try:
        await response.write(first)
        async for chunk in chunks:
            await response.write(chunk)
    except (ProxyError, StoreError, ConnectionError):
        # Dropping the connection is the only way left to say that the file is not whole.
        if request.transport:
            request.transport.abort()
    return response


class Api:
    def __init__(self, services: Services, gate: Gate) -> None:
        self._services, self._gate, self._store = services, gate, services.store

    def routes(self) -> list[web.RouteDef]:
        guard = self._gate.guard
        return [
            web.get("/healthz", guard(self._healthz, "anyone")),
            web.get("/metrics", guard(self._metrics, "local")),
            web.get("/status", guard(self._status, "local")),
            web.get("/status/{session}", guard(self._session, "local")),
            web.get("/admin/sessions", guard(self._status, "admin")),
            web.get("/admin/search", guard(self._search, "admin")),
            web.get(SESSION, guard(self._session, "admin")),
            web.get(f"{SESSION}/view", guard(self._view, "admin")),
            web.get(f"{SESSION}/refs/{{ref}}", guard(self._show, "admin")),
            web.get(f"{SESSION}/export", guard(partial(download, self._services), "admin")),
            web.post(f"{SESSION}/compress", guard(self._compress, "admin")),
            web.post(f"{SESSION}/fold", guard(self._fold, "admin")),
            web.delete(SESSION, guard(self._delete, "admin")),
        ]

    async def _healthz(self, request: web.Request) -> web.Response:
        return json_response({"ok": True, "service": "foldline"})

    async def _metrics(self, request: web.Request) -> web.Response:
        body = await exposition(self._services)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _status(self, request: web.Request) -> web.Response:
        health = self._services.health
        limit, offset = number(request, "limit", figures.PAGE, MOST), number(request, "offset", 0)
        try:
            stored = asdict(await figures.overview(self._store, limit, offset)) | {"store": "up"}
        except StoreError as error:
            health.fault("store", str(error))
            stored = {"sessions": [], "store": "down"}
        process = {
            "faults": [fault._asdict() for fault in health.faults],
            "fault_counts": health.fault_counts,
            "bypasses": health.bypasses,
        }
        return json_response(stored | process)

    async def _session(self, request: web.Request) -> web.Response:
        session, branch = request.match_info["session"], request.query.get("branch", "")
        events, admin = (
            number(request, "events", figures.EVENTS, MOST),
            self._gate.is_admin(request),
        )
        return json_response(
            (await describe(self._services, session, branch, events, admin)).flat()
        )

    async def _view(self, request: web.Request) -> web.Response:
        async with opened(self._services, request.match_info["session"]) as stored:
            turn = await stored.current(request.query.get("branch", ""))
            return json_response({"session": turn.session, "view": list(view_items(turn))})

    async def _show(self, request: web.Request) -> web.Response:
        offset, limit = number(request, "offset", 0), number(request, "limit", figures.PAGE, MOST)
        session, ref = request.match_info["session"], request.match_info["ref"]
        return json_response(await originals.show(self._services, session, ref, offset, limit))

    async def _search(self, request: web.Request) -> web.Response:
        query, session = request.query.get("q", ""), request.query.get("session", "")
        limit = number(request, "limit", originals.HITS, originals.MOST_HITS)
        return json_response(await originals.search(self._services, query, session, limit))

    async def _compress(self, request: web.Request) -> web.Response:
        try:
            asked = msgspec.json.decode(await request.read(), type=Compression)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            message = f'Send JSON with "from", "to" and "summary". {error}.'
            raise ProxyError(400, "bad_body", message) from None
        session, branch = request.match_info["session"], request.query.get("branch", "")
        return json_response(
            await changes.compress(self._services, session, branch=branch, **asdict(asked))
        )

    async def _fold(self, request: web.Request) -> web.Response:
        session, branch = request.match_info["session"], request.query.get("branch", "")
        return json_response(await changes.fold(self._services, session, branch))

    async def _delete(self, request: web.Request) -> web.Response:
        return json_response(await changes.delete(self._services, request.match_info["session"]))
