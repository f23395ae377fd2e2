"""The dashboard's pages."""

from functools import partial
from importlib.resources import files
from typing import Any

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined

from foldline.engines.core.log import Log
from foldline.engines.fold.state import fold_status
from foldline.proxy.admin import figures, wording
from foldline.proxy.admin.api import download
from foldline.proxy.admin.dashboard import chart
from foldline.proxy.admin.gate import Gate, number
from foldline.proxy.admin.log import inspection, originals
from foldline.proxy.admin.log.stored import opened
from foldline.proxy.admin.lookup import find_session
from foldline.proxy.errors import ProxyError
from foldline.proxy.services import Services

SESSION = "/ui/sessions/{session}"
TABS = {
    "view": "What the model sees",
    "blocks": "Blocks",
    "carriers": "Carriers",
    "branches": "Branches",
    "events": "Rewrites and misses",
}
ASSETS = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}


class Pages:
    def __init__(self, services: Services, gate: Gate) -> None:
        self._services, self._gate, self._store = services, gate, services.store
        self._templates = Environment(
            loader=PackageLoader("foldline.proxy.admin"),
            autoescape=True,
            auto_reload=False,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            finalize=lambda value: wording.visible(value) if type(value) is str else value,
        )
        spelled = ("money", "short", "size", "when", "happenings", "claim_marks", "origin")
        self._templates.filters |= {name: getattr(wording, name) for name in spelled}
        self._templates.filters |= {"commas": "{:,}".format, "percent": "{:.0%}".format}
        self._templates.globals |= {"BASELINE": figures.BASELINE, "PAGE": figures.PAGE}

    def routes(self) -> list[web.RouteDef]:
        private = partial(self._gate.guard, audience="admin", explain=self._explain)
        assets = {f"/ui/static/{name}": name for name in ASSETS} | {"/favicon.ico": "icon.svg"}
        return [
            web.get("/ui", private(self._sessions)),
            web.get("/ui/", private(self._sessions)),
            web.get("/ui/search", private(self._search)),
            web.get(SESSION, private(self._session)),
            web.get(f"{SESSION}/export", private(partial(download, self._services))),
            web.get(f"{SESSION}/refs/{{ref}}", private(self._ref)),
            *(
                web.get(path, self._gate.guard(partial(_asset, name), "anyone"))
                for path, name in assets.items()
            ),
        ]

    async def _sessions(self, request: web.Request) -> web.Response:
        overview = await figures.overview(self._store, offset=number(request, "offset", 0))
        faults = list(self._services.health.faults)[-3:]
        return self._page("sessions", overview=overview, faults=faults)

    async def _session(self, request: web.Request) -> web.Response:
        listing = await find_session(self._store, request.match_info["session"])
        id, tab = listing.identity.id, request.query.get("tab", "view")
        if not listing.tip:  # only side requests so far, and they leave no messages
            tab = "events"
        if tab not in TABS:
            raise ProxyError(404, "no_tab", f"The tabs are: {', '.join(TABS)}.")
        version = (
            f'"{listing.updated}-{listing.totals.turns}-{(await self._store.stamp(id)).length}"'
        )
        if request.headers.get("If-None-Match") == version:
            return web.Response(status=304)
        spread = await self._store.reports(id, chart.POINTS, spread=True)
        notable = await self._store.reports(id, chart.MARKS, notable=True)
        shown = {"events": notable} if tab == "events" else await self._tab(request, id, tab)
        response = self._page(
            f"tab_{tab}",
            session=figures.session_figures(listing),
            latest=spread[-1] if spread else None,
            chart=chart.chart(spread, notable, listing.totals.turns),
            tabs=TABS,
            tab=tab,
            branch=request.query.get("branch", ""),
            **shown,
        )
        response.headers["ETag"] = version
        return response

    async def _tab(self, request: web.Request, id: str, tab: str) -> dict[str, Any]:
        offset, branch = number(request, "offset", 0), request.query.get("branch", "")

        def needs_whole(log: Log) -> bool:
            return tab == "branches" and inspection.has_checkpoints(log)

        async with opened(self._services, id, branch, needs_whole) as stored:
            turn = await stored.current(branch)
            if tab == "view":
                system = [inspection.item("", message) for message in await stored.system()]
                items = [*system, *inspection.view_items(turn)]
                return {"items": items, "whole": "whole" in request.query}
            if tab == "carriers":
                return {"fold": fold_status(turn)}
            if tab == "blocks":
                count, blocks = inspection.blocks(turn, offset)
                return {"count": count, "offset": offset, "blocks": blocks}
            count, branches = inspection.branches(turn, offset)
            lineage = await inspection.continuity(stored, turn)
            return {"count": count, "offset": offset, "branches": branches, "lineage": lineage}

    async def _ref(self, request: web.Request) -> web.Response:
        session, ref = request.match_info["session"], request.match_info["ref"]
        offset = number(request, "offset", 0)
        shown = await originals.show(self._services, session, ref, offset)
        return self._page("ref", shown=shown, offset=offset)

    async def _search(self, request: web.Request) -> web.Response:
        query, within = request.query.get("q", "").strip(), request.query.get("session", "")
        hits = (await originals.search(self._services, query, within)).hits if query else []
        return self._page("search", query=query, within=within, hits=hits)

    def _explain(self, refused: ProxyError) -> web.Response:
        response = self._page("error", refused=refused)
        response.set_status(refused.status)
        return response

    def _page(self, name: str, **values: object) -> web.Response:
        text = self._templates.get_template(f"{name}.html").render(values)
        return web.Response(body=text.encode(errors="replace"), content_type="text/html")


async def _asset(name: str, request: web.Request) -> web.Response:
    text = files("foldline.proxy.admin").joinpath("static", name).read_text("utf-8")
    return web.Response(text=text, content_type=ASSETS[name])
