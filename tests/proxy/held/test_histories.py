"""A history that the client leaves to the server is one session, and its ids keep working."""

import json
from functools import partial

import aiohttp
import pytest

from foldline.storage.store import StoreError
from tests.support.agent import Agent
from tests.support.holding import holding_agent
from tests.support.script import Answer, Call, HttpError

WINDOW = 10_000
TASK = "Audit the parser."
SEARCH = Call("search_context", {"query": "secret_1"})


@pytest.fixture
async def proxy(start_proxy):
    return await start_proxy(window=WINDOW, engines=["digest"])


async def rewritten(proxy, upstream, way, **options):
    agent = holding_agent(proxy.agent, way, **options)
    await agent.work(9, task=TASK)
    assert SEARCH.name in upstream.requests[-1].tools
    return agent


async def reports(proxy, agent):
    await proxy.flush()
    return await proxy.server.store.reports(agent.heard.headers["X-Foldline-Session"], 1000)


def read_by_model(request):
    return request.system, request.tools, request.text


async def test_the_short_request_goes_upstream_until_a_rewrite(proxy, upstream, way, stream):
    upstream.thinks = True
    agent = holding_agent(proxy.agent, way, stream=stream)
    await agent.work(2, task=TASK)
    agent.add_user("Go on.")
    short = agent.body()
    await agent.send()
    assert short.items() <= json.loads(upstream.requests[-1].raw).items()
    assert way.encode() in upstream.requests[-1].raw

    await agent.work(12)
    turns = await reports(proxy, agent)
    assert len(turns) == 17
    assert any(turn.rewrite for turn in turns)
    assert not any(turn.bypass or turn.fault for turn in turns)
    assert max(request.tokens for request in upstream.requests) < WINDOW
    assert TASK in upstream.requests[-1].text
    assert not proxy.server.health.fault_counts


async def test_the_view_and_the_saving_are_those_of_a_client_without_ids(
    start_proxy, upstream, clients, way, protocol
):
    proxy = await start_proxy(window=40_000, engines=["digest"])
    plain = proxy.agent(protocol, key="sk-plain")
    holding = holding_agent(proxy.agent, way)
    direct = holding_agent(partial(Agent, clients, upstream.url), way)
    for agent in (plain, holding):
        upstream.expire_cache()
        await agent.work(12, size=12_000)
    await direct.work(12, size=12_000)
    expected = await reports(proxy, plain)
    measured = await reports(proxy, holding)
    assert [turn.rewrite for turn in measured] == [turn.rewrite for turn in expected]
    assert any(turn.rewrite for turn in measured)
    for ours, theirs in zip(measured, expected, strict=True):
        assert ours.cost == pytest.approx(theirs.cost, rel=0.02)
        assert ours.baseline == pytest.approx(theirs.baseline, rel=0.02)
    assert measured[-1].history_tokens == pytest.approx(direct.heard.prompt_tokens, rel=0.05)


async def test_ids_work_after_hidden_rounds_and_a_restart(proxy, upstream, way, stream):
    upstream.thinks = True
    agent = await rewritten(proxy, upstream, way, stream=stream)
    upstream.queue(Answer("Let me look.", [SEARCH], "Where was it?"), "It was in file 1.")
    heard = await agent.say("Where is the first secret?")
    assert "file 1" in heard.text
    await agent.say("Thanks.")
    before = upstream.requests[-1]
    assert [call.name for said in before.messages for call in said.calls][-1] == SEARCH.name

    await proxy.restart()
    agent.add_user("And again.")
    assert way in json.dumps(agent.body())
    await agent.send()
    after = upstream.requests[-1]
    assert after.text.startswith(before.text)
    assert after.cached >= before.tokens
    assert not upstream.rejections("other")


async def test_any_earlier_id_can_be_forked(proxy, upstream, way):
    agent = await rewritten(proxy, upstream, way)
    await agent.say("The first way.")
    await agent.work(3)
    await agent.say("Later still.")
    for reply in (agent.replies[10], agent.replies[9]):
        await agent.fork(len(reply.history)).say("The other way.")
        text = upstream.requests[-1].text
        assert TASK in text
        assert ("The first way." in text) == (reply is agent.replies[10])
        assert "Later still." not in text
    assert not upstream.rejections("other")


async def test_replicas_take_turns(start_proxy, proxy, upstream, way):
    other = await start_proxy(window=WINDOW, engines=["digest"])
    agent = holding_agent(proxy.agent, way)
    for turn in range(8):
        agent.url = (proxy, other)[turn % 2].url
        await agent.work(1, size=6000, task=f"Task {turn}.")
    await proxy.flush()
    turns = await reports(other, agent)
    assert len(turns) == 16
    assert any(turn.rewrite for turn in turns)
    assert not any(turn.bypass for turn in turns)


async def test_with_no_engine_an_id_of_a_view_stands_for_the_whole_history(proxy, upstream, way):
    agent = await rewritten(proxy, upstream, way)
    agent.headers["X-Foldline-Engines"] = "none"
    for prompt in ("Go on.", "And on."):
        await agent.say(prompt)
        request = upstream.requests[-1]
        assert request.tools == list(agent.tools)
        assert all(f"def f{file}_50(" in request.text for file in range(1, 10))


async def test_a_failed_request_can_be_sent_again(proxy, upstream, way):
    agent = await rewritten(proxy, upstream, way)
    upstream.queue(HttpError(429))
    with pytest.raises(Exception, match="429"):
        await agent.say("Go on.")
    await agent.send()
    assert read_by_model(upstream.requests[-1]) == read_by_model(upstream.requests[-2])


async def test_ids_work_while_the_store_is_down(proxy, upstream, way, monkeypatch):
    agent = await rewritten(proxy, upstream, way)

    async def fail(*_):
        raise StoreError("The disk is gone.")

    with monkeypatch.context() as patch:
        for method in ("append", "stamp", "named", "originals"):
            patch.setattr(proxy.server.store, method, fail)
        await agent.work(2, task="While it is down.")
    await proxy.restart()
    await agent.say("Go on.")
    assert "While it is down." in upstream.requests[-1].text
    assert not any(turn.bypass for turn in await reports(proxy, agent))


async def test_an_unseen_id_passes_through_as_one_session(proxy, upstream, clients, way):
    agent = holding_agent(partial(Agent, clients, upstream.url), way)
    await agent.say("Remember 7.")
    agent.url = proxy.url
    await agent.work(10)
    assert "Remember 7." in upstream.requests[-1].text
    assert "def f1_50(" in upstream.requests[-1].text
    reasons = [turn.bypass for turn in await reports(proxy, agent)]
    assert reasons == [f"the server holds history that foldline never saw ({way})"] * 11


async def test_an_id_unlocks_nothing_for_another_credential(proxy, upstream, way):
    alice = await rewritten(proxy, upstream, way)
    for _ in ("from memory", "from the store"):
        bob = alice.fork(key="sk-bob")
        bob.add_user("What did she say?")
        body = bob.body()
        upstream.received.clear()
        await post(proxy, bob, body)
        assert [json.loads(request.raw) for request in upstream.requests] == [body]
        await proxy.restart()


async def test_a_deleted_sessions_ids_are_unknown(proxy, upstream, way):
    agent = await rewritten(proxy, upstream, way)
    await proxy.flush()
    assert await proxy.server.store.delete(agent.heard.headers["X-Foldline-Session"])
    await proxy.restart()
    agent.add_user("Go on.")
    await post(proxy, agent, agent.body())
    assert json.loads(upstream.requests[-1].raw) == agent.body()


@pytest.mark.parametrize("way", ["previous_response_id"])
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"input": []},
        {"input": "Go on."},
        {"input": [{"role": "developer", "content": "Go on."}]},
    ],
)
async def test_a_continuation_may_bring_any_input(proxy, upstream, way, given):
    agent = await rewritten(proxy, upstream, way)
    agent.add_user("Unsent.")
    body = agent.body()
    del body["input"]
    status, reply = await post(proxy, agent, body | given)
    assert status == 200
    assert reply["previous_response_id"] == agent.heard.id
    assert "previous_response_id" not in upstream.requests[-1].body
    assert ("Go on." in upstream.requests[-1].last.text) == ("Go on." in str(given))
    assert not proxy.server.health.fault_counts


MALFORMED = {
    "previous_response_id": [
        {"previous_response_id": 7},
        {"previous_response_id": ["resp_1"]},
        {"previous_response_id": "\ud800\0"},
        {"previous_response_id": "resp_0", "input": []},
        {"conversation": "conv_1"},
        {"input": 7},
        {"input": [7]},
    ],
    "item_reference": [
        {"input": [{"type": "item_reference"}]},
        {"input": [{"type": "item_reference", "id": {}}]},
        {"input": [{"type": "item_reference", "id": ""}]},
        {"input": [{"type": "item_reference", "id": "msg_1"}] * 2},
    ],
    "thread": [
        {"thread": "continue"},
        {"thread": {"type": "continue"}},
        {"thread": {"type": "resume", "previous_message_id": "msg_1"}},
        {"thread": {"type": "continue", "previous_message_id": {}}},
        {"thread": {"type": "continue", "previous_message_id": 1}},
        {"messages": "Go on."},
        {"messages": []},
    ],
}


async def test_malformed_input_gets_an_error_in_the_protocols_shape(proxy, upstream, way):
    agent = holding_agent(proxy.agent, way)
    await agent.say("Hello.")
    agent.add_user("Go on.")
    for fields in MALFORMED[way]:
        status, reply = await post(proxy, agent, agent.body() | fields)
        assert status in (400, 404), fields
        assert reply["error"]["message"]
        assert reply.get("type") == ("error" if way == "thread" else None)
    assert not proxy.server.health.fault_counts
    upstream.violations.clear()


async def post(proxy, agent, body):
    headers = {"Authorization": f"Bearer {agent.key}"}
    if agent.protocol == "messages":
        headers["anthropic-version"] = "2023-06-01"
    async with aiohttp.request("POST", proxy.url + agent.path(), json=body, headers=headers) as got:
        return got.status, await got.json()
