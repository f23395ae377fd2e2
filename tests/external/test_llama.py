"""A conversation past the window of a real llama.cpp server with one slot.

Needs `llama-server` on PATH, and the model that `.ci/model` makes. That model is too weak to fold:
real overflow errors, streams and bad role output must not break the conversation.
"""

import asyncio
import socket
from contextlib import suppress
from pathlib import Path

import aiohttp
import openai
import pytest

from tests.support.agent import Agent

pytestmark = pytest.mark.external
MODEL = Path(__file__).resolve().parents[2] / ".cache" / "model.gguf"
WINDOW = 2048


@pytest.fixture(scope="module")
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
async def llama(port, tmp_path):
    assert MODEL.exists(), "Run .ci/model first."
    options = f"--host 127.0.0.1 --port {port} -c {WINDOW} -np 1 -n 12 --temp 0 -t 1".split()
    url, log = f"http://127.0.0.1:{port}", tmp_path / "llama.log"
    with log.open("wb") as output:
        server = await asyncio.create_subprocess_exec(
            "llama-server", "-m", MODEL, *options, stdout=output, stderr=output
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
    return f"Note {number}. " + "The harbour was calm and the boats came home early. " * 25


async def test_a_conversation_outlives_the_window(llama, start_proxy, clients):
    # The proxy is told too large a window, and must learn the real one from a real refusal.
    proxy = await start_proxy(upstream=f"{llama}/v1", window=4 * WINDOW)
    agent = proxy.agent(tools=(), headers={"X-Session-Id": "llama"})
    for number in range(9):
        agent.stream = number % 3 != 2
        heard = await agent.say(note(number))
        assert heard.text
    while (status := await proxy.get("/status/llama"))["role_calls"] < 2:
        await asyncio.sleep(0.2)
    print(status)

    direct = Agent(clients, llama, tools=(), history=agent.history)
    with pytest.raises(openai.BadRequestError, match="context"):
        await direct.say("And now?")
