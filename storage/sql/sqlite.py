"""SQLite: a thread each for writes, reads and checkpoints. The event loop looks up single rows."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

from msgspec import MsgspecError

from foldline.storage.sql import settings
from foldline.storage.sql.database import (
    WAIT_SECONDS,
    Cause,
    Damaged,
    Dialect,
    Full,
    Match,
    Row,
    Script,
    Statement,
    T,
    run,
    run_each,
)
from foldline.storage.sql.packing import Unreadable
from foldline.storage.sql.schema import migrate
from foldline.storage.sql.sqlite_file import WAL_BYTES, SqliteFile, is_damage
from foldline.storage.store import StoreError

FAULTS = (sqlite3.Error, OSError, Unreadable, MsgspecError, UnicodeError, OverflowError)
SCRUB_WAIT_SECONDS = 5
CHECKPOINT_WAIT_SECONDS = 120  # another process may be copying the whole file
PAGES_AT_ONCE = 32
SHORT_WAL_BYTES = 512 * 1024


class SqliteDialect:
    name = "sqlite"
    row_lock = ""
    rank = "-bm25(words)"
    index = "INSERT INTO words (rowid, terms) VALUES (?, ?)"

    def __init__(self) -> None:
        self.schema = {"id": "INTEGER", "clustered": "WITHOUT ROWID", "empty": "x''"}

    def matching(self, match: Match) -> str:
        return """FROM words CROSS JOIN passages
        WHERE id = words.rowid AND words MATCH ? AND words.rowid BETWEEN ? AND ?"""

    def expression(self, match: Match) -> str:
        groups = (
            " OR ".join(f'"{" ".join(words)}"{"*" * prefix}' for words, prefix in group)
            for group in match
        )
        return " AND ".join(f"({group})" for group in groups)

    def reserve(self, count: int) -> Script[Sequence[int]]:
        [(last,)] = yield from run("UPDATE ids SET last = last + ? RETURNING last", count)
        return range(last - count + 1, last + 1)

    def lock(self, *, alone: bool) -> Script[None]:
        yield from ()  # SQLite has one writer at a time.

    def unindex(self, passages: Iterable[tuple[int, str]]) -> Script[None]:
        return run_each(
            "INSERT INTO words (words, rowid, terms) VALUES ('delete', ?, ?)", list(passages)
        )

    def size(self) -> Script[int]:
        [(size,)] = yield from run(
            """SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        )
        return int(size)


class _Worker:
    """A thread with a connection of its own, which follows the file when it is replaced."""

    def __init__(self, file: SqliteFile, name: str) -> None:
        self._file = file
        self._thread = ThreadPoolExecutor(1, f"store-{name}")
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._succeeded = 0.0

    async def do(self, job: Callable[[sqlite3.Connection], T]) -> T:
        """A job that has begun runs to its end, whatever happens to the caller."""
        since = time.monotonic()
        loop = asyncio.get_running_loop()
        try:
            queued = self._thread.submit(self._attempt, job, since)
        except RuntimeError:
            raise StoreError(f"The database {self._file.path} has been closed.") from None

        timer = loop.call_later(WAIT_SECONDS, self._give_up, queued, since)
        try:
            return await asyncio.wrap_future(queued)
        except asyncio.CancelledError:
            if cast(asyncio.Task[T], asyncio.current_task()).cancelling():
                raise
            raise StoreError(f"The database {self._file.path} is locked or busy.") from None
        finally:
            timer.cancel()

    def _give_up(self, queued: Future[T], since: float) -> None:
        left = self._patience(since)
        if left <= 0:
            queued.cancel()
        elif not queued.done():
            asyncio.get_running_loop().call_later(left, self._give_up, queued, since)

    def _patience(self, since: float) -> float:
        """Time in the queue counts, so that waits do not add up, unless the queue is moving."""
        return max(since, self._succeeded) + WAIT_SECONDS - time.monotonic()

    def close(self) -> None:
        self._thread.shutdown()
        self._disconnect()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _attempt(self, job: Callable[[sqlite3.Connection], T], since: float) -> T:
        try:
            if not self._connection or self._inode != self._file.inode():
                self._disconnect()
                self._connection, self._inode = self._file.connect()
            tenths = max(round(self._patience(since) * 10), 0)
            self._connection.execute(f"PRAGMA busy_timeout = {tenths * 100}")
            result = job(self._connection)
            self._succeeded = time.monotonic()
            return result
        except FAULTS as error:
            with suppress(*FAULTS):
                if is_damage(error) and (message := self._file.set_aside(self._inode, error)):
                    raise Damaged(message) from error
            full = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL
            kind = Full if full else StoreError
            raise kind(f"Cannot use the database {self._file.path}: {error}.") from error


class SqliteDatabase:
    shared = False

    def __init__(self, path: Path, known_settings: dict[str, str], max_bytes: int | None) -> None:
        """`known_settings` go into any file that replaces this one."""
        self.dialect: Dialect = SqliteDialect()
        self._known_settings = known_settings
        self._max_bytes = max_bytes
        self._file = SqliteFile(path, self._prepare)
        self._writer = _Worker(self._file, "writer")
        self._reader = _Worker(self._file, "reader")
        self._checkpointer = _Worker(self._file, "checkpointer")
        self._inline: tuple[sqlite3.Connection, int] | None = None

    async def start(self) -> None:
        await self.read(run("SELECT 1"))

    async def glance(self, statement: Statement) -> list[Row]:
        if self._inline:
            connection, inode = self._inline
            with suppress(*FAULTS):
                if inode == self._file.inode():
                    return connection.execute(statement.text, statement.values).fetchall()
        # The reader can afford to wait for a lock, and knows what to do about a fault.
        rows = await self.read(run(statement.text, *statement.values))
        self._replace_inline(await self._reader.do(lambda _: self._connect_inline()))
        return rows

    async def read(self, script: Script[T]) -> T:
        return await self._reader.do(lambda connection: _transact(connection, "BEGIN", script))

    async def write(self, script: Script[T]) -> T:
        return await self._writer.do(
            lambda connection: _transact(connection, "BEGIN IMMEDIATE", script)
        )

    async def tidy(self) -> None:
        await self._checkpointer.do(self._tidy)

    def has_room(self) -> bool:
        return self._file.has_room()

    async def make_room(self) -> None:
        if not self._file.has_room():
            await self._writer.do(self._make_room)
        elif self._file.bytes_in("-wal") > SHORT_WAL_BYTES:
            await self._writer.do(self._empty_wal_if_idle)

    async def footprint(self, most_wal_bytes: int) -> int:
        if self._file.bytes_in("-wal") > most_wal_bytes:
            await self._writer.do(self._empty_wal_if_idle)
        beside = sum(map(self._file.bytes_in, ("-wal", "-shm", "-spare")))
        return await self.read(self.dialect.size()) + beside

    async def scrub(self, cause: Cause) -> None:
        await self._writer.do(partial(self._scrub, cause))

    async def close(self) -> None:
        await asyncio.to_thread(self._checkpointer.close)
        await asyncio.to_thread(self._reader.close)
        self._replace_inline(None)
        await asyncio.to_thread(self._writer.close)

    def _tidy(self, connection: sqlite3.Connection) -> None:
        if self._file.bytes_in("-wal") > WAL_BYTES:
            connection.execute(f"PRAGMA journal_size_limit = {WAL_BYTES}")
            connection.execute("PRAGMA wal_checkpoint").fetchall()
            # The next write starts the WAL afresh, and waits for the disk as it does.
            _transact(connection, "BEGIN IMMEDIATE", self.dialect.reserve(1))
        if self._file.has_room():
            self._take_spare(connection)
        else:
            # The spare cannot grow to cover a later checkpoint, so that must happen now.
            self._empty_wal_if_idle(connection)

    def _keep_spare(self, connection: sqlite3.Connection) -> None:
        """On a nearly full disk, a deletion that is under way may need what is free."""
        if self._file.has_room():
            self._take_spare(connection)

    def _take_spare(self, connection: sqlite3.Connection) -> None:
        self._file.keep_spare(_transact(connection, "BEGIN", self.dialect.size()), self._max_bytes)

    def _make_room(self, connection: sqlite3.Connection) -> None:
        self._file.give_up_spare()
        _empty_wal(connection)

    def _empty_wal_if_idle(self, connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA busy_timeout = 100")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        self._keep_spare(connection)

    def _scrub(self, cause: Cause, connection: sqlite3.Connection) -> None:
        connection.execute(f"PRAGMA busy_timeout = {SCRUB_WAIT_SECONDS * 1000}")
        self._shrink(connection)
        # FTS5 keeps deleted terms until its segments merge. A negative count starts a merge of all.
        pages = -PAGES_AT_ONCE
        while _merge_index(connection, pages):
            pages = PAGES_AT_ONCE
            self._shrink(connection)
        self._shrink(connection)
        [(shrinks,)] = connection.execute("PRAGMA auto_vacuum")
        # A page keeps copies of rows that have moved, and only a rewritten file is sure to hold
        # none. That takes as much room again, which a size limit does not allow.
        try:
            if cause != "size" or not shrinks:
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
                connection.execute("VACUUM")
        finally:
            _empty_wal(connection)
            # However full the disk is, the next deletion needs the room that this one was given.
            self._take_spare(connection)

    def _shrink(self, connection: sqlite3.Connection) -> None:
        """Give the free pages back to the disk, a few at a time."""
        [(free,)] = connection.execute("PRAGMA freelist_count")
        for _ in range(0, free + 1, PAGES_AT_ONCE):
            if self._file.bytes_in("-wal") > SHORT_WAL_BYTES or not self._file.has_room():
                _empty_wal(connection)
            # The pragma frees a page at each step, and only a script is stepped to its end.
            connection.executescript(f"PRAGMA incremental_vacuum({PAGES_AT_ONCE})")

    def _prepare(self, connection: sqlite3.Connection) -> None:
        def script() -> Script[None]:
            yield from migrate(self.dialect)
            yield from settings.put_missing(dict(self._known_settings))

        try:
            # A store that is up to date needs no write, so it opens while another process writes.
            _transact(connection, "BEGIN", script())
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            _transact(connection, "BEGIN IMMEDIATE", script())

    def _connect_inline(self) -> tuple[sqlite3.Connection, int]:
        connection, inode = self._file.connect()
        connection.execute("PRAGMA busy_timeout = 0")
        return connection, inode

    def _replace_inline(self, inline: tuple[sqlite3.Connection, int] | None) -> None:
        if self._inline:
            self._inline[0].close()
        self._inline = inline


def _transact(connection: sqlite3.Connection, begin: str, script: Script[T]) -> T:
    with connection:
        connection.execute(begin)
        try:
            text, values, many = next(script)
            while True:
                execute = connection.executemany if many else connection.execute
                text, values, many = script.send(execute(text, values).fetchall())
        except StopIteration as end:
            return cast(T, end.value)


def _merge_index(connection: sqlite3.Connection, pages: int) -> bool:
    """Whether there was anything to merge."""
    before = connection.total_changes
    connection.execute("INSERT INTO words (words, rank) VALUES ('merge', ?)", (pages,))
    return connection.total_changes - before > 1


def _empty_wal(connection: sqlite3.Connection) -> None:
    # SQLite waits for readers and writers, but not for another process's checkpoint, and the
    # first commit after a VACUUM starts one.
    deadline = time.monotonic() + CHECKPOINT_WAIT_SECONDS
    while True:
        busy, frames, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if not busy:
            return
        if frames >= 0 or time.monotonic() > deadline:
            raise StoreError("Another process keeps the WAL in use.")
        time.sleep(0.01)
