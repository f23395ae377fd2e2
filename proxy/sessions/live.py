"""Which session a request belongs to, and which sessions stay in memory.

Unnamed sessions are found by likeness, so several people may share one. That decides only where a
history is logged: what a request may be given is up to `engines/core/privacy.py`.
"""

import asyncio
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import takewhile
from typing import Literal

from foldline.engines.core.matching import presents_whole
from foldline.engines.core.message import Message, fingerprint
from foldline.engines.core.revisions import distinctive
from foldline.engines.economics.report import Report
from foldline.proxy.health import Health
from foldline.proxy.sessions.branch_cache import BranchCache
from foldline.proxy.sessions.session import Caller, Session, no_change
from foldline.proxy.wire.body import Body
from foldline.proxy.wire.chunks import Chunks
from foldline.storage.store import Conflict, Identity, Store, StoreError

TRAIL_SECONDS = 0.1
RETRY_SECONDS = 0.5
IDLE_SECONDS = 3600
MARKED_REPLIES = 8
CANDIDATES = 4
RECENT_SESSIONS = 256


@lru_cache(maxsize=1024)
def session_label(name: str) -> str:
    """How the id of a session starts: the client's name for it, made safe for a URL or a shell."""
    return re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip(".-")[:80] or "s"


def reply_mark(before: Message, reply: Message) -> bytes:
    """Finds a session again by a reply that the proxy relayed in it."""
    return fingerprint(before.key + reply.key)


def _reply_marks(history: Sequence[Message]) -> tuple[list[bytes], list[bytes]]:
    """The marks of the newest replies, and those among them that nobody would hold by chance."""
    marks: list[bytes] = []
    telling = []
    for position in range(len(history) - 1, 0, -1):
        reply = history[position]
        goes_on = position + 1 < len(history) and history[position + 1].role == "assistant"
        if reply.role != "assistant" or goes_on:
            continue
        marks.append(reply_mark(history[position - 1], reply))
        if distinctive(reply):
            telling.append(marks[-1])
        if len(marks) == MARKED_REPLIES:
            break
    return marks, telling


def _alias(caller: Caller, history: Sequence[Message]) -> bytes:
    """What a session is known by: its name, or else the messages before its first reply."""
    known_by = caller.name.encode()
    if not known_by:
        opening = takewhile(lambda message: message.role != "assistant", history)
        known_by = b"\0" + b"".join(message.key for message in opening)
    return fingerprint(f"{caller.owner}{caller.wire}".encode() + known_by)


class Sessions:
    def __init__(
        self, store: Store, health: Health, max_bytes: int, clock: Callable[[], float]
    ) -> None:
        self.store = store
        self._health = health
        self._max_bytes = max_bytes
        self._clock = clock
        self._live: OrderedDict[str, Session] = OrderedDict()  # least recently used first
        self._aliases: dict[str, str] = {}  # ids that lead to a session with another id
        self._recent: dict[Caller, OrderedDict[str, Session]] = {}
        self._dirty: OrderedDict[str, Session] = OrderedDict()  # with something to store
        self._wake = asyncio.Event()
        self._sizes: dict[str, int] = {}
        self.bytes = 0

    def __len__(self) -> int:
        return len(self._live)

    def previous(self, caller: Caller, data: Chunks) -> BranchCache | None:
        """The cache whose body is likeliest to spare us reading this one."""
        sessions = self._recent.get(caller) or OrderedDict()
        newest = None
        for session in reversed(sessions.values()):
            for cache in reversed(session.caches):
                is_only = len(sessions) == len(session.caches) == 1
                if is_only or cache.body.resembles(data):
                    return cache
                newest = newest or cache
        return newest

    async def find(self, caller: Caller, body: Body) -> Session:
        """The session, level with the store if that can be reached."""
        alias = _alias(caller, body.history)
        id = f"{session_label(caller.name)}-{alias.hex()[:12]}"
        session = self._live.get(self._aliases.get(id, id))
        if session is None:
            identity = Identity(id, caller.owner, caller.name, caller.wire, self._clock())
            session = self._admit(identity)
        other = None
        with self.using(session):
            await self._sync(session)
            if not (session.log.records or session.failure):
                try:
                    other = await self._elsewhere(caller, body, alias)
                except StoreError as error:
                    self._health.fault("store", str(error))
        if other:
            session = other
            session.aliases.add(id)
            self._aliases[id] = session.id
        self._note_recent(caller, session)
        return session

    def _note_recent(self, caller: Caller, session: Session) -> None:
        session.callers.add(caller)
        recent = self._recent.setdefault(caller, OrderedDict())
        recent[session.id] = session
        recent.move_to_end(session.id)
        if len(recent) > RECENT_SESSIONS:
            recent.popitem(last=False)

    async def open(self, identity: Identity) -> Session:
        """A stored session. Raises `StoreError`."""
        session = self._live.get(identity.id) or self._admit(identity)
        with self.using(session):
            async with session.lock:
                await session.sync()
        return session

    @contextmanager
    def using(self, session: Session) -> Iterator[None]:
        """Keep a session in memory for now, and store its changes soon after."""
        session.users += 1
        try:
            yield
        finally:
            session.users -= 1
            self._touch(session)

    def report(self, session: Session, report: Report) -> None:
        session.reports.append(report)
        self._health.report(session.id, report)
        self._touch(session)

    async def flush(self) -> None:
        """Store all that trails at once: in turn, each would wait for the loop's other work."""
        await asyncio.gather(*(self._store(session, patient=True) for session in self._due()))
        self._evict()

    async def store_now(self, session: Session) -> None:
        """Store what trails of one session, unless the store is known to be down."""
        self._touch(session)
        if not session.failure:
            await self._store(session, patient=False)

    async def trail(self) -> None:
        """One session at a time, so that a commit which a request waits for is next in line."""
        usual = 0 if self.store.shared else TRAIL_SECONDS
        delay = usual
        while True:
            await self._wake.wait()
            await asyncio.sleep(delay)
            self._wake.clear()
            delay = usual
            for session in self._due():
                outcome = await self._store(session, patient=False)
                if outcome != "stored":
                    delay = RETRY_SECONDS
                if outcome == "failed":
                    break
                if self._is_behind():
                    # In turn, each write waits for the loop's other work, and never catches up.
                    await asyncio.gather(*(self._store(due, patient=False) for due in self._due()))
                    break
            self._evict()
            if self._dirty:
                self._wake.set()

    def forget(self, id: str) -> None:
        """Drop a session from memory, with anything of it that is not stored."""
        if (session := self._live.pop(id, None)) is None:
            return
        self._dirty.pop(id, None)
        self.bytes -= self._sizes.pop(id, 0)
        for alias in session.aliases:
            self._aliases.pop(alias, None)
        for caller in session.callers & self._recent.keys():
            self._recent[caller].pop(id, None)
            if not self._recent[caller]:
                del self._recent[caller]

    def _admit(self, identity: Identity) -> Session:
        session = self._live[identity.id] = Session(identity, self.store)
        return session

    def _touch(self, session: Session) -> None:
        if self._live.get(session.id) is not session:
            return
        session.used = self._clock()
        self._live.move_to_end(session.id)
        self._dirty[session.id] = session
        self._wake.set()

    async def _sync(self, session: Session) -> None:
        if session.failure:
            return  # `trail` finds out when the store is back, so that requests need not wait
        try:
            async with session.lock:
                await session.sync()
        except StoreError as error:
            session.failure = str(error)
            self._health.fault("store", str(error))

    def _weigh(self, session: Session) -> None:
        size = session.size
        self.bytes += size - self._sizes.get(session.id, 0)
        self._sizes[session.id] = size

    def _is_behind(self) -> bool:
        """Whether sessions that wait for the store, and so cannot leave, take much of memory."""
        return sum(self._sizes.get(id, 0) for id in self._dirty) > self._max_bytes / 2

    def _due(self) -> list[Session]:
        for session in self._dirty.values():
            self._weigh(session)
        return list(self._dirty.values())

    async def _store(self, session: Session, patient: bool) -> Literal["stored", "later", "failed"]:
        if self._dirty.get(session.id) is not session:
            return "stored"
        try:
            saved = await self._save(session, patient)
        except Exception as error:
            if isinstance(error, StoreError):
                self._health.fault("store", str(error))
            else:
                self._health.fault("proxy", type(error).__name__, error)
            # The fault may be this session's alone, so the next try starts with the others.
            if self._dirty.get(session.id) is session:
                self._dirty.move_to_end(session.id)
            return "failed"
        if self._dirty.get(session.id) is session and not session.unsaved:
            self._weigh(self._dirty.pop(session.id))
        return "stored" if saved else "later"

    async def _save(self, session: Session, patient: bool = True) -> bool:
        """False if it has lost a race with another process, and cannot catch up yet."""
        with suppress(Conflict):
            try:
                await session.save_whole(self._clock())
            except Conflict:
                # The lock can be held through a model call, and other sessions are waiting.
                if session.lock.locked() and not patient:
                    raise
                async with session.lock:
                    await session.commit(no_change, self._clock())
            session.failure = ""
            return True
        return False

    async def _elsewhere(self, caller: Caller, body: Body, alias: bytes) -> Session | None:
        """A session that this history continues, under another opening or credential."""
        marks, telling = _reply_marks(body.history)
        if not marks:
            return None
        for session in list(self._dirty.values()):
            if not set(session.marks).isdisjoint(marks):
                await self._save(session)
        for identity in await self.store.marked([alias], 1):
            return await self.open(identity)
        candidates = await self.store.marked(marks, CANDIDATES)
        likely = await self.store.marked(telling, CANDIDATES) if candidates and telling else []
        for identity in candidates:
            if identity.wire != caller.wire or identity.name != caller.name or identity.replay:
                continue
            same_owner = identity.owner == caller.owner
            if not same_owner and identity not in likely:
                continue  # a stranger could guess a short reply
            session = await self.open(identity)
            revises = same_owner and identity in likely
            if revises or presents_whole(session.log, body.history, body.prompt):
                session.marks.append(alias)
                return session
        return None

    def _evict(self) -> None:
        stale = self._clock() - IDLE_SECONDS
        for session in list(self._live.values()):
            if self.bytes <= self._max_bytes and session.used > stale:
                return
            # With the store down, memory is still bounded: clients resend what is dropped.
            if not session.users and (not session.unsaved or self.bytes > 2 * self._max_bytes):
                self.forget(session.id)
