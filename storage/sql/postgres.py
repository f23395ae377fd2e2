"""PostgreSQL, for replicas that share one store. Its tables are in the schema `foldline`."""

import asyncio
import itertools
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, cast
from urllib.parse import unquote

import asyncpg
from msgspec import MsgspecError

from foldline.storage.sql.database import (
    WAIT_SECONDS,
    Cause,
    Dialect,
    Match,
    Row,
    Script,
    Statement,
    T,
    run,
    run_among,
)
from foldline.storage.sql.packing import Unreadable
from foldline.storage.sql.schema import migrate
from foldline.storage.store import StoreError

LOCK = int.from_bytes(b"foldline")
CONNECTIONS = 8
MANY_TERMS = 100
ROWS_AT_ONCE = 100  # few enough that only a dead server takes `WAIT_SECONDS` over them
MAINTENANCE_SECONDS = 600.0
READER_CHECKS = 50
TABLES = """sessions, records, marks, names, reports, pieces, links, originals, documents, passages,
words"""
TABLES_WITH_TEXT = "sessions, records, pieces, words"
FAULTS = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    OSError,
    Unreadable,
    MsgspecError,
    UnicodeError,
    OverflowError,
)


class PostgresDialect:
    name = "postgres"
    row_lock = "FOR UPDATE"
    rank = "(SELECT ts_rank(vector, query, 1) FROM words AS ranked WHERE ranked.rowid = id)"
    index = "INSERT INTO words VALUES (?, to_tsvector('terms', ?))"

    def __init__(self) -> None:
        self.schema = {"id": "BIGINT", "clustered": "", "empty": "''"}

    def matching(self, match: Match) -> str:
        # Testing hundreds of terms row by row is slow, and `+ 0` leaves only the index of terms.
        rowid = "rowid + 0" if sum(map(len, match)) > MANY_TERMS else "rowid"
        # Sorting bare ids first keeps the join and the ranking to one page.
        return f"""FROM (
            SELECT {rowid} AS rowid, query FROM words, to_tsquery('terms', ?) AS query
            WHERE vector @@ query AND {rowid} BETWEEN ? AND ? ORDER BY 1 DESC
        ) AS words, LATERAL (SELECT * FROM passages WHERE id = rowid OFFSET 0) AS own WHERE true"""

    def expression(self, match: Match) -> str:
        groups = (
            " | ".join(f"'{' '.join(words)}'{':*' * prefix}" for words, prefix in group)
            for group in match
        )
        return " & ".join(f"({group})" for group in groups)

    def reserve(self, count: int) -> Script[Sequence[int]]:
        rows = yield from run("SELECT nextval('ids') FROM generate_series(1, ?)", count)
        return [row[0] for row in rows]

    def lock(self, *, alone: bool) -> Script[None]:
        yield from run(f"SELECT pg_advisory_xact_lock{'' if alone else '_shared'}({LOCK})")

    def unindex(self, passages: Iterable[tuple[int, str]]) -> Script[None]:
        yield from run_among("DELETE FROM words WHERE rowid IN (*?)", (row[0] for row in passages))

    def size(self) -> Script[int]:
        # Files keep their size after a deletion, so retention has to count what is live.
        columns = {"pieces": "data", "records": "data", "reports": "data", "words": "vector"}
        sums = (
            f"(SELECT coalesce(sum(pg_column_size({column})), 0) FROM {table})"
            for table, column in columns.items()
        )
        [(size,)] = yield from run(f"SELECT {' + '.join(sums)}")
        return int(size)


class PostgresDatabase:
    shared = True

    def __init__(self, url: str) -> None:
        self.dialect: Dialect = PostgresDialect()
        self._url = url
        self._pool: Any = None
        self._successes = 0

    async def start(self) -> None:
        self._pool = await asyncpg.create_pool(
            self._url,
            min_size=0,
            max_size=CONNECTIONS,
            reset=_keep,
            server_settings={
                "search_path": "foldline",
                "application_name": "foldline",
                # How best to search depends on the words, and compiling a plan never pays here.
                "plan_cache_mode": "force_custom_plan",
                "jit": "off",
                "enable_seqscan": "off",
                # The server does not notice that a client has given up waiting for a lock.
                "lock_timeout": f"{WAIT_SECONDS}s",
                # A replica that vanishes must not keep its sessions locked.
                "idle_in_transaction_session_timeout": "30s",
            },
        )
        try:
            await self._transact(self._prepare(), "BEGIN", MAINTENANCE_SECONDS)
        except ValueError:
            # The parser's message quotes the part that it could not read, which may be a password.
            raise StoreError(
                "The PostgreSQL URL is malformed. Write postgresql://USER:PASSWORD@HOST:PORT/NAME, "
                "with special characters percent-encoded."
            ) from None

    async def glance(self, statement: Statement) -> list[Row]:
        async with self._connection() as connection:
            return await _execute(connection, statement, WAIT_SECONDS)

    async def read(self, script: Script[T]) -> T:
        return await self._transact(script, "BEGIN ISOLATION LEVEL REPEATABLE READ", WAIT_SECONDS)

    async def write(self, script: Script[T]) -> T:
        return await self._transact(script, "BEGIN ISOLATION LEVEL READ COMMITTED", WAIT_SECONDS)

    async def tidy(self) -> None:
        """The server has processes of its own for that."""

    def has_room(self) -> bool:
        return True  # the server's disk cannot be seen from here

    async def make_room(self) -> None:
        """That is up to the server."""

    async def footprint(self, most_wal_bytes: int) -> int:
        return await self.read(self.dialect.size())

    async def scrub(self, cause: Cause) -> None:
        async with self._connection() as connection, asyncio.timeout(MAINTENANCE_SECONDS):
            # A table that is locked is being vacuumed already.
            await connection.execute(f"VACUUM (INDEX_CLEANUP ON, SKIP_LOCKED) {TABLES}")
            # Retention comes too often to hold up every replica.
            if cause == "asked":
                await _outwait_readers(connection)
                # Plain VACUUM leaves the bytes in free space; only new files are without them.
                await connection.execute(f"VACUUM (FULL, ANALYZE) {TABLES_WITH_TEXT}")

    async def close(self) -> None:
        if self._pool:
            self._pool.terminate()

    def _prepare(self) -> Script[None]:
        yield from run("SET LOCAL lock_timeout = 0")
        yield from run(f"SELECT pg_advisory_xact_lock({LOCK + 1})")
        # `IF NOT EXISTS` would need the right to create schemas even when this one exists.
        if not (yield from run("SELECT 1 FROM pg_namespace WHERE nspname = 'foldline'")):
            yield from run("CREATE SCHEMA foldline")
        yield from migrate(self.dialect)

    async def _transact(self, script: Script[T], begin: str, seconds: float) -> T:
        async with self._connection() as connection:
            async with asyncio.timeout(WAIT_SECONDS):
                await connection.execute(begin)
            rows: list[Row] | None = None
            # Scripts compress and split text between statements, which would stall the loop.
            while isinstance(step := await asyncio.to_thread(_advance, script, rows), Statement):
                rows = await _execute(connection, step, seconds)
            async with asyncio.timeout(WAIT_SECONDS):
                await connection.execute("COMMIT")
            return step[0]

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Any]:
        try:
            connection = await self._acquire()
            try:
                yield connection
                self._successes += 1
            except BaseException:
                # Hanging up rolls back without waiting for a server that may be dead.
                _hang_up(connection)
                raise
            finally:
                await self._pool.release(connection)
        except FAULTS as error:
            cause = "it is locked or does not answer" if isinstance(error, TimeoutError) else error
            raise StoreError(f"Cannot use PostgreSQL: {self._redact(str(cause))}.") from None

    async def _acquire(self) -> Any:
        """A pool that is only busy is worth waiting for."""
        while True:
            successes = self._successes
            try:
                async with asyncio.timeout(WAIT_SECONDS):
                    return await self._pool.acquire()
            except TimeoutError:
                if successes == self._successes:
                    raise

    def _redact(self, text: str) -> str:
        # A password with an unescaped `@` or `/` is read as part of a host or database name.
        passwords = re.findall(r"^\w+://[^:]*:(.*)@|password=([^&]*)", self._url)
        for password in filter(None, itertools.chain.from_iterable(passwords)):
            parts = [password, unquote(password), *re.split(r"[@/:?#,]", password)]
            for part in filter(None, parts):
                text = re.sub(rf"(?<!\w){re.escape(part)}(?!\w)", "***", text)
        return text


async def _keep(connection: Any) -> None:
    """Nothing outlives a transaction, so a connection needs no reset."""


async def _outwait_readers(connection: Any) -> None:
    """A rewrite keeps the deleted rows that an older transaction can still see."""
    now = await connection.fetchval("SELECT CAST(pg_current_xact_id() AS xid)")
    older = """SELECT 1 FROM pg_stat_activity WHERE datname = current_database()
    AND pid <> pg_backend_pid()
    AND greatest(age(backend_xmin), age(backend_xid)) > age(CAST($1 AS xid))"""
    for _ in range(READER_CHECKS):
        if not await connection.fetch(older, now):
            return
        await asyncio.sleep(WAIT_SECONDS / 20)
    raise StoreError("A long transaction still sees the deleted rows.")


def _hang_up(connection: Any) -> None:
    # The pool has already taken back a connection that the server closed.
    with suppress(asyncpg.InterfaceError):
        connection.terminate()


def _advance(script: Script[T], rows: list[Row] | None) -> Statement | list[T]:
    try:
        return next(script) if rows is None else script.send(rows)
    except StopIteration as end:
        return [end.value]


async def _execute(connection: Any, statement: Statement, seconds: float) -> list[Row]:
    first, *rest = statement.text.split("?")
    text = first + "".join(f"${number}{after}" for number, after in enumerate(rest, 1))
    if not statement.many:
        async with asyncio.timeout(seconds):
            return cast(list[Row], await connection.fetch(text, *statement.values))
    for start in range(0, len(statement.values), ROWS_AT_ONCE):
        async with asyncio.timeout(seconds):
            await connection.executemany(text, statement.values[start : start + ROWS_AT_ONCE])
    return []
