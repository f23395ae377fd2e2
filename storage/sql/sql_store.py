"""The store, on either database."""

import asyncio
import logging
import math
import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence

from foldline.engines.core.records import Record
from foldline.engines.core.steps import Hit
from foldline.engines.economics.report import Report, Totals
from foldline.storage.search.indexing import catch_up
from foldline.storage.search.queries import search
from foldline.storage.search.scope import Scope
from foldline.storage.sql import sessions, settings, texts
from foldline.storage.sql.database import Damaged, Database, Script, Statement, blob
from foldline.storage.sql.summaries import read_summaries, write_summaries
from foldline.storage.store import Batch, Identity, Listing, Stamp, StoreError

# Indexing many passages at once makes fewer segments to merge.
UPKEEP_DELAY_SECONDS = 1.0
INDEX_PATIENCE_SECONDS = 10.0  # a burst of requests goes first, but not a steady load
SCRUB_DUE = "scrub_due"
ASKED = "asked "  # by a person; retention comes too often to hold up every replica

logger = logging.getLogger(__name__)


class SqlStore:
    def __init__(self, database: Database, known_settings: dict[str, str]) -> None:
        self.shared = database.shared
        self._database = database
        self._dialect = database.dialect
        self._known_settings = known_settings
        self._unreported: Damaged | None = None
        self._unindexed, self._untidy = asyncio.Event(), asyncio.Event()
        self._upkeep = [
            asyncio.create_task(self._keep_up(self._unindexed, self._index, "Indexing")),
            asyncio.create_task(self._keep_up(self._untidy, database.tidy, "A checkpoint")),
        ]

    async def close(self) -> None:
        for task in self._upkeep:
            task.cancel()
        await asyncio.wait(self._upkeep)
        await self._database.close()

    async def stamp(self, session: str) -> Stamp:
        if damage := self._unreported:
            self._unreported = None
            raise damage
        rows = await self._database.glance(
            Statement("SELECT created, length FROM sessions WHERE id = ?", (blob(session),))
        )
        return Stamp(*rows[0]) if rows else Stamp()

    async def records(self, session: str, start: int = 0) -> list[Record]:
        return await self._database.read(sessions.records(session, start))

    async def first_records(self, session: str) -> list[Record]:
        return await self._database.read(sessions.first_records(session))

    async def append(self, batch: Batch) -> None:
        await self._database.write(sessions.append(self._dialect, batch))
        self._untidy.set()
        if batch.documents:
            self._unindexed.set()

    async def originals(self, session: str, contents: Sequence[bytes]) -> dict[bytes, bytes]:
        return await self._database.read(texts.originals(session, contents))

    async def marked(self, marks: Sequence[bytes], limit: int) -> list[Identity]:
        return await self._database.read(sessions.marked(marks, limit))

    async def search(
        self,
        query: str,
        limit: int,
        *,
        session: str | None = None,
        owner: str | None = None,
        accept: Callable[[Hit], bool] | None = None,
    ) -> list[Hit]:
        return await search(self._database, query, limit, session, owner, accept or bool)

    async def listing(self, session: str) -> Listing | None:
        return await self._database.read(sessions.listing(session))

    async def listings(self, limit: int, offset: int = 0, prefix: str = "") -> list[Listing]:
        return await self._database.read(sessions.listings(limit, offset, prefix))

    async def totals(self) -> tuple[int, Totals]:
        return await self._database.read(sessions.totals())

    async def reports(
        self, session: str, limit: int, *, notable: bool = False, spread: bool = False
    ) -> list[Report]:
        return await self._database.read(sessions.reports(session, limit, notable, spread))

    async def reports_from(self, session: str, start: int) -> list[Report]:
        return await self._database.read(sessions.reports_from(session, start))

    async def summaries(self, sessions: Sequence[str]) -> dict[str, bytes]:
        return await self._database.read(read_summaries(sessions))

    async def keep_summaries(self, summaries: Mapping[Identity, bytes]) -> None:
        await self._database.write(write_summaries(self._dialect, summaries))

    async def delete(self, session: str) -> bool:
        deleted = await self._database.write(self._delete(session, math.inf))
        await self._scrub()
        return deleted

    async def prune(self, before: float | None, max_bytes: int | None) -> list[str]:
        # Space that an earlier deletion has yet to give back must not cost more sessions.
        await self._scrub()
        deleted = []
        if before is not None:
            stored = await self._database.read(sessions.oldest())
            deleted += await self._delete_idle([row for row in stored if row[1] < before])
        newest = 0.0  # what is written from here on waits for the next run, so that this one ends
        while max_bytes is not None and await self.size() > max_bytes:
            # The index is part of the size, and a deleted session frees only what is indexed.
            await catch_up(self._database, Scope())
            stored = await self._database.read(sessions.oldest())
            newest = newest or max((row[1] for row in stored), default=0)
            held = sum(row[2] for row in stored)
            if not (stored := [row for row in stored if row[1] <= newest]):
                break
            # Sizes are rough and pieces are shared, so go most of the way and measure again.
            excess = 0.9 * held * (1 - max_bytes / await self.size())
            doomed = stored[:1]
            excess -= stored[0][2]
            for row in stored[1:]:
                if (excess := excess - row[2]) < 0:
                    break
                doomed.append(row)
            deleted += await self._delete_idle(doomed)
        return deleted

    async def size(self) -> int:
        return await self._database.read(self._dialect.size())

    async def setting(self, name: str, default: str | None = None) -> str | None:
        value = await self._database.read(settings.get(name))
        if value is None and default is not None:
            await self._database.write(settings.put_missing({name: default}))
            value = await self._database.read(settings.get(name))
        if value is not None:
            self._known_settings[name] = value
        return value

    def _delete(self, session: str, unless_after: float) -> Script[bool]:
        deleted = yield from sessions.delete(self._dialect, session, unless_after)
        if deleted:
            # Stored with the deletion, so that a scrub which fails or is killed is tried again.
            cause = ASKED if unless_after == math.inf else ""
            yield from settings.put(SCRUB_DUE, cause + secrets.token_hex(8))
        return deleted

    async def _delete_idle(self, stored: list[tuple[str, float, int]]) -> list[str]:
        deleted = [
            session
            for session, updated, _ in stored
            if await self._database.write(self._delete(session, updated))
        ]
        await self._scrub()
        return deleted

    async def _scrub(self) -> None:
        if due := await self._database.read(settings.get(SCRUB_DUE)):
            try:
                await self._database.scrub(due.startswith(ASKED))
            except StoreError as error:
                raise StoreError(
                    f"{error} Deleted text may remain on disk until a later deletion succeeds."
                ) from error
            await self._database.write(settings.remove(SCRUB_DUE, due))

    async def _index(self) -> None:
        await catch_up(self._database, Scope(), INDEX_PATIENCE_SECONDS)
        self._untidy.set()

    async def _keep_up(
        self, due: asyncio.Event, work: Callable[[], Awaitable[None]], name: str
    ) -> None:
        while True:
            await due.wait()
            await asyncio.sleep(UPKEEP_DELAY_SECONDS)
            due.clear()
            try:
                await work()
            except Damaged as damage:
                self._unreported = damage
            except StoreError as error:
                logger.warning("%s waits for the next write. %s", name, error)
