"""Many sessions at once on one core, against the plain relay; and memory over many turns.

    python -m bench.load [--sessions 200] [--turns 25] [--pace 5]
    python -m bench.load --soak 50000

On a busy machine trust CPU per turn, not turns per second.
"""

import argparse
import asyncio
import itertools
import os
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil
import uvloop

from bench.processes import foldline, relay
from bench.timed import RESULT_CHARACTERS, TimedAgent, TimedUpstream
from tests.support.script import PROTOCOLS

HISTORY_BYTES = 400_000
MOST_MB, LEAST_SHARE, MOST_GROWTH = 600, 0.5, 1.1
SOAK_SESSIONS, SOAK_SAMPLES = 20, 10
MOST_SECONDS = 1800


@dataclass
class Phase:
    turns: int
    seconds: float
    cpu_seconds: float  # with the writing and indexing that trail

    def __str__(self):
        rate, cpu = self.turns / self.seconds, self.cpu_seconds / self.turns * 1e3
        return f"{rate:7.1f} turns/s, {cpu:6.2f} ms of CPU a turn"


@dataclass
class Load:
    first: Phase  # each session's whole history is new
    later: Phase
    peak_mb: float
    faults: dict


@asynccontextmanager
async def _on_one_core(server):
    """Gives a client. An error in any request ends the run."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})  # the server inherits it
    try:
        async with server, asyncio.timeout(MOST_SECONDS):
            os.sched_setaffinity(0, cores - {max(cores)} or cores)
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
                yield client
    finally:
        os.sched_setaffinity(0, cores)


async def _turn(agent, client, server):
    answer = agent.answer(words=100)
    await agent.ask(client, server.url, answer)
    agent.advance(answer)


async def _phase(agents, turns, client, server):
    async def work(agent):
        for _ in range(turns):
            await _turn(agent, client, server)

    began, idle = time.perf_counter(), server.cpu_seconds
    await asyncio.gather(*map(work, agents))
    seconds, used = time.perf_counter() - began, 0
    while server.cpu_seconds - used > 0.05:
        used = server.cpu_seconds
        await asyncio.sleep(1.5)
    return Phase(len(agents) * turns, seconds, server.cpu_seconds - idle)


def _peak_mb(server):
    status = Path(f"/proc/{server.child.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


async def _faults(client, server):
    async with client.get(f"{server.url}/status?limit=1") as response:
        return (await response.json())["fault_counts"]


async def load(sessions, turns, db=None, event_seconds=0.0):
    """Through foldline on this database, or else through the plain relay."""
    async with TimedUpstream(event_seconds) as upstream:
        agents = [TimedAgent(upstream, PROTOCOLS[n % 3], seed=n) for n in range(sessions)]
        for agent in agents:
            agent.grow(HISTORY_BYTES - turns * RESULT_CHARACTERS // 2)  # its mean over the run
        server = foldline(upstream.url, db) if db else relay(upstream.url)
        async with _on_one_core(server) as client:
            first = await _phase(agents, 1, client, server)
            later = await _phase(agents, turns, client, server)
            return Load(first, later, _peak_mb(server), await _faults(client, server) if db else {})


async def soak(turns, db, *flags):
    """Sessions come, grow to the usual size and go. Gives the memory at even steps, and faults."""
    numbers, seeds, samples = iter(range(1, turns + 1)), itertools.count(), []
    async with TimedUpstream() as upstream:
        server = foldline(upstream.url, db, *flags)

        async def work(client):
            agent = None
            for number in numbers:
                if agent is None or agent.size > HISTORY_BYTES:
                    agent = TimedAgent(
                        upstream, PROTOCOLS[number % len(PROTOCOLS)], seed=next(seeds)
                    )
                await _turn(agent, client, server)
                if number % (turns // SOAK_SAMPLES) == 0:
                    samples.append(server.rss_mb)

        async with _on_one_core(server) as client:
            await asyncio.gather(*(work(client) for _ in range(SOAK_SESSIONS)))
            return samples, await _faults(client, server)


def growth(samples):
    """Over the second half of a soak, by when the sessions in memory have reached their limit."""
    return max(samples[len(samples) // 2 :]) / samples[len(samples) // 2]


async def main(asked, db):
    print(f"Load on the machine at the start: {psutil.getloadavg()[0]:.1f}")
    if asked.soak:
        samples, faults = await soak(asked.soak, db)
        print("MB at each tenth:", *(f"{sample:.0f}" for sample in samples))
        print(f"Growth over the second half: {growth(samples):.2f}×. Faults: {faults}")
        print(f"Store: {db.stat().st_size / asked.soak / 1e3:.1f} KB a turn")
        return bool(faults) or growth(samples) > MOST_GROWTH
    plain, ours = [
        await load(asked.sessions, asked.turns, store, asked.pace / 1e3) for store in (None, db)
    ]
    for name, result in (("relay", plain), ("foldline", ours)):
        print(f"{name:9} first turns: {result.first}\n{'':9} later turns: {result.later}")
        print(f"{'':9} peak {result.peak_mb:.0f} MB, faults {result.faults}")
    share = plain.later.seconds / ours.later.seconds
    steady = plain.later.seconds / max(ours.later.seconds, ours.later.cpu_seconds)
    by_cpu = plain.later.cpu_seconds / ours.later.cpu_seconds
    print(f"Later turns: {share:.2f}× the relay's throughput; {steady:.2f}× with all that trails;")
    print(f"{by_cpu:.2f}× by CPU alone.")
    return bool(ours.faults) or ours.peak_mb > MOST_MB or steady < LEAST_SHARE


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--turns", type=int, default=25)
    parser.add_argument("--pace", type=float, default=5, metavar="MS", help="between events")
    parser.add_argument("--soak", type=int, metavar="TURNS")
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(uvloop.run(main(parser.parse_args(), Path(folder) / "log.db")))
