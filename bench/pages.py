"""Do pages and listings stay quick in a large store, and are `--help` and `replay` quick at all?

Run `python -m bench.pages ../shared`. It exits with 1 if a ratio misses its target. With
`--yardstick`, it also times the yardstick (some minutes) to compare `replay` with.
"""

import argparse
import asyncio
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
from foldline.proxy.sessions.session import Session
from foldline.proxy.wire.chat.wire import Chat
from foldline.storage.opening import open_store
from foldline.storage.store import Identity

PROGRAM = Path(sys.executable).with_name("foldline")
SMALL, LARGE = (20, 60), (10_000, 5000)  # sessions, and the turns of the one that is opened
MOST_SLOWDOWN, MOST_HELP, MOST_REPLAY = 3.0, 20.0, 0.1
TABS = ("view", "blocks", "carriers", "branches", "events")
PATHS = [
    "/ui",
    "/status",
    "/metrics",
    "/status/long",
    *(f"/ui/sessions/long?tab={tab}" for tab in TABS),
    "/ui/sessions/long/refs/b1",
    "/ui/search?q=module_7_1",
]
COMMANDS = ["status", "status long", "show long b1", "search module_7_1"]


def recording(turns):
    messages = [{"role": "user", "content": "Read every module, and say what it does."}]
    for turn in range(turns):
        function = {"name": "read", "arguments": f'{{"path": "src/module_{turn}.py"}}'}
        text = "\n".join(f"def module_{turn}_{n}(value): return value + {n}" for n in range(60))
        messages += [
            {"role": "assistant", "tool_calls": [{"id": f"c{turn}", "function": function}]},
            {"role": "tool", "tool_call_id": f"c{turn}", "content": text},
        ]
    return orjson.dumps({"model": "claude-sonnet-4-5", "messages": messages})


async def fill(folder, sessions, turns):
    folder.mkdir()
    db, store = folder / "log.db", await open_store(str(folder / "log.db"))
    for number in range(sessions - 1):
        session = Session(Identity(f"s-{number:012x}", "owner", "", "chat", time.time()), store)
        match(session.log, [Chat().user(f"Task number {number}.")], time.time())
        session.reports.append(Report("turn", time.time(), "model", entry=1, cost=9, baseline=10))
        await session.save(time.time())
    await store.close()
    (folder / "long.json").write_bytes(recording(turns))
    run(PROGRAM, "replay", folder / "long.json", "--db", db)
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
        path = "/ui/sessions/long"
        timed = {f"{path}, first after a start": [await fetch(db, path) for db in servers]}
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
