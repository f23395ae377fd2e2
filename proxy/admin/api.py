"""The JSON paths: health, status, metrics and the admin API."""

from aiohttp import web
from msgspec.structs import asdict
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from proxy.admin import figures
from proxy.admin.gate import Gate, json_response, number
from proxy.admin.lookup import find_session
from proxy.admin.metrics import exposition
from proxy.services import Services
from storage.store import StoreError

MOST = 10_000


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
        ]

    async def _healthz(self, request: web.Request) -> web.Response:
        return json_response({"ok": True})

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
        listing = await find_session(self._store, request.match_info["session"])
        events = number(request, "events", figures.EVENTS, MOST)
        activity = await figures.activity(self._store, listing.identity.id, events)
        return json_response(asdict(figures.session_figures(listing)) | asdict(activity))
