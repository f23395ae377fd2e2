"""Fills the small disk at the folder given, and then deletes. `test_retention.py` runs it."""

import asyncio
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from foldline.storage.opening import open_store
from foldline.storage.sql import sql_store
from foldline.storage.sql.sqlite import SqliteDatabase
from foldline.storage.store import StoreError
from tests.storage.batches import holds, prose, say

MOST_REFUSALS = 20  # in a row; a write may also be refused while a checkpoint holds a long WAL


def fill(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    assert not shutil.disk_usage(path).free


def watch_tidying():
    """Gives a function that waits for a whole run of the upkeep that keeps the spare file."""
    tidy = SqliteDatabase.tidy
    waiting = []

    async def watched(database):
        waited_for_this_run = list(waiting)
        await tidy(database)
        for event in waited_for_this_run:
            event.set()

    async def next_tidying():
        waiting.append(asyncio.Event())
        await waiting[-1].wait()

    SqliteDatabase.tidy = watched
    return next_tidying


async def main(folder, filler):
    sql_store.UPKEEP_DELAY_SECONDS = 0
    next_tidying = watch_tidying()
    location = str(folder / "log.db")
    store = await open_store(location)
    stored = 0
    refusals = 0
    while refusals < MOST_REFUSALS and (filler == "foldline" or stored < 70):
        try:
            await say(store, prose(stored, 900), session=f"s{stored // 10}", time=float(stored))
        except StoreError:
            refusals += 1
            await asyncio.sleep(0.05)
        else:
            stored += 1
            refusals = 0
    await store.search("anything", 1)
    await next_tidying()
    if filler != "foldline":
        fill(folder / "other")
    assert await store.delete("s0")
    assert not await store.listing("s0")
    await store.close()
    if filler != "foldline":
        fill(folder / "other")
    store = await open_store(location)
    free = shutil.disk_usage(folder).free
    assert await store.prune(stored - 10, None)
    assert shutil.disk_usage(folder).free > free + 500_000
    assert await holds(store, prose(stored - 1, 900), f"s{(stored - 1) // 10}")
    (folder / "other").unlink(missing_ok=True)
    await say(store, "There is room again.")
    await store.close()


asyncio.run(main(Path(sys.argv[1]), sys.argv[2]))
