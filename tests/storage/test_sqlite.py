import asyncio
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from foldline.storage.sql import sql_store
from foldline.storage.sql.packing import pack
from foldline.storage.sql.sqlite_file import WAL_BYTES
from foldline.storage.store import Stamp, StoreError
from tests.storage.batches import holds, numbers, prose, say


@pytest.fixture
def location(tmp_path):
    return tmp_path / "new folder?" / "foldline.db"


def on_disk(location):
    # Closing a file in this process would drop the store's locks on it.
    files = [path for path in location.parent.iterdir() if not path.name.endswith("-shm")]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


def overwrite(path, start):
    program = "import sys; f = open(sys.argv[1], 'r+b'); n = f.seek(0, 2); s = int(sys.argv[2])\n"
    program += "f.seek(s); f.write(b'J' * (n - s)); f.close()"
    subprocess.run([sys.executable, "-c", program, path, str(start)], check=True)


def set_aside(location):
    return sorted(location.parent.glob("*.damaged-*"))


async def test_files_are_private(store, location):
    await say(store, "x")
    modes = {path.name: path.stat().st_mode & 0o777 for path in location.parent.iterdir()}
    assert modes == {f"foldline.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm", "-lock")}


@pytest.mark.parametrize("by_pruning", [False, True])
async def test_deletion_leaves_no_text_or_term_in_any_file(store, location, by_pruning):
    secrets = [f"{number}qz{prose(number, 1)[:9]}" for number in range(300)]
    for number, secret in enumerate(secrets):
        await say(store, secret, session="gone", time=1.0)
        await say(store, prose(1000 + number, 2), session="kept")
        if number % 40 == 0:
            await store.search("index what there is", 1)
    await say(store, prose("long", 5000), session="gone", time=1.0)
    traces = [secret[-9:].encode() for secret in secrets] + [pack(secrets[0].encode())]
    # The index leaves out the letters that a term shares with the one before.
    traces += [word[3:].encode() for word in set(prose("long", 5000).split())]

    def traces_in(data):
        return {trace for trace in traces if trace in data}

    await store.search("index what there is", 1)
    await say(store, "never indexed " + secrets[0], session="gone", time=1.0)
    before = on_disk(location)
    assert len(traces_in(before)) > 450
    assert await (store.prune(1.5, None) if by_pruning else store.delete("gone"))
    after = on_disk(location)
    assert not traces_in(after)
    assert len(after) < len(before) / 2
    assert await numbers(store, prose(1007, 1), 1, session="kept") == [8]


async def test_scrub_that_a_reader_held_up_is_finished_by_the_next_deletion(
    store, location, monkeypatch
):
    monkeypatch.setattr("foldline.storage.sql.sqlite.SCRUB_WAIT_SECONDS", 1)
    await say(store, "xylophone")
    with closing(sqlite3.connect(location)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM sessions").fetchall()
        with pytest.raises(StoreError, match="Deleted text may remain"):
            await store.delete("s")
    assert not await store.delete("s")
    assert b"xylophon" not in on_disk(location)


async def test_scrub_waits_for_the_checkpoint_of_another_process(store, location):
    await say(store, "xylophone")
    # A checkpoint holds byte 121 of the WAL's index.
    hold = (
        "import fcntl, sys, time; index = open(sys.argv[1], 'r+b'); "
        "fcntl.lockf(index, fcntl.LOCK_EX, 1, 121); print(flush=True); time.sleep(0.5)"
    )
    other = await asyncio.create_subprocess_exec(
        sys.executable, "-c", hold, f"{location}-shm", stdout=asyncio.subprocess.PIPE
    )
    assert await other.stdout.readline()
    assert await store.delete("s")
    assert b"xylophon" not in on_disk(location)
    await other.wait()


async def test_long_wal_is_checkpointed_and_cut_back_after_the_write(store, location):
    await say(store, *(prose(number, 5000) for number in range(25)))
    wal = Path(f"{location}-wal")
    assert wal.stat().st_size > WAL_BYTES
    async with asyncio.timeout(30):
        while wal.stat().st_size > WAL_BYTES:
            await asyncio.sleep(0.05)
    assert await holds(store, prose(24, 5000))


async def test_locked_database_can_be_opened_and_read_but_fails_writes(store, opened, location):
    await say(store, "first")
    with closing(sqlite3.connect(location)) as other:
        other.execute("BEGIN IMMEDIATE")
        writes = [say(store, "x", session=f"w{number}") for number in range(100)]
        for outcome in await asyncio.gather(*writes, return_exceptions=True):
            assert isinstance(outcome, StoreError)
            assert "locked" in str(outcome)
        assert await holds(await opened(location), "first")
    await say(store, "second")
    assert await store.stamp("s") == Stamp(1.0, 2)


async def test_full_disk_fails_the_write_and_nothing_else(store, location):
    await say(store, "first")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(on_disk(location)), limits[1]))
    try:
        with pytest.raises(StoreError, match="disk"):
            await say(store, prose(1, 40_000))
        assert await store.stamp("s") == Stamp(1.0, 1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    await say(store, "second")
    assert await numbers(store, "second") == [2]
    assert set_aside(location) == []


@pytest.mark.parametrize("start", [0, 100, 4096])
async def test_file_damaged_before_opening_is_set_aside(store, opened, location, caplog, start):
    await say(store, "first")
    await store.close()
    overwrite(location, start)
    damaged = location.read_bytes()
    store = await opened(location)
    assert await store.stamp("s") == Stamp()
    assert set_aside(location)[0].read_bytes() == damaged
    assert set_aside(location)[0].name in caplog.text


async def test_damage_found_later_is_raised_once_and_other_stores_follow(store, opened, location):
    await say(store, prose(1, 1000))
    await store.setting("salt", "pepper")
    await store.close()
    store, other = await opened(location), await opened(location)
    assert await store.setting("salt") == "pepper"
    await say(other, session="in the WAL")
    await store.stamp("s")
    overwrite(location, location.stat().st_size - 40_000)
    with pytest.raises(StoreError, match="was damaged"):
        await holds(store, prose(1, 1000))
    assert await other.stamp("s") == await store.stamp("s") == Stamp()
    await say(other, "anew")
    await other.close()
    assert await holds(store, "anew")
    assert await store.setting("salt", "other") == "pepper"
    database, _, wal = set_aside(location)
    assert wal.name == database.name + "-wal"
    assert b"in the WAL" in wal.read_bytes()


async def test_damage_found_by_the_indexer_is_raised_once(store, location, monkeypatch):
    monkeypatch.setattr(sql_store, "UPKEEP_DELAY_SECONDS", 0.3)
    await say(store, "first")
    with closing(sqlite3.connect(location, isolation_level=None)) as other:
        other.execute("UPDATE pieces SET data = x'0102030405060708'")
    with pytest.raises(StoreError, match="was damaged"):
        while True:
            await store.stamp("s")
            await asyncio.sleep(0.02)
    assert await store.stamp("s") == Stamp()


async def test_file_removed_while_running_is_started_again(store, location):
    await say(store, "first")
    await store.setting("salt", "pepper")
    location.unlink()
    await say(store, "second")
    assert await numbers(store, "first second") == [1]
    assert await store.setting("salt") == "pepper"


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
async def test_another_programs_database_is_refused_untouched(opened, tmp_path, journal):
    path = tmp_path / "notes.db"
    with closing(sqlite3.connect(path)) as other:
        other.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE notes (text)")
    before = path.read_bytes(), path.stat().st_mode
    with pytest.raises(StoreError, match="another program's database"):
        await opened(path)
    assert (path.read_bytes(), path.stat().st_mode) == before


async def test_unusable_location_is_named(opened, tmp_path):
    (tmp_path / "file").touch()
    for location, message in [
        (tmp_path, "is a folder"),
        (tmp_path / "file" / "x.db", "x.db"),
        ("mysql://me:hunter2@127.0.0.1/x", "postgresql://"),
        ("", "path of a SQLite file"),
    ]:
        with pytest.raises(StoreError, match=message) as caught:
            await opened(location)
        assert "hunter2" not in str(caught.value)


async def test_a_file_that_was_never_a_database_is_refused_untouched(opened, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("my notes\n" * 500)
    with pytest.raises(StoreError, match="not a foldline database"):
        await opened(notes)
    assert (list(tmp_path.iterdir()), notes.read_text()) == ([notes], "my notes\n" * 500)
