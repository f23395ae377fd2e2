"""HTTP to the upstreams. Nothing of one caller's request is kept for another's."""

import asyncio
import ipaddress
import ssl
import urllib.request
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

from foldline.proxy.config import Limits
from foldline.proxy.errors import ProxyError
from foldline.proxy.wire.protocol import Reply, Unreadable
from foldline.proxy.wire.sse import EventTooLarge
from foldline.proxy.wire.values import loads

Headers = CIMultiDict[str]

HOP_BY_HOP = (
    "connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    "transfer-encoding upgrade host expect"
)
# Bodies are decoded on the way in, so the headers that describe their bytes no longer hold.
OF_THE_BYTES = "content-length content-encoding accept-encoding content-md5 content-digest"
DROPPED = frozenset(f"{HOP_BY_HOP} {OF_THE_BYTES}".split())
CONNECT_SECONDS = 30
LINGER_SECONDS = 0.25
CATALOGUE_SECONDS = 3
STALE_CONNECTIONS = 2
HUNG_UP = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError)

# aiohttp warns of any body over 1 MB, as agents' bodies routinely are.
warnings.filterwarnings("ignore", "Sending a large body directly", ResourceWarning)

_reused = ContextVar("reused", default=False)  # whether this task's connection had served before


def end_to_end(headers: Mapping[str, str]) -> Headers:
    dropped = DROPPED
    if (named := headers.get("Connection", "").lower()) not in ("", "keep-alive"):
        dropped = dropped.union(name.strip() for name in named.split(","))
    return CIMultiDict(
        [
            (name, value)
            for name, value in headers.items()
            if (lower := name.lower()) not in dropped and not lower.startswith("x-foldline-")
        ]
    )


@lru_cache(maxsize=256)
def is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return "." not in host or host.endswith((".local", ".internal"))


class _Pool(aiohttp.TCPConnector):
    def __init__(self) -> None:
        super().__init__(limit=0, ssl=ssl.create_default_context())
        self._used: WeakSet[object] = WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        _reused.set(False)
        connection = await super().connect(*arguments, **options)
        _reused.set(connection.protocol in self._used)
        self._used.add(connection.protocol)
        return connection


class Upstream:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._proxies: dict[tuple[str, str], str | None] = {}
        self._client = aiohttp.ClientSession(
            connector=_Pool(),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
            timeout=aiohttp.ClientTimeout(
                sock_connect=CONNECT_SECONDS, sock_read=limits.idle_seconds
            ),
        )

    async def close(self) -> None:
        await self._client.close()

    @asynccontextmanager
    async def request(
        self, method: str, url: URL, headers: Headers, body: bytes
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Leaving early closes the connection, so that the upstream stops generating."""
        try:
            response = await self._send(method, url, headers, body)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self.broken(url, error) from None
        try:
            yield response
        finally:
            response.release()

    async def _send(
        self, method: str, url: URL, headers: Headers, body: bytes, spare: int = STALE_CONNECTIONS
    ) -> aiohttp.ClientResponse:
        try:
            return await self._client.request(
                method,
                url,
                headers=headers,
                data=body or None,
                allow_redirects=False,
                proxy=self._proxy(url),
            )
        except HUNG_UP:
            # Servers close idle connections without warning; llama.cpp does after every stream.
            if not (spare and _reused.get()):
                raise
        return await self._send(method, url, headers, body, spare - 1)

    def broken(self, url: URL, error: Exception) -> ProxyError:
        if isinstance(error, aiohttp.SocketTimeoutError):
            message = f"{url.origin()} sent nothing for {self._limits.idle_seconds:g} seconds."
            return ProxyError(504, "upstream_timeout", message)
        # A response error's text has the whole URL, whose query may hold a key.
        cause = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
        cause = type(error).__name__ if "://" in cause or not cause else cause
        return ProxyError(502, "upstream_unreachable", f"No answer from {url.origin()}: {cause}")

    async def read(self, response: aiohttp.ClientResponse) -> bytes:
        chunks = []
        room = self._limits.body_mb * 1e6
        try:
            while chunk := await response.content.readany():
                chunks.append(chunk)
                room -= len(chunk)
                if room < 0:
                    message = f"The reply of {response.url.origin()} is over limits.body_mb."
                    raise ProxyError(502, "reply_too_large", message)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self.broken(response.url, error) from None
        return b"".join(chunks)

    async def stream(
        self,
        response: aiohttp.ClientResponse,
        reply: Reply,
        send: Callable[[bytes], Awaitable[None]],
    ) -> bytes:
        """Feed a round to `reply`. Output is sent as it comes, but the last of it is returned."""
        framer = reply.framer(int(self._limits.event_mb * 1e6))
        content = response.content
        while True:
            try:
                chunk = await content.readany()
                events = framer.feed(chunk)
            except EventTooLarge as error:
                raise ProxyError(502, "event_too_large", f"{error}; see limits.event_mb.") from None
            except (aiohttp.ClientError, TimeoutError) as error:
                raise self.broken(response.url, error) from None
            if over := content.at_eof():
                events += framer.close()
            output = b"".join([reply.feed(event) for event in events])
            if reply.ended and not over:
                # Only a stream read to its end leaves a connection that can be used again.
                with suppress(aiohttp.ClientError, TimeoutError):
                    async with asyncio.timeout(LINGER_SECONDS):
                        await content.readany()
            if over or reply.ended:
                return output
            await send(output)

    async def look(self, url: str, headers: Headers) -> object:
        """JSON from a GET; None if there is none to be had."""
        with suppress(ProxyError, Unreadable, TimeoutError):
            async with (
                asyncio.timeout(CATALOGUE_SECONDS),
                self.request("GET", URL(url, encoded=True), headers, b"") as response,
            ):
                return loads(await self.read(response)) if response.status == 200 else None
        return None

    def _proxy(self, url: URL) -> str | None:
        # aiohttp's own `trust_env` would also read ~/.netrc, on a thread, for every request.
        key = (url.scheme, url.host_port_subcomponent or "")
        if key not in self._proxies:
            proxies = urllib.request.getproxies()
            proxy = proxies.get(url.scheme) or proxies.get("all")
            if proxy and "://" not in proxy:
                proxy = f"http://{proxy}"
            self._proxies[key] = None if urllib.request.proxy_bypass(key[1]) else proxy
        chosen = self._proxies[key]
        if chosen and not chosen.startswith(("http://", "https://")):
            scheme = chosen.partition("://")[0]
            message = (
                f"foldline cannot use the {scheme}:// proxy that its environment names. "
                f"Set {url.scheme.upper()}_PROXY to an HTTP proxy, or add {url.host} to NO_PROXY."
            )
            raise ProxyError(502, "unsupported_proxy", message)
        return chosen


def retry_after(headers: Mapping[str, str], now: float) -> float:
    """The seconds that a reply asks its caller to wait; 0 if it does not say."""
    value = headers.get("Retry-After", "")
    with suppress(ValueError):
        return max(0, float(value))  # in this order, "nan" gives 0
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(value).timestamp() - now
    return 0
