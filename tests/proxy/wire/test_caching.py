"""Keeping a provider's prompt cache: tools that join inline, and marks for clients with none."""

import gc
import time

import pytest

from foldline.proxy.wire import catalogue
from tests.proxy.wire.test_through_the_proxy import FETCH, TASK, extends, unmarked
from tests.support.agent import MARK, Agent
from tests.support.rounds import WIRES, envelope
from tests.support.script import Answer

SYSTEM = "A long system prompt. " * 1500
SYSTEM_TOKENS = len(SYSTEM) // 4
INLINE = [("messages", "claude-opus-4-8"), ("responses", "gpt-6.3-astra")]
CLAUDE = [("messages", "claude-sonnet-4-5"), ("chat", "anthropic/claude-sonnet-4.5")]
HOUR = {**MARK, "ttl": "1h"}


def input_bill(requests):
    """At Claude's prices, in plain input tokens."""
    return sum(r.tokens - 0.9 * r.cached + 0.25 * r.written for r in requests)


def is_marked(request):
    return b"cache_control" in request.raw


@pytest.mark.parametrize(("protocol", "model"), INLINE)
async def test_our_tools_join_without_the_head_being_written_again(
    start_proxy, upstream, protocol, model
):
    proxy = await start_proxy(window=40_000, engines=["digest"])
    agent = proxy.agent(protocol, model=model, system=SYSTEM)
    await agent.work(8, size=16_000, task=TASK)
    upstream.queue(Answer(calls=[FETCH]), "Found it.")
    assert (await agent.say("What was the task?")).text == "Found it."
    first, *later = upstream.requests
    assert "decompress" in later[-1].tools and TASK in later[-1].results[0]
    assert all(r.body["tools"] == first.body["tools"] for r in later)
    assert min(request.cached for request in later) > SYSTEM_TOKENS
    await proxy.restart()
    await agent.say("Thanks.")
    assert extends(upstream.requests[-1], later[-1])


async def test_a_token_count_includes_the_tools_inside_the_conversation(start_proxy, upstream):
    proxy = await start_proxy(window=20_000, engines=["digest"])
    agent = proxy.agent("messages", model="claude-opus-5")
    await agent.work(5, size=16_000)
    agent.add_user("Next.")
    body = {name: value for name, value in agent.body().items() if name != "max_tokens"}
    await agent.client.messages.count_tokens(**body)
    assert "decompress" in upstream.received[-1].tools


@pytest.mark.parametrize(("protocol", "model"), INLINE)
async def test_where_that_is_refused_they_join_the_head(start_proxy, upstream, protocol, model):
    upstream.rules.inline_tools = False
    proxy = await start_proxy(window=20_000, engines=["digest"])
    await proxy.agent(protocol, model=model).work(8, size=16_000)
    assert len(upstream.rejections("other")) == 2  # one refusal may be chance
    assert "decompress" in str(upstream.requests[-1].body["tools"])


def test_only_models_known_to_take_tools_inline_get_them_so():
    known = ["claude-opus-4-8", "claude-opus-5", "claude-fable-5-2", "claude-haiku-5-5-20261001"]
    known += ["gpt-5.6-sol", "gpt-6-astra"]
    others = ["claude-opus-4-7", "claude-opus-4-20250514", "claude-sonnet-5", "gpt-5", "gpt-4o"]
    others += ["anthropic/claude-opus-5", "us.anthropic.claude-opus-5", "claude-opus-5@default"]
    others += ["gpt-35-turbo", "gpt-oss-120b", "deepseek-flash"]
    assert list(filter(catalogue.takes_tools_inline, known + others)) == known


@pytest.mark.parametrize(("protocol", "model"), CLAUDE)
async def test_a_framework_without_marks_pays_at_most_half(
    start_proxy, upstream, clients, protocol, model
):
    async def bill(url):
        upstream.received.clear()
        agent = Agent(clients, url, protocol, stream=False, model=model, marks=False)
        await agent.work(19, size=2000)
        return input_bill(upstream.requests) + 5 * sum(r.output for r in upstream.requests), agent

    direct, _ = await bill(upstream.url)
    proxied, agent = await bill((await start_proxy()).url)
    print(f"{protocol}: {proxied / direct:.2f} of the direct bill")
    assert proxied <= direct / 2
    assert [is_marked(request) for request in upstream.requests] == [False] + [True] * 19
    sent = agent.fork(len(agent.history) - 1).body()
    assert unmarked({name: upstream.requests[-1].body[name] for name in sent}) == unmarked(sent)


@pytest.mark.parametrize(("protocol", "model"), CLAUDE)
async def test_marks_that_could_not_pay_are_not_set(
    start_proxy, upstream, protocol, model, monkeypatch
):
    proxy = await start_proxy()
    options = {"model": model, "marks": False}
    examples = proxy.agent(protocol, **options)
    examples.history = [{"role": "user", "content": "2+2"}, {"role": "assistant", "content": "4"}]
    await examples.say("3+3")
    await proxy.agent(protocol, marks=False).work(2, task="Another model needs none.")
    changing = proxy.agent(protocol, **options)
    for minute in range(3):
        changing.system = f"It is 10:0{minute}."
        await changing.say("What is the time?")
    slow, now = proxy.agent(protocol, **options), time.time()
    for hour in range(3):
        monkeypatch.setattr(proxy.server, "clock", lambda at=now + hour * 3600: at)
        await slow.say("Are you there?")
    await proxy.restart(cache_marks=False)
    await proxy.agent(protocol, **options).work(2, task="They are turned off.")
    assert not any(map(is_marked, upstream.requests))


async def test_a_server_that_refuses_marks_gets_no_more(start_proxy, upstream):
    upstream.rules.chat_marks = False
    proxy = await start_proxy()
    await proxy.agent(model="claude-sonnet-4-5").work(4)
    assert sum(map(is_marked, upstream.requests)) == 2  # one refusal may be chance


@pytest.mark.parametrize(("protocol", "model"), CLAUDE)
async def test_our_marks_keep_the_head_across_rewrites(start_proxy, upstream, protocol, model):
    proxy = await start_proxy(window=40_000, engines=["digest"])
    await proxy.agent(protocol, model=model, marks=False, system=SYSTEM).work(13, size=16_000)
    offered = [request for request in upstream.requests if "decompress" in request.tools]
    assert min(request.cached for request in offered[1:]) > SYSTEM_TOKENS


def marked_system(mark):
    return [{"role": "system", "content": [{"type": "text", "text": "A", "cache_control": mark}]}]


@pytest.mark.parametrize(
    ("fields", "seconds"),
    [
        ({"model": "gpt-5"}, None),
        ({"model": "gpt-5", "prompt_cache_retention": "24h"}, 86_400),
        ({"model": "gpt-6", "prompt_cache_options": {"ttl": "12h"}}, 43_200),
        ({"model": "gpt-5", "leading": marked_system(MARK)}, None),
        ({"model": "claude-opus-5"}, 0),
        ({"model": "claude-opus-5", "leading": marked_system(MARK)}, 300),
        ({"model": "claude-opus-5", "leading": marked_system(HOUR)}, 3600),
        ({"model": "an-alias", "cache_control": HOUR}, 3600),
    ],
)
def test_a_chat_request_says_how_long_its_cache_lasts(fields, seconds):
    assert envelope("chat", **fields).cache_seconds == seconds


@pytest.mark.parametrize(
    ("model", "extra"),
    [("gpt-5", {"prompt_cache_retention": "24h"}), ("claude-opus-5", {"cache_control": HOUR})],
)
def test_a_mark_in_a_chat_history_gives_its_lifetime(model, extra):
    wire = WIRES["chat"]
    marked = wire.describe(b'{"role":"user","content":"A","cache_control":{"ttl":"1h"}}')
    assert wire.with_history(envelope("chat", model=model), [marked]).cache_seconds == 3600
    plain = envelope("chat", model=model, **extra)
    assert wire.with_history(plain, [wire.user("A")]) is plain


@pytest.mark.parametrize("protocol", ["chat", "messages"])
def test_no_text_outlives_its_request(protocol):
    wire, words = WIRES[protocol], b"Words that must not stay"
    system = [{"type": "text", "text": words.decode(), "cache_control": MARK}]
    wire.arrange(envelope(protocol, system=system), [wire.user(words.decode()).as_block()] * 2)
    del system
    held = gc.get_referents(*gc.get_objects())
    held += gc.get_referents(*(value for value in held if type(value) is tuple))
    assert not [one for one in held if type(one) is bytes and words in one and one is not words]
