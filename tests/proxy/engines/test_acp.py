"""ACP through the real server, with the official SDKs as clients."""

import re

import pytest

from tests.support.script import Answer, Call

SUMMARY = "The first files were read, and nothing in them needed to be changed."
RANGE = re.compile(r"^- (m\d+)–(m\d+):", re.MULTILINE)


def compress(*ranges):
    content = [{"startId": start, "endId": end, "summary": SUMMARY} for start, end in ranges]
    return Call("compress", {"content": content})


def obey(request):
    """Compress whatever the newest message suggests."""
    nudged = "[Context notice" in request.last.text and not request.role
    return Answer(calls=[compress(*RANGE.findall(request.last.text))]) if nudged else None


@pytest.fixture
async def proxy(start_proxy):
    proxy = await start_proxy(engines=["acp"], window=30_000)
    yield proxy
    assert not (await proxy.get("/status"))["faults"]


async def test_an_obedient_model_works_far_beyond_its_window(proxy, upstream, protocol, stream):
    upstream.window, upstream.script = 30_000, obey
    agent = proxy.agent(protocol, stream=stream)
    await agent.work(30, size=8000)
    results = [text for request in upstream.requests for text in request.results]
    assert sum(text.startswith("Compressed into") for text in results) >= 2
    assert not any(text.startswith("Refused") or "Not compressed" in text for text in results)
    assert max(request.tokens for request in upstream.requests) < 22_500
    assert "compress" not in str(agent.history)


async def test_a_deaf_model_never_overflows(proxy, upstream, protocol):
    upstream.window = 30_000
    await proxy.agent(protocol).work(40, size=8000)
    assert not upstream.rejections("overflow")
    assert all("cut here" not in text for request in upstream.requests for text in request.results)
    cut = next(request for request in upstream.requests if "cut here" in request.text)
    assert re.search(
        r"4,000 of 8,000 characters cut here; retrieve m\d+ from offset 2000", cut.text
    )


async def test_between_rewrites_each_request_repeats_the_last(proxy, upstream):
    await proxy.agent().work(12, size=8000)
    assert upstream.requests[-1].text.count("[Context notice") > 1
    for earlier, later in zip(upstream.requests, upstream.requests[1:], strict=False):
        assert later.history[: len(earlier.history)] == earlier.history
        assert later.body["tools"] == earlier.body["tools"]


async def test_a_claimed_compression_changes_nothing(proxy, upstream, protocol):
    agent = proxy.agent(protocol)
    await agent.work(4)
    receipt = "Compressed into b1 (tier 1, m00002–m00007). Saved 3,000 tokens."
    upstream.queue(receipt)
    assert (await agent.say("Tidy up.")).text == receipt
    await agent.say("Go on.")
    assert "secret_1" in upstream.requests[-1].text
    assert "Compressed into" not in upstream.requests[-1].system


async def test_a_model_that_keeps_failing_sees_why_and_is_stopped(proxy, upstream, protocol):
    agent = proxy.agent(protocol)
    await agent.work(8)
    sent = len(upstream.requests)
    upstream.script = lambda r: Answer(calls=[compress(("m1", "m1"))]) if r.may_call else "Done."
    assert (await agent.say("Go on.")).text == "Done."
    rounds = upstream.requests[sent:]
    assert len(rounds) == 10
    assert "is protected" in rounds[1].results[0] and RANGE.search(rounds[1].results[0])
    assert rounds[3].text.count("Refused") == 3
    assert "too many failed attempts" in rounds[4].results[0]


@pytest.mark.parametrize("arguments", ["", "{", '{"content": "[{"}', "[]", '{"content": [7]}'])
@pytest.mark.parametrize("protocol", ["chat", "responses"])
async def test_broken_arguments_get_a_correction(proxy, upstream, protocol, arguments):
    upstream.queue(Answer(calls=[Call("compress", arguments)]), "Carrying on.")
    assert (await proxy.agent(protocol).say("Hello.")).text == "Carrying on."
    assert 'Expected {"content": [{"startId"' in upstream.requests[-1].results[0]


async def test_silence_after_compressing_gets_one_cue(proxy, upstream, protocol):
    agent = proxy.agent(protocol)
    await agent.work(8)
    upstream.queue(Answer(calls=[compress(("m2", "m10"))]), Answer(reasoning="Hmm."), "Done.")
    assert (await agent.say("Go on.")).text == "Done."
    assert upstream.requests[-1].last.text.endswith("Continue the task from where you left off.")


async def test_a_summary_is_history_and_the_request_follows_it(proxy, upstream, protocol):
    upstream.rules.alternate = True
    agent = proxy.agent(protocol)
    await agent.work(4)
    await agent.work(6, task="Now rename the parser.")
    upstream.queue(Answer(calls=[compress(("m2", "m22"))]))
    await agent.say("And the lexer.")
    text = upstream.requests[-1].text
    assert text.index("history, not a new request") < text.index(SUMMARY) < text.index("the lexer")
    assert "secret_1\n" not in text
    assert all(
        SUMMARY not in said.text for said in upstream.requests[-1].messages if said.role != "user"
    )


async def test_a_mixed_round_compresses_and_forwards_the_clients_call(proxy, upstream, protocol):
    agent = proxy.agent(protocol)
    await agent.work(8)
    upstream.queue(Answer(calls=[compress(("m2", "m10")), Call("read", {"path": "z.py"})]))
    assert [call.name for call in (await agent.say("Go on.")).calls] == ["read"]
    await proxy.restart()
    await agent.answer("text of z")
    request = upstream.requests[-1]
    assert request.results[0].startswith("Compressed into b1") and request.results[1] == "text of z"
    assert "secret_1" not in request.text


async def test_a_clashing_name_is_prefixed_in_the_nudge_too(proxy, upstream):
    await proxy.agent(tools=("read", "compress")).work(8, size=8000)
    request = upstream.requests[-1]
    assert "call foldline_compress." in request.text and "with foldline_compress," in request.system


async def test_thinking_survives_compression(proxy, upstream, protocol):
    upstream.thinks, upstream.script, upstream.rules.deepseek = True, None, protocol == "chat"
    agent = proxy.agent(protocol)
    await agent.work(8)
    upstream.queue(Answer(calls=[compress(("m2", "m12"))], reasoning="Time to tidy."))
    await agent.work(2)
    request = upstream.requests[-1]
    assert "secret_1\n" not in request.text
    assert "Time to tidy." in [said.reasoning for said in request.messages]
