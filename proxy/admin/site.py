"""The paths that the proxy answers itself."""

from aiohttp import web

from foldline.proxy.admin.api import Api
from foldline.proxy.admin.dashboard.pages import Pages
from foldline.proxy.admin.gate import Gate
from foldline.proxy.errors import ProxyError
from foldline.proxy.services import Services

OWN_PATHS = ("/ui", "/admin", "/status", "/metrics", "/healthz", "/favicon.ico")


def mount(app: web.Application, services: Services) -> None:
    gate = Gate(services)
    app.add_routes(Api(services, gate).routes())
    app.add_routes(Pages(services, gate).routes())
    # A mistyped path or method would otherwise take the admin token to an upstream.
    for path in OWN_PATHS:
        for pattern in (path, path + r"/{rest:[\s\S]*}"):
            app.router.add_route("*", pattern, gate.guard(_unknown, "anyone"))


async def _unknown(request: web.Request) -> web.Response:
    message = f"foldline has no {request.method} {request.path}. Try GET /status, or /ui."
    raise ProxyError(404, "no_such_path", message)
