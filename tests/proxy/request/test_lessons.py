"""What one caller's traffic suggests is doubted, and changes nobody else's requests."""

import time

import pytest

from tests.support.agent import STATUS_ERRORS, file_text
from tests.support.script import Answer, Call, HttpError

ECHO = "This model's maximum context length is 4097 tokens. However, you requested 5000 tokens."


def sent_whole(upstream, agent):
    return upstream.requests[-1].history[1:] == agent.history[:-1]


async def test_honestly_sparse_text_is_not_taken_for_a_cut(start_proxy, upstream):
    upstream.script = lambda r: Answer("Seen.", usage=r.tokens // 4) if "┼" in r.text else None
    proxy = await start_proxy()
    drawing = proxy.agent(tools=())
    for _ in range(4):
        await drawing.say("┌┬┐├┼┤└┴┘" * 1400)
    assert sent_whole(upstream, drawing)
    for key in (drawing.key, "sk-other"):
        other = proxy.agent(key=key, tools=())
        await other.say(file_text(1, 39_000))
        assert sent_whole(upstream, other)
    assert not proxy.server.lessons.in_force()


async def test_a_silent_cut_binds_only_the_session_that_showed_it(start_proxy, upstream):
    upstream.script = lambda r: Answer(calls=[Call("read")], usage=min(r.tokens, 6000))
    proxy = await start_proxy(engines=["digest"])
    await proxy.agent().work(16)
    (lesson,) = proxy.server.lessons.in_force()
    assert (lesson.topic, lesson.scope) == ("window", "session")
    assert lesson.value <= 6000
    other = proxy.agent()
    await other.say(file_text(1, 39_000))
    assert sent_whole(upstream, other)


@pytest.mark.parametrize("quoted", [True, False], ids=["echoed", "never relieved"])
async def test_a_limit_that_a_smaller_prompt_does_not_meet_is_forgotten(
    start_proxy, upstream, quoted
):
    proxy = await start_proxy(window=128_000)
    agent = proxy.agent()
    await agent.work(8)
    upstream.script = lambda r: HttpError(400, f"Bad input: {ECHO}") if "Why" in r.text else None
    with pytest.raises(STATUS_ERRORS):
        await agent.fork().say(f"Why do I get this? {ECHO}" if quoted else "Why?")
    assert not proxy.server.lessons.in_force()
    await agent.say("Never mind.")
    assert file_text(1, 4000) in upstream.requests[-1].text


async def test_a_named_limit_holds_for_its_credential_alone_and_lapses(start_proxy, upstream):
    upstream.window = 8000
    proxy = await start_proxy(engines=["digest"])
    await proxy.agent().work(10)
    await proxy.agent().work(10, task="The same key.")
    assert len(upstream.rejections("overflow")) == 1
    (lesson,) = proxy.server.lessons.in_force()
    assert (lesson.topic, lesson.value, lesson.scope) == ("window", 8000, "credential")

    upstream.window = 100_000
    other = proxy.agent(key="sk-other")
    await other.say(file_text(1, 39_000))
    assert sent_whole(upstream, other)

    proxy.server.lessons.clock = lambda: time.time() + 86_401
    later = proxy.agent()
    await later.say(file_text(2, 39_000))
    assert sent_whole(upstream, later)


async def test_a_limit_under_what_the_key_has_sent_holds_for_one_session(start_proxy, upstream):
    proxy = await start_proxy(engines=["digest"])
    await proxy.agent().say(file_text(1, 60_000))
    upstream.window = 8000
    await proxy.agent().work(10)
    assert [lesson.scope for lesson in proxy.server.lessons.in_force()] == ["session"]


async def test_nothing_is_cut_on_an_inferred_limit(start_proxy, upstream):
    too_long = HttpError(400, "Input exceeds the context window.")
    upstream.script = lambda request: too_long if request.tokens > 20_000 else None
    proxy = await start_proxy(engines=["digest"])
    agent = proxy.agent()
    await agent.say(file_text(1, 84_000))
    assert [lesson.topic for lesson in proxy.server.lessons.in_force()] == ["likely window"]
    upstream.script = None
    await agent.say(file_text(2, 70_000))
    assert file_text(2, 70_000) in upstream.requests[-1].text


@pytest.mark.parametrize("tools", [(), ("read",)])
async def test_nothing_is_cut_on_an_assumed_window(start_proxy, upstream, tools):
    agent = (await start_proxy()).agent(tools=tools)
    await agent.say(file_text(1, 1_000_000))
    assert file_text(1, 1_000_000) in upstream.requests[-1].text


@pytest.mark.parametrize("kind", ["running total", "sum over steps"])
async def test_a_count_far_from_what_was_sent_bills_but_does_not_steer(start_proxy, upstream, kind):
    billed = []

    def report(request):
        total = sum(sent.tokens for sent in upstream.requests)
        billed.append(total if kind == "running total" else request.tokens * 9)
        return Answer(f"Noted, {len(billed)}.", usage=billed[-1])

    upstream.script = report
    proxy = await start_proxy(window=64_000)
    agent = proxy.agent(tools=())
    for number in range(16):
        await agent.say(file_text(number, 8000))
        assert sent_whole(upstream, agent)
    await proxy.settled()
    assert proxy.server.health.totals.input_tokens == sum(billed)


@pytest.mark.parametrize("character", "═█━·")
async def test_turn_after_turn_of_tightly_packed_text_is_no_cut(start_proxy, upstream, character):
    def count(request):
        packed = request.text.count(character)
        return Answer("Seen.", usage=2500 + packed // 16)

    upstream.script = count
    proxy = await start_proxy()
    agent = proxy.agent(system="A rule. " * 1200)
    for _ in range(5):
        await agent.say(f"╔{character * 98}╗\n" * 200)
    assert upstream.requests[-1].text.count(character) == 5 * 200 * 98
    assert not proxy.server.lessons.in_force()


async def test_a_running_total_that_creeps_up_does_not_steer(start_proxy, upstream):
    upstream.script = lambda _: Answer("Yes.", usage=sum(r.tokens for r in upstream.requests))
    agent = (await start_proxy(window=4000)).agent(tools=())
    await agent.say("Remember this.")
    for _ in range(30):
        await agent.say("Still there?")
    assert upstream.requests[-1].history[1:] == agent.history[:-1]
