"""A proxy running in the test's own process, in front of the mock upstream.

    proxy = await start_proxy(window=20_000, engines=["digest"])    # any `Settings` field
    agent = proxy.agent(protocol, stream=False)                     # any `Agent` field
    await agent.work(20)
    patient = proxy.agent(pause=proxy.settled)                      # it never outruns a fold
    await proxy.restart()       # the same database; takes setting changes; its agents follow it
    status = await proxy.get("/status")                             # with the admin token

`proxy.server` is what `serving` gave, and `proxy.settings` what it was started with.
"""

import asyncio
import time
from contextlib import AsyncExitStack

import aiohttp

from tests.support.agent import Agent


async def settled(server, lasting):
    """Wait for all background work but the `lasting` tasks, which a server starts with."""
    while running := server.tasks - lasting:
        await asyncio.wait(running)


class RunningProxy:
    def __init__(self, clients, clock=time.time, **settings):
        self._clock = clock
        self.settings, self._clients = settings, clients
        self._stack, self._agents = AsyncExitStack(), []

    async def start(self):
        # Imported here, so that tests of the pure parts do not depend on the server.
        from foldline.proxy.config import Settings
        from foldline.proxy.http.server import serving

        server = serving(Settings(**self.settings), self._clock)
        self.server = await self._stack.enter_async_context(server)
        self.url, self._lasting = self.server.url, set(self.server.tasks)
        for agent in self._agents:
            agent.url = self.url
        return self

    async def stop(self):
        await self._stack.aclose()

    async def restart(self, **changes):
        await self.stop()
        self.settings |= changes
        await self.start()

    async def flush(self):
        await self.server.sessions.flush()

    async def settled(self):
        await settled(self.server, self._lasting)

    def agent(self, protocol="chat", **options):
        self._agents.append(Agent(self._clients, self.url, protocol, **options))
        return self._agents[-1]

    async def get(self, path):
        """The JSON, or else the text, of a successful admin request."""
        headers = {"Authorization": f"Bearer {self.server.token}"}
        async with aiohttp.request("GET", self.url + path, headers=headers) as response:
            assert response.status == 200, await response.text()
            is_json = response.content_type == "application/json"
            return await (response.json() if is_json else response.text())
