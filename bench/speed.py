"""Delay through foldline, as a ratio to a plain relay in the same run.

python -m bench.speed [--only NAME ...] [--postgres]
"""

import argparse
import asyncio
import contextlib
import gc
import tempfile
import warnings
from itertools import pairwise
from statistics import median

import aiohttp
import uvloop

from bench.processes import foldline, relay
from bench.timed import TimedAgent, TimedUpstream
from tests.support.postgres import running_postgres
from tests.support.script import PROTOCOLS, Answer, Call

SIZES = {"2 KB": 2000, "300 KB": 300_000, "3 MB": 3_000_000, "30 MB": 30_000_000}
PAUSE_SECONDS = 0.02  # the agent runs its tool


class Bench:
    def __init__(self, upstream, client, floor, proxy):
        self.upstream, self.client, self.floor, self.proxy = upstream, client, floor, proxy
        self.seeds = iter(range(10**6))

    def agent(self, size, protocol="chat", stream=True):
        agent = TimedAgent(self.upstream, protocol, stream, next(self.seeds))
        agent.grow(size)
        return agent

    async def turn(self, agent, words=20, characters=5000, hidden=()):
        """The same request through the relay and through foldline."""
        answer, timings = agent.answer(words), []
        for process, rounds in ((self.floor, ()), (self.proxy, hidden)):
            await asyncio.sleep(PAUSE_SECONDS)
            timings.append(await agent.ask(self.client, process.url, *rounds, answer))
        agent.advance(answer, characters)
        return timings

    async def turns(self, agent, count, **options):
        return [await self.turn(agent, **options) for _ in range(count)]

    async def settle(self):
        """Wait until foldline has stored and indexed what it was sent."""
        before = -1
        for _ in range(600):
            if self.proxy.cpu_seconds - before < 0.02:
                return
            before = self.proxy.cpu_seconds
            await asyncio.sleep(0.7)


def row(name, floor, proxy, unit="ms"):
    print(
        f"| {name} | {floor:,.2f} {unit} | {proxy:,.2f} {unit} | {proxy / floor:.2f}× |", flush=True
    )


def rows(name, pairs, figure="whole"):
    row(name, *(median(getattr(pair[side], figure) for pair in pairs) for side in (0, 1)))


async def warm(bench):
    for protocol in PROTOCOLS:
        for name, size in SIZES.items():
            agent = bench.agent(size, protocol)
            await bench.turn(agent, characters=50)
            await bench.settle()
            pairs = await bench.turns(agent, 21, characters=min(size // 40, 5000))
            rows(f"Warm turn, {protocol}, {name}", pairs)
        for name in ("2 KB", "300 KB"):
            agent = bench.agent(SIZES[name], protocol, stream=False)
            pairs = await bench.turns(agent, 22, characters=min(SIZES[name] // 40, 5000))
            rows(f"Warm turn, {protocol}, not streamed, {name}", pairs[1:])


async def first(bench):
    for name, size in SIZES.items():
        pairs = []
        for _ in range(9 if size < 1e7 else 3):
            pairs.append(await bench.turn(bench.agent(size)))
            await bench.settle()
        rows(f"First request, {name}", pairs)


async def restart(bench):
    agents = {name: bench.agent(SIZES[name]) for name in ("300 KB", "3 MB")}
    for agent in agents.values():
        await bench.turn(agent)
    await bench.proxy.stop()
    await bench.proxy.start()
    row("Start-up", bench.floor.start_seconds, bench.proxy.start_seconds, "s")
    await bench.turn(bench.agent(2000))
    for name, agent in agents.items():
        rows(f"After a restart, {name}", [await bench.turn(agent)])
        await bench.settle()


async def rewrite(bench):
    pairs = await bench.turns(bench.agent(2000), 250)
    steps = pairwise(pairs)
    rows("Rewrite turn", [now for then, now in steps if now[1].sent < then[1].sent])


async def hidden(bench):
    agent = bench.agent(SIZES["300 KB"])
    await bench.turn(agent)
    tools = {"search_context": {"query": "raise ValueError"}, "decompress": {"blockId": "m00003"}}
    for name, arguments in tools.items():
        rounds = [Answer(calls=[Call(name, arguments, "call_0")])]
        rows(f"Turn with a hidden `{name}`", await bench.turns(agent, 11, hidden=rounds))


async def events(bench):
    for protocol in PROTOCOLS:
        agent = bench.agent(SIZES["300 KB"], protocol)
        await bench.turn(agent)
        short = await bench.turns(agent, 21)
        long = await bench.turns(agent, 7, words=8000)  # 2,000 events
        rows(f"First token, {protocol}", short, "first")
        added = (
            median(pair[side].whole for pair in long) - median(pair[side].whole for pair in short)
            for side in (0, 1)
        )
        row(f"Per event in a burst, {protocol}", *(ms / 2 for ms in added), "µs")


async def length(bench):
    """Short messages, so that the number of turns grows far more than the body."""
    for count in (100, 1000, 10_000):
        agent = bench.agent(0)
        for _ in range(count):
            agent.advance(agent.answer(), 300)
        await bench.turn(agent)
        await bench.settle()
        rows(f"Warm turn after {count:,} turns", await bench.turns(agent, 41, characters=300))


CASES = {case.__name__: case for case in (warm, first, restart, rewrite, hidden, events, length)}


async def main(names, db):
    async with (
        TimedUpstream() as upstream,
        aiohttp.ClientSession() as client,
        relay(upstream.url) as floor,
        foldline(upstream.url, db) as proxy,
    ):
        bench = Bench(upstream, client, floor, proxy)
        await bench.turns(bench.agent(2000), 40)
        print("| Case | Relay | foldline | Ratio |\n|---|---:|---:|---:|")
        for name in names:
            await CASES[name](bench)
            gc.collect()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--postgres", action="store_true", help="on a throw-away server")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ResourceWarning)
    gc.disable()  # a collection here would be charged to whichever proxy was being timed
    with contextlib.ExitStack() as stack:
        if arguments.postgres:
            db = stack.enter_context(running_postgres()).fresh_database()
        else:
            db = stack.enter_context(tempfile.TemporaryDirectory()) + "/log.db"
        uvloop.run(main(arguments.only, db))
