"""Deleting sessions, in steps small enough for a full disk and short enough for other writers.

1. One transaction takes the session out of sight, and notes that its rows are left over.
2. Small transactions remove those rows.
3. The database scrubs its files.

What remains to do is stored, so a deletion that fails or is killed is finished by the next one.
"""

import math
import secrets
from collections.abc import Callable

from foldline.storage.search.indexing import catch_up
from foldline.storage.search.scope import Scope
from foldline.storage.sql import sessions, settings, texts
from foldline.storage.sql.database import Cause, Database, Full, Script, run
from foldline.storage.store import StoreError

SCRUB_DUE = "scrub_due"  # a setting: the cause, and a value that tells one deletion from the next
ROWS_AT_ONCE = {
    "records": ("stop", 20),
    "marks": ("mark", 20),
    "names": ("name", 20),
    "reports": ("number", 200),
}
TEXTS_AT_ONCE = 8


class Deleter:
    def __init__(self, database: Database, on_fault: Callable[[str], None]) -> None:
        self._database = database
        self._dialect = database.dialect
        self._on_fault = on_fault

    async def delete(self, session: str) -> bool:
        deleted = await self._delete([sessions.Stored(session, math.inf, 0)], "asked")
        return bool(deleted)

    async def prune(self, before: float | None, max_bytes: int | None) -> list[str]:
        # Space that an earlier deletion has yet to give back must not cost more sessions.
        await self.finish()
        deleted = []
        if before is not None:
            stored = await self._database.read(sessions.oldest())
            deleted += await self._delete([row for row in stored if row.updated < before], "age")
        if max_bytes is not None:
            deleted += await self._shrink(max_bytes)
        return deleted

    async def finish(self) -> None:
        """Do what earlier deletions have left to do."""
        await self._database.make_room()
        for (key,) in await self._database.read(run("SELECT session FROM leftovers")):
            while await self._database.write(self._remove_some(key)):
                await self._database.make_room()
        due = await self._database.read(settings.get(SCRUB_DUE))
        if not due:
            return
        warning = "Deleted text may remain on disk until a later deletion succeeds."
        try:
            await self._database.scrub(_cause(due))
        except Full as error:
            self._on_fault(f"{error} {warning}")
        except StoreError as error:
            raise StoreError(f"{error} {warning}") from error
        else:
            await self._database.write(settings.remove(SCRUB_DUE, due))

    async def _shrink(self, max_bytes: int) -> list[str]:
        deleted = []
        newest = 0.0  # what is written from here on waits for the next run, so that this one ends
        while await self._database.read(self._dialect.size()) > max_bytes:
            # The index is part of the size, and a deleted session frees only what is indexed.
            await catch_up(self._database, Scope())
            stored = await self._database.read(sessions.oldest())
            newest = newest or max((row.updated for row in stored), default=0)
            held = sum(row.size for row in stored)
            stored = [row for row in stored if row.updated <= newest]
            if not stored:
                break
            # Sizes are rough and pieces are shared, so go most of the way and measure again.
            size = await self._database.read(self._dialect.size())
            excess = 0.9 * held * (1 - max_bytes / max(size, 1)) - stored[0].size
            doomed = stored[:1]
            for row in stored[1:]:
                excess -= row.size
                if excess < 0:
                    break
                doomed.append(row)
            deleted += await self._delete(doomed, "size")
        return deleted

    async def _delete(self, doomed: list[sessions.Stored], cause: Cause) -> list[str]:
        """Spares a session that has been used since it was listed."""
        deleted = []
        for row in doomed:
            await self._database.make_room()
            if await self._database.write(self._hide(row, cause)):
                deleted.append(row.id)
        await self.finish()
        return deleted

    def _hide(self, row: sessions.Stored, cause: Cause) -> Script[bool]:
        key = yield from sessions.delete(self._dialect, row.id, row.updated)
        if key is None:
            return False
        yield from run("INSERT INTO leftovers VALUES (?)", key)
        due = yield from settings.get(SCRUB_DUE)
        if due and (_cause(due) == "asked" or cause == "size"):
            cause = _cause(due)  # the more thorough scrub is still owed
        yield from settings.put(SCRUB_DUE, f"{cause} {secrets.token_hex(8)}")
        return True

    def _remove_some(self, key: int) -> Script[bool]:
        """Whether more may be left."""
        yield from self._dialect.lock(alone=True)
        if (yield from texts.remove_some(self._dialect, key, TEXTS_AT_ONCE)):
            return True
        for table, (column, count) in ROWS_AT_ONCE.items():
            removed = yield from run(
                f"""DELETE FROM {table} WHERE session = ? AND {column} IN (
                    SELECT {column} FROM {table} WHERE session = ? LIMIT ?
                ) RETURNING session""",
                *(key, key, count),
            )
            if removed:
                return True
        for table in ("loans", "summaries", "leftovers"):
            yield from run(f"DELETE FROM {table} WHERE session = ?", key)
        return False


def _cause(due: str) -> Cause:
    if due.startswith("asked "):
        return "asked"
    return "size" if due.startswith("size ") else "age"
