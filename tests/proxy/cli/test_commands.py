import asyncio
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest
import typer
from typer.testing import CliRunner

from foldline.proxy.cli import app
from foldline.proxy.sessions.session import Session
from tests.support.visiting import (
    HOSTILE,
    SUMMARY,
    answer_roles,
    folded,
    foldline,
    rolled_over,
    worked,
)

PROGRAM = Path(sys.executable).with_name("foldline")
ON_A_STORE = [
    ["status"],
    ["status", "task"],
    ["show", "task", "m1"],
    ["search", "word"],
    ["compress", "task", "m1", "m2", "--summary", "text"],
    ["fold", "task"],
    ["export", "task"],
    ["delete", "task"],
]


@pytest.fixture
async def proxy(start_proxy):
    return await start_proxy()


@pytest.mark.parametrize("command", ["", *typer.main.get_command(app).commands])
def test_help_has_examples(command):
    result = CliRunner().invoke(app, [*filter(None, [command]), "--help"])
    assert re.search(rf"Examples:\n +foldline {command}", result.stdout)


def test_help_and_version_import_no_heavy_library():
    for flag, expected in (("--help", "Usage: "), ("--version", "foldline 0.")):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", PROGRAM, flag], capture_output=True, text=True
        )
        assert done.stdout.startswith(expected)
        assert not re.search(r"\| +(aiohttp|pydantic|rich)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("words", ON_A_STORE, ids=" ".join)
async def test_a_missing_database_is_not_created(words, tmp_path):
    result = await foldline(str(tmp_path / "new" / "typo.db"), *words)
    assert (result.exit_code, "no database at" in result.stderr) == (1, True)
    assert not list(tmp_path.iterdir())


async def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("my notes\n" * 500)
    result = await foldline(str(notes), "status")
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert (list(tmp_path.iterdir()), notes.read_text()) == ([notes], "my notes\n" * 500)


async def test_listings_are_for_people_or_json_with_or_without_a_server(proxy, database):
    await worked(proxy)
    served = await proxy.get("/status/task")
    assert json.loads((await foldline(database, "status", "task", "--json")).stdout) == served
    await proxy.stop()
    listed = json.loads((await foldline(database, "status", "--json")).stdout)
    assert [session["id"] for session in listed["sessions"]] == [served["id"]]
    for words in (["status"], ["status", "task"]):
        text = (await foldline(database, *words)).stdout
        assert served["id"] in text
        assert "against a baseline of" in text
    hits = json.loads((await foldline(database, "search", "secret_3", "--json")).stdout)["hits"]
    shown = await foldline(database, "show", "task", hits[0]["ref"])
    assert "# secret_3\n" in shown.stdout
    unknown = await foldline(database, "show", "tsak", "m1")
    assert (unknown.exit_code, f"Nearest: {served['id']}" in unknown.stderr) == (1, True)


async def test_escapes_and_markup_are_printed_as_text(proxy, database, upstream):
    upstream.script = answer_roles
    agent = await worked(proxy, 12, task=HOSTILE, model=HOSTILE)
    await foldline(database, "fold", "task")
    await folded(proxy, agent)
    for words in [*ON_A_STORE[:3], ["search", "loud"], ["show", "task", "b1"], ["export", "task"]]:
        text = (await foldline(database, *words)).stdout
        assert "red [bold]loud[/bold]" in text, words
        assert words[0] == "search" or r"\x1b[31mred" in text, words  # a preview drops colour
        assert "\x1b" not in text
    status = (await foldline(database, "status", "task")).stdout
    assert re.search(r"Carrier information_product:.*\n +v1 in b1", status)
    assert re.search(r"Fold attempts.*committed", status, re.DOTALL)


async def test_status_shows_generations_and_checkpoints(start_proxy, database, upstream):
    proxy = await start_proxy(engines=["continuity"])
    await rolled_over(upstream, await worked(proxy, 2))
    await proxy.flush()
    text = (await foldline(database, "status", "task")).stdout
    assert re.search(r"Generations.*a fresh start.*Checkpoints.*before the dig", text, re.DOTALL)


async def test_a_running_server_takes_up_a_compression(proxy, database, upstream):
    agent = await worked(proxy, 12)
    for summary in ("short", f"\udcff{SUMMARY}"):
        refused = await foldline(database, "compress", "task", "m2", "m9", "--summary", summary)
        assert (refused.exit_code, "Nothing has changed" in refused.stderr) == (1, True)
    done = await foldline(database, "compress", "task", "m2", "m9", "--summary", SUMMARY)
    assert "Compressed into b1" in done.stdout
    await agent.say("Go on.")
    assert SUMMARY in upstream.requests[-1].text


async def test_a_change_that_loses_a_race_is_made_again(proxy, database, upstream, monkeypatch):
    agent, loop, save = await worked(proxy, 12), asyncio.get_running_loop(), Session.save

    async def overtake():
        await agent.say("Meanwhile.")
        await proxy.flush()

    async def save_late(session, now):
        monkeypatch.setattr(Session, "save", save)
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(overtake(), loop))
        await save(session, now)

    monkeypatch.setattr(Session, "save", save_late)
    await foldline(database, "compress", "task", "m2", "m9", "--summary", SUMMARY)
    await agent.say("Go on.")
    assert upstream.requests[-1].text.count(SUMMARY) == 1
    assert "Meanwhile." in upstream.requests[-1].text
    assert (await proxy.get("/status/task"))["block_count"] == 1


async def test_delete_takes_the_start_of_an_id_only_with_yes(proxy, database):
    agent = await worked(proxy, 1)
    assert (await foldline(database, "delete", "ta")).exit_code == 1
    assert (await proxy.get("/status"))["session_count"] == 1
    assert (await foldline(database, "delete", "ta", "--yes")).exit_code == 0
    assert (await proxy.get("/status"))["session_count"] == 0
    assert (await agent.say("Still there?")).text


async def test_serve_explains_a_bad_setting_and_a_port_in_use(proxy, database):
    port = proxy.url.rpartition(":")[2]
    for flags, cause in ((["--window", "5"], "window"), (["--port", port], "already in use")):
        command = [PROGRAM, "serve", "--db", database, *flags]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
        [line] = done.stderr.splitlines()
        assert (done.returncode, cause in line) == (1, True)


async def test_serve_prints_a_base_url_and_a_link_that_works(upstream, database):
    flags = ["--port", "0", "--db", database, "--upstream", f"{upstream.url}/v1"]
    server = await asyncio.create_subprocess_exec(PROGRAM, "serve", *flags, stdout=subprocess.PIPE)
    try:
        greeting = (
            await server.stdout.readuntil(b"token=") + await server.stdout.readline()
        ).decode()
        link = greeting.split()[-1]
        assert link.partition("/ui")[0] + "/v1 " in greeting
        async with (
            aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser,
            browser.get(link) as page,
        ):
            assert "No sessions here yet" in await page.text()
    finally:
        server.send_signal(signal.SIGTERM)
        assert await server.wait() == 0
