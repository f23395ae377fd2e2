"""Refusals that the proxy puts right before the client sees a byte."""

import base64
import json
import re
from pathlib import Path

import pytest

from tests.support.agent import ERRORS, STATUS_ERRORS
from tests.support.script import Answer, Call, HttpError, Raw


def screenshot(number, size=200_000):
    data = base64.b64encode(bytes([number]) * size).decode()
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    return [{"type": "text", "text": f"Screen {number}."}, image]


@pytest.mark.parametrize("told", [None, 200_000])
async def test_an_overflow_teaches_the_window(start_proxy, upstream, protocol, stream, told):
    upstream.window = 12_000
    proxy = await start_proxy(window=told, engines=["digest"])
    await proxy.agent(protocol, stream=stream).work(40)
    assert len(upstream.rejections("overflow")) == 1


async def test_a_learned_window_holds_for_its_model_alone(start_proxy, upstream):
    upstream.window = 12_000
    proxy = await start_proxy(engines=["digest"])
    await proxy.agent().work(15)
    upstream.window = 100_000
    await proxy.agent(model="larger", system="Another.").work(20, task="Other work.")
    assert upstream.requests[-1].tokens > 20_000


async def test_the_window_on_the_model_list_is_used(start_proxy, upstream, protocol):
    upstream.window, upstream.lists_window = 12_000, True
    proxy = await start_proxy(engines=["digest"])
    await proxy.agent(protocol).work(30)
    assert not upstream.rejections("overflow")


async def test_the_windows_header_wins_and_a_huge_output_cap_reserves_a_quarter(
    start_proxy, upstream
):
    proxy = await start_proxy(window=500_000, engines=["digest"])
    agent = proxy.agent(headers={"X-Foldline-Window": "20000"}, extra={"max_tokens": 256_000})
    await agent.work(30)
    assert 7000 < max(request.tokens for request in upstream.requests) <= 15_000


async def test_output_that_counts_against_the_window_is_made_room_for(start_proxy, upstream):
    upstream.window, upstream.rules.deepseek, upstream.thinks = 30_000, True, True
    proxy = await start_proxy(engines=["digest"])
    await proxy.agent(extra={"max_tokens": 20_000}).work(30)
    assert len(upstream.rejections("overflow")) == 1


@pytest.mark.parametrize("told", [None, 10_000])
async def test_a_result_larger_than_the_window_is_cut_with_a_ref(
    start_proxy, upstream, protocol, told
):
    upstream.window = 10_000
    proxy = await start_proxy(window=told)
    agent = proxy.agent(protocol)
    upstream.queue(Answer(calls=[Call("read")]))
    await agent.say("Read it.")
    await agent.answer("START " + "filler text " * 100_000 + "END")
    result = upstream.requests[-1].results[0]
    assert result.startswith("START") and result.endswith("END")
    assert re.search(r"m0000\d", result)


async def test_a_paste_larger_than_the_window_is_cut_without_tools_too(start_proxy, upstream):
    upstream.window = 4000
    proxy = await start_proxy()
    await proxy.agent(tools=()).say("Summarise: " + "word " * 50_000 + "Thanks.")
    assert upstream.requests[-1].text.endswith("Thanks.")


async def test_what_cannot_fit_gets_the_upstreams_error_once(start_proxy, upstream):
    upstream.window = 4000
    proxy = await start_proxy()
    with pytest.raises(STATUS_ERRORS) as error:
        await proxy.agent(system="rule " * 10_000).say("Hello.")
    assert (error.value.status_code, error.value.code) == (400, "context_length_exceeded")
    assert len(upstream.requests) == 1


async def test_a_quota_error_that_mentions_tokens_reduces_nothing(start_proxy, upstream):
    agent = (await start_proxy()).agent()
    await agent.work(10)
    limit = "Request too large: 30000 tokens per min; maximum context length is 2000 tokens"
    upstream.queue(HttpError(429, limit, headers={"Retry-After": "7"}))
    with pytest.raises(STATUS_ERRORS) as error:
        await agent.say("Go on.")
    assert (error.value.status_code, error.value.response.headers["Retry-After"]) == (429, "7")
    await agent.send()
    assert upstream.requests[-1].raw == upstream.requests[-2].raw


async def test_a_byte_limit_sheds_old_images_and_no_text(start_proxy, upstream):
    upstream.rules.max_bytes = 1_500_000
    agent = (await start_proxy()).agent()
    for number in range(10):
        await agent.say(screenshot(number))
    last = upstream.requests[-1]
    assert last.last.images == 1 and last.messages[0].images == 0
    assert all(f"Screen {number}." in last.text for number in range(10))


async def test_an_images_encoded_length_is_not_counted(start_proxy, upstream):
    agent = (await start_proxy(window=20_000)).agent()
    await agent.say(screenshot(1, 3_000_000))
    assert upstream.requests[-1].history[1:] == agent.history[:1]


async def test_without_usage_decisions_follow_the_estimate(start_proxy, upstream):
    upstream.window = 20_000
    upstream.script = lambda request: Answer(calls=[Call("read")], usage=False)
    agent = (await start_proxy(window=20_000, engines=["digest"])).agent()
    await agent.say("读。")
    for number in range(15):
        await agent.answer(chr(0x4E00 + number) * 4000)
    assert not upstream.rejections("overflow")


async def test_silent_truncation_is_reported_and_teaches_the_window(start_proxy, upstream):
    upstream.script = lambda r: Answer(calls=[Call("read")], usage=min(r.tokens, 8000))
    proxy = await start_proxy(engines=["digest"])
    await proxy.agent().work(30)
    assert proxy.server.health.fault_counts["truncation"] == 1
    assert max(request.tokens for request in upstream.requests[-10:]) <= 8000


async def test_a_constant_usage_figure_teaches_nothing(start_proxy, upstream):
    upstream.script = lambda r: Answer(calls=[Call("read")], usage=10)
    proxy = await start_proxy(engines=["digest"])
    await proxy.agent().work(20)
    assert not proxy.server.health.faults
    assert len(upstream.requests[-1].messages) == 41


async def test_our_text_is_withdrawn_when_a_filter_rejects_it(start_proxy, upstream):
    def censor(request):
        if "file_3" in request.messages[0].text or "secret_3" in request.messages[0].text:
            return HttpError(400, "Content Exists Risk")
        return None

    upstream.script = censor
    agent = (await start_proxy(window=20_000, engines=["digest"])).agent()
    await agent.work(30, task="Audit the parser.")
    assert any(censor(request) for request in upstream.requests)
    assert "Audit the parser." in upstream.requests[-1].text


async def test_our_text_returns_when_the_filter_meant_the_clients(start_proxy, upstream):
    agent = (await start_proxy(window=20_000, engines=["digest"])).agent()
    await agent.work(24)
    before = upstream.requests[-1].history
    upstream.script = lambda r: HttpError(400, "no", "content_filter") if "RUDE" in r.text else None
    with pytest.raises(ERRORS):
        await agent.fork().say("RUDE")
    await agent.say("Polite.")
    assert upstream.requests[-1].history[: len(before)] == before


async def test_usage_is_not_asked_for_again_where_that_is_refused(start_proxy, upstream):
    refusal = Raw(json.dumps({"error": "stream_options: not permitted"}).encode(), "text/json", 422)
    upstream.script = lambda request: refusal if "stream_options" in request.body else None
    agent = (await start_proxy(window=20_000, engines=["digest"])).agent()
    for _ in range(2):
        said = [{"role": "user", "content": "word " * 12_000}]
        chunks = await agent.client.chat.completions.create(model="m", messages=said, stream=True)
        assert [chunk async for chunk in chunks]
    assert ["stream_options" in request.body for request in upstream.requests] == [
        True,
        False,
        False,
    ]


@pytest.mark.external
async def test_without_usage_a_provided_vocabulary_corrects_the_estimate(
    start_proxy, upstream, monkeypatch
):
    vocabulary = Path(__file__).parents[4] / "shared" / "yardstick" / "tiktoken"
    assert any(vocabulary.iterdir())
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(vocabulary))
    upstream.script = lambda request: Answer("Noted.", usage=False)
    proxy = await start_proxy(window=40_000, engines=["digest"])
    agent = proxy.agent()
    await agent.say("1 2 3 4 5 " * 5000)  # a token for each character, or nearly four estimated
    await proxy.settled()
    await agent.say("Go on.")
    assert len(upstream.requests[-1].raw) < len(upstream.requests[0].raw) / 2
