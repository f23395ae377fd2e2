"""The paths that the proxy answers itself."""

from aiohttp import web

from foldline.proxy.admin.api import Api
from foldline.proxy.admin.dashboard.pages import Pages
from foldline.proxy.admin.gate import Gate, json_error
from foldline.proxy.admin.listing.catalogue import Catalogue
from foldline.proxy.errors import ProxyError
from foldline.proxy.services import Services

OWN_PATHS = ("/ui", "/admin", "/status", "/metrics", "/healthz", "/favicon.ico")


def mount(app: web.Application, services: Services) -> None:
    gate = Gate(services)
    catalogue = Catalogue(services.store)
    pages = Pages(services, gate, catalogue)
    app.add_routes(Api(services, gate, catalogue).routes())
    app.add_routes(pages.routes())
    # A mistyped path or method would otherwise take the admin token to an upstream.
    for path in OWN_PATHS:
        handler = gate.guard(_unknown, "anyone", pages.explain if path == "/ui" else json_error)
        for pattern in (path, path + r"/{rest:[\s\S]*}"):
            app.router.add_route("*", pattern, handler)


async def _unknown(request: web.Request) -> web.Response:
    message = f"foldline has no {request.method} {request.path}. Try GET /status, or /ui."
    raise ProxyError(404, "no_such_path", message)
