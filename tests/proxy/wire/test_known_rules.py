"""Sessions that work without a proxy, on servers and with clients that have rules of their own."""

import json

import aiohttp
import pytest

from foldline.proxy.wire.ordering import BRIDGE_TEXT
from tests.proxy.wire.test_diagnosis import OVERFLOWS
from tests.proxy.wire.test_through_the_proxy import FETCH, WINDOW, extends, rewritten
from tests.support.agent import ERRORS, file_text
from tests.support.dialect import dumps, event
from tests.support.rounds import spoken
from tests.support.script import Answer, HttpError, Raw

THREE = ["chat", "messages", "responses"]
SCHEMA = {"type": "json_schema", "name": "a", "schema": {"type": "object"}}
FORMATS = {
    "chat": {"response_format": {"type": "json_schema", "json_schema": SCHEMA}},
    "messages": {"output_config": {"format": SCHEMA}},
    "responses": {"text": {"format": SCHEMA}},
}


@pytest.fixture
async def proxy(start_proxy, upstream):
    upstream.window = WINDOW
    return await start_proxy(window=WINDOW, engines=["digest"], limits={"retry_seconds": 0})


async def fetched(agent, url):
    """The status and bytes of the answer to the agent's next request."""
    headers = agent.client.auth_headers | {"anthropic-version": "2023-06-01"}
    body = agent.body() | {"stream": agent.stream}
    async with aiohttp.request("POST", url + agent.path(), json=body, headers=headers) as got:
        return got.status, await got.read()


@pytest.mark.parametrize(("model", "refusals"), [("devstral-latest", 0), ("local", 1)])
@pytest.mark.parametrize("engines", [["acp"], ["digest", "fold"]], ids=["notices", "role-calls"])
async def test_no_user_message_follows_a_tools_where_that_is_refused(
    start_proxy, upstream, engines, model, refusals
):
    upstream.rules.mistral = True
    upstream.script = lambda request: "{}" if request.role else None
    proxy = await start_proxy(window=60_000, engines=engines, fold={"trigger_tokens": 20_000})
    agent = proxy.agent(model=model, pause=proxy.settled)
    await agent.work(14, size=16_000)
    ours = upstream.role_calls if "fold" in engines else upstream.requests
    assert any(BRIDGE_TEXT in request.text and not request.rejected for request in ours)
    refused = upstream.rejections("order")
    accepted_role_calls = sum(not request.rejected for request in upstream.role_calls)
    assert len(refused) == refusals * max(accepted_role_calls, 1)


async def test_signed_thinking_blocks_are_passed_back_until_a_rewrite_unbinds_them(
    proxy, upstream, stream
):
    upstream.rules.litellm = upstream.thinks = True
    agent = await rewritten(proxy, upstream, "chat", stream=stream)
    upstream.queue(Answer("", [FETCH], "A thought that comes in several pieces."), "Found it.")
    await agent.say("What was the task?")
    lookup, last = upstream.requests[-2:]
    signed = lookup.reply["choices"][0]["message"]["thinking_blocks"]
    assert last.history[-2]["thinking_blocks"] == signed
    assert (await agent.work(4, size=16_000)).text
    assert stream or upstream.rejections("signature")  # the streaming agent keeps no blocks


async def test_the_last_configuration_holds_when_all_between_the_updates_is_hidden(proxy, upstream):
    agent = proxy.agent("responses")
    await agent.say("Hello.")
    for update in (
        {"reasoning": {"effort": "low"}, "text": {"verbosity": "low"}},
        {"reasoning": {"effort": "high"}},
    ):
        agent.history.append({"type": "configuration_update", **update})
        await agent.work(1, size=16_000)
    await agent.work(8, size=16_000)
    settings = {}
    for item in upstream.requests[-1].history:
        settings |= item if item.get("type") == "configuration_update" else {}
    assert (settings["reasoning"], settings["text"]) == ({"effort": "high"}, {"verbosity": "low"})


async def test_late_output_of_a_hidden_call_is_sent_as_a_tools_text(proxy, upstream):
    agent = await rewritten(proxy, upstream, "responses")
    first = next(item for item in agent.history if item.get("type") == "function_call_output")
    agent.history.append({**first, "output": "The build has finished."})
    await agent.send()
    late = upstream.requests[-1]
    assert late.last.role == "user" and not late.rejected
    assert "not from the user" in late.last.text and "The build has finished." in late.last.text
    await agent.say("Thanks.")
    assert extends(upstream.requests[-1], late)
    assert (await agent.work(6, size=16_000)).text


async def test_a_compaction_trigger_stays_last_whatever_the_engines_add(start_proxy, upstream):
    upstream.script = lambda request: "{}" if request.role else None
    proxy = await start_proxy(window=WINDOW, engines=["acp"])
    agent = proxy.agent("responses")
    trigger = {"type": "compaction_trigger"}
    noticed = []
    for _ in range(8):
        await agent.work(1, size=4000)
        twin = agent.fork()
        twin.add_user(file_text(0, 30_000))
        twin.history.append(trigger)
        await twin.send()
        request = upstream.requests[-1]
        assert request.history[-1] == trigger
        noticed.append(request.messages[-2].text != file_text(0, 30_000))
    assert any(noticed)


@pytest.mark.parametrize("protocol", THREE)
async def test_an_error_inside_a_stream_arrives_as_it_came(proxy, upstream, protocol):
    [said] = spoken(protocol, [Answer()])
    limit = HttpError(429, "Try again in 1s.", "rate_limit_exceeded")
    failed = upstream.dialects[protocol].stream_error(limit, {"id": "resp_1"}, 2)
    bare = event({"type": "error", "code": limit.code}) if protocol == "responses" else b""
    upstream.queue(Raw(said[0] + bare + failed, chunk=40))
    agent = proxy.agent(protocol)
    agent.add_user("Go.")
    assert await fetched(agent, proxy.url) == (200, said[0] + bare + failed)


@pytest.mark.parametrize("protocol", ["chat", "responses"])
async def test_an_error_inside_a_whole_200_arrives_as_it_came(proxy, upstream, protocol):
    body = dumps({"status": "failed", "output": [], "error": {"code": "rate_limit_exceeded"}})
    upstream.queue(Raw(body, "application/json"))
    agent = proxy.agent(protocol, stream=False)
    agent.add_user("Go.")
    assert await fetched(agent, proxy.url) == (200, body)


async def test_a_failed_hidden_round_ends_the_response_that_the_client_began(proxy, upstream):
    agent = await rewritten(proxy, upstream, "responses")
    limit = HttpError(429, "Not today.", "insufficient_quota", in_stream=True)
    upstream.queue(Answer("Looking.", [FETCH]), *[limit] * 5)
    agent.add_user("Go on.")
    _, body = await fetched(agent, proxy.url)
    events = [json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: ")]
    assert events[-1]["response"]["error"]["code"] == "insufficient_quota"
    assert events[-1]["response"]["id"] == events[0]["response"]["id"]
    assert [one["sequence_number"] for one in events] == list(range(len(events)))
    assert b"decompress" not in body


async def test_an_overflow_in_any_servers_words_is_mended(start_proxy, upstream):
    proxy = await start_proxy(engines=["digest"])
    model = proxy.agent(stream=False)
    await model.work(6, size=6000)
    for server, (text, *_) in OVERFLOWS.items():
        refusal = HttpError(400, text)
        upstream.script = lambda request, no=refusal: no if request.tokens > 8192 else None
        assert (await model.fork(key=f"sk-{server}").say("Go on.")).text, server


def no_room(protocol, stream, tokens):
    """A 200 that ends for length with no output."""
    [said] = spoken(protocol, [Answer(truncated=True, usage=tokens)], stream)
    return Raw(b"".join(said)) if stream else Raw(said, "application/json")


@pytest.mark.parametrize("protocol", THREE)
async def test_an_empty_reply_that_found_the_window_full_is_mended(
    start_proxy, upstream, protocol, stream
):
    upstream.script = lambda r: no_room(protocol, stream, 8000) if r.tokens > 8000 else None
    proxy = await start_proxy(engines=["digest"])
    assert (await proxy.agent(protocol, stream=stream).work(8, size=6000)).text


@pytest.mark.parametrize("protocol", THREE)
async def test_an_empty_reply_far_from_the_window_arrives_as_it_came(
    proxy, upstream, protocol, stream
):
    empty = no_room(protocol, stream, 30)
    upstream.queue(empty)
    agent = proxy.agent(protocol, stream=stream, extra={"stream_options": None})
    if protocol == "chat" and stream:
        agent.extra = {"stream_options": {"include_usage": True}}
    agent.add_user("Go.")
    assert await fetched(agent, proxy.url) == (200, empty.body)


async def test_an_error_that_repeats_the_request_cuts_nothing(proxy, upstream):
    agent = proxy.agent()
    await agent.work(3, size=8000)
    upstream.script = lambda request: HttpError(400, f"Invalid: {request.history[-1]!r}")
    with pytest.raises(ERRORS, match="Invalid"):
        await agent.say("Why does it say that the maximum context length is 4097 tokens?")
    assert upstream.requests[-1].history[1:] == agent.history
    assert len(upstream.requests) == 5


@pytest.mark.parametrize("protocol", THREE)
async def test_a_structured_reply_is_the_last_rounds_value_alone(proxy, upstream, protocol, stream):
    agent = await rewritten(proxy, upstream, protocol, stream=stream, extra=FORMATS[protocol])
    upstream.queue(Answer('{"a":"checking"}', [FETCH], "Hm."), Answer('{"a":"done"}', [], "So."))
    assert (await agent.say("What was the task?")).text == '{"a":"done"}'
    await agent.say("Thanks.")
    assert extends(upstream.requests[-1], upstream.requests[-2])


async def test_a_request_for_next_to_no_output_is_never_taken_for_an_overflow(
    start_proxy, upstream
):
    proxy = await start_proxy(engines=["digest"])
    agent = proxy.agent("messages")
    await agent.work(4, size=6000)
    agent.extra = {"max_tokens": 1}
    upstream.queue(Answer(truncated=True))
    assert (await agent.say("Keep the cache warm.")).finish == "max_tokens"


async def test_modes_keep_their_order_and_role_and_appear_once(proxy, upstream):
    modes = ["Plan mode is on.", "Plan mode is off."]
    agent = proxy.agent("messages")
    for task, mode in zip(["Plan the wipe.", "Wipe staging now."], modes, strict=True):
        agent.add_user(task)
        agent.history.append({"role": "system", "content": mode, "output_config": {}})
        await agent.send()
    await agent.work(12, size=16_000, task="Now write the notes.")
    last = upstream.requests[-1]
    assert [said.text for said in last.messages if said.role == "system"] == modes
    texts = ["Plan the wipe.", modes[0], "Wipe staging now.", modes[1], "Now write the notes."]
    assert [last.text.count(text) for text in texts] == [1] * 5
    assert sorted(texts, key=last.text.index) == texts
