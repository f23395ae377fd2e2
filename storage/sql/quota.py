"""Keeping the store within its size limit between two runs of retention.

The size is measured whenever writes may have added a hundredth of the limit. Near the limit,
retention is called for. At the limit, writes are refused until it has made room.
"""

import asyncio

from foldline.storage.search.indexing import catch_up
from foldline.storage.search.scope import Scope
from foldline.storage.sql.database import Database, Full, can_write
from foldline.storage.sql.sessions import ROW_BYTES
from foldline.storage.store import CROWDED_SHARE, Batch

MEASURED_SHARE = 0.01
WAL_SHARE = 0.03
LARGEST_SHARE = 0.12
GROWTH = 3  # a write takes room in the WAL, in the file and in the index


class Quota:
    def __init__(self, database: Database, max_bytes: int | None) -> None:
        self.crowded = asyncio.Event()
        self._database = database
        self._max_bytes = max_bytes
        self._unmeasured = max_bytes or 0
        self._measuring = asyncio.Lock()

    async def admit(self, batch: Batch) -> None:
        """Raises `Full` unless there is room to write."""
        if not await can_write(self._database):
            raise Full("The disk is nearly full, so nothing more is stored. Free some space.")
        if self._max_bytes is None:
            return
        async with self._measuring:
            weight = _weight(batch)
            self._unmeasured += weight
            if self._unmeasured > MEASURED_SHARE * self._max_bytes:
                await self._measure(self._max_bytes, weight)
                self._unmeasured = 0

    async def _measure(self, max_bytes: int, weight: int) -> None:
        database = self._database
        size = await database.footprint(int(WAL_SHARE * max_bytes))
        if max_bytes / 2 < size < max_bytes:
            # Text that waits for the index will take more room than it does now.
            await catch_up(database, Scope())
            size = await database.footprint(int(WAL_SHARE * max_bytes))
        if size > CROWDED_SHARE * max_bytes:
            self.crowded.set()
        # Retention makes only so much room, and a huge write must not be refused for ever.
        size += int(min(GROWTH * weight, LARGEST_SHARE * max_bytes) + WAL_SHARE * max_bytes)
        if size >= max_bytes:
            self.crowded.set()
            raise Full("The store has reached retention.size_mb, and waits for sessions to go.")


def _weight(batch: Batch) -> int:
    texts = sum(len(document.text) for document in batch.documents)
    originals = sum(map(len, batch.originals.values()))
    return texts + originals + ROW_BYTES * (len(batch.records) + len(batch.reports))
