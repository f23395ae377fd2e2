"""The upstreams of one run. Each gets a route on the private proxy when the agent names it."""

import asyncio
import json
import re
import secrets
import urllib.request
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http.client import HTTPException
from urllib.parse import urlsplit

from aiohttp import web

from foldline.proxy.http.access import is_loopback
from foldline.proxy.http.routes import Routes
from foldline.proxy.launch.files import Table, parse
from foldline.proxy.launch.invocation import LaunchError

# Tells a run inside this one what our URLs stand for, so that it does not depend on our proxy.
INHERITED = "FOLDLINE_RUN_ROUTES"
LOOK_SECONDS = 2


class Upstreams:
    def __init__(self, routes: Routes, url: str, env: Mapping[str, str]) -> None:
        self._routes = routes
        self._url = url
        self._outer: dict[str, str] = parse(env.get(INHERITED, ""), json.loads, INHERITED)
        self._prefixes: dict[str, str] = {}  # by the base that each route leads to
        self._origins: dict[str, str] = {}  # by prefix
        self.reused: dict[str, Table] = {}  # running foldlines, with their status when first seen

    @property
    def inherited(self) -> str:
        return json.dumps(self._outer | self._origins)

    def via(self, url: str) -> str:
        """Keeps the host's name and the path, by which agents recognise their provider."""
        url = url.strip()
        for prefix, origin in self._outer.items():
            if f"{url}/".startswith(f"{prefix}/"):
                url = origin + url.removeprefix(prefix)
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.port != 0 and not parts.username
        except ValueError:
            usable = False
        if not usable or not parts.hostname:
            raise LaunchError(
                "The agent's base URL must be http:// or https:// and a host, with no user or "
                f"password: {re.sub(r'//.*@', '//…@', url).partition('?')[0]!r} is not."
            )
        origin = f"{parts.scheme}://{parts.netloc}"
        # A route drops the /v1 that follows its name, so the base has to hold it.
        base = origin + ("/v1" if f"{parts.path}/".startswith("/v1/") else "")
        if base not in self._prefixes:
            if origin in self.reused or (is_loopback(parts.hostname) and self._reuse(origin)):
                return url
            name = f"{re.sub(r'[^a-z0-9.-]', '_', parts.hostname)}-{secrets.token_hex(4)}"
            self._routes.named[name] = base
            self._prefixes[base] = f"{self._url}/{name}"
            self._origins[self._prefixes[base]] = origin
        return self._prefixes[base] + url[len(origin) :]

    def _reuse(self, origin: str) -> bool:
        """A second foldline in front of the first would fold what is folded already."""
        if look(f"{origin}/healthz").get("service") == "foldline":
            self.reused[origin] = look(f"{origin}/status")
        return origin in self.reused

    @asynccontextmanager
    async def registrar(self) -> AsyncIterator[str]:
        """`via` at a secret URL, for code that runs inside the agent."""

        async def register(request: web.Request) -> web.Response:
            try:
                return web.Response(text=await asyncio.to_thread(self.via, await request.text()))
            except LaunchError as error:
                return web.Response(status=400, text=f"foldline: {error}")

        app = web.Application()
        path = f"/{secrets.token_urlsafe(24)}"
        app.router.add_post(path, register)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}{path}"
        finally:
            await runner.cleanup()


def look(url: str) -> Table:
    """A JSON object from a server on this machine; empty if it gives none."""
    # An opener with only these handlers follows no redirect and uses no HTTP proxy.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.UnknownHandler())
    try:
        with opener.open(url, timeout=LOOK_SECONDS) as reply:
            found = json.load(reply)
    except (OSError, ValueError, HTTPException):
        return {}
    return found if isinstance(found, dict) else {}
