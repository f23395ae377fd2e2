import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

from foldline.proxy.admin.wording import short
from tests.support.script import Answer
from tests.support.visiting import foldline, worked

PROGRAM = Path(sys.executable).with_name("foldline")


async def test_the_line_gives_view_history_saving_and_last_rewrite(start_proxy, upstream, database):
    proxy = await start_proxy(window=20_000, engines=["digest"])
    await worked(proxy, 20, "long")
    view = short(upstream.requests[-1].tokens)
    await worked(proxy, 0, "long-2")
    assert (await foldline(database, "status", "--line")).stdout.endswith("no rewrite yet\n")
    assert re.fullmatch(
        rf"foldline: view {view} · history 2\S+K · saved \S+ tok \(\S+%\) · "
        r"last rewrite just now\n",
        (await foldline(database, "status", "--line", "long")).stdout,
    )
    assert "no requests yet" in (await foldline(database, "status", "--line", "other")).stdout


async def test_an_interrupted_turn_leaves_the_line_as_it_was(start_proxy, upstream, database):
    proxy = await start_proxy()
    agent = await worked(proxy, 2)
    before = (await foldline(database, "status", "--line")).stdout
    upstream.queue(Answer("Late.", wait=asyncio.Event()))
    waiting = asyncio.create_task(agent.say("More."))
    while len(upstream.requests) < 4:
        await asyncio.sleep(0.01)
    waiting.cancel()
    await upstream.requests[-1].abandoned.wait()
    assert (await proxy.get("/status/task"))["status"] == 499
    assert (await foldline(database, "status", "--line")).stdout == before


async def test_it_takes_claude_code_s_session_and_loads_no_heavy_library(start_proxy, tmp_path):
    db = tmp_path / "own.db"
    proxy = await start_proxy(db=str(db))
    await proxy.agent(headers={"X-Session-Id": "abc", "X-Foldline-Engines": "none"}).say("Hello.")
    await worked(proxy, 0, "newer")
    (tmp_path / "foldline.yaml").write_text(f"\ufeffdb: {db}\r\n")
    command = [sys.executable, "-X", "importtime", PROGRAM, "status", "--line"]
    done = await asyncio.to_thread(
        subprocess.run,
        [*command, "--config", tmp_path / "foldline.yaml"],
        input=json.dumps({"session_id": "abc"}),
        capture_output=True,
        text=True,
    )
    assert done.stdout.endswith("passing through\n")
    assert not re.search(r"\| +(aiohttp|pydantic|rich|asyncio)$", done.stderr, re.MULTILINE)


async def test_before_the_first_start_it_makes_no_database(tmp_path):
    result = await foldline(str(tmp_path / "none.db"), "status", "--line")
    assert (result.stdout, list(tmp_path.iterdir())) == ("foldline: no requests yet\n", [])
