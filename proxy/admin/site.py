"""The paths that the proxy answers itself."""

from aiohttp import web

from proxy.services import Services


def mount(app: web.Application, services: Services) -> None:
    async def healthz(request: web.Request) -> web.Response:
        return web.json_response({"ok": True})

    app.router.add_get("/healthz", healthz)
