"""What the corpus costs through two replicas that take alternate turns, against one process.

    python -m bench.replicas ../shared/corpus/*.json.gz [the yardstick's options]

Both run on PostgreSQL, behind the same front.
"""

import asyncio
import itertools
import json
import shlex
import signal
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
from aiohttp import web

from bench.processes import foldline
from tests.support.postgres import running_postgres

ROOT = Path(__file__).parents[1]
YARDSTICK = ROOT.parent / "shared/yardstick/replay.py"
TOLERANCE = 0.03
SHOWN = ("turns", "faults", "cost", "bill", "missed_turns", "extra_calls", "cache_hit")


async def front(port, upstream, window, db, replicas):
    """The yardstick's proxy: it starts the replicas, and gives each request to the next one."""
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with AsyncExitStack() as stack:
        servers = [
            await stack.enter_async_context(
                foldline(upstream.removesuffix("/v1"), db, "--window", window)
            )
            for _ in range(int(replicas))
        ]
        client = await stack.enter_async_context(aiohttp.ClientSession())
        turns = itertools.cycle(servers)

        async def copy(request):
            url, body = next(turns).url + request.path, await request.content.read()
            async with client.post(url, data=body, headers=request.headers) as reply:
                data = await reply.read()
                return web.Response(body=data, status=reply.status, content_type=reply.content_type)

        runner = web.ServerRunner(web.Server(copy, access_log=None))
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", int(port)).start()
        await stop.wait()


def measure(postgres, replicas, options):
    """The yardstick's figures for the proxy."""
    words = ["--front", "{port}", "{upstream}", "{window}", postgres.fresh_database(), replicas]
    proxy = shlex.join([sys.executable, "-m", "bench.replicas", *map(str, words)])
    roles = ROOT / "bench/roles.py"
    command = [sys.executable, YARDSTICK, *options, "--roles", roles, "--proxy", proxy, "--json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if not done.stdout:
        raise RuntimeError(f"The yardstick failed: {done.stderr[-2000:]}")
    return json.loads(done.stdout)["proxy"]


def main(options):
    with running_postgres() as postgres:
        one, two = (measure(postgres, replicas, options) for replicas in (1, 2))
    print(f"{'':14}{'one process':>18}{'two replicas':>18}")
    for name in SHOWN:
        print(f"{name:14}{one[name]:18,.3f}{two[name]:18,.3f}")
    ratio = two["cost"] / one["cost"]
    print(f"Two replicas cost {ratio:.3f}× as much as one process.")
    return bool(one["faults"] or two["faults"] or abs(ratio - 1) > TOLERANCE)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--front"]:
        asyncio.run(front(*sys.argv[2:]))
    else:
        sys.exit(main(sys.argv[1:]))
