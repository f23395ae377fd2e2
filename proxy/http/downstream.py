"""The response to the client. Its status stays open until there is something to send."""

import asyncio
import time
from contextlib import suppress

from aiohttp import web
from multidict import CIMultiDict

from foldline.proxy.upstream.client import Headers


class Downstream:
    def __init__(self, request: web.BaseRequest, session: str, keep_alive: float) -> None:
        self.headers: Headers = CIMultiDict()  # the upstream's, until they are sent
        self.response: web.StreamResponse | None = None
        self._request = request
        self._session = session
        self._interval = keep_alive
        self._filler = b""
        self._timer: asyncio.TimerHandle | None = None
        self._beat: asyncio.Task[None] | None = None
        self._sent_at = 0.0

    @property
    def started(self) -> bool:
        return self.response is not None

    def keep_alive(self, filler: bytes) -> None:
        """From now on, fill silences with bytes that the client ignores."""
        self._filler = filler
        if self._timer is None:
            self._sent_at = time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(self._interval, self._tick)

    async def write(self, data: bytes) -> None:
        """Waits while the client is slow, so that no buffer grows."""
        if data:
            self._sent_at = time.monotonic()
            await (self.response or await self._start()).write(data)

    async def end(self, data: bytes, status: int = 200) -> None:
        self.close()
        if self.response is None:
            self.headers["X-Foldline-Session"] = self._session
            self.response = web.Response(body=data, status=status, headers=self.headers)
            await self.response.prepare(self._request)
            data = b""
        await self.response.write_eof(data)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    async def _start(self) -> web.StreamResponse:
        self.headers["X-Foldline-Session"] = self._session
        self.headers.setdefault("Content-Type", "text/event-stream")
        self.response = web.StreamResponse(headers=self.headers)
        await self.response.prepare(self._request)
        return self.response

    def _tick(self) -> None:
        wait = self._sent_at + self._interval - time.monotonic()
        if wait <= 0.001:
            wait = self._interval
            if self._beat is None or self._beat.done():
                self._beat = asyncio.create_task(self._fill())
        self._timer = asyncio.get_running_loop().call_later(wait, self._tick)

    async def _fill(self) -> None:
        with suppress(ConnectionError, RuntimeError):  # the response has just ended
            await self.write(self._filler)
