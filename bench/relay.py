"""The floor for every speed figure: a proxy that only copies bytes. Usage: relay.py PORT URL"""

import asyncio
import sys
import warnings

import aiohttp
import uvloop
from aiohttp import web


async def main(port, origin):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:

        async def copy(request):
            headers = {name: value for name, value in request.headers.items() if name != "Host"}
            body = await request.content.read()
            async with client.post(origin + request.path, data=body, headers=headers) as source:
                sink = web.StreamResponse(status=source.status)
                sink.content_type = source.content_type
                await sink.prepare(request)
                while data := await source.content.readany():
                    await sink.write(data)
            return sink

        loop = asyncio.get_running_loop()
        server = await loop.create_server(
            web.Server(copy, access_log=None), "127.0.0.1", port, backlog=1024
        )
        await server.serve_forever()


if __name__ == "__main__":
    warnings.simplefilter("ignore", ResourceWarning)
    uvloop.run(main(int(sys.argv[1]), sys.argv[2]))
