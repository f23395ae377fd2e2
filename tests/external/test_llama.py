"""A conversation past the window of a real llama.cpp server with one slot.

Needs `llama-server` on PATH, and the model that `.ci/model` makes. That model is too weak to fold:
real overflow errors, streams and bad role output must not break the conversation.
"""

import asyncio
import socket
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import openai
import pytest

from tests.support.agent import Agent

pytestmark = pytest.mark.external
MODEL = Path(__file__).resolve().parents[2] / ".cache" / "tiny.gguf"
WINDOW = 1280


@pytest.fixture
async def llama(tmp_path):
    async with serving_llama(tmp_path, WINDOW) as url:
        yield url


@asynccontextmanager
async def serving_llama(tmp_path, window, *more_options):
    assert MODEL.exists(), "Run .ci/model first."
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -c {window} -np 1 -n 8 --temp 0 -t 1".split()
    url, log = f"http://127.0.0.1:{port}", tmp_path / "llama.log"
    with log.open("wb") as output:
        server = await asyncio.create_subprocess_exec(
            "llama-server", "-m", MODEL, *options, *more_options, stdout=output, stderr=output
        )
    try:
        while not await is_ready(url):
            assert server.returncode is None, log.read_text()
            await asyncio.sleep(0.1)
        yield url
    finally:
        with suppress(ProcessLookupError):
            server.kill()
        await server.wait()


async def is_ready(url):
    with suppress(aiohttp.ClientError):
        async with aiohttp.request("GET", f"{url}/health") as response:
            return response.status == 200
    return False


def note(number):
    return f"Note {number}. " + "The harbour was calm and the boats came home early. " * 17


async def settled_folds(proxy):
    """The outcomes of the session's folds, once none is running."""
    while True:
        await asyncio.sleep(0.2)
        attempts = (await proxy.get("/status/llama"))["fold"]["attempts"]
        if "unfinished" not in (outcomes := [attempt["outcome"] for attempt in attempts]):
            return outcomes


async def test_a_conversation_outlives_the_window(llama, start_proxy, clients, tmp_path):
    # The proxy is told too large a window, and must learn the real one from a real refusal.
    proxy = await start_proxy(upstream=f"{llama}/v1", window=4 * WINDOW)
    agent = proxy.agent(tools=(), headers={"X-Session-Id": "llama"})
    for number in range(7):
        agent.stream = number % 3 != 2
        assert (await agent.say(note(number))).text
    assert "exceeds the available context size" in (tmp_path / "llama.log").read_text()

    # So small a window never makes a fold pay, so one is asked for, and the slot left free for it.
    admin = {"Authorization": f"Bearer {proxy.server.token}"}
    fold = f"{proxy.url}/admin/sessions/llama/fold"
    async with aiohttp.request("POST", fold, headers=admin, raise_for_status=True):
        assert (await agent.say(note(7))).text
    assert (await settled_folds(proxy))[-1] == "rejected"
    assert (await agent.say("Thank you.")).text
    status = await proxy.get("/status/llama")
    assert (status["faults"], status["fold"]["carriers"]) == (0, [])
    assert status["rewrites"]

    direct = Agent(clients, llama, tools=(), history=agent.history)
    with pytest.raises(openai.BadRequestError, match="context"):
        await direct.say("And now?")
