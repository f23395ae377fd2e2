import asyncio
import time

from storage import sql_store
from storage.database import run
from tests.storage.batches import numbers, prose, say


async def waiting(store):
    [(count,)] = await store._database.read(run("SELECT count(*) FROM unindexed"))
    return count


async def test_search_indexes_its_own_session_and_leaves_the_others_waiting(store, monkeypatch):
    monkeypatch.setattr(sql_store, "INDEX_DELAY_SECONDS", 600)
    await say(store, prose("other", 20_000), session="other", owner="bob")
    others = await waiting(store)
    await say(store, "a xylophone")
    assert await numbers(store, "xylophone") == [1]
    assert await waiting(store) == others > 100


async def test_search_indexes_text_that_an_earlier_session_stored_first(store, monkeypatch):
    monkeypatch.setattr(sql_store, "INDEX_DELAY_SECONDS", 600)
    text = prose("shared", 1000) + "a xylophone"
    await say(store, text, session="first")
    await say(store, text)
    assert await numbers(store, "xylophone") == [1]


async def test_indexing_waits_while_the_loop_is_busy_and_then_catches_up(store, monkeypatch):
    monkeypatch.setattr(sql_store, "INDEX_DELAY_SECONDS", 0)

    async def serve():
        while True:
            until = time.thread_time() + 0.02
            while time.thread_time() < until:
                pass
            await asyncio.sleep(0)

    await say(store, "a xylophone")
    serving = asyncio.create_task(serve())
    await asyncio.sleep(1)
    assert await waiting(store) == 1
    serving.cancel()
    async with asyncio.timeout(30):
        while await waiting(store):
            await asyncio.sleep(0.01)
