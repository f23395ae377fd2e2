"""Without a session header, a model reaches only text that its own client has sent."""

from itertools import combinations

import pytest

from foldline.engines.core.log import Log
from tests.proxy.sessions.crowd import (
    PLACES,
    PRY,
    WINDOW,
    crowd,
    leaks,
    mingle,
    prying_model,
    script,
)
from tests.support.script import Answer, Call

ENGINES = ("digest", "fold", "acp", "continuity")
ENGINE_SETS = [chosen for size in range(1, 5) for chosen in combinations(ENGINES, size)]
SETTINGS = {"window": WINDOW, "engines": list(ENGINES), "continuity": {"search_sessions": True}}
TOOLS = {
    *("search_context", "decompress", "compress", "acp_status", "context_search", "context_read"),
    *("context_status", "context_checkpoint", "context_compact", "context_rollover"),
}


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.external)])
def database(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").fresh_database()
    return str(tmp_path / "foldline.db")


@pytest.fixture
async def history(clients, upstream, protocol):
    made = await script(clients, upstream, protocol)
    upstream.received.clear()
    upstream.script = prying_model
    return made


async def test_no_secret_reaches_another_persons_model(start_proxy, upstream, protocol, history):
    proxy = await start_proxy(**SETTINGS)
    called = set()
    for engines in ENGINE_SETS:
        seed = f"{protocol} {engines}"
        people = crowd(proxy, protocol, history, seed, 4, {"X-Foldline-Engines": ",".join(engines)})
        for person in people:
            person.agent.key = f"sk-{'-'.join(engines)}"
        await mingle(proxy, people, seed)
        assert not leaks(upstream.received), seed
        called |= {call.name for sent in upstream.requests for call in sent.answer.calls}
        upstream.received.clear()
    assert called == TOOLS


@pytest.mark.parametrize("protocol", ["chat"])
async def test_a_store_that_joined_people_by_likeness_keeps_them_apart_from_now_on(
    start_proxy, upstream, protocol, history, monkeypatch
):
    """Likeness is what a named session goes by, and what older stores went by for every one."""
    places = [place for place in PLACES if place != "tool"]  # those stores did not log tools
    with monkeypatch.context() as patch:
        patch.setattr("foldline.proxy.sessions.session.Log", lambda named: Log(named=True))
        proxy = await start_proxy(window=WINDOW, engines=list(ENGINES))
        people = crowd(proxy, protocol, history, "old", 12, {}, places)
        await mingle(proxy, people, "old")
        await proxy.stop()
    assert leaks(upstream.received)

    upstream.received.clear()
    await proxy.start()
    for person in people:
        await person.agent.say(PRY)
        await proxy.settled()
    await mingle(proxy, crowd(proxy, protocol, history, "old", 12, {}, places), "new")
    assert not leaks(upstream.received)


async def test_people_who_differ_only_in_their_names_share_no_hidden_round(start_proxy, upstream):
    proxy = await start_proxy(engines=["acp"])
    upstream.queue(Answer(calls=[Call("search_context", {"query": "alice"})]), "Hello!", "Hello!")
    await proxy.agent(history=[{"role": "user", "content": "Hi.", "name": "alice"}]).send()
    bob = proxy.agent(history=[{"role": "user", "content": "Hi.", "name": "bob"}])
    await bob.send()
    await bob.say("Go on.")
    assert "alice" not in upstream.requests[-1].text
