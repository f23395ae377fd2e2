"""What is particular to Gemini, between Google's SDK, a running proxy and the strict mock."""

import asyncio
import json
import logging
from pathlib import Path

import aiohttp
import pytest

from tests.support.agent import Agent, file_text
from tests.support.script import Answer, Call, HttpError, bill

WINDOW = 20_000
MODELS = "/v1beta/models/mock-model"
FETCH = Call("decompress", {"blockId": "m00001"})
READ = Call("read", {"path": "a.py"})
TASK = "Read the next files."


@pytest.fixture
async def proxy(start_proxy, upstream):
    upstream.thinks = True
    limits = {"keep_alive_seconds": 0.05, "retry_seconds": 0}
    return await start_proxy(
        upstream=upstream.url, window=WINDOW, engines=["digest"], limits=limits
    )


@pytest.fixture
async def agent(proxy, upstream):
    """Its history has been rewritten."""
    agent = proxy.agent("gemini")
    await agent.work(8, size=10_000, task=TASK)
    assert "decompress" in upstream.requests[-1].tools
    return agent


def post(agent, method, body=None, **options):
    options.setdefault("headers", {"x-goog-api-key": agent.key})
    options.setdefault("json", None if "data" in options else body or agent.body())
    return aiohttp.request("POST", f"{agent.url}{MODELS}:{method}", **options)


@pytest.mark.parametrize("ids", [True, False], ids=["with ids", "without ids"])
async def test_the_sdks_own_chat_passes_a_rewrite_and_costs_less(
    start_proxy, upstream, clients, ids
):
    """The chat keeps each streamed chunk as a content of its own, and its results have no ids."""
    from google.genai import types

    async def work(url, lookups):
        upstream.received.clear()
        upstream.expire_cache()
        config = {
            "tools": [{"function_declarations": [{"name": "read"}]}],
            "http_options": {"base_url": url},
        }
        chat = clients.get("gemini", url, "").sdk.aio.chats.create(
            model="mock-model", config=config
        )
        message = TASK
        for step in range(26):
            calls = [Call("read", {"path": f"{step}{letter}.py"}) for letter in "ab"]
            upstream.queue(
                Answer("Now for the next two files.", lookups * (step == 24) + calls, "So.")
            )
            async for _ in await chat.send_message_stream(message):
                pass
            texts = [file_text(f"{step}{letter}", 16_000) for letter in "ab"]
            answer = types.Part.from_function_response
            message = [answer(name="read", response={"result": text}) for text in texts]
        return bill(upstream.received)

    upstream.rules.call_ids = ids
    upstream.rules.least_cached = 4096
    proxy = await start_proxy(upstream=upstream.url, window=50_000, engines=["digest"])
    proxied = await work(proxy.url, [FETCH])
    ours, first, second = upstream.requests[-1].results
    assert TASK in ours and "secret_24a" in first and "secret_24b" in second
    [session] = (await proxy.get("/status"))["sessions"]
    assert session["rewrites"] and not session["faults"]
    direct = await work(upstream.url, [])
    print(f"{proxied / direct:.2f} of the direct bill")
    assert proxied < direct


async def test_a_call_keeps_a_signature_when_ours_came_first(proxy, agent, upstream, tmp_path):
    upstream.queue(Answer(calls=[FETCH, READ]))
    await agent.say("Go on.")
    await proxy.restart(db=str(tmp_path / "empty.db"))
    assert (await agent.answer("the file")).text


async def test_an_array_is_streamed_and_its_hidden_rounds_are_joined(agent, upstream):
    gate = asyncio.Event()
    upstream.queue(Answer("Looking. ", [FETCH], chunk=7), Answer("Found it.", wait=gate))
    agent.add_user("What was the task?")
    async with post(agent, "streamGenerateContent") as response:
        early = await response.content.readuntil(b"Looking.")
        await asyncio.sleep(0.15)  # for keep-alives
        gate.set()
        chunks = json.loads(early + await response.content.read())
    candidates = [chunk["candidates"][0] for chunk in chunks]
    assert response.content_type == "application/json"
    assert "".join(c["content"]["parts"][0]["text"] for c in candidates) == "Looking. Found it."
    assert ["finishReason" in c for c in candidates] == [False] * (len(chunks) - 1) + [True]


async def test_a_lone_array_comes_as_it_does_direct(proxy, upstream, clients):
    bodies = []
    for url in (upstream.url, proxy.url):
        agent = Agent(clients, url, "gemini")
        agent.add_user("Go.")
        upstream.queue(Answer("A reply of several pieces.", [Call("read", id="1")], usage=False))
        async with post(agent, "streamGenerateContent") as response:
            bodies.append([chunk["candidates"] for chunk in await response.json()])
        del bodies[-1][-2][0]["content"]["parts"][0]["thoughtSignature"]  # it is never the same
    assert bodies[0] == bodies[1]


@pytest.mark.parametrize("first", [[], [Answer("Looking.", [FETCH])]], ids=["at once", "later"])
async def test_an_error_ends_an_array_as_its_last_element(agent, upstream, first):
    upstream.queue(*first, *[HttpError(404, "No such model.")] * 4)
    agent.add_user("Go on.")
    async with post(agent, "streamGenerateContent") as response:
        assert (await response.json())[-1]["error"]["message"] == "No such model."
    assert response.status == (200 if first else 404)


async def test_the_sdk_reads_a_stream_with_long_silences(agent, upstream):
    upstream.queue(Answer("Looking. ", [FETCH]), Answer("Found it.", wait=0.2))
    assert (await agent.say("What was the task?")).text == "Looking. Found it."


async def test_a_count_is_of_the_view(agent, upstream):
    agent.add_user("Next.")
    wrapped = {"generateContentRequest": {"model": "models/mock-model", **agent.body()}}
    async with post(agent, "countTokens", wrapped) as response:
        whole = (await response.json())["totalTokens"]
    options = {"base_url": agent.url, "headers": {"x-goog-api-key": agent.key}}
    plain = await agent.client.sdk.aio.models.count_tokens(
        model=agent.model, contents=agent.history, config={"http_options": options}
    )
    assert plain.total_tokens < whole == (await agent.send()).prompt_tokens < WINDOW


async def test_a_key_in_the_query_names_the_caller_and_is_never_kept(
    start_proxy, upstream, tmp_path, caplog
):
    caplog.set_level(logging.INFO)
    proxy = await start_proxy(upstream=upstream.url, db=str(tmp_path / "own.db"), window=WINDOW)
    agent = proxy.agent("gemini", key="SECRET-ONE", headers={"X-Session-Id": "same"})
    sessions = [(await agent.work(8, size=10_000)).headers["X-Foldline-Session"]]
    agent.add_user("Go on.")
    unreadable = {"contents": 1}
    for key, body in (("SECRET-ONE", None), ("SECRET-TWO", {"contents": agent.history[:1]})):
        async with post(agent, f"generateContent?key={key}", body, headers=agent.headers) as got:
            sessions.append(got.headers["X-Foldline-Session"])
        assert upstream.requests[-1].query == f"key={key}"
    async with post(agent, "generateContent?key=SECRET-ONE", unreadable) as got:
        assert upstream.violations.pop()
    upstream.queue(*[HttpError(404, f"No {MODELS}:generateContent?key=SECRET-ONE here.")] * 9)
    async with post(agent, "generateContent?key=SECRET-ONE", headers=agent.headers) as got:
        assert got.status == 404
    assert sessions[0] == sessions[1] != sessions[2]
    await proxy.settled()
    status = await proxy.get("/status")
    await proxy.stop()
    assert "SECRET" not in caplog.text + json.dumps(status)
    assert all(b"SECRET" not in file.read_bytes() for file in Path(tmp_path).glob("own.db*"))


async def test_the_list_of_models_is_asked_for_with_a_key_from_the_query(proxy, upstream):
    agent = proxy.agent("gemini")
    agent.add_user(file_text(1, 8000))
    async with post(agent, "streamGenerateContent?alt=sse&key=mine", headers={}) as response:
        await response.read()
    await proxy.settled()
    assert [one.query for one in upstream.received if one.path == "/v1beta/models"] == ["key=mine"]


async def test_the_model_is_read_from_each_url(proxy, upstream):
    agent = proxy.agent("gemini", model="gemini-2.5-pro")
    await agent.say("Hello.")
    agent.model = "gemini-2.5-flash"
    agent.stream = False
    await agent.say("Again.")
    [session] = (await proxy.get("/status"))["sessions"]
    assert (session["model"], session["turns"]) == ("gemini-2.5-flash", 2)


async def test_a_role_call_on_another_model_names_it_in_the_url(start_proxy, upstream):
    upstream.thinks = True
    upstream.script = lambda request: "{}" if request.role else None
    proxy = await start_proxy(window=WINDOW, engines=["fold"], roles={"model": "small"})
    await proxy.agent("gemini", pause=proxy.settled).work(8, size=10_000)
    assert {(call.model, call.rejected) for call in upstream.role_calls} == {("small", None)}


async def test_cached_content_passes_through_with_its_reason(proxy, upstream):
    agent = proxy.agent("gemini", system="", tools=(), extra={"cachedContent": "cachedContents/1"})
    for number in range(6):
        heard = await agent.say(file_text(number, 16_000))
    assert upstream.requests[-1].body.items() >= agent.fork(-1).body().items()
    status = await proxy.get(f"/status/{heard.headers['X-Foldline-Session']}")
    assert "cachedContent" in json.dumps(status)


async def test_a_signature_that_is_refused_gives_way_to_the_placeholder(agent, upstream):
    upstream.queue(Answer(calls=[READ]))
    await agent.say("Go on.")
    agent.history[-1]["parts"][0]["thoughtSignature"] = "Zm9yZWlnbg=="
    assert (await agent.answer("the file")).text
    assert len(upstream.rejections("signature")) == 1


async def test_malformed_input_gets_an_error_in_googles_shape(proxy):
    async with post(proxy.agent("gemini"), "generateContent", data=b'{"contents": [') as response:
        error = (await response.json())["error"]
    assert (response.status, error["code"], error["status"]) == (400, 400, "INVALID_ARGUMENT")
    assert "not JSON" in error["message"]


@pytest.mark.parametrize(
    "fields",
    [
        {"systemInstruction": "Be brief."},
        {"systemInstruction": {"text": "Be brief."}},
        {"systemInstruction": {"parts": ["Be brief."]}},
        {"tools": [{"functionDeclarations": [{"name": "read"}]}, "search"]},
        {"tools": [{"functionDeclarations": [{"name": "read"}, "edit"]}]},
    ],
)
async def test_a_malformed_prompt_or_tool_is_not_dropped_when_ours_join(
    start_proxy, upstream, fields
):
    proxy = await start_proxy(upstream=upstream.url, engines=["acp"])
    agent = proxy.agent("gemini", extra=fields)
    agent.add_user("Hello.")
    async with post(agent, "generateContent") as response:
        assert (await response.json())["error"]["status"] == "INVALID_ARGUMENT"
    assert json.loads(upstream.requests[-1].raw) == agent.body()
    assert upstream.violations.pop()
