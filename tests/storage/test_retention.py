from itertools import count

from foldline.storage.sql import sql_store
from tests.storage.batches import prose, say


async def test_retention_by_size_ends_although_sessions_keep_coming(store, monkeypatch):
    numbers, catch_up = count(1), sql_store.catch_up

    async def another(*given):
        number = next(numbers)
        assert number < 20
        await say(store, prose(number, 500), session=f"s{number}", time=float(number))
        await catch_up(*given)

    monkeypatch.setattr(sql_store, "UPKEEP_DELAY_SECONDS", 600)
    monkeypatch.setattr(sql_store, "catch_up", another)
    await say(store, prose(0, 500), session="s0", time=0.5)
    assert await store.prune(None, 1) == ["s0", "s1"]
