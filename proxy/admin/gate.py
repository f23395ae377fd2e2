"""What every request to the proxy's own paths goes through: who may ask, and how errors look."""

import hmac
import re
from collections.abc import Awaitable, Callable
from typing import Literal
from urllib.parse import unquote

import msgspec
from aiohttp import web

from foldline.proxy.errors import ProxyError
from foldline.proxy.services import Services
from foldline.storage.store import StoreError

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
Audience = Literal["anyone", "local", "admin"]

DASHBOARD = "/ui"
DASHBOARD_PAGE = re.compile(r"/ui(?:[/?][!-~]*)?")
LINKED_TOKEN = re.compile(r"[?&]token=([^&#\s]+)")
SIGNED_IN_SECONDS = 90 * 86_400
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def json_response(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")


def json_error(request: web.Request, refused: ProxyError) -> web.Response:
    return json_response({"error": {"code": refused.code, "message": str(refused)}}, refused.status)


def number(request: web.Request, name: str, default: int, most: int = 10**9) -> int:
    text = request.query.get(name, str(default))
    if not (text.isascii() and text.isdigit() and len(text) < 12 and int(text) <= most):
        raise ProxyError(400, "bad_parameter", f"{name} needs a whole number from 0 to {most:,}.")
    return int(text)


class Gate:
    def __init__(self, services: Services) -> None:
        self._services = services
        # Browsers send a host's cookies to all of its ports. So the cookie is not the token: it
        # opens only the dashboard, which changes nothing, and each proxy has its own name for it.
        derived = hmac.digest(services.token.encode(), b"dashboard", "sha256").hex()
        self._cookie = f"foldline_{derived[:8]}"
        self._pass = derived[8:]

    def is_admin(self, request: web.Request) -> bool:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self._services.access.is_admin(token.strip()):
            return True
        presented = request.cookies.get(self._cookie, "").encode(errors="replace")
        return _on_dashboard(request) and hmac.compare_digest(presented, self._pass.encode())

    def guard(
        self,
        handler: Handler,
        audience: Audience,
        explain: Callable[[web.Request, ProxyError], web.Response] = json_error,
    ) -> Handler:
        async def guarded(request: web.Request) -> web.StreamResponse:
            try:
                response = await self._admit(request, handler, audience)
            except ProxyError as refused:
                response = explain(request, refused)
            except StoreError as error:
                self._services.health.fault("store", str(error))
                response = explain(request, ProxyError(503, "store_down", str(error)))
            if not response.prepared:
                response.headers.update(HEADERS)
                if response.status == 401:
                    response.headers["WWW-Authenticate"] = "Bearer"
            return response

        return guarded

    async def _admit(
        self, request: web.Request, handler: Handler, audience: Audience
    ) -> web.StreamResponse:
        access = self._services.access
        access.check_site(request)
        if "token" in request.query and _on_dashboard(request):
            target = request.rel_url.without_query_params("token")
            return self.sign_in(request, request.query["token"], str(target))
        is_open = audience == "anyone" or (audience == "local" and access.local)
        if not (is_open or self.is_admin(request)):
            message = (
                "This needs the admin token, which ends the link that `foldline serve` prints. "
                "Open that link, or send `Authorization: Bearer TOKEN`."
            )
            raise ProxyError(401, "no_token", message)
        if audience != "anyone":
            await self._services.sessions.flush()
        return await handler(request)

    def sign_in(self, request: web.Request, pasted: str, target: str) -> web.Response:
        """`pasted` is the token, or the whole link that holds it."""
        in_link = LINKED_TOKEN.search(pasted)
        tokens = [pasted.strip(), *([unquote(in_link[1])] if in_link else [])]
        if not any(map(self._services.access.is_admin, tokens)):
            message = "That is not the admin token. Open the link that `foldline serve` prints."
            raise ProxyError(401, "wrong_token", message)
        response = _redirect(target)
        response.set_cookie(
            self._cookie,
            self._pass,
            path=DASHBOARD,
            max_age=SIGNED_IN_SECONDS,
            httponly=True,
            samesite="Lax",
            secure=request.secure or request.headers.get("X-Forwarded-Proto") == "https",
        )
        return response

    def sign_out(self) -> web.Response:
        response = _redirect(DASHBOARD)
        response.del_cookie(self._cookie, path=DASHBOARD)
        return response


def _redirect(target: str) -> web.Response:
    """Only ever to one of the dashboard's own pages."""
    is_ours = DASHBOARD_PAGE.fullmatch(target)
    return web.Response(status=303, headers={"Location": target if is_ours else DASHBOARD})


def _on_dashboard(request: web.Request) -> bool:
    return f"{request.path}/".startswith(f"{DASHBOARD}/")


def dashboard_link(origin: str, services: Services) -> str:
    """For a terminal. A token that the operator chose is never printed: they know it already."""
    if services.settings.admin_token:
        return f"{origin}{DASHBOARD} (sign in with your admin_token)"
    return f"{origin}{DASHBOARD}?token={services.token}"


def base_urls(services: Services) -> dict[str, str]:
    """What an agent's base URL can be, each with the upstream that it leads to."""
    routes = services.routes
    targets = {"": routes.default} if routes.default else {}
    targets |= {f"/{name}": url for name, url in routes.named.items()}
    urls = {}
    for path, url in targets.items():
        # Anthropic's and Google's clients add the version themselves.
        adds_version = "anthropic" in url or url.endswith("generativelanguage.googleapis.com")
        urls[services.url + path + ("" if adds_version else "/v1")] = url.partition("?")[0]
    return urls
