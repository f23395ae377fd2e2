import asyncio
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from foldline.storage import retention
from foldline.storage.opening import open_store
from foldline.storage.sql import deletion, sql_store
from foldline.storage.store import StoreError
from tests.storage.batches import holds, prose, say


async def test_retention_by_size_ends_although_sessions_keep_coming(store, monkeypatch):
    numbers, catch_up = count(1), deletion.catch_up

    async def another(*given):
        number = next(numbers)
        assert number < 20
        await say(store, prose(number, 500), session=f"s{number}", time=float(number))
        await catch_up(*given)

    monkeypatch.setattr(sql_store, "UPKEEP_DELAY_SECONDS", 600)
    monkeypatch.setattr(deletion, "catch_up", another)
    await say(store, prose(0, 500), session="s0", time=0.5)
    assert await store.prune(None, 1) == ["s0", "s1"]


def on_disk(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


async def test_a_burst_stops_at_the_limit_and_retention_makes_room_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "PAUSE_SECONDS", 0)
    limit = 1_500_000
    store = await open_store(str(tmp_path / "log.db"), limit)
    numbers = count()

    async def another():
        number = next(numbers)
        await say(store, prose(number, 500), session=f"s{number}", time=float(number))
        assert on_disk(tmp_path) < limit

    with pytest.raises(StoreError, match=r"retention\.size_mb"):
        for _ in range(200):
            await another()
    deleted = asyncio.Queue()
    retainer = retention.Retainer(store, None, limit, float, deleted.put_nowait, pytest.fail)
    running = asyncio.create_task(retainer.run())
    assert await deleted.get() == "s0"
    while not deleted.empty():
        deleted.get_nowait()
    # The second run comes because of the writes, long before the hour is over.
    with suppress(StoreError):
        while not store.crowded.is_set():
            await another()
    await asyncio.wait_for(deleted.get(), 60)
    running.cancel()
    await asyncio.wait([running])
    await store.close()


async def test_a_deletion_that_was_cut_short_is_finished_by_the_next(store, monkeypatch):
    await say(store, "kept", session="other")
    before = await store.size()
    await say(store, *[prose(number, 100) for number in range(30)])

    async def killed(self):
        raise StoreError("killed")

    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(deletion.Deleter, "finish", killed)
        await store.delete("s")
    assert not await store.listing("s")
    assert not await store.search(prose(3, 1), 5)
    assert await store.size() > before + 50_000
    await store.prune(None, None)
    assert await store.size() < before + 10_000
    assert await holds(store, "kept", "other")


@pytest.mark.parametrize("work", ["Indexing", "A checkpoint"])
async def test_a_failure_in_the_background_is_reported(tmp_path, monkeypatch, work):
    async def fail(*_):
        raise StoreError("The disk broke.")

    monkeypatch.setattr(sql_store, "UPKEEP_DELAY_SECONDS", 0)
    if work == "Indexing":
        monkeypatch.setattr(sql_store, "catch_up", fail)
    else:
        monkeypatch.setattr("foldline.storage.sql.sqlite.SqliteDatabase.tidy", fail)
    faults = asyncio.Queue()
    store = await open_store(str(tmp_path / "log.db"), on_fault=faults.put_nowait)
    await say(store, "words")
    fault = await asyncio.wait_for(faults.get(), 60)
    await store.close()
    assert fault.startswith(work) and fault.endswith("The disk broke.")


@pytest.mark.external
@pytest.mark.parametrize("filler", ["foldline", "another program"])
def test_deleting_works_on_a_full_disk(tmp_path, filler):
    """The disk is a 8 MB file system in memory, in a mount namespace of the test's own."""
    script = 'mount -t tmpfs -o size=8m disk "$1" && exec "$0" -m tests.storage.full_disk "$@"'
    command = ["unshare", "--mount", "--map-root-user", "sh", "-c", script]
    root = Path(__file__).parents[2]
    subprocess.run([*command, sys.executable, tmp_path, filler], cwd=root, check=True)
