"""A live session: its log in memory, kept level with the store."""

import asyncio
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from engines.log import Log
from engines.matching import relog
from engines.message import Message
from engines.records import Block, Entry, Exchange, Record, Revision, Rounds
from engines.refs import Ref
from engines.report import Report
from proxy.thread import Thread
from storage.store import Batch, Conflict, Document, Identity, Stamp, Store, StoreError

RECORD_BYTES = 600
MAX_WAITING_REPORTS = 10_000


class Session:
    def __init__(self, identity: Identity, store: Store) -> None:
        self.identity = identity
        self.log = Log()
        self.lock = asyncio.Lock()  # held to read or change the log across an await
        self.epoch = 0  # rises whenever records are taken back, which may renumber entries
        self.threads: list[Thread] = []  # newest last
        self.reports: deque[Report] = deque(maxlen=MAX_WAITING_REPORTS)
        self.marks: list[bytes] = []
        self.failure = ""  # why the store last failed, until a write succeeds
        self.users = 0  # requests and background jobs under way
        self.jobs: set[object] = set()  # engines at work in the background
        self.used = 0.0
        self.toolless = 0  # requests without tools since the last one with them
        self.tooled = False
        self.handovers: deque[tuple[str, Entry]] = deque(maxlen=4)  # excerpts of recent replies
        self.store = store
        self._stamp = Stamp()
        self._saving = asyncio.Lock()
        self._weighed = (0, 0)

    @property
    def id(self) -> str:
        return self.identity.id

    @property
    def unsaved(self) -> bool:
        return len(self.log.records) > self._stamp.length or bool(self.reports or self.marks)

    @property
    def undecided(self) -> bool:
        """Whether something must be stored before the model may see it."""
        return self.log.decided > self._stamp.length

    @property
    def size(self) -> int:
        count, weight = self._weighed
        weight += sum(map(_weight, self.log.records[count:]))
        self._weighed = (len(self.log.records), weight)
        return weight + sum(thread.size for thread in self.threads)

    def rewind(self, length: int) -> None:
        if length < len(self.log.records):
            self.log.rewind(length)
            self.epoch += 1
            self._weighed = (0, 0)

    async def sync(self) -> None:
        """Take in what other processes have stored. The caller holds `lock`."""
        if await self.store.stamp(self.id) == self._stamp:
            return
        async with self._saving:
            stamp = await self.store.stamp(self.id)
            if stamp == self._stamp:
                return
            continued = stamp.created == self._stamp.created and stamp > self._stamp
            kept = self._stamp.length if continued else 0
            theirs = await self.store.records(self.id, kept)
            # Entries that hang from a deleted log go with it.
            lost = self.log.records[kept:] if kept == self._stamp.length else []
            self.rewind(kept)
            for record in theirs:
                self.log.add(record)
            self._stamp = Stamp(stamp.created, kept + len(theirs))
            relog(self.log, lost)

    async def save(self, now: float) -> None:
        """Store all that is new. A cancelled caller does not interrupt the write."""
        await asyncio.shield(self._save(now))

    async def _save(self, now: float) -> None:
        async with self._saving:
            if not self.unsaved:
                return
            log, stamp, epoch = self.log, self._stamp, self.epoch
            records, messages = log.records[stamp.length :], dict(log.unsaved)
            batch = Batch(
                self.identity,
                stamp,
                now,
                records,
                {content: message.raw for content, message in messages.items()},
                list(_documents(log, records, messages)),
                self.marks[:],
                list(self.reports),
            )
            try:
                await self.store.append(batch)
            except Conflict:
                raise
            except StoreError as error:
                self.failure = str(error)
                raise
            self.failure = ""
            del self.marks[: len(batch.marks)]
            for _ in batch.reports:
                self.reports.popleft()
            if epoch != self.epoch and log.records[stamp.length :][: len(records)] != records:
                return  # taken back meanwhile: the next `sync` reads them in again
            self._stamp = Stamp(stamp.created or self.identity.created, stamp.length + len(records))
            needed = set(_contents(log.records[self._stamp.length :]))
            for content in messages.keys() - needed:
                log.unsaved.pop(content, None)


def _contents(records: Sequence[Record]) -> Iterator[bytes]:
    return (record.version.content for record in records if isinstance(record, Entry | Revision))


def _documents(
    log: Log, records: Sequence[Record], messages: Mapping[bytes, Message]
) -> Iterator[Document]:
    for record in records:
        if isinstance(record, Entry) or (isinstance(record, Revision) and record.gained):
            entry = record if isinstance(record, Entry) else log.entries[record.entry]
            text = messages[record.version.content].text
            yield Document(Ref("m", entry.number), entry.role, text, entry.time)
        elif isinstance(record, Block) and record.kind != "digest":
            yield Document(Ref("b", record.number), "block", record.text, record.time)


def _weight(record: Record) -> int:
    if isinstance(record, Exchange | Rounds):
        return RECORD_BYTES + sum(map(len, record.messages))
    return RECORD_BYTES + (len(record.text) if isinstance(record, Block) else 0)
