import asyncio
import time
from itertools import product

import pytest

from foldline.engines.core.refs import Ref
from foldline.storage.sql import sql_store
from foldline.storage.sql.database import run
from foldline.storage.store import Batch, Document
from tests.storage.batches import identity, numbers, prose, say


async def waiting(store):
    [(count,)] = await store._database.read(run("SELECT count(*) FROM unindexed"))
    return count


async def test_search_indexes_its_own_session_and_leaves_the_others_waiting(store, monkeypatch):
    monkeypatch.setattr(sql_store, "UPKEEP_DELAY_SECONDS", 600)
    await say(store, prose("other", 20_000), session="other", owner="bob")
    others = await waiting(store)
    await say(store, "a xylophone")
    assert await numbers(store, "xylophone") == [1]
    assert await waiting(store) == others > 100


async def test_search_indexes_text_that_an_earlier_session_stored_first(store, monkeypatch):
    monkeypatch.setattr(sql_store, "UPKEEP_DELAY_SECONDS", 600)
    text = prose("shared", 1000) + "a xylophone"
    await say(store, text, session="first")
    await say(store, text)
    assert await numbers(store, "xylophone") == [1]


@pytest.fixture
async def busy_loop():
    """Call it, and the event loop has work until the test ends."""

    async def serve():
        while True:
            until = time.thread_time() + 0.02
            while time.thread_time() < until:
                pass
            await asyncio.sleep(0)

    tasks = []
    yield lambda: tasks.append(asyncio.create_task(serve()))
    for task in tasks:
        task.cancel()


async def test_indexing_gives_way_to_a_busy_loop(store, monkeypatch, busy_loop):
    monkeypatch.setattr(sql_store, "UPKEEP_DELAY_SECONDS", 0)
    monkeypatch.setattr(sql_store, "INDEX_PATIENCE_SECONDS", 600)
    await say(store, "a xylophone")
    busy_loop()
    await asyncio.sleep(1)
    assert await waiting(store) == 1


async def test_indexing_does_not_give_way_for_ever(store, monkeypatch, busy_loop):
    monkeypatch.setattr(sql_store, "UPKEEP_DELAY_SECONDS", 0)
    monkeypatch.setattr(sql_store, "INDEX_PATIENCE_SECONDS", 0.3)
    await say(store, "a xylophone")
    busy_loop()
    async with asyncio.timeout(50):
        while await waiting(store):
            await asyncio.sleep(0.3)


async def test_searches_whose_scopes_overlap_index_side_by_side(store, opened, location):
    stores, sessions = (store, await opened(location)), ["a", "b", "c", "d"]
    scopes = [{}, {"owner": "alice"}, *({"session": session} for session in sessions)]
    for round in range(6):
        for step, session in product(range(10), sessions):
            texts = (f"xylo{round} {step} {session} {number}" for number in range(6))
            await say(store, *texts, session=session)
        searches = (stores[at % 2].search(f"xylo{round}", 5, **s) for at, s in enumerate(scopes))
        assert [len(hits) for hits in await asyncio.gather(*searches)] == [5] * len(scopes)


async def test_short_text_that_branches_repeat_is_indexed_once_in_each_session(store, monkeypatch):
    monkeypatch.setattr(sql_store, "UPKEEP_DELAY_SECONDS", 600)
    for session, number in product("st", (1, 2, 3)):
        document = Document(Ref("m", number), "tool", "a xylophone", 2.0, forked=True)
        stamp = await store.stamp(session)
        await store.append(Batch(identity(session), stamp, 2.0, documents=[document]))
    assert await waiting(store) == 2
    assert await store.delete("t")
    assert await numbers(store, "xylophone") == [3, 2, 1]
