"""`foldline run` as a process, round a small agent that reads OPENAI_BASE_URL."""

import asyncio
import json
import os
import pty
import signal
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

import aiohttp
import psutil
import pytest

from tests.support.upstream import Upstream

FOLDLINE = str(Path(sys.executable).with_name("foldline"))
# Sends each line of its input to the model, and prints the reply.
AGENT = """
import json, os, sys, urllib.request
for line in sys.stdin:
    body = {"model": "mock-model", "messages": [{"role": "user", "content": line}]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    reply = json.load(urllib.request.urlopen(url, json.dumps(body).encode()))
    print(reply["choices"][0]["message"]["content"], flush=True)
sys.exit(7)
"""
# Sends the JSON on each line of its input to the path before it.
POSTER = """
import os, sys, urllib.request
for line in sys.stdin:
    path, _, body = line.partition(" ")
    urllib.request.urlopen(os.environ["GOOGLE_GEMINI_BASE_URL"] + path, body.encode()).read()
"""
# Prints each signal that it gets. At the end of its input it exits.
LISTENER = """
import os, signal, sys
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
    signal.signal(number, lambda n, _: os.write(1, b"got %d\\n" % n))
os.write(1, b"ready %d\\n" % os.isatty(0))
sys.stdin.read()
"""
# Starts a command as a login does: with no signal ignored, whatever pytest has inherited, and with
# a terminal on its input as its controlling terminal.
LOGIN = """
import os, signal, sys
for number in signal.valid_signals():
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.SIG_DFL)
if os.isatty(0):
    os.login_tty(0)
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture
async def launch(tmp_path, database):
    started = []

    async def start(code, *options, terminal=None, program=sys.executable, **env):
        command = [FOLDLINE, "run", "--db", database, *options, "--", program, "-c", code]
        process = await asyncio.create_subprocess_exec(
            *[sys.executable, "-Sc", LOGIN],
            *command,
            cwd=tmp_path,
            env={"HOME": str(tmp_path), "PATH": os.defpath, **env},
            stdin=terminal or PIPE,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=not terminal,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


async def ask(process, text):
    process.stdin.write(f"{text}\n".encode())
    return (await process.stdout.readline()).decode().strip()


async def finish(process):
    process.stdin.close()
    _, err = await process.communicate()
    return process.returncode, err.decode()


async def test_concurrent_runs_keep_their_upstreams_and_survive_each_other(launch, upstream):
    async with Upstream() as other:
        upstream.queue("First.")
        other.queue("Second.", "Still here.")
        first = await launch(AGENT, OPENAI_BASE_URL=f"{upstream.url}/v1")
        second = await launch(AGENT, "--upstream", f"{other.url}/api")
        assert [await ask(first, "one"), await ask(second, "two")] == ["First.", "Second."]
        code, said = await finish(first)
        assert await ask(second, "three") == "Still here."
        assert "2 requests" in (await finish(second))[1]
    assert code == 7
    _, line = said.splitlines()
    assert line.startswith("foldline: 1 request, 0 rewrites. Saved 0")
    assert "baseline" in line
    assert [request.path for request in upstream.requests] == ["/v1/chat/completions"]
    assert {request.path for request in other.requests} == {"/api/chat/completions"}


async def test_the_dashboard_link_is_printed_at_the_start_and_works(launch, upstream):
    process = await launch(AGENT, OPENAI_BASE_URL=upstream.url)
    link = (await process.stderr.readline()).decode().split()[-1]
    async with (
        aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser,
        browser.get(link) as page,
    ):
        assert (page.status, page.content_type) == (200, "text/html")


async def test_the_closing_lines_say_what_passed_through_and_what_to_change(launch, upstream):
    process = await launch(POSTER, GOOGLE_GEMINI_BASE_URL=upstream.url)
    body = {"cachedContent": "cachedContents/1", "contents": [{"parts": [{"text": "Hi."}]}]}
    process.stdin.write(f"/v1beta/models/m:generateContent {json.dumps(body)}\n".encode() * 2)
    last = (await finish(process))[1].splitlines()[-1]
    assert last.startswith("foldline: 2 requests passed through untouched")
    assert last.endswith("in place of `cachedContent`.")


async def test_a_running_foldline_is_reused(launch, start_proxy):
    proxy = await start_proxy()
    await proxy.agent().say("Before the run.")
    await proxy.flush()
    code = f"import os; assert os.environ['OPENAI_BASE_URL'] == '{proxy.url}/v1'\n{AGENT}"
    process = await launch(code, OPENAI_BASE_URL=f"{proxy.url}/v1")
    assert await ask(process, "hello")
    assert f"at {proxy.url}, all clients together: 1 request," in (await finish(process))[1]


async def test_what_passed_through_a_reused_foldline_is_told_too(launch, start_proxy):
    proxy = await start_proxy(engines=[])
    await proxy.agent().say("Before the run.")
    await proxy.flush()
    process = await launch(AGENT, OPENAI_BASE_URL=f"{proxy.url}/v1")
    assert await ask(process, "hello")
    last = (await finish(process))[1].splitlines()[-1]
    assert "all clients together: 1 request passed through untouched: no engine is on" in last


async def test_a_configured_upstream_does_not_take_the_agents_key(launch, upstream):
    async with Upstream() as other:
        process = await launch(AGENT, OPENAI_BASE_URL=upstream.url, FOLDLINE_UPSTREAM=other.url)
        assert await ask(process, "hello")
        assert "keeps its own upstream" in (await finish(process))[1]
    assert not other.received


async def test_an_http_proxy_is_used_upstream_and_not_for_the_private_proxy(launch, upstream):
    env = {"http_proxy": upstream.url, "OPENAI_BASE_URL": "http://behind.invalid/v1"}
    assert await ask(await launch(AGENT, **env), "hello")
    assert upstream.requests[0].headers["Host"] == "behind.invalid"


async def test_no_request_gives_a_warning_and_a_signals_exit_code(launch):
    code, said = await finish(await launch("import os; os.kill(os.getpid(), 9)"))
    assert code == 137
    assert "no model request arrived" in said


async def test_a_missing_program_is_named(launch):
    code, said = await finish(await launch("", program="no-such-agent"))
    assert code == 127
    assert "no-such-agent is not a program" in said


async def test_signals_reach_the_agent_and_leave_the_proxy_up(launch):
    process = await launch(LISTENER)
    await process.stdout.readline()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        process.send_signal(number)
        assert await process.stdout.readline() == b"got %d\n" % number
    assert (await finish(process))[0] == 0


async def test_the_agent_has_the_terminal_with_its_keys_and_job_control(launch):
    keyboard, terminal = pty.openpty()
    process, screen = await launch(LISTENER, terminal=terminal), b""

    async def shown(text):
        nonlocal screen
        while text not in screen:
            screen += await asyncio.to_thread(os.read, keyboard, 1000)

    os.close(terminal)
    await shown(b"ready 1")
    os.write(keyboard, b"\x03")
    await shown(b"got 2")

    launcher = psutil.Process(process.pid)
    launcher.children()[0].suspend()
    while launcher.status() != psutil.STATUS_STOPPED:
        await asyncio.sleep(0.01)
    launcher.resume()
    process.send_signal(signal.SIGUSR1)
    await shown(b"got %d" % signal.SIGUSR1)

    os.write(keyboard, b"\x04")
    assert await process.wait() == 0
    os.close(keyboard)
    assert screen.count(b"got 2") == 1
