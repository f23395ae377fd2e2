"""The isolation and differential properties, for clients that leave their history to the server."""

import json
import random
from functools import partial
from types import SimpleNamespace

import pytest

from tests.proxy.request.test_differential import Strict, check_refusals, play
from tests.proxy.sessions.crowd import crowd, leaks, mingle, prying_model, script
from tests.proxy.sessions.test_privacy import SETTINGS
from tests.support.agent import Agent
from tests.support.holding import holding_agent
from tests.support.script import Answer, Call

ENGINE_SETS = ["digest,fold,acp", "digest", "acp", "continuity"]


@pytest.mark.parametrize("engines", ENGINE_SETS)
async def test_what_succeeds_direct_succeeds_proxied(start_proxy, upstream, clients, way, engines):
    seed = f"{way} {engines}"
    options = {"stream": random.Random(seed).random() < 0.5}
    upstream.script = strict = Strict(seed)
    agent = holding_agent(partial(Agent, clients, upstream.url), way, **options)
    direct = await play(agent, strict, seed)
    assert not strict.refused

    proxy = await start_proxy(
        window=12_000, engines=engines.split(","), limits={"retry_seconds": 0}
    )
    assert await play(holding_agent(proxy.agent, way, **options), strict, seed) == direct
    check_refusals(strict, proxy, upstream)


async def test_no_secret_reaches_another_persons_model(
    start_proxy, upstream, clients, way, protocol
):
    """Everybody shares a key. The model also sees whatever the upstream holds for it."""
    history = await script(clients, upstream, protocol)
    upstream.received.clear()

    def model(request):
        request.raw = json.dumps([request.body, request.items]).encode()
        return prying_model(request)

    upstream.script = model
    proxy = await start_proxy(**SETTINGS)
    holders = SimpleNamespace(agent=lambda _, **options: holding_agent(proxy.agent, way, **options))
    for engines in ENGINE_SETS:
        people = crowd(holders, protocol, history, engines, 4, {"X-Foldline-Engines": engines})
        for person in people:
            person.agent.key = f"sk-{engines}"
        await mingle(proxy, people, engines)
    assert not leaks(upstream.received)
    assert any(request.answer.calls for request in upstream.requests)


@pytest.mark.parametrize("seed", range(2))
async def test_an_id_stands_for_exactly_what_its_client_sent_and_heard(
    start_proxy, upstream, clients, way, protocol, seed
):
    """Through forks that differ only in their calls' ids, hidden rounds, renamings and restarts."""
    chance = random.Random(f"{way} {seed}")
    proxy = await start_proxy(engines=["acp"])
    agents = [holding_agent(proxy.agent, way)]
    await agents[0].say("Begin.")
    for _ in range(16):
        agent = chance.choice(agents)
        agent.url = proxy.url
        agent.stream = chance.random() < 0.5
        agents.append(agent.fork())
        if chance.random() < 0.15:
            agent.headers["X-Session-Id"] = chance.choice("ab")
        if chance.random() < 0.3:
            upstream.queue(Answer("Looking.", [Call("acp_status")]))
        upstream.queue(Answer(calls=[Call("read", {"path": "a.py"})]))
        await (agent.answer("The text.") if agent.heard.calls else agent.say("Go on."))
        if chance.random() < 0.15:
            await proxy.restart()

    for agent in chance.sample(agents, 5):
        agent.url = proxy.url
        agent.headers["X-Foldline-Engines"] = "none"
        plain = Agent(clients, upstream.url, protocol, history=agent.history[:], heard=agent.heard)
        for client in (agent, plain):
            await (client.answer("The end.") if client.heard.calls else client.say("The end."))
        assert upstream.requests[-2].messages == upstream.requests[-1].messages
    assert not upstream.rejections("other")
    assert not proxy.server.health.fault_counts
