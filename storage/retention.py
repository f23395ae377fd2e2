"""Deleting old sessions: every hour, and at once when the store nears its size limit."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from foldline.storage.store import CROWDED_SHARE, Store, StoreError

PERIOD_SECONDS = 3600
PAUSE_SECONDS = 1.0
PRUNED_SHARE = 0.6  # of the limit, so that the next run is not due at once


@dataclass(frozen=True, slots=True)
class Retainer:
    store: Store
    days: float | None
    max_bytes: int | None
    clock: Callable[[], float]
    on_deleted: Callable[[str], None]
    on_fault: Callable[[str], None]

    async def run(self) -> None:
        while True:
            try:
                await self._prune()
            except StoreError as error:
                self.on_fault(str(error))
            self.store.crowded.clear()
            await asyncio.sleep(PAUSE_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.store.crowded.wait(), PERIOD_SECONDS)

    async def _prune(self) -> None:
        before = self.clock() - self.days * 86_400 if self.days else None
        target = None
        if self.max_bytes:
            crowded = await self.store.size() > CROWDED_SHARE * self.max_bytes
            if crowded or self.store.crowded.is_set():
                target = int(PRUNED_SHARE * self.max_bytes)
        for session in await self.store.prune(before, target):
            self.on_deleted(session)
