"""What the proxy needs of a database."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from msgspec import Struct

from foldline.engines.core.errors import FoldlineError
from foldline.engines.core.records import Record
from foldline.engines.core.refs import Ref
from foldline.engines.core.steps import Hit
from foldline.engines.economics.report import Report, Totals

if TYPE_CHECKING:  # `status --line` reads a file, and must not wait for asyncio to load
    import asyncio

CROWDED_SHARE = 0.85  # of the size limit


class StoreError(FoldlineError):
    """The database cannot be reached, read or written. The message names the cause."""


class Conflict(StoreError):
    """Another process changed the session first. Nothing of the batch was written."""


class Stamp(NamedTuple):
    """How far a session's log has got. A session that is not stored has `Stamp()`."""

    created: float = 0.0  # tells a session from a deleted one with the same id
    length: int = 0  # records


@dataclass(frozen=True, slots=True)
class Identity:
    id: str
    owner: str  # the salted hash of the credential that opened it
    name: str  # the client's own id for it, if any
    wire: str
    created: float
    replay: bool = False


@dataclass(frozen=True, slots=True)
class Listing:
    identity: Identity
    updated: float
    model: str  # of the newest turn
    tip: int  # the newest turn's entry
    totals: Totals


class Named(NamedTuple):
    """Where the original with some name is."""

    session: str
    content: bytes  # its fingerprint


class Document(Struct, frozen=True, gc=False):
    """Text to index. A later document with the same ref adds to the earlier one."""

    ref: Ref
    role: str  # a message's role, or "block"
    text: str
    time: float
    forked: bool = False  # its session has branches, which often repeat one another's text


@dataclass(slots=True)
class Batch:
    """Written whole or not at all, and only if the session is still at `expected`."""

    identity: Identity
    expected: Stamp
    time: float
    records: Sequence[Record] = ()
    originals: Mapping[bytes, bytes] = field(default_factory=dict)  # by fingerprint
    documents: Sequence[Document] = ()
    marks: Sequence[bytes] = ()  # keys by which `marked` finds the session
    reports: Sequence[Report] = ()
    names: Mapping[bytes, bytes] = field(default_factory=dict)  # for originals, by fingerprint


class Store(Protocol):
    """Every method raises `StoreError`, and nothing else, when the database fails."""

    shared: bool  # whether replicas are expected, so that writes should not trail for long
    crowded: "asyncio.Event"  # set when a write finds the store near its size limit

    async def close(self) -> None: ...

    async def stamp(self, session: str) -> Stamp:
        """Called on every request."""

    async def records(self, session: str, start: int = 0) -> list[Record]: ...

    async def first_records(self, session: str) -> list[Record]:
        """The records of the session's first batch, which hold its opening messages."""

    async def append(self, batch: Batch) -> None: ...

    async def originals(self, session: str, contents: Sequence[bytes]) -> dict[bytes, bytes]:
        """Those of these fingerprints that the session holds, with their bytes."""

    async def named(self, names: Sequence[bytes]) -> dict[bytes, Named]:
        """Those of the names that some session holds. Each means what it was last given to."""

    async def marked(self, marks: Sequence[bytes], limit: int) -> list[Identity]:
        """Sessions that hold any of the marks, most recently updated first."""

    async def search(
        self,
        query: str,
        limit: int,
        *,
        session: str | None = None,
        owner: str | None = None,
        accept: Callable[[Hit], bool] | None = None,
    ) -> list[Hit]:
        """The best accepted hits, one per ref, in a session, an owner's sessions or all of them.

        It sees every document that has been appended.
        """

    async def listing(self, session: str) -> Listing | None: ...

    async def listings(self, limit: int, offset: int = 0, prefix: str = "") -> list[Listing]:
        """Sessions whose ids start with `prefix`, most recently updated first."""

    async def totals(self) -> tuple[int, Totals]:
        """How many sessions are stored, and the sum of all but the replays."""

    async def reports(
        self, session: str, limit: int, *, notable: bool = False, spread: bool = False
    ) -> list[Report]:
        """The newest reports, oldest first.

        `notable` takes only those with a rewrite, miss, bypass or fault. `spread` takes turns at
        even steps over the whole session, for a chart.
        """

    async def reports_from(self, session: str, start: int) -> list[Report]:
        """Every report but the first `start`, in the order in which they were stored."""

    async def summaries(self, sessions: Sequence[str]) -> dict[str, bytes]:
        """What `keep_summaries` was last given, for those of the sessions that have it."""

    async def keep_summaries(self, summaries: Mapping[Identity, bytes]) -> None:
        """Keep a value beside each session, unless the session has been deleted meanwhile."""

    async def delete(self, session: str) -> bool:
        """Remove a session and every trace of its text. False if there was none."""

    async def prune(self, before: float | None, max_bytes: int | None) -> list[str]:
        """Delete sessions last updated before a time, then the oldest until the store fits."""

    async def size(self) -> int: ...

    async def setting(self, name: str, default: str | None = None) -> str | None:
        """A value that all processes share. The first default given is stored, and wins."""
