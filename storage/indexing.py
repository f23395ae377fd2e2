"""Bringing the search index up to date. Passages wait for it in a table, so none is forgotten."""

import asyncio
import time

from storage.database import Database, Dialect, Script, Statement, run, run_each
from storage.scope import Scope
from storage.texts import PASSAGES_AT_ONCE, passage_terms

GLANCE_SECONDS = 0.002
BUSY_SECONDS = 0.25


async def catch_up(database: Database, scope: Scope, *, idly: bool = False) -> None:
    """Index those of the scope's passages that wait now; if `idly`, only between requests."""
    [(last,)] = await database.glance(Statement("SELECT max(passage) FROM unindexed", ()))
    waiting = last is not None
    while waiting:
        while idly and await _busy():
            await asyncio.sleep(BUSY_SECONDS)
        some = scope._replace(last=min(last, scope.last))
        waiting = await database.write(_index_some(database.dialect, some))


async def _busy() -> bool:
    """Whether the event loop has other work than to wait for us."""
    used = time.thread_time()
    await asyncio.sleep(GLANCE_SECONDS)
    return time.thread_time() - used > GLANCE_SECONDS / 2


def _index_some(dialect: Dialect, scope: Scope) -> Script[bool]:
    """Gives whether any of the scope's passages still wait."""
    oldest = f"""SELECT passage FROM unindexed CROSS JOIN passages
    WHERE id = passage AND passage BETWEEN ? AND ? {scope.passages} ORDER BY passage LIMIT ?"""
    values = (scope.first, scope.last, *scope.values)
    yield from dialect.lock(alone=False)
    taken = yield from run(
        f"DELETE FROM unindexed WHERE passage IN ({oldest}) RETURNING passage",
        *(*values, PASSAGES_AT_ONCE),
    )
    yield from run_each(dialect.index, (yield from passage_terms(row[0] for row in taken)))
    return bool((yield from run(oldest, *values, 1)))
