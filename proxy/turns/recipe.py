"""A recipe: what the writer of bodies needs in order to write a turn's requests again.

A recipe holds almost no text. It names stored bytes by their fingerprints, and nearly all of those
are messages that the log holds anyway. Whatever successive turns have in common is stored once:

- The frame is all of a request but its history. It is stored when it changes.
- The history is a chain of pages, each naming `PAGE` messages, and then the few newest messages.

Recipes, frames and pages are stored among the session's originals, and are deleted with it.
"""

import sys

from msgspec import Struct

from foldline.engines.economics.prices import Usage

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PAGE = 16
NOWHERE = -1  # the position of a message that the log does not hold


class Piece(Struct, frozen=True, gc=False, array_like=True):
    """Stored bytes, or a respelling of them, as when a client moves its cache mark."""

    content: bytes  # a fingerprint
    patch: bytes = b""


class Line(Struct, frozen=True, gc=False, array_like=True):
    """One message of a request's history."""

    piece: Piece
    position: int  # on the branch, of what it is or stands for
    own: bool  # the proxy wrote it
    is_block: bool


class Page(Struct, frozen=True, array_like=True):
    before: bytes  # the fingerprint of the previous page; empty on the first
    lines: list[Line]


class Written(Struct, frozen=True, tag="written"):
    """The frame of a body that the proxy wrote."""

    fields: dict[str, Piece]
    leading: list[Piece]
    additions: Piece
    model: str  # this and the next may come from the URL or the history, not from the fields
    cache_seconds: float | None
    masked: bool  # a credential has been left out


class Forwarded(Struct, frozen=True, tag="forwarded"):
    """The frame of a body that went as the client spelled it."""

    opening: Piece
    leading: list[Piece]
    gaps: list[bytes]  # what stands between the messages; one, if it is always the same
    closing: Piece
    spells_history: bool  # False if the opening and closing are the whole body
    masked: bool
    held: dict[str, Piece] = {}  # fields that the server supplied, such as a thread's tools


Frame = Written | Forwarded


class RoundRecipe(Struct, frozen=True, array_like=True):
    """One request to the upstream, and how it was answered."""

    frame: bytes
    history: Page
    checksum: int  # the CRC-32 of the body, by which a rebuilt one is known to be exact
    status: int
    usage: Usage | None
    error: str  # the start of the upstream's error


class Recipe(Struct, frozen=True, array_like=True):
    tip: bytes  # the chain of the request's newest entry, which outlasts a renumbering
    rounds: list[RoundRecipe]


def make_patch(base: bytes, changed: bytes) -> bytes:
    return zstd.compress(changed, level=1, zstd_dict=zstd.ZstdDict(base, is_raw=True).as_prefix)


def apply_patch(base: bytes, patch: bytes) -> bytes:
    return zstd.decompress(patch, zstd_dict=zstd.ZstdDict(base, is_raw=True).as_prefix)
