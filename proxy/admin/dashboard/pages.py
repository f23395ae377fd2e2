"""The dashboard's routes, and the pages that are about more than one session."""

from functools import partial
from importlib.resources import files
from itertools import islice

from aiohttp import web

from foldline.proxy.admin.api import download, request_body
from foldline.proxy.admin.dashboard.markup import Templates
from foldline.proxy.admin.dashboard.session_pages import SessionPages
from foldline.proxy.admin.figures import PAGE
from foldline.proxy.admin.gate import DASHBOARD, Gate, base_urls, number
from foldline.proxy.admin.listing.catalogue import GROUPINGS, PATIENCE_SECONDS, Catalogue
from foldline.proxy.admin.listing.rows import overview_of
from foldline.proxy.admin.log import searching
from foldline.proxy.errors import ProxyError
from foldline.proxy.services import Services

SESSION = "/ui/sessions/{session}"
TURN = SESSION + "/turns/{turn:[0-9]{1,9}}"
IMAGE = "/images/{image:[1-9][0-9]{0,3}}"
SIGN_IN = "/ui/sign-in"
ASSETS = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
LATEST_FAULTS = 3


class Pages:
    def __init__(self, services: Services, gate: Gate, catalogue: Catalogue) -> None:
        self._services = services
        self._gate = gate
        self._catalogue = catalogue
        self._templates = Templates()

    def routes(self) -> list[web.RouteDef]:
        private = partial(self._gate.guard, audience="admin", explain=self.explain)
        public = partial(self._gate.guard, audience="anyone", explain=self.explain)
        one = SessionPages(self._services, self._catalogue, self._templates)
        assets = {f"/ui/static/{name}": name for name in ASSETS} | {"/favicon.ico": "icon.svg"}
        return [
            web.get("/ui", private(self._sessions)),
            web.get("/ui/", private(self._sessions)),
            web.get("/ui/totals", private(self._totals)),
            web.get("/ui/search", private(self._search)),
            web.post(SIGN_IN, public(self._sign_in)),
            web.post("/ui/sign-out", public(self._sign_out)),
            web.get(SESSION, private(one.session)),
            web.get(f"{SESSION}/export", private(partial(download, self._services))),
            web.get(f"{SESSION}/turns", private(one.go_to_turn)),
            web.get(TURN, private(one.turn)),
            web.get(f"{TURN}/request", private(partial(request_body, self._services))),
            web.get(TURN + "/messages/{message:[0-9]{1,9}}" + IMAGE, private(one.sent_image)),
            web.get(SESSION + "/refs/{ref}", private(one.ref)),
            web.get(SESSION + "/refs/{ref}" + IMAGE, private(one.original_image)),
            *(web.get(path, public(partial(_asset, name))) for path, name in assets.items()),
        ]

    def explain(self, request: web.Request, refused: ProxyError) -> web.Response:
        """The error page. When it asks for the token, it remembers which page was wanted."""
        wanted = str(request.rel_url.without_query_params("token"))
        if request.path == SIGN_IN:
            wanted = request.query.get("next", DASHBOARD)
        response = self._templates.page("error", refused=refused, wanted=wanted)
        response.set_status(refused.status)
        return response

    async def _sessions(self, request: web.Request) -> web.Response:
        offset = number(request, "offset", 0)
        words = request.query.get("filter", "").strip()
        await self._catalogue.refresh(PATIENCE_SECONDS)
        families = list(islice(self._catalogue.families(words), offset, offset + PAGE + 1))
        health = self._services.health
        return self._templates.page(
            "sessions",
            overview=await overview_of(self._services.store, [], 0, offset),
            stored=len(self._catalogue),
            families=families[:PAGE],
            more=len(families) > PAGE,
            words=words,
            unread=self._catalogue.unread,
            faults=list(health.faults)[-LATEST_FAULTS:],
            bypasses=health.bypasses,
            base_urls=base_urls(self._services),
        )

    async def _totals(self, request: web.Request) -> web.Response:
        await self._catalogue.refresh(PATIENCE_SECONDS)
        return self._templates.page(
            "totals",
            totals=self._catalogue.totals(request.query.get("by", "day")),
            groupings=GROUPINGS,
            unread=self._catalogue.unread,
        )

    async def _search(self, request: web.Request) -> web.Response:
        query = request.query.get("q", "").strip()
        within = request.query.get("session", "")
        offset = number(request, "offset", 0, searching.MOST_SKIPPED)
        found = None
        if query:
            found = await searching.search(self._services, query, within, offset=offset)
        return self._templates.page(
            "search", query=query, within=within, found=found, offset=offset
        )

    async def _sign_in(self, request: web.Request) -> web.Response:
        try:
            pasted = (await request.post()).get("token", "")
        except (ValueError, LookupError):
            pasted = ""
        return self._gate.sign_in(request, str(pasted), request.query.get("next", DASHBOARD))

    async def _sign_out(self, request: web.Request) -> web.Response:
        return self._gate.sign_out()


async def _asset(name: str, request: web.Request) -> web.Response:
    text = files("foldline.proxy.admin").joinpath("static", name).read_text("utf-8")
    return web.Response(text=text, content_type=ASSETS[name])
