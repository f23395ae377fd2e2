"""The JSON paths: health, status, metrics and the admin API."""

from functools import partial

import msgspec
from aiohttp import web
from msgspec.structs import asdict
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from foldline.proxy.admin import figures
from foldline.proxy.admin.gate import HEADERS, Gate, json_response, number
from foldline.proxy.admin.history import turns
from foldline.proxy.admin.history.timeline import timeline_of
from foldline.proxy.admin.listing.catalogue import Catalogue, filtered
from foldline.proxy.admin.listing.rows import overview
from foldline.proxy.admin.log import changes, originals, searching
from foldline.proxy.admin.log.export import MEDIA_TYPES, export
from foldline.proxy.admin.log.inspection import describe
from foldline.proxy.admin.lookup import find_session
from foldline.proxy.admin.metrics import exposition
from foldline.proxy.errors import ProxyError
from foldline.proxy.services import Services
from foldline.storage.store import StoreError

MOST = 10_000
SESSION = "/admin/sessions/{session}"
TURN = SESSION + "/turns/{turn:[0-9]{1,9}}"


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
    response.content_type = MEDIA_TYPES[format]
    response.charset = "utf-8"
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


async def request_body(services: Services, request: web.Request) -> web.Response:
    session = request.match_info["session"]
    turn = int(request.match_info["turn"])
    sent = await turns.sent_round(services, session, turn, number(request, "round", 0))
    return web.Response(body=sent.body(), content_type="application/json")


async def asked_turn(services: Services, request: web.Request, limit: int) -> turns.TurnShown:
    return await turns.show_turn(
        services,
        request.match_info["session"],
        int(request.match_info["turn"]),
        round=number(request, "round", 0),
        query=request.query.get("q", ""),
        offset=number(request, "offset", 0),
        limit=limit,
    )


class Api:
    def __init__(self, services: Services, gate: Gate, catalogue: Catalogue) -> None:
        self._services = services
        self._store = services.store
        self._gate = gate
        self._catalogue = catalogue

    def routes(self) -> list[web.RouteDef]:
        guard = self._gate.guard
        return [
            web.get("/healthz", guard(self._healthz, "anyone")),
            web.get("/metrics", guard(self._metrics, "local")),
            web.get("/status", guard(self._status, "local")),
            web.get("/status/{session}", guard(self._session, "local")),
            web.get("/admin/sessions", guard(self._status, "admin")),
            web.get("/admin/totals", guard(self._totals, "admin")),
            web.get("/admin/search", guard(self._search, "admin")),
            web.get(SESSION, guard(self._session, "admin")),
            web.get(f"{SESSION}/view", guard(self._view, "admin")),
            web.get(f"{SESSION}/turns", guard(self._turns, "admin")),
            web.get(TURN, guard(self._turn, "admin")),
            web.get(f"{TURN}/request", guard(partial(request_body, self._services), "admin")),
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
        try:
            stored = await self._overview(request) | {"store": "up"}
        except StoreError as error:
            health.fault("store", str(error))
            stored = {"sessions": [], "store": "down"}
        process = {
            "faults": [fault._asdict() for fault in health.faults],
            "fault_counts": health.fault_counts,
            "bypasses": health.bypasses,
            "learned": self._services.lessons.in_force(),
        }
        return json_response(stored | process)

    async def _overview(self, request: web.Request) -> dict[str, object]:
        limit = number(request, "limit", figures.PAGE, MOST)
        offset = number(request, "offset", 0)
        words = request.query.get("filter", "")
        is_admin = self._gate.is_admin(request)
        if words and not is_admin:  # or it would tell what the prompts hold
            raise ProxyError(401, "no_token", "The filter needs the admin token.")
        if words:
            return asdict(await filtered(self._store, self._catalogue, words, limit, offset))
        page = await overview(self._store, limit, offset)
        if is_admin:
            return asdict(page)
        return asdict(page) | {"sessions": [row.public() for row in page.sessions]}

    async def _totals(self, request: web.Request) -> web.Response:
        await self._catalogue.refresh()
        return json_response(self._catalogue.totals(request.query.get("by", "day")))

    async def _session(self, request: web.Request) -> web.Response:
        is_admin = self._gate.is_admin(request)
        described = await describe(
            self._services,
            request.match_info["session"],
            request.query.get("branch", ""),
            number(request, "events", figures.EVENTS, MOST),
            number(request, "offset", 0),
            with_text=is_admin,
        )
        return json_response(described.flat(with_text=is_admin))

    async def _view(self, request: web.Request) -> web.Response:
        branch = request.query.get("branch", "")
        id, view = await turns.current_view(self._services, request.match_info["session"], branch)
        return json_response({"session": id, "view": view})

    async def _turns(self, request: web.Request) -> web.Response:
        listing = await find_session(self._store, request.match_info["session"])
        timeline = await timeline_of(self._store, listing.identity)
        offset = number(request, "offset", 0)
        reports = timeline.turns[offset : offset + number(request, "limit", figures.PAGE, MOST)]
        page = [figures.turn_figures(*pair) for pair in enumerate(reports, offset + 1)]
        count = len(timeline.turns)
        return json_response({"session": listing.identity.id, "turn_count": count, "turns": page})

    async def _turn(self, request: web.Request) -> web.Response:
        limit = number(request, "limit", figures.PAGE, MOST)
        return json_response(await asked_turn(self._services, request, limit))

    async def _show(self, request: web.Request) -> web.Response:
        offset = number(request, "offset", 0)
        limit = number(request, "limit", figures.PAGE, MOST)
        session = request.match_info["session"]
        ref = request.match_info["ref"]
        return json_response(await originals.show(self._services, session, ref, offset, limit))

    async def _search(self, request: web.Request) -> web.Response:
        hits = await searching.search(
            self._services,
            request.query.get("q", ""),
            request.query.get("session", ""),
            number(request, "limit", searching.HITS, searching.MOST_HITS),
            number(request, "offset", 0, searching.MOST_SKIPPED),
        )
        return json_response(hits)

    async def _compress(self, request: web.Request) -> web.Response:
        try:
            asked = msgspec.json.decode(await request.read(), type=Compression)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            message = f'Send JSON with "from", "to" and "summary". {error}.'
            raise ProxyError(400, "bad_body", message) from None
        session = request.match_info["session"]
        branch = request.query.get("branch", "")
        return json_response(
            await changes.compress(self._services, session, branch=branch, **asdict(asked))
        )

    async def _fold(self, request: web.Request) -> web.Response:
        session = request.match_info["session"]
        branch = request.query.get("branch", "")
        return json_response(await changes.fold(self._services, session, branch))

    async def _delete(self, request: web.Request) -> web.Response:
        return json_response(await changes.delete(self._services, request.match_info["session"]))
