"""What a log is made of. Records are only ever appended, and all state derives from them.

A number names an entry, block or plan within its session. A position is an index along a branch;
an entry has the same position on every branch that holds it. Spans run from `start` up to, and
not including, `stop`.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from foldline.engines.core.message import Role


class Version(Struct, frozen=True, gc=False, array_like=True):
    """One spelling of a message."""

    key: bytes
    content: bytes  # the fingerprint under which its original bytes are stored
    tokens: int
    words: bytes  # a fingerprint of what a user or the system said in it, or else of how it opens


class Entry(Struct, frozen=True, gc=False, tag="entry"):
    number: int
    parent: int  # 0 at a root
    position: int
    chain: bytes  # the fingerprint of the parent's chain and this message's key
    role: Role
    call_ids: tuple[str, ...]
    version: Version
    time: float
    relayed: bool = False  # logged from the upstream's reply, before the client sent it back
    prompt: bytes = b""  # in an unnamed session, of the request that logged it: see `privacy.py`


class Revision(Struct, frozen=True, tag="revision"):
    """The client now sends another version of an entry."""

    entry: int
    version: Version
    gained: bool  # it says something that blocks written earlier have not read


class Sequel(Struct, frozen=True, tag="sequel"):
    """The branches through `entry` continue the history that ends at `after`."""

    entry: int
    after: int


class Head(Struct, frozen=True, tag="head"):
    """The leading system messages, from the request that ended at `at` on."""

    at: int
    contents: tuple[bytes, ...]


class Block(Struct, frozen=True, tag="block"):
    """A text that stands in for a span, on every branch that holds the entry `read`."""

    number: int
    kind: str  # digest, checkpoint, summary, compaction, handoff, or another engine's own
    text: str  # exactly as the model sees it
    start: int
    stop: int
    read: int
    replaced_tokens: int
    time: float
    topic: str = ""
    tier: int = 1
    children: tuple[int, ...] = ()  # blocks that it took in

    @property
    def only_quotes(self) -> bool:
        """Code wrote it, so it says nothing that its messages and children do not."""
        return self.kind == "digest"


class Cover(Struct, frozen=True):
    """A span replaced by a block. The positions in `kept` are still sent, after the block."""

    start: int
    stop: int
    block: int
    kept: tuple[int, ...] = ()


class Trim(Struct, frozen=True, tag="trim"):
    """Text sent in place of one part, for as long as the message has this key.

    In a plan it shortens the part. As a record of its own it amends a message that the model has
    not seen yet, so it needs no rewrite.
    """

    entry: int
    key: bytes
    part: int
    text: str


class Plan(Struct, frozen=True, tag="plan"):
    """A rewrite, in force on the branches that hold the entry `at`. The rest is kept as it is."""

    number: int
    at: int
    covers: tuple[Cover, ...]  # ordered and disjoint
    trims: tuple[Trim, ...]
    reason: str
    time: float


class Notice(Struct, frozen=True, tag="notice"):
    """A user message from the proxy, sent after an entry for as long as `plan` is in force."""

    after: int
    plan: int  # 0 before the first rewrite
    kind: str
    text: str


class PartialExchange(Struct, frozen=True, tag="rounds"):
    """Hidden rounds whose tools changed the log. A retry resumes after them."""

    after: int
    plan: int  # in force when they began
    messages: tuple[bytes, ...]


class Exchange(Struct, frozen=True, tag="exchange"):
    """The upstream messages behind a reply that the client received as the entries first–last."""

    first: int
    last: int
    messages: tuple[bytes, ...]


class EngineState(Struct, frozen=True, tag="note"):
    """An engine's own state, which holds on the branches through the entry `at`."""

    kind: str
    at: int
    time: float
    value: bytes  # JSON


Record = (
    Entry
    | Revision
    | Sequel
    | Head
    | Block
    | Trim
    | Plan
    | Notice
    | PartialExchange
    | Exchange
    | EngineState
)


def contents_of(records: Iterable[Record]) -> Iterator[bytes]:
    """The fingerprints of the original messages that these records name."""
    for record in records:
        if isinstance(record, (Entry, Revision)):
            yield record.version.content
        elif isinstance(record, Head):
            yield from record.contents
