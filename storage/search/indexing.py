"""Bringing the search index up to date. Passages wait for it in a table, so none is forgotten."""

import asyncio
import time

from foldline.storage.search.scope import Scope
from foldline.storage.sql.database import (
    Database,
    Dialect,
    Script,
    Statement,
    can_write,
    run,
    run_among,
    run_each,
)
from foldline.storage.sql.texts import PASSAGES_AT_ONCE, passage_terms

GLANCE_SECONDS = 0.002
BUSY_SECONDS = 0.25
BATCH_SECONDS = 0.005  # about what PASSAGES_AT_ONCE take
MOST_BATCHES = 20


async def catch_up(database: Database, scope: Scope, patience: float = 0) -> None:
    """Index those of the scope's passages that wait now.

    For the first `patience` seconds, it gives way to whatever else the event loop has to do.
    It stops when the disk is nearly full, since the last of the room is kept for deleting.
    """
    [(last,)] = await database.glance(Statement("SELECT max(passage) FROM unindexed", ()))
    scope = scope._replace(last=min(last or 0, scope.last))
    deadline = time.monotonic() + patience
    while last:
        while time.monotonic() < deadline and await _busy():
            await asyncio.sleep(BUSY_SECONDS)
        if not (some := await database.read(_waiting(scope, await _batch()))):
            return
        if not await can_write(database):
            return
        await database.write(_index(database.dialect, some))
        scope = scope._replace(first=some[-1] + 1)


async def _batch() -> int:
    """Each step waits its turn on the event loop, so on a slow loop it must do more to keep up."""
    began = time.monotonic()
    await asyncio.sleep(0)
    steps = int((time.monotonic() - began) / BATCH_SECONDS)
    return PASSAGES_AT_ONCE * min(max(steps, 1), MOST_BATCHES)


async def _busy() -> bool:
    """Whether the event loop has other work than to wait for us."""
    used = time.thread_time()
    await asyncio.sleep(GLANCE_SECONDS)
    return time.thread_time() - used > GLANCE_SECONDS / 2


def _waiting(scope: Scope, limit: int) -> Script[list[int]]:
    rows = yield from run(
        f"""SELECT passage FROM unindexed CROSS JOIN passages
        WHERE id = passage AND passage BETWEEN ? AND ? {scope.passages} ORDER BY passage LIMIT ?""",
        *(scope.first, scope.last, *scope.values, limit),
    )
    return [row[0] for row in rows]


def _index(dialect: Dialect, passages: list[int]) -> Script[None]:
    """Others may be at some of the same passages. Locking in order keeps that from a deadlock."""
    yield from dialect.lock(alone=False)
    taken = yield from run_among(
        f"""DELETE FROM unindexed WHERE passage IN (
            SELECT passage FROM unindexed WHERE passage IN (*?) ORDER BY passage {dialect.row_lock}
        ) RETURNING passage""",
        passages,
    )
    yield from run_each(dialect.index, (yield from passage_terms(row[0] for row in taken)))
