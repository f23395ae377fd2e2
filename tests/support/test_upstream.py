"""The mock must refuse what providers refuse, or the tests that rely on it prove nothing."""

import pytest

from tests.support.agent import ERRORS, STATUS_ERRORS, Agent
from tests.support.script import Answer, Call

READ = Call("read", {"path": "é.py"})


async def test_the_sdks_read_a_scripted_reply(upstream, clients, protocol, stream):
    upstream.queue(Answer("Let me look at that 文件.", [READ, READ], "Hmm.", chunk=7))
    agent = Agent(clients, upstream.url, protocol, stream)
    heard = await agent.say("Go.")
    assert (heard.text, heard.reasoning) == ("Let me look at that 文件.", "Hmm.")
    assert [call.arguments for call in heard.calls] == [READ.spelled] * 2
    heard = await agent.answer("one", "two")
    first, second = upstream.requests
    assert (second.results, second.tools) == (["one", "two"], ["read", "edit"])
    assert (heard.prompt_tokens, heard.cached_tokens) == (second.tokens, first.tokens)


@pytest.mark.parametrize("lost", [1, -1], ids=["call", "result"])
async def test_half_a_pair_is_a_violation(upstream, clients, protocol, lost):
    upstream.queue(Answer(calls=[READ]))
    agent = Agent(clients, upstream.url, protocol)
    await agent.say("Go.")
    agent.add_results("text")
    del agent.history[lost]
    with pytest.raises(STATUS_ERRORS):
        await agent.say("And?")
    assert upstream.violations.pop()


async def test_a_full_window_overflows(upstream, clients, protocol, stream):
    upstream.window = 3000
    with pytest.raises(ERRORS):
        await Agent(clients, upstream.url, protocol, stream).work(5)
    assert len(upstream.rejections("overflow")) == 1


async def test_thinking_is_bound_to_all_before_it(upstream, clients):
    upstream.thinks = True
    agent = Agent(clients, upstream.url, "messages")
    await agent.work(2)
    from_the_start, from_the_middle, reworded = agent.fork(), agent.fork(), agent.fork()
    del from_the_start.history[1]["content"][0]
    del from_the_middle.history[3]["content"][0]
    reworded.history[0]["content"] = "Another task."
    await from_the_start.say("More.")
    for edited in (from_the_middle, reworded):
        with pytest.raises(STATUS_ERRORS, match="bound to a different conversation"):
            await edited.say("More.")


async def test_messages_cache_nothing_without_marks(upstream, clients):
    assert (await Agent(clients, upstream.url, "messages", marks=False).work(2)).cached_tokens == 0
