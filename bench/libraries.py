# /// script
# requires-python = ">=3.11"
# dependencies = ["aiohttp", "aiosqlite", "httpx"]
# ///
"""The CPU time of the HTTP and SQLite libraries that foldline uses, and of their usual rivals.

uv run bench/libraries.py
"""

import asyncio
import multiprocessing
import socket
import sqlite3
import tempfile
import time

import aiohttp
import aiosqlite
import httpx
from aiohttp import web

TURNS = 300
BODY = b"x" * 100_000
EVENT = b'data: {"choices":[{"delta":{"content":"word "}}]}\n\n'
EVENTS = 40
SCHEMA = "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; CREATE TABLE t (value)"
INSERT = ("INSERT INTO t VALUES (?)", [b"x" * 500])
STATEMENTS = 8  # about what storing one turn takes


def serve(listener: socket.socket) -> None:
    async def stream(request: web.Request) -> web.StreamResponse:
        await request.read()
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(EVENTS):
            await response.write(EVENT)
        return response

    app = web.Application()
    app.router.add_post("/", stream)
    web.run_app(app, sock=listener, print=None)


async def cpu_ms(turn) -> float:
    await turn()
    start = time.process_time()
    for _ in range(TURNS):
        await turn()
    return (time.process_time() - start) / TURNS * 1000


async def time_clients(url: str) -> dict[str, float]:
    async with aiohttp.ClientSession() as first, httpx.AsyncClient(trust_env=False) as second:

        async def with_aiohttp() -> None:
            async with first.post(url, data=BODY) as response:
                async for _ in response.content.iter_any():
                    pass

        async def with_httpx() -> None:
            async with second.stream("POST", url, content=BODY) as response:
                async for _ in response.aiter_raw():
                    pass

        return {"aiohttp": await cpu_ms(with_aiohttp), "httpx": await cpu_ms(with_httpx)}


async def time_databases(folder: str) -> dict[str, float]:
    first = sqlite3.connect(f"{folder}/first.db", check_same_thread=False)
    first.executescript(SCHEMA)

    def transaction() -> None:
        with first:
            for _ in range(STATEMENTS):
                first.execute(*INSERT)

    async with aiosqlite.connect(f"{folder}/second.db") as second:
        await second.executescript(SCHEMA)

        async def with_aiosqlite() -> None:
            for _ in range(STATEMENTS):
                await second.execute(*INSERT)
            await second.commit()

        return {
            "sqlite3": await cpu_ms(lambda: asyncio.to_thread(transaction)),
            "aiosqlite": await cpu_ms(with_aiosqlite),
        }


def show(times: dict[str, float]) -> None:
    (ours, ours_ms), (rival, rival_ms) = times.items()
    print(f"{ours} {ours_ms:.2f} ms, {rival} {rival_ms:.2f} ms: {rival_ms / ours_ms:.1f}×")


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = multiprocessing.Process(target=serve, args=[listener], daemon=True)
        server.start()
        show(asyncio.run(time_clients(f"http://127.0.0.1:{listener.getsockname()[1]}/")))
        server.terminate()
    with tempfile.TemporaryDirectory() as folder:
        show(asyncio.run(time_databases(folder)))
