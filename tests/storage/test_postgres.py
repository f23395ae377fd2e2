import asyncio
import re
import sys
import traceback
from contextlib import AsyncExitStack

import pytest

from foldline.storage.store import Stamp, StoreError
from tests.storage.batches import holds, numbers, prose, say
from tests.support.postgres import PASSWORD


@pytest.fixture
def location(postgres_database):
    return postgres_database


async def test_missing_driver_names_the_extra(opened, monkeypatch):
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    with pytest.raises(StoreError, match=r"foldline\[postgres\]"):
        await opened("postgresql://")


@pytest.mark.external
async def test_store_recovers_from_a_crashed_server(store, postgres):
    await say(store, "before")
    postgres.stop()
    try:
        for call in (store.stamp("s"), store.search("before", 1), store.setting("a", "b")):
            with pytest.raises(StoreError):
                await call
    finally:
        postgres.start()
    await say(store, "after")
    assert sorted(await numbers(store, "before after")) == [1, 2]


@pytest.mark.external
async def test_silent_server_fails_every_call_and_is_used_again_later(store, postgres):
    await say(store, "before")
    with postgres.frozen():
        calls = [store.stamp("s") for _ in range(20)] + [store.setting("a", "b")]
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            assert "does not answer" in str(outcome)
    assert await store.stamp("s") == Stamp(1.0, 1)


@pytest.mark.external
async def test_deletion_never_takes_text_that_a_replica_is_sharing(store, opened, location):
    other = await opened(location)
    for number in range(8):
        text = prose(number, 1000)
        await say(store, text, session="old")
        await asyncio.gather(say(other, text, session=f"s{number}"), store.delete("old"))
        assert await holds(store, text, f"s{number}")


@pytest.mark.external
@pytest.mark.parametrize("password", ["hunter2", "hunter2%21", "hunter2[", "x%40hunter2"])
async def test_errors_do_not_show_the_password(opened, location, password):
    with pytest.raises(StoreError) as caught:
        await opened(location.replace(PASSWORD, password))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.external
async def test_deletion_leaves_no_text_or_term_in_a_table_or_index(store, location):
    import asyncpg  # an optional extra, which the other tests here can be collected without

    secrets = [f"{number}qz{prose(number, 1)[:9]}" for number in range(100)]
    for number, secret in enumerate(secrets):
        await say(store, secret, session="gone")
        await say(store, prose(1000 + number, 2), session="kept")
    await store.search("index what there is", 1)
    pattern = re.compile("|".join(secret[-9:] for secret in secrets).encode())
    async with AsyncExitStack() as stack:
        reader = await asyncpg.connect(location)
        stack.push_async_callback(reader.close)
        assert len(set(pattern.findall(await on_disk(reader)))) == len(secrets)
        await reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        with pytest.raises(StoreError, match="Deleted text may remain"):
            await store.delete("gone")
        await reader.execute("COMMIT")
        assert not await store.delete("gone")
        assert pattern.findall(await on_disk(reader)) == []
    assert await numbers(store, prose(1007, 1), 1, session="kept") == [8]


async def on_disk(connection):
    await connection.execute("CHECKPOINT")
    files = await connection.fetch(
        """SELECT pg_read_binary_file(folder || name)
        FROM (SELECT 'base/' || oid || '/' FROM pg_database WHERE datname = current_database())
        AS own (folder), pg_ls_dir(folder) AS name"""
    )
    return b"".join(row[0] for row in files)
