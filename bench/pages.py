"""Do pages and listings stay quick in a large store, and are `--help` and `replay` quick at all?

Run `python -m bench.pages ../shared`. It exits with 1 if a ratio misses its target. With
`--yardstick`, it also times the yardstick (some minutes) to compare `replay` with.
"""

import argparse
import asyncio
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import orjson

from bench import processes
from foldline.engines.core.matching import match
from foldline.engines.economics.report import Report
from foldline.proxy.config import Settings
from foldline.proxy.http.server import started
from foldline.proxy.replay.counting import Counter
from foldline.proxy.replay.player import StandIn
from foldline.proxy.replay.script import Cue
from foldline.proxy.request.agent_request import AgentRequest
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.sessions.session import Session
from foldline.proxy.wire.body import split
from foldline.proxy.wire.chat.wire import Chat
from foldline.proxy.wire.chunks import Chunks
from foldline.storage.opening import open_store
from foldline.storage.store import Identity

PROGRAM = Path(sys.executable).with_name("foldline")
SMALL, LARGE = (20, 50), (10_000, 5000)  # sessions, and the turns of the one that is opened
MOST_SLOWDOWN = 3.0
MOST_HELP = 20.0
MOST_LINE = 2.0
MOST_REPLAY = 0.1
TABS = ("view", "turns", "blocks", "carriers", "branches", "events")
PATHS = [
    "/ui",
    "/ui/totals",
    "/status",
    "/metrics",
    "/status/long",
    *(f"/ui/sessions/long?tab={tab}" for tab in TABS),
    "/ui/sessions/long/refs/b1",
    "/ui/search?q=module_7_1",
]
COMMANDS = ["status", "status long", "show long b1", "show long --turn 40", "search module_7_1"]
SAMPLED_TURNS = 25
SAMPLE_TRIES = 5


async def work(db, turns):
    """A session of this many turns, through the request path with a stand-in provider."""
    wire = Chat()
    tools = [{"type": "function", "function": {"name": "read", "parameters": {}}}]
    fields = orjson.dumps({"model": "claude-sonnet-4-5", "tools": tools})
    first = wire.user("Read every module, and say what it does.")
    chunks = [fields[:-1] + b',"messages":[' + first.raw]
    counter = Counter(density=1.0)
    body = None
    async with started(Settings(db=str(db))) as services:
        identity = Identity("long-000000000000", "owner", "long", "chat", time.time())
        session = await services.sessions.open(identity)
        lineup = services.suite.lineup(frozenset({"digest"}), frozenset({"read"}))
        model = services.models.get("", "claude-sonnet-4-5", {})
        for turn in range(turns):
            shared = len(body.history) if body else 0
            body = split(wire, Chunks([*chunks, b"]}"]), body, shared, 10**6)
            call, result = map(orjson.dumps, exchange(turn))
            cue = Cue(0.0, body, [wire.describe(call)], None, [], restarts=not turn)
            previous = session.caches[-1] if session.caches else None
            inbound = Inbound("owner", body, lineup, model, previous)
            request = await AgentRequest.open(services, session, inbound)
            await request.answer(StandIn(cue, model, counter))
            await request.settle()
            chunks.append(b",%b,%b" % (call, result))


def exchange(turn):
    function = {"name": "read", "arguments": f'{{"path": "src/module_{turn}.py"}}'}
    text = "\n".join(f"def module_{turn}_{n}(value): return value + {n}" for n in range(120))
    return (
        {"role": "assistant", "tool_calls": [{"id": f"c{turn}", "function": function}]},
        {"role": "tool", "tool_call_id": f"c{turn}", "content": text},
    )


async def fill(folder, sessions, turns):
    folder.mkdir()
    db, store = folder / "log.db", await open_store(str(folder / "log.db"))
    for number in range(sessions - 1):
        session = Session(Identity(f"s-{number:012x}", "owner", "s", "chat", time.time()), store)
        match(session.log, [Chat().user(f"Task number {number}.")], time.time())
        session.reports.append(Report("turn", time.time(), "model", entry=1, cost=9, baseline=10))
        await session.save(time.time())
    await store.close()
    await work(db, turns)
    run(PROGRAM, "search", "index", "--db", db)
    return db


def run(*command):
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began


def compare_commands(first, second, times):
    pairs = [(run(*first), run(*second)) for _ in range(times)]
    return tuple(map(min, zip(*pairs, strict=True)))


async def time_pages(small, large):
    """The least of many tries, taken in turn, so that other load on the machine drops out."""
    token = {}
    for db in (small, large):
        store = await open_store(str(db))
        token[db] = await store.setting("admin_token")
        await store.close()

    async def fetch(db, path):
        began, headers = time.perf_counter(), {"Authorization": f"Bearer {token[db]}"}
        async with client.get(servers[db].url + path, headers=headers) as response:
            await response.read()
        return time.perf_counter() - began

    servers = {
        db: processes.Process([PROGRAM, "serve", "--port", "{port}", "--db", db]) for db in token
    }
    async with (
        servers[small],
        servers[large],
        aiohttp.ClientSession(raise_for_status=True) as client,
    ):
        path = "/ui/sessions/long/turns/40"
        timed = {f"{path}, first after a start": [await fetch(db, path) for db in servers]}
        for db in servers:
            await fetch(db, "/admin/totals")  # which reads every session once
        for root in ("/ui", "/admin"):
            slowest = []
            for db, (_, turns) in ((small, SMALL), (large, LARGE)):
                picked = random.Random(0).sample(range(1, turns), SAMPLED_TURNS - 1)
                tries = {f"{root}/sessions/long/turns/{turn}": [] for turn in (*picked, turns)}
                for path in [*tries] * SAMPLE_TRIES:
                    tries[path].append(await fetch(db, path))
                slowest.append(max(map(min, tries.values())))
            timed[f"{root}: the slowest of {SAMPLED_TURNS} turns"] = slowest
        for path in PATHS:
            pairs = [[await fetch(db, path) for db in servers] for _ in range(21)]
            timed[path] = list(map(min, zip(*pairs, strict=True)))
    return timed


def verdict(name, reference, measured, most):
    ratio = measured / reference
    mark = "" if ratio <= most else f"  MISSED {most:g}×"
    print(f"{name:<44}{reference * 1e3:>10.1f}{measured * 1e3:>10.1f} ms{ratio:>7.2f}×{mark}")
    return ratio <= most


async def main(shared, with_yardstick):
    bare = [sys.executable, "-c", "pass"]
    helped = compare_commands(bare, [PROGRAM, "--help"], 11)
    met = [verdict("bare Python, then --help", *helped, MOST_HELP)]
    with tempfile.TemporaryDirectory() as scratch:
        small, large = [await fill(Path(scratch, str(n)), n, turns) for n, turns in (SMALL, LARGE)]
        print(f"Sessions and turns: {SMALL}, then {LARGE}")
        for path, times in (await time_pages(small, large)).items():
            met.append(verdict(path, *times, MOST_SLOWDOWN))
        for words in COMMANDS:
            both = ([PROGRAM, *words.split(), "--db", db] for db in (small, large))
            met.append(verdict(f"foldline {words}", *compare_commands(*both, 3), MOST_SLOWDOWN))
        line = [PROGRAM, "status", "--line", "long", "--db", large]
        times = compare_commands([PROGRAM, "--help"], line, 11)
        met.append(verdict("--help, then status --line", *times, MOST_LINE))
        corpus = sorted((shared / "corpus").glob("*.json.gz"))
        replayed = run(PROGRAM, "replay", *corpus, "--db", Path(scratch, "corpus.db"))
    print(f"replay of the corpus: {replayed:.1f} s")
    if with_yardstick:
        serve = "serve --port {port} --upstream {upstream} --db {dir}/log.db --window {window}"
        flags = ["--roles", Path(__file__).with_name("roles.py"), "--proxy", f"{PROGRAM} {serve}"]
        script = [sys.executable, shared / "yardstick" / "replay.py"]
        yardstick = run(*script, *corpus, *flags)
        met.append(verdict("the yardstick, then replay", yardstick, replayed, MOST_REPLAY))
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder with corpus/ and yardstick/")
    parser.add_argument("--yardstick", action="store_true")
    given = parser.parse_args()
    sys.exit(not asyncio.run(main(given.shared, given.yardstick)))
