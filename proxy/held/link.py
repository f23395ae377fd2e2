"""A link: the history that the id of one reply stands for.

The log cannot serve for this. It takes all spellings of a message for one, and may be shared by
several people, while an id stands for exact bytes. So each link is stored among its session's
originals, as its difference from the link before it. Its messages are originals already.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from foldline.engines.core.message import Message, fingerprint
from foldline.proxy.sessions.branch_cache import BranchCache
from foldline.proxy.wire.protocol import Envelope, Fields


class StoredLink(Struct, frozen=True, array_like=True):
    """It names every text by its fingerprint."""

    before: bytes  # an earlier link of the same session, if any
    shared: int  # how many messages of that link's history this one begins with
    added: list[bytes]
    leading: list[bytes]
    inherited: dict[str, bytes]  # by field
    time: float
    mirrored: bool  # under this id, the upstream holds what the client believes that it holds
    whole: bool  # False if the history has parts that foldline never saw


@dataclass(eq=False)
class Link:
    session: str
    content: bytes  # the fingerprint of `stored`
    stored: StoredLink
    leading: Sequence[Message]
    history: list[Message]  # with the reply
    inherited: Fields
    size: int  # in bytes
    # The rest is known only to the process that relayed the reply.
    cache: BranchCache | None = None  # of the request
    same: int = 0  # how many of `history` are that request's own objects
    items: dict[bytes, Message] = field(default_factory=dict)  # the reply's messages, by name


@dataclass(frozen=True, slots=True)
class Scope:
    """Whose ids they are. An id means nothing with another credential or at another upstream."""

    owner: str
    upstream: str
    wire: str

    def reply_name(self, id: str) -> bytes:
        return self._name("reply", id)

    def item_name(self, id: str) -> bytes:
        return self._name("item", id)

    def _name(self, kind: str, id: str) -> bytes:
        return fingerprint("\0".join([self.owner, self.upstream, self.wire, kind, id]).encode())


@dataclass(frozen=True, slots=True)
class Held:
    """What a request leaves to the server."""

    scope: Scope
    envelope: Envelope  # as the client sent it
    continued: Link | None
    uses_ids: bool  # so its next request will need this one's link
