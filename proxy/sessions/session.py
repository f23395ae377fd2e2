"""A live session: its log in memory, kept level with the store.

- The log is changed only under `lock`, and a `change` is stored whole or not at all.
- Records are appended by compare-and-set. The process that loses a race takes its records back,
  reads the winner's, and logs the client's messages again.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from foldline.engines.core.log import Log
from foldline.engines.core.matching import relog
from foldline.engines.core.message import Message
from foldline.engines.core.records import (
    Block,
    Entry,
    Exchange,
    PartialExchange,
    Record,
    Revision,
    contents_of,
)
from foldline.engines.core.refs import Ref
from foldline.engines.economics.report import Report
from foldline.proxy.held.link import Link
from foldline.proxy.sessions.branch_cache import BranchCache
from foldline.storage.store import Batch, Conflict, Document, Identity, Stamp, Store, StoreError

T = TypeVar("T")

RACES = 5  # how often a commit is tried before it gives way to other processes
MANY_RECORDS = 2000  # work on more than these leaves the event loop
SESSION_BYTES = 12_000
RECORD_BYTES = 600
MAX_WAITING_REPORTS = 10_000
MAX_LINKS = 8


class Caller(NamedTuple):
    owner: str  # the salted hash of its credential
    wire: str
    name: str  # its own name for the session, if any


async def no_change() -> None:
    """For a commit of what is logged already."""


class Session:
    def __init__(self, identity: Identity, store: Store) -> None:
        self.identity = identity
        self.log = Log(named=bool(identity.name))
        self.lock = asyncio.Lock()  # held to read or change the log across an await
        self.epoch = 0  # rises whenever records are taken back, which may renumber entries
        self.caches: list[BranchCache] = []  # of its recent branches, newest last
        self.reports: deque[Report] = deque(maxlen=MAX_WAITING_REPORTS)
        self.recipes: dict[bytes, bytes] = {}  # what reports and `names` name, by fingerprint
        self.names: dict[bytes, bytes] = {}  # ids of held replies, to be stored likewise
        self.links: deque[Link] = deque(maxlen=MAX_LINKS)  # the newest of those replies
        self.marks: list[bytes] = []  # keys by which the store will find the session again
        self.failure = ""  # why the store last failed, until a write succeeds
        self.users = 0  # requests and background jobs under way
        self.jobs: set[object] = set()  # engines at work in the background
        self.used = 0.0
        self.aliases: set[str] = set()  # other ids that lead here
        self.callers: set[Caller] = set()
        self.toolless = 0  # requests without tools since the last one with them
        self.has_tools = False  # some request has had them
        self.handovers: deque[tuple[str, Entry]] = deque(maxlen=4)  # excerpts of recent replies
        self.store = store
        self._stamp = Stamp()
        self._whole: int | None = None  # during a change, how many records are not part of it
        self._saving = asyncio.Lock()
        self._weighed = (0, 0)  # so many records take so many bytes

    @property
    def id(self) -> str:
        return self.identity.id

    @property
    def unsaved(self) -> bool:
        whole = len(self.log.records) if self._whole is None else self._whole
        return whole > self._stamp.length or bool(self.reports or self.marks or self.names)

    @property
    def undecided(self) -> bool:
        """Whether something must be stored before the model may see it."""
        return self.log.decided > self._stamp.length

    @property
    def unstored(self) -> set[str]:
        """The refs that another process, or a restart, may yet give to other messages."""
        new = self.log.records[self._stamp.length :]
        return {str(Ref("m", record.number)) for record in new if isinstance(record, Entry)}

    @property
    def size(self) -> int:
        count, weight = self._weighed
        weight += sum(map(_weight, self.log.records[count:]))
        self._weighed = (len(self.log.records), weight)
        weight += sum(map(len, self.recipes.values()))
        return SESSION_BYTES + weight + sum(cache.size for cache in self.caches)

    async def commit(
        self,
        change: Callable[[], Awaitable[T]],
        now: float,
        must_store: Callable[[], bool] = lambda: True,
    ) -> T:
        """Make a change to the log, and store it at once if `must_store` then says so.

        If another process stored first, the change is taken back, the log catches up, and the
        change is made again. Raises `Conflict` after `RACES` lost races and `StoreError` if the
        store fails; either way the change is taken back. The caller holds `lock`.
        """
        for _ in range(RACES):
            try:
                with self.change():
                    result = await change()
                    if must_store():
                        await self.save(now)
            except Conflict:
                await self.sync()
            else:
                return result
        raise Conflict("other processes keep changing this session")

    @contextmanager
    def change(self) -> Iterator[None]:
        """What is logged inside is stored whole or not at all. The caller holds `lock`."""
        length = self._whole = len(self.log.records)
        try:
            yield
        except BaseException:
            self.rewind(length)
            raise
        finally:
            self._whole = None

    def rewind(self, length: int) -> None:
        if length < len(self.log.records):
            self.log.rewind(length)
            self.epoch += 1
            self._weighed = (0, 0)
            # Any that were stored after all come back with the next `sync`.
            self._stamp = Stamp(self._stamp.created, min(self._stamp.length, length))

    async def sync(self) -> None:
        """Take in what other processes have stored. The caller holds `lock`."""
        if await self.store.stamp(self.id) == self._stamp:
            return
        async with self._saving:
            stamp = await self.store.stamp(self.id)
            ours = self._stamp
            if stamp == ours:
                return
            deleted = bool(ours.created) and (stamp.created != ours.created or stamp < ours)
            kept = 0 if deleted else ours.length
            theirs = await self.store.records(self.id, kept)
            lost = [] if deleted else self.log.records[kept:]
            gains = await self._replace_from(kept, theirs)
            self._stamp = Stamp(stamp.created, kept + len(theirs))
            uncontested = self.log.decided <= kept and len(self.log.gains) == gains
            relog(self.log, lost, uncontested)
            if deleted:
                self._start_afresh()

    async def _replace_from(self, kept: int, records: Sequence[Record]) -> int:
        """Put these records after the first `kept`. Gives how many gains those first ones hold."""
        if not self.log.records and len(records) > MANY_RECORDS:
            self.log.take_over(await asyncio.to_thread(Log, records, named=self.log.named))
            return 0
        self.rewind(kept)
        gains = len(self.log.gains)
        for record in records:
            self.log.add(record)
        return gains

    def _start_afresh(self) -> None:
        self.identity = replace(self.identity, created=0.0)
        self.log.unsaved.clear()
        self.caches.clear()
        self.handovers.clear()
        self.marks.clear()
        self.reports.clear()
        self.recipes.clear()
        self.names.clear()
        self.links.clear()

    async def save(self, now: float) -> None:
        """Store all that is new. The caller holds `lock`."""
        if self._whole is not None:
            self._whole = len(self.log.records)
        await self.save_whole(now)

    async def save_whole(self, now: float) -> None:
        """Store all but a change under way. A cancelled caller does not interrupt the write."""
        saving = asyncio.create_task(self._save(now))
        # If the caller has left, a failure needs no report: what is unsaved is tried again.
        saving.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(saving)

    async def _save(self, now: float) -> None:
        async with self._saving:
            if not self.unsaved:
                return
            if not self.identity.created:  # so that other processes tell it from the deleted one
                self.identity = replace(self.identity, created=now)
            log = self.log
            stamp = self._stamp
            epoch = self.epoch
            records = log.records[stamp.length : self._whole]
            recipes = self.recipes.copy()
            batch = Batch(
                self.identity, stamp, now, records, marks=self.marks[:], reports=list(self.reports)
            )
            batch.names = self.names.copy()
            # A rewind makes a new index of entries, so a thread can go on reading this one.
            gather = partial(_texts, records, log.entries, log.unsaved)
            texts = await asyncio.to_thread(gather) if len(records) > MANY_RECORDS else gather()
            batch.originals = texts.originals | recipes
            batch.documents = texts.documents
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
            for content in recipes:
                del self.recipes[content]
            self.names = dict(self.names.items() - batch.names.items())
            stop = stamp.length + len(records)
            taken_back = epoch != self.epoch and log.records[stamp.length : stop] != records
            if taken_back or stamp != self._stamp:
                return  # the next `sync` reads them in again
            self._stamp = Stamp(stamp.created or self.identity.created, stop)
            if self._whole is None:  # a change may be adding to them on another thread
                waiting = contents_of(log.records[stop:])
                log.unsaved = {content: log.unsaved[content] for content in waiting}


class _Texts(NamedTuple):
    originals: dict[bytes, bytes]
    documents: list[Document]


def _texts(
    records: Sequence[Record], entries: Mapping[int, Entry], messages: Mapping[bytes, Message]
) -> _Texts:
    originals = {content: messages[content].raw for content in contents_of(records)}
    return _Texts(originals, list(_documents(records, entries, messages)))


def _documents(
    records: Sequence[Record], entries: Mapping[int, Entry], messages: Mapping[bytes, Message]
) -> Iterator[Document]:
    for record in records:
        if isinstance(record, Entry) or (isinstance(record, Revision) and record.gained):
            entry = record if isinstance(record, Entry) else entries[record.entry]
            text = messages[record.version.content].text
            forked = entry.number > entry.position + 1
            yield Document(Ref("m", entry.number), entry.role, text, entry.time, forked)
        elif isinstance(record, Block) and not record.only_quotes:
            yield Document(Ref("b", record.number), "block", record.text, record.time)


def _weight(record: Record) -> int:
    if isinstance(record, (Exchange, PartialExchange)):
        return RECORD_BYTES + sum(map(len, record.messages))
    return RECORD_BYTES + (len(record.text) if isinstance(record, Block) else 0)
