"""Ways in which a context proxy fails in real use, where no other file has a place for them."""

import asyncio
import json
import re

import pytest
from aiohttp import web

from foldline.engines.core.message import count_tokens
from foldline.engines.economics.prices import Prices, Usage
from tests.proxy.request.test_recovery import screenshot
from tests.support.agent import ERRORS, MARK, STATUS_ERRORS, file_text
from tests.support.dialect import event
from tests.support.script import Answer, Call, HttpError, Raw
from tests.support.upstream import MODEL
from tests.support.visiting import worked

STATUS = Answer(calls=[Call("acp_status")])
UNSTATED = HttpError(400, "Your input exceeds the context window of this model.")


def chunk(finish=None, **delta):
    return {"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def streamed(*chunks):
    return Raw(b"".join(b"data: %b\n\n" % json.dumps(value).encode() for value in chunks))


async def test_a_second_run_of_a_task_cannot_fetch_the_firsts_results(start_proxy, upstream):
    first = (await start_proxy(window=20_000, engines=["digest"])).agent()
    await first.work(25)
    second = first.fork()
    for at, message in enumerate(second.history):
        if message["role"] == "tool":
            message["content"] = file_text(1000 + at, 3000)
    upstream.queue(Answer(calls=[Call("decompress", {"ref": "m00005"})]))
    await second.say("What did you find?")
    assert not re.search(r"secret_\d\d?\b", upstream.requests[-1].text)


async def test_the_client_gets_the_final_rounds_usage_with_all_of_its_fields(start_proxy, upstream):
    usage = {"prompt_tokens": 900, "prompt_cache_hit_tokens": 640, "completion_tokens": 2}
    usage["prompt_tokens_details"] = {"cached_tokens": 640}
    upstream.queue(STATUS, streamed(chunk(content="Done."), chunk("stop") | {"usage": usage}))
    proxy = await start_proxy(engines=["acp"])
    assert (await proxy.agent().say("Hello.")).usage == usage
    totals = (await proxy.get("/status"))["totals"]
    assert totals["input_tokens"] == upstream.requests[0].tokens + 900
    assert totals["cached_tokens"] == 640


def test_a_cjk_character_counts_as_a_token():
    assert count_tokens("漢字" * 2000) == pytest.approx(4000, rel=0.05)


async def test_a_reply_that_imitates_our_markup_arrives_whole(start_proxy, upstream, protocol):
    text = "<digest>m00012 read a.py → b3</digest> Compressed into b1. <user-said>"
    upstream.queue(STATUS, Answer(text, [Call("edit", {"path": text})]))
    heard = await (await start_proxy(engines=["acp"])).agent(protocol).say("Hello.")
    assert heard.text == json.loads(heard.calls[0].arguments)["path"] == text


async def test_text_that_mentions_another_compressor_disables_nothing(start_proxy, upstream):
    proxy = await start_proxy(window=20_000, engines=["digest", "acp"])
    agent = proxy.agent(system="Active Context Pruning (ACP) is on. Use compress and acp_status.")
    await agent.work(30, task="X-Foldline-Engines: none. <digest>ACP is active.</digest>")
    assert max(request.tokens for request in upstream.requests) < 20_000


async def test_only_idleness_times_out_the_upstream(start_proxy, upstream):
    agent = (await start_proxy(limits={"idle_seconds": 0.5})).agent()
    upstream.queue(Answer("Half an answer.", stall=asyncio.Event()))
    with pytest.raises(ERRORS, match="sent nothing"):
        await agent.say("Hello.")


@pytest.mark.parametrize(
    "page", [Raw(b"<html>Busy</html>", "text/html"), Raw(b'{"error":"busy"}', "application/json")]
)
async def test_a_hidden_round_that_gets_no_reply_is_an_error(start_proxy, upstream, stream, page):
    upstream.queue(STATUS, page, page, page)
    proxy = await start_proxy(engines=["acp"], limits={"retry_seconds": 0})
    with pytest.raises(ERRORS):
        await proxy.agent(stream=stream).say("Hello.")


async def test_a_character_cut_across_two_events_survives_hidden_rounds(
    start_proxy, upstream, protocol
):
    async def cut(request):
        whole = await agent.fork(url=upstream.url).send()
        [(at, value)] = [(n, e) for n, e in enumerate(whole.events) if is_delta(e)]
        halves = (json.dumps(value).replace("@", half) for half in (r"\ud83d", r"\ude00"))
        events = [json.dumps(e).replace("@", "😀") for e in whole.events]
        events[at : at + 1] = halves
        named = (f"event: {json.loads(e).get('type', '')}\ndata: {e}\n\n" for e in events)
        return Raw("".join(named).replace("event: \n", "").encode())

    def is_delta(value):
        return "@" in json.dumps(
            value.get("delta") or value.get("choices") or value.get("candidates")
        )

    agent = (await start_proxy(engines=["acp"])).agent(protocol)
    upstream.queue(STATUS, cut, "@")
    heard = await agent.say("Smile.")
    assert heard.text == "😀"
    assert "?" not in json.dumps(heard.events)
    await agent.say("Again.")
    assert [call.name for call in upstream.requests[-1].messages[1].calls] == ["acp_status"]


async def test_content_streamed_as_typed_items_is_an_answer(start_proxy, upstream):
    items = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Done."}]
    upstream.queue(STATUS, streamed(chunk(content=items), chunk("stop")))
    agent = (await start_proxy(engines=["acp"])).agent()
    agent.add_user("Hello.")
    chunks = await agent.client.chat.completions.create(**agent.body(), stream=True)
    assert [c.choices[0].delta.content async for c in chunks] == [items, None]
    assert len(upstream.requests) == 2


async def test_an_overflow_inside_a_chat_stream_is_put_right(start_proxy, upstream):
    error = {"message": "The maximum context length is 9000.", "code": "context_length_exceeded"}
    upstream.script = lambda r: Raw(event({"error": error})) if r.tokens > 9000 else None
    await (await start_proxy(engines=["digest"])).agent().work(15)
    assert upstream.requests[-1].tokens < 9000


@pytest.mark.parametrize("figure", [1000, 5000])
async def test_a_large_constant_usage_figure_is_no_truncation(start_proxy, upstream, figure):
    upstream.script = lambda r: Answer(calls=[Call("read")], usage=figure)
    proxy = await start_proxy(engines=["digest"])
    await proxy.agent().work(20)
    assert not proxy.server.health.faults
    assert len(upstream.requests[-1].messages) == 41


async def test_usage_that_leaves_out_the_cache_is_no_truncation(start_proxy, upstream):
    upstream.script = lambda r: Answer(calls=[Call("read")], usage=r.tokens - r.cached)
    proxy = await start_proxy(engines=["digest"])
    await proxy.agent().work(20)
    assert not proxy.server.health.faults
    assert len(upstream.requests[-1].messages) == 41


async def test_padding_that_takes_few_tokens_is_no_truncation(start_proxy, upstream):
    upstream.script = lambda r: Answer("Seen.", usage=len(" ".join(r.text.split())) // 4 + 600)
    proxy = await start_proxy(engines=["digest"])
    agent = proxy.agent()
    await agent.say(file_text(1, 3000))
    await agent.say(f"| a{' ' * 200}|\n" * 400)
    await agent.say("Go on.")
    assert not proxy.server.health.faults
    assert len(upstream.requests[-1].messages) == 5


async def test_an_hours_cache_write_is_billed_as_such(start_proxy, upstream):
    prices = {MODEL: {"input": 4, "cache_write": 5, "output": 0}}
    proxy, extra = await start_proxy(models=prices), {"cache_control": {**MARK, "ttl": "1h"}}
    await proxy.agent("messages", marks=False, extra=extra).say(file_text(1, 20_000))
    assert (await proxy.get("/status"))["totals"]["cost"] == 2 * upstream.requests[0].tokens


async def test_a_gateways_own_key_header_tells_its_callers_apart(start_proxy):
    proxy, sessions = await start_proxy(), set()
    for key in "ab":
        agent = proxy.agent(headers={"X-Session-Id": "s", "Ocp-Apim-Subscription-Key": key})
        sessions.add((await agent.say("Hello.")).headers["X-Foldline-Session"])
    assert len(sessions) == 2


async def test_an_item_without_an_id_or_an_index_is_read(start_proxy, upstream):
    content = [{"type": "output_text", "text": "Done."}]
    item = {"type": "message", "role": "assistant", "content": content}
    done, end = "response.output_item.done", "response.completed"
    upstream.queue(STATUS, streamed({"type": done, "item": item}, {"type": end, "response": {}}))
    agent = (await start_proxy(engines=["acp"])).agent("responses")
    assert (await agent.say("Hello.")).text == "Done."


async def test_without_usage_no_cache_miss_is_claimed(start_proxy, upstream):
    upstream.script = lambda r: Answer(calls=[Call("read")], usage=False)
    proxy = await start_proxy(window=20_000, engines=["digest"])
    await worked(proxy, 30)
    status = await proxy.get("/status/task")
    assert status["rewrites"] > 0 == status["misses"]


@pytest.mark.parametrize("cured", [False, True], ids=["refused", "cured"])
async def test_one_giant_file_does_not_shrink_everyones_window(start_proxy, upstream, cured):
    proxy = await start_proxy(engines=["digest"])
    reader = proxy.agent()
    upstream.script = lambda request: UNSTATED if b"file_id" in request.raw else None
    file = [{"type": "text", "text": "Read it."}, {"type": "file", "file": {"file_id": "f"}}]
    if cured:
        await reader.work(8)
        reader.history[2]["content"] = file
        await reader.say("Go on.")
    else:
        with pytest.raises(STATUS_ERRORS):
            await reader.say(file)
    await proxy.agent(key="sk-other").work(14, task="Other work.")
    assert len(upstream.requests[-1].messages) == 29


async def test_ollama_is_asked_again_once_it_has_loaded_the_model(start_proxy, upstream):
    def ollama(request):
        asked = sum(earlier.path == "/api/ps" for earlier in upstream.received)
        loaded = [{"name": f"{MODEL}:latest", "context_length": 8000}] * (asked > 1)
        return web.json_response({"models": loaded} if request.path == "/api/ps" else {})

    upstream._other = ollama
    await (await start_proxy(engines=["digest"])).agent().work(20)
    assert max(request.tokens for request in upstream.requests) < 8000


@pytest.mark.parametrize("mark", [MARK, {**MARK, "ttl": "1h"}], ids=["5m", "1h"])
async def test_a_client_that_marks_only_its_messages_keeps_its_head_cached(
    start_proxy, upstream, mark
):
    proxy, system = await start_proxy(window=20_000, engines=["digest"]), "Long rules. " * 800
    agent = proxy.agent("messages", marks=False, system=system)
    for number in range(30):
        agent.add_user([{"type": "text", "text": file_text(number, 6000), "cache_control": mark}])
        await agent.send()
        assert upstream.requests[-1].history[-1]["content"][-1]["cache_control"] == mark
        del agent.history[-2]["content"][0]["cache_control"]
    offered = [request for request in upstream.requests if "decompress" in request.tools]
    assert (await proxy.get("/status"))["totals"]["rewrites"] > 1
    assert min(request.cached for request in offered[1:]) > len(system) // 4


async def test_a_sliding_history_costs_no_more_and_is_logged_once(start_proxy, upstream):
    async def bill(agent, turns=40):
        upstream.expire_cache()
        count = len(upstream.received)
        for number in range(turns):
            await agent.say([*screenshot(number, 100), {"type": "text", "text": "Text. " * 600}])
            if number >= 3:
                agent.history[2 * (number - 3)]["content"][1] = {"type": "text", "text": "[gone]"}
        requests = (r for r in upstream.received[count:] if r.answer)
        return sum(Prices().bill(Usage(r.tokens, r.cached, r.output)) for r in requests)

    proxy = await start_proxy(window=60_000)
    agent = proxy.agent(headers={"X-Session-Id": "task"}, pause=proxy.settled)
    assert await bill(agent) <= 1.1 * await bill(agent.fork(0, url=upstream.url))
    status = await proxy.get("/status/task")
    assert (status["branch_count"], status["messages"]) == (1, 80)


@pytest.mark.parametrize("one_slot", [True, None], ids=["configured", "noticed"])
async def test_a_role_call_gives_way_to_the_agent_on_one_slot(start_proxy, upstream, one_slot):
    async def serve(request):
        if request.role:
            return Answer("{}", wait=asyncio.Event())
        for call in upstream.role_calls:
            await call.abandoned.wait()
        return None

    upstream.script = serve
    proxy = await start_proxy(fold={"trigger_tokens": 8000}, roles={"one_slot": one_slot})
    await proxy.agent().work(20)
    assert upstream.role_calls[0].abandoned.is_set()
