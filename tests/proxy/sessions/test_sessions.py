"""Clients do not only append: retries, forks, revisions, sub-agents, compaction, new keys."""

import asyncio
import json

import pytest

from tests.support.agent import file_text
from tests.support.script import Answer, Call

WINDOW = 20_000
NAMED = {"X-Session-Id": "one"}
SUMMARY = "The files numbered one to twenty were read, and each defines a row of small functions."


@pytest.fixture
async def proxy(start_proxy, upstream):
    upstream.window = WINDOW
    return await start_proxy(window=WINDOW, engines=["digest"])


@pytest.fixture(params=[{}, NAMED], ids=["no-id", "id"])
def headers(request):
    return dict(request.param)


async def long_session(proxy, protocol="chat", **options):
    agent = proxy.agent(protocol, **options)
    await agent.work(24, task="Audit the parser, and never touch the lexer.")
    return agent


def session_of(agent):
    return agent.heard.headers["X-Foldline-Session"]


async def log_of(proxy, agent):
    await asyncio.sleep(0)
    await proxy.flush()
    listing = await proxy.server.store.listing(session_of(agent))
    return (await proxy.server.sessions.open(listing.identity)).log


async def found(agent, upstream, query):
    upstream.queue(Answer(calls=[Call("search_context", {"query": query})]), "Looked.")
    await agent.say("Look it up.")
    return upstream.requests[-1].results[0]


async def test_a_short_conversation_is_forwarded_byte_for_byte(start_proxy, upstream, protocol):
    proxy = await start_proxy()
    agent = proxy.agent(protocol)
    await agent.work(3)
    direct = agent.fork(len(agent.history) - len(agent.heard.messages), url=upstream.url)
    await direct.send()
    assert upstream.requests[-1].raw == upstream.requests[-2].raw


async def test_an_agent_works_far_past_its_window(proxy, upstream, protocol, stream):
    agent = proxy.agent(protocol, stream=stream)
    await agent.work(60, task="Audit the parser, and never touch the lexer.")
    assert not upstream.rejections("overflow")
    assert all("never touch the lexer" in request.text for request in upstream.requests)
    assert upstream.requests[-1].results == [file_text(60, 4000)]


async def test_between_rewrites_each_request_repeats_the_one_before(proxy, upstream):
    agent = await long_session(proxy)
    pairs = zip(upstream.requests, upstream.requests[1:], strict=False)
    breaks = sum(
        b.history[: len(a.history)] != a.history or a.body["tools"] != b.body["tools"]
        for a, b in pairs
    )
    assert breaks == len((await log_of(proxy, agent)).plans) > 0


async def test_every_original_is_stored_byte_for_byte(proxy, upstream):
    agent = await long_session(proxy)
    await agent.fork(url=upstream.url, history=agent.history[:1]).send()
    await agent.say("Thanks — 谢谢.")
    log = await log_of(proxy, agent)
    contents = [log.original(entry).content for entry in log.path(len(log.entries))]
    stored = await proxy.server.store.originals(session_of(agent), contents)
    sent = [json.dumps(m, ensure_ascii=False, separators=(",", ":")) for m in agent.history]
    assert [stored[content].decode() for content in contents][:-1] == sent[:-1]


async def test_conversations_with_one_opening_never_see_each_other(proxy, upstream, headers):
    first = proxy.agent(headers=headers)
    await first.say("Hello.")
    second = first.fork()
    await first.work(24, task="Find the AARDVARK.")
    count = len(upstream.requests)
    second.files = 100
    await second.work(24, task="Find the ZEBRA.")
    assert not any("AARDVARK" in request.text for request in upstream.requests[count:])
    assert "secret_3\n" not in await found(second, upstream, "secret_3") + "\n"
    assert "secret_103" in await found(second, upstream, "secret_103")


async def test_a_sub_agent_under_the_parents_id_leaves_its_view_alone(proxy, upstream):
    parent = await long_session(proxy, headers=NAMED)
    before = upstream.requests[-1].history
    child = proxy.agent(headers=parent.headers, system="You are a scout.", files=500)
    await child.work(24, task="Scout ahead.")
    assert "lexer" not in upstream.requests[-1].text
    await parent.say("Go on.")
    assert upstream.requests[-1].history[: len(before)] == before


@pytest.mark.parametrize(
    "change", [{"system": "Today is Tuesday."}, {"model": "other"}, {"key": "sk-refreshed"}]
)
@pytest.mark.parametrize("restart", [False, True], ids=["live", "restarted"])
async def test_a_history_keeps_its_blocks_when_its_head_or_key_changes(
    proxy, upstream, headers, change, restart
):
    agent = await long_session(proxy, headers=headers)
    before, session = upstream.requests[-1].history, session_of(agent)
    if restart:
        await proxy.restart()
    vars(agent).update(change)
    for text in ("Go on.", "And again."):
        await agent.say(text)
        assert upstream.requests[-1].history[1 : len(before)] == before[1:]
        assert session_of(agent) == session


async def test_another_key_gains_nothing_from_an_id_or_part_of_a_history(proxy, upstream, headers):
    owner = await long_session(proxy, headers=headers)
    stranger = owner.fork(5, key="sk-stranger", files=200)
    await stranger.work(24)
    assert session_of(stranger) != session_of(owner)
    assert "f9_1" not in await found(stranger, upstream, "secret_9")


async def test_a_title_request_is_forwarded_unchanged_and_logs_nothing(proxy, upstream):
    agent = await long_session(proxy, headers=NAMED)
    records = len((await log_of(proxy, agent)).records)
    await proxy.agent(headers=agent.headers, tools=(), system="Name it.").say("A title, please.")
    assert upstream.requests[-1].history[1:] == [{"role": "user", "content": "A title, please."}]
    assert len((await log_of(proxy, agent)).records) == records
    assert (await proxy.server.store.listing(session_of(agent))).totals.turns == 25


async def test_a_clients_compaction_gets_the_view_and_its_sources_stay_in_reach(proxy, upstream):
    agent = await long_session(proxy, headers=NAMED)
    view, records = upstream.requests[-1].history, len((await log_of(proxy, agent)).records)
    upstream.queue(SUMMARY)
    compacting = {**NAMED, "X-Deepseek-Harness-Compact": "1"}
    await agent.fork(tools=(), headers=compacting).say("Summarise all of this.")
    assert upstream.requests[-1].history[1 : len(view)] == view[1:]
    assert len((await log_of(proxy, agent)).records) == records

    agent.history = [{"role": "user", "content": f"Earlier: {SUMMARY}"}]
    await agent.send()
    assert upstream.requests[-1].history[1:] == agent.history[:1]
    await agent.work(24)
    assert "secret_3" in await found(agent, upstream, "secret_3")


async def test_what_a_client_compacted_stays_in_reach_only_if_named(proxy, upstream, headers):
    agent = await long_session(proxy, headers=headers)
    session = session_of(agent)
    agent.history[:-5] = [{"role": "user", "content": "Much was read."}]
    await agent.work(24)
    assert session_of(agent) == session
    assert ("f3_0" in await found(agent, upstream, "secret_3")) == bool(headers)


async def test_a_retry_logs_nothing_and_gets_the_same_view(proxy, upstream, headers):
    agent = await long_session(proxy, headers=headers)
    entries = len((await log_of(proxy, agent)).entries)
    upstream.queue(agent.heard.text)
    await agent.fork(-1).send()
    assert upstream.requests[-1].raw == upstream.requests[-2].raw
    assert len((await log_of(proxy, agent)).entries) == entries


async def test_fork_keeps_blocks_before_the_divergence(proxy, upstream, headers):
    agent = await long_session(proxy, headers=headers)
    views = [request.history for request in upstream.requests]
    await agent.work(24, task="Now the ABANDONED work.")
    await agent.fork(len(agent.history) - 50).say("Something else.")
    assert upstream.requests[-1].history[: len(views[-1])] == views[-1]
    assert "ABANDONED" not in upstream.requests[-1].text


async def test_a_respelled_history_keeps_its_blocks(proxy, upstream, headers):
    agent = await long_session(proxy, headers=headers)
    before = upstream.requests[-1]
    for message in agent.history:
        message["content"] = [
            {"type": "text", "text": t} for t in [message["content"]] if t
        ] or None
        if message["role"] == "tool":
            message["tool_call_id"] += "x"
        for call in message.get("tool_calls", ()):
            call["id"] += "x"
            arguments = json.loads(call["function"]["arguments"])
            call["function"]["arguments"] = json.dumps(arguments, indent=2)
    upstream.dialects["chat"].rules.deepseek = False
    await agent.say("Go on.")
    assert len(upstream.requests[-1].messages) == len(before.messages) + 2
    assert upstream.requests[-1].messages[0].text.split() == before.messages[0].text.split()


async def test_a_pruned_result_keeps_refs_and_plans_and_its_original(proxy, upstream):
    agent = await long_session(proxy, headers=NAMED)
    before, entries = upstream.requests[-1].history, len((await log_of(proxy, agent)).entries)
    for message in agent.history[2:9:2]:
        message["content"] = "[pruned]"
    await agent.say("Go on.")
    assert upstream.requests[-1].history[: len(before)] == before
    assert len((await log_of(proxy, agent)).entries) == entries + 2
    upstream.queue(Answer(calls=[Call("decompress", {"blockId": "m00003"})]), "Read.")
    await agent.say("Fetch it.")
    assert "secret_1" in upstream.requests[-1].results[0]


async def test_without_a_name_a_pruned_history_gets_a_short_view_of_its_own(proxy, upstream):
    agent = await long_session(proxy)
    agent.history[2]["content"] = "[pruned]"
    await agent.say("Go on.")
    before = upstream.requests[-1]
    assert before.tokens < WINDOW
    assert "f1_0" not in before.text + await found(agent, upstream, "secret_1")
    assert upstream.requests[-1].history[: len(before.history)] == before.history


async def test_a_models_summary_outlives_its_system_prompt_only_if_named(
    start_proxy, upstream, headers
):
    agent = (await start_proxy(window=WINDOW, engines=["acp"])).agent(headers=headers)
    await agent.work(8)
    span = {"startId": "m00002", "endId": "m00007", "summary": SUMMARY}
    upstream.queue(Answer(calls=[Call("compress", {"content": [span]})]), "Tidied.")
    await agent.say("Tidy up.")
    first = agent.system
    agent.system = "Today is Tuesday."
    await agent.say("Go on.")
    assert (SUMMARY in upstream.requests[-1].text) == bool(headers)
    agent.system = first
    await agent.say("And again.")
    assert SUMMARY in upstream.requests[-1].text


async def test_changed_words_of_the_user_rebuild_the_block(proxy, upstream, headers):
    agent = await long_session(proxy, headers=headers)
    await agent.work(24)
    session = session_of(agent)
    agent.history[0]["content"] = "Audit the parser, and never touch the SCANNER."
    await agent.say("Go on.")
    assert session_of(agent) == session
    assert "SCANNER" in upstream.requests[-1].text
    assert "lexer" not in upstream.requests[-1].text


@pytest.mark.parametrize("memory_mb", [300, 0.001], ids=["restart", "eviction"])
async def test_the_same_request_gives_the_same_body_from_the_store(
    proxy, upstream, protocol, headers, memory_mb
):
    agent = await long_session(proxy, protocol, headers=headers)
    sent = upstream.requests[-1].raw
    await proxy.restart(limits={"memory_mb": memory_mb})
    for _ in range(2):
        await agent.fork(-len(agent.heard.messages)).send()
        assert upstream.requests[-1].raw == sent
        await asyncio.sleep(0.01)
        await proxy.flush()
    assert len(proxy.server.sessions) == (memory_mb > 1)
    assert "secret_2" in await found(agent, upstream, "secret_2")


async def test_repeated_call_ids_are_paired_within_their_turn(proxy, upstream):
    upstream.script = lambda request: Answer(
        calls=[Call("read", {"path": f"{len(upstream.requests)}-{n}"}, f"call_{n}") for n in (0, 1)]
    )
    await proxy.agent().work(20, size=3000)
    assert upstream.requests[-1].tokens < WINDOW
    assert not upstream.rejections("overflow")


async def test_concurrent_requests_on_one_session_each_get_their_own_view(proxy, upstream):
    agent = await long_session(proxy, headers=NAMED)
    twins = [agent.fork(files=100 * n) for n in range(1, 5)]
    await asyncio.gather(*(t.work(15, task=f"TWIN-{t.files}") for t in twins))
    assert all(request.text.count("TWIN-") == 1 for request in upstream.requests[25:])


async def test_two_processes_on_one_store_take_turns(proxy, start_proxy, upstream, headers):
    other = await start_proxy(window=WINDOW, engines=["digest"])
    agent = proxy.agent(headers=headers)
    for turn in range(20):
        agent.url = (proxy, other)[turn % 2].url
        await agent.work(1, size=8000, task=f"Task {turn}.")
    await other.flush()
    log = await log_of(proxy, agent)
    assert len(log.entries) == len(agent.history)
    assert (await proxy.server.store.listing(session_of(agent))).totals.turns == 40
    assert "secret_2" in await found(agent, upstream, "secret_2")
    assert not upstream.rejections("overflow")


async def test_a_log_too_long_for_the_event_loop_is_stored_and_read_alike(
    proxy, upstream, headers, monkeypatch
):
    monkeypatch.setattr("foldline.proxy.sessions.session.MANY_RECORDS", 1)
    agent = await long_session(proxy, headers=headers)
    sent = upstream.requests[-1].raw
    await proxy.restart()
    await agent.fork(-1).send()
    assert upstream.requests[-1].raw == sent
    assert "secret_2" in await found(agent, upstream, "secret_2")
