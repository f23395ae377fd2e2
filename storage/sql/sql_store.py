"""The store, on either database."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence

from foldline.engines.core.records import Record
from foldline.engines.core.steps import Hit
from foldline.engines.economics.report import Report, Totals
from foldline.storage.search.indexing import catch_up
from foldline.storage.search.queries import search
from foldline.storage.search.scope import Scope
from foldline.storage.sql import sessions, settings, texts
from foldline.storage.sql.database import Damaged, Database, Statement, blob
from foldline.storage.sql.deletion import Deleter
from foldline.storage.sql.names import read_names
from foldline.storage.sql.quota import Quota
from foldline.storage.sql.summaries import read_summaries, write_summaries
from foldline.storage.store import Batch, Identity, Listing, Named, Stamp, StoreError

# Indexing many passages at once makes fewer segments to merge.
UPKEEP_DELAY_SECONDS = 1.0
INDEX_PATIENCE_SECONDS = 10.0  # a burst of requests goes first, but not a steady load


class SqlStore:
    def __init__(
        self,
        database: Database,
        known_settings: dict[str, str],
        max_bytes: int | None,
        on_fault: Callable[[str], None],
    ) -> None:
        self.shared = database.shared
        self._database = database
        self._dialect = database.dialect
        self._known_settings = known_settings
        self._unreported: Damaged | None = None
        self._on_fault = on_fault
        self._deleter = Deleter(database, on_fault)
        self._quota = Quota(database, max_bytes)
        self.crowded = self._quota.crowded
        self._unindexed = asyncio.Event()
        self._unindexed.set()  # a migration or an earlier process may have left some
        self._untidy = asyncio.Event()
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
        await self._quota.admit(batch)
        await self._database.write(sessions.append(self._dialect, batch))
        self._untidy.set()
        if batch.documents:
            self._unindexed.set()

    async def originals(self, session: str, contents: Sequence[bytes]) -> dict[bytes, bytes]:
        return await self._database.read(texts.originals(session, contents))

    async def named(self, names: Sequence[bytes]) -> dict[bytes, Named]:
        return await self._database.read(read_names(names))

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
        hits = await search(self._database, query, limit, session, owner, accept or bool)
        self._untidy.set()  # a search indexes what waits
        return hits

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
        return await self._deleter.delete(session)

    async def prune(self, before: float | None, max_bytes: int | None) -> list[str]:
        return await self._deleter.prune(before, max_bytes)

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
                self._on_fault(f"{name} failed, and waits for the next write. {error}")
