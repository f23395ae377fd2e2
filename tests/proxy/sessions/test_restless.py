"""Clients without a session header that change their history or prompt all the time."""

from itertools import pairwise

import pytest

from tests.support.agent import Agent, file_text
from tests.support.script import CALL_HEADER
from tests.support.visiting import answer_roles

WINDOW = 24_000
TURNS = 45


def cut_an_old_result(agent, turn):
    if turn >= 3:
        agent.history[-7]["content"] = agent.history[-7]["content"][:3000] + " [truncated]"


def move_a_reminder(agent, turn):
    agent.history[-1]["content"] += " Remember the task."
    if turn:
        agent.history[-3]["content"] = agent.history[-3]["content"].removesuffix(
            " Remember the task."
        )


def tell_the_time(agent, turn):
    agent.system = f"It is {turn} past nine."


async def play(agent, habit):
    agent.add_user("Audit the parser, and never touch the lexer.")
    for turn in range(TURNS):
        await agent.send({CALL_HEADER: str(turn)})
        agent.add_results(file_text(turn, 4000))
        habit(agent, turn)


def cost(requests):
    return sum(0.1 * sent.cached + 1.25 * (sent.tokens - sent.cached) for sent in requests)


@pytest.mark.parametrize("habit", [cut_an_old_result, move_a_reminder, tell_the_time])
async def test_its_digests_last_and_it_pays_less_than_without_the_proxy(
    start_proxy, upstream, clients, habit
):
    await play(Agent(clients, upstream.url, stream=False), habit)
    direct = cost(upstream.requests)
    upstream.received.clear()
    upstream.expire_cache()
    upstream.script = answer_roles
    upstream.window = WINDOW
    proxy = await start_proxy(window=WINDOW)
    await play(proxy.agent(stream=False, pause=proxy.settled), habit)

    sizes = [request.tokens for request in upstream.requests]
    assert not upstream.rejections("overflow")
    assert not upstream.role_calls
    assert all("never touch the lexer" in request.text for request in upstream.requests)
    await proxy.flush()
    [listing] = await proxy.server.store.listings(2)
    plans = (await proxy.server.sessions.open(listing.identity)).log.plans
    assert len(plans) == sum(after < before for before, after in pairwise(sizes)) < TURNS / 5
    assert cost(upstream.requests) < direct
