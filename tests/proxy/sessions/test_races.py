"""A session stays level with the store when requests, writes and other processes overlap."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from foldline.engines.continuity.lineage import MARK
from foldline.engines.core.log import Log
from foldline.engines.core.records import Notice
from foldline.engines.core.steps import Ask, ask
from foldline.engines.fold.engine import Fold
from foldline.proxy.sessions import live as sessions
from foldline.storage.store import StoreError
from tests.support.script import Answer, Call

NAMED = {"X-Session-Id": "task"}
MARK_AND_SEARCH = Answer(
    calls=[Call("context_checkpoint", {"name": "here"}), Call("search_context", {"query": "x"})]
)


@pytest.fixture(autouse=True)
def only_explicit_flushes(monkeypatch):
    monkeypatch.setattr(sessions.Sessions, "trail", lambda self: asyncio.sleep(0))


@pytest.fixture
async def proxy(start_proxy):
    return await start_proxy(engines=["acp", "continuity"])


@pytest.fixture
async def agent(proxy):
    agent = proxy.agent(headers=NAMED)
    await agent.work(2)
    await proxy.flush()
    return agent


def id_of(agent):
    return agent.heard.headers["X-Foldline-Session"]


async def stored(proxy, agent):
    await proxy.flush()
    return Log(await proxy.server.store.records(id_of(agent)))


async def live(proxy, agent):
    listing = await proxy.server.store.listing(id_of(agent))
    return await proxy.server.sessions.open(listing.identity)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


@asynccontextmanager
async def stuck_between_tools(proxy, agent, upstream):
    """A request whose first tool has changed the log, and whose second is still running."""
    searching = asyncio.Event()

    async def search(*_, **__):
        searching.set()
        await asyncio.Event().wait()

    proxy.server.store.search = search
    upstream.queue(MARK_AND_SEARCH)
    session, asking = await live(proxy, agent), asyncio.create_task(agent.say("Mark it."))
    await searching.wait()
    yield
    asking.cancel()
    await until(lambda: not session.users)


async def test_a_trailing_write_stores_nothing_of_a_change_under_way(proxy, agent, upstream):
    async with stuck_between_tools(proxy, agent, upstream):
        await live_report(proxy, agent)
        assert MARK not in (await stored(proxy, agent)).states


async def live_report(proxy, agent):
    """Give the session something to write, as a request that ends beside another does."""
    [report] = await proxy.server.store.reports(id_of(agent), 1)
    proxy.server.sessions.report(proxy.server.sessions._live[id_of(agent)], report)


async def test_a_client_that_leaves_between_two_tools_leaves_no_effect(proxy, agent, upstream):
    async with stuck_between_tools(proxy, agent, upstream):
        pass
    assert MARK not in (await stored(proxy, agent)).states


async def test_two_tries_of_one_request_have_one_effect(proxy, agent, start_proxy, upstream):
    other, go = await start_proxy(engines=["acp", "continuity"]), asyncio.Event()
    marks = [Answer(calls=[Call("context_checkpoint", {"name": name})]) for name in "ab"]
    marks[0].wait = go
    upstream.queue(*marks, "Done.", "Done too.")
    twin, before = agent.fork(url=other.url), len(upstream.requests)
    slow = asyncio.create_task(agent.say("Mark it."))
    await until(lambda: len(upstream.requests) > before)
    await twin.say("Mark it.")
    go.set()
    await slow
    assert len((await stored(proxy, agent)).states[MARK]) == 1
    assert '"b" is marked' in upstream.requests[-1].results[0]


async def test_records_taken_back_after_they_were_stored_return(proxy, agent):
    session = await live(proxy, agent)
    length = len(session.log.records)
    session.log.add(Notice(1, 0, "test", "stored"))
    await session.save(0)
    session.rewind(length)
    await agent.work(2)
    assert (await stored(proxy, agent)).records == session.log.records


async def test_a_session_that_cannot_be_stored_holds_up_no_other(proxy, agent):
    store, append = proxy.server.store, proxy.server.store.append

    async def choosy(batch):
        if batch.identity.name:
            raise ZeroDivisionError
        await append(batch)

    store.append, other = choosy, proxy.agent()
    await agent.work(1)
    await other.say("Hello.")
    await proxy.flush()
    assert (await stored(proxy, other)).entries
    assert proxy.server.health.faults[-1].cause == "ZeroDivisionError"


async def test_memory_is_bounded_while_the_store_is_down(start_proxy):
    proxy = await start_proxy(limits={"memory_mb": 0.2})

    async def down(batch):
        raise StoreError("down")

    proxy.server.store.append = down
    for number in range(12):
        await proxy.agent().say(f"{number} " * 15_000)
    await proxy.flush()
    assert 0 < proxy.server.sessions.bytes <= 400_000
    assert len(proxy.server.sessions) < 6


async def test_what_trails_does_not_bring_a_deleted_session_back(proxy, agent):
    await agent.say("A last secret.")
    assert await proxy.server.store.delete(id_of(agent))
    await proxy.flush()
    assert await proxy.server.store.listing(id_of(agent)) is None


async def test_a_process_tells_a_deleted_session_from_its_successor(proxy, agent, start_proxy):
    other = await start_proxy(engines=["acp", "continuity"])
    await live(other, agent)
    await proxy.server.store.delete(id_of(agent))
    successor = proxy.agent(headers=NAMED)
    await successor.work(5, task="Something else.")
    assert (await stored(proxy, agent)).records == (await live(other, agent)).log.records


async def test_a_lost_race_keeps_revisions_and_the_system_prompt(proxy, agent, start_proxy):
    other = await start_proxy(engines=["acp", "continuity"])
    twin = agent.fork(url=other.url)
    agent.system, agent.history[0]["content"] = "New orders.", "Read other files."
    await agent.say("Go on.")
    await twin.say("Stop.")
    await other.flush()
    log = await stored(proxy, agent)
    contents = [log.version(log.entries[1]).content, *log.heads[-1].contents]
    held = b"".join((await proxy.server.store.originals(id_of(agent), contents)).values())
    assert b"Read other files." in held
    assert b"New orders." in held


@pytest.fixture
def one_job(monkeypatch):
    """In place of folds: background work that is to be done once in a session."""

    def after(self, turn):
        if turn.branch.messages[-1].prose == "Start." and "job" not in turn.log.states:
            turn.keep_state("job", "begun")
            yield from ask(Ask("summary", "Think.", ()))
            turn.keep_state("job", "ended")

    monkeypatch.setattr(Fold, "after", after)


async def test_two_processes_do_not_start_the_same_background_work(start_proxy, upstream, one_job):
    proxies, go = [await start_proxy(), await start_proxy()], asyncio.Event()
    agents = [proxy.agent(headers=NAMED) for proxy in proxies]
    upstream.queue(Answer("One.", wait=go), Answer("Two.", wait=go))
    asking = asyncio.gather(*(agent.say("Start.") for agent in agents))
    await until(lambda: len(upstream.requests) == 2)
    go.set()
    await asking
    await until(lambda: upstream.role_calls and not any(p.server.tasks for p in proxies))
    assert len(upstream.role_calls) == 1
    assert len((await stored(proxies[0], agents[0])).states["job"]) == 2


async def test_background_work_survives_another_process_logging_a_turn(
    start_proxy, upstream, one_job
):
    proxy, other = await start_proxy(), await start_proxy()
    agent, append = proxy.agent(headers=NAMED), proxy.server.store.append

    async def beaten(batch):
        if any(getattr(record, "value", b"") == b'"ended"' for record in batch.records):
            proxy.server.store.append = append
            await agent.fork(url=other.url).say("Go on.")
            await other.flush()
        await append(batch)

    proxy.server.store.append = beaten
    upstream.script = lambda request: Answer("Thought.", wait=0.05) if request.role else None
    await agent.say("Start.")
    await until(lambda: upstream.role_calls and not proxy.server.tasks)
    await proxy.flush()
    assert len((await stored(proxy, agent)).states["job"]) == 2


async def test_background_work_ends_with_a_deleted_session(start_proxy, upstream, one_job):
    proxy, go = await start_proxy(), asyncio.Event()
    upstream.script = lambda request: Answer("Thought.", wait=go) if request.role else None
    agent = proxy.agent(headers=NAMED)
    await agent.say("Start.")
    await until(lambda: upstream.role_calls)
    await proxy.flush()
    await proxy.server.store.delete(id_of(agent))
    await agent.say("Go on.")
    go.set()
    await until(lambda: not proxy.server.tasks)
    assert "job" not in (await stored(proxy, agent)).states


async def test_a_restarted_process_counts_tokens_as_the_upstream_did(start_proxy, upstream):
    proxy = await start_proxy(window=20_000, engines=["digest"])
    agent = proxy.agent()
    await agent.say("Hello.")
    upstream.script = lambda request: Answer("Noted.", usage=request.tokens // 2)
    while len(json.dumps(agent.history)) < 70_000:
        await agent.say("word " * 1000)
    await proxy.restart()
    await agent.say("By an estimate alone, the window is now nearly full.")
    assert upstream.requests[-1].history[1:] == agent.history[:-1]


async def test_no_tool_shows_a_ref_that_is_not_stored(proxy, agent, upstream):
    async def down(batch):
        raise StoreError("down")

    for append, shown in ((proxy.server.store.append, True), (down, False)):
        proxy.server.store.append = append
        upstream.queue(Answer(calls=[Call("acp_status")]), "Seen.")
        await agent.say("How full is it?")
        assert ("m000" in upstream.requests[-1].results[0]) == shown
