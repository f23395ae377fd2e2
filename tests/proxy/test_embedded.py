"""`foldline.serve`, as a Python program uses it."""

import asyncio
import re
import socket
import threading
from pathlib import Path

import anthropic
import openai
import pytest

import foldline
from tests.support.upstream import MODEL

HELLO = [{"role": "user", "content": "Hello."}]


async def test_the_readmes_example_runs_on_another_thread(upstream, tmp_path, monkeypatch, capsys):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    example = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    assert "https://api.openai.com" in example
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    monkeypatch.setenv("FOLDLINE_DB", str(tmp_path / "log.db"))
    await asyncio.to_thread(exec, example.replace("https://api.openai.com", upstream.url), {})
    assert upstream.requests[0].path == "/v1/chat/completions"
    assert "reply number 1" in capsys.readouterr().out


async def test_the_async_twin_serves_both_sdks_at_one_url(upstream, database):
    async with foldline.serve(upstream=f"{upstream.url}/v1", db=database) as proxy:
        async with openai.AsyncOpenAI(base_url=proxy.url, api_key="k") as client:
            await client.chat.completions.create(model=MODEL, messages=HELLO)
        async with anthropic.AsyncAnthropic(base_url=proxy.url, api_key="k") as client:
            await client.messages.create(model=MODEL, messages=HELLO, max_tokens=10)
        assert len((await proxy.status())["sessions"]) == 2
    assert [request.path for request in upstream.requests] == [
        "/v1/chat/completions",
        "/v1/messages",
    ]


async def test_it_starts_where_a_loop_is_running_and_leaves_nothing_behind(tmp_path):
    with foldline.serve("http://127.0.0.1:1/v1", db=tmp_path / "log.db") as proxy:
        assert proxy.status()["sessions"] == []
        (thread,) = [thread for thread in threading.enumerate() if thread.name == "foldline"]
    thread.join(10)
    assert not thread.is_alive()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(proxy.url.rpartition(":")[2])))


def test_a_stopped_proxy_says_why_it_has_no_status(tmp_path):
    with foldline.serve(db=tmp_path / "log.db") as proxy:
        pass
    with pytest.raises(foldline.FoldlineError, match="has stopped"):
        proxy.status()


@pytest.mark.parametrize("name", ["windw", "file"])
def test_a_wrong_setting_is_named(name):
    with pytest.raises(foldline.FoldlineError, match=f"Unknown setting {name}"):
        foldline.serve(**{name: 1000})


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        serving = foldline.serve(port=taken.getsockname()[1], db=tmp_path / "log.db")
        with pytest.raises(foldline.FoldlineError, match="Cannot listen"), serving:
            pass
