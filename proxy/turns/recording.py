"""Writing a turn's recipe, once its reply has gone.

The work is proportional to what is new since the branch's previous round. The bytes that are to be
stored are gathered in `Recorder.new`, and the session stores them with the turn's report.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress, count
from operator import attrgetter, ne
from typing import NamedTuple
from zlib import crc32

from msgspec import msgpack
from msgspec.structs import replace

from foldline.engines.core.message import Message, fingerprint
from foldline.engines.core.turn import Turn
from foldline.proxy.request.meter import Sent
from foldline.proxy.request.outgoing import Outgoing
from foldline.proxy.turns.recipe import (
    NOWHERE,
    PAGE,
    Forwarded,
    Line,
    Page,
    Piece,
    Recipe,
    RoundRecipe,
    Written,
    make_patch,
)
from foldline.proxy.wire.body import RESTLESS, Body
from foldline.proxy.wire.protocol import Round

MEMO = "recipe"
LEAST_PATCHED = 200  # bytes; anything shorter is stored whole
ERROR_BYTES = 2000
# Some bodies carry credentials, such as those of MCP servers. Like headers, they are never stored.
# The pattern starts at the quote that ends such a field's name, which is quick to find.
CREDENTIAL = re.compile(
    rb"""("(?i:(?<=authorization")|(?<=api.key")|(?<=apikey")|(?<=token")|(?<=secret"))"""
    rb"""\s{0,8}:\s{0,8}")(?:[^"\\]|\\.)++"""
)
KEY_IN_ERROR = re.compile(r"(?=[\w-]{0,60}\d)[\w*-]{24,}", re.ASCII)

KEY_IN_URL = re.compile(r"(key=)[\w%.~+-]++", re.ASCII)  # an error page may quote the query


class Spelled(NamedTuple):
    """A part of the frame as it was last seen, and as it was last stored whole."""

    raw: bytes
    piece: Piece
    masked: bool
    base: bytes


@dataclass(frozen=True, slots=True)
class Recorded:
    """A branch's previous round. It is never changed, since requests that race may share it."""

    messages: Sequence[Message] = ()
    positions: Sequence[int] = ()
    lines: list[Line] = field(default_factory=list)
    pages: list[bytes] = field(default_factory=list)
    parts: dict[str, Spelled] = field(default_factory=dict)
    source: tuple[object, ...] = ()  # what the frame was made from
    frame: bytes = b""


class Recorder:
    def __init__(self, turn: Turn, body: Body) -> None:
        self.new: dict[bytes, bytes] = {}  # by fingerprint
        self._turn = turn
        self._body = body
        remembered = turn.memo.get(MEMO)
        self._last = remembered if isinstance(remembered, Recorded) else Recorded()
        self._parts: dict[str, Spelled] = {}

    def record(self, sent: Sequence[Sent]) -> bytes:
        """Gives the fingerprint of the turn's recipe."""
        rounds = [self._round(outgoing, round) for outgoing, round in sent]
        self._turn.memo[MEMO] = self._last
        return self._keep(msgpack.encode(Recipe(self._turn.branch.tip.chain, rounds)))

    def _round(self, outgoing: Outgoing, round: Round) -> RoundRecipe:
        source, frame = self._frame(outgoing)
        messages = self._as_spelled(outgoing.messages) if outgoing.is_own else outgoing.messages
        positions = [*outgoing.positions, *[NOWHERE] * (len(messages) - len(outgoing.positions))]
        same = min(_shared(self._last.messages, messages), _shared(self._last.positions, positions))
        lines = self._last.lines[:same] + self._lines(messages, positions, same)
        pages = self._pages(lines, same)
        self._last = Recorded(messages, positions, lines, pages, self._parts, source, frame)

        history = Page(pages[-1] if pages else b"", lines[len(pages) * PAGE :])
        checksum = crc32(outgoing.body)
        if round.failure is None:
            return RoundRecipe(frame, history, checksum, 200, round.usage, "")
        status = round.failure.status
        error = round.failure.body[:ERROR_BYTES].decode(errors="replace")
        error = KEY_IN_URL.sub(r"\1***", error)
        if status in (401, 403):  # an upstream may quote the key that it refuses
            error = KEY_IN_ERROR.sub("***", error)
        return RoundRecipe(frame, history, checksum, status, round.usage, error)

    def _as_spelled(self, history: Sequence[Message]) -> Sequence[Message]:
        """A protocol may have put a message's parts in another order than its client sent."""
        raws = self._body.spelling.pieces[2 * len(self._body.envelope.leading) + 1 :: 2]
        if not any(map(ne, raws, map(attrgetter("raw"), history))):
            return history
        return [replace(message, raw=raw) for message, raw in zip(history, raws, strict=True)]

    def _lines(self, messages: Sequence[Message], positions: list[int], same: int) -> list[Line]:
        """Of the messages from `same` on. Those that were sent before have only moved."""
        earlier = zip(self._last.messages[same:], self._last.lines[same:], strict=True)
        known = {message.key: (message, line.piece) for message, line in earlier}
        lines = []
        for message, position in zip(messages[same:], positions[same:], strict=True):
            piece = self._message(message, position, known.get(message.key))
            lines.append(Line(piece, position, message.own, message.is_block))
        return lines

    def _message(
        self, message: Message, position: int, known: tuple[Message, Piece] | None
    ) -> Piece:
        if known and known[0].raw == message.raw:
            return known[1]
        content = fingerprint(message.raw)
        entries = self._turn.branch.entries
        if position != NOWHERE and self._turn.log.version(entries[position]).content == content:
            return Piece(content)
        if known and not known[1].patch and len(known[0].raw) >= LEAST_PATCHED:
            return Piece(known[1].content, make_patch(known[0].raw, message.raw))
        self.new[content] = message.raw
        return Piece(content)

    def _pages(self, lines: list[Line], same: int) -> list[bytes]:
        """The newest messages wait, because clients still respell them."""
        pages = self._last.pages[: same // PAGE]
        for start in range(len(pages) * PAGE, len(lines) - RESTLESS - PAGE + 1, PAGE):
            page = Page(pages[-1] if pages else b"", lines[start : start + PAGE])
            pages.append(self._keep(msgpack.encode(page)))
        return pages

    def _frame(self, outgoing: Outgoing) -> tuple[tuple[object, ...], bytes]:
        """What the frame is made from, and its fingerprint."""
        envelope = self._body.envelope
        if outgoing.is_own:
            opening, gaps, closing = self._spelling(outgoing.body)
            source: tuple[object, ...] = (envelope, opening, gaps, closing)
        else:
            # Equal envelopes may have their fields in another order, which the body keeps.
            source = (envelope, list(envelope.fields), outgoing.additions)
        if source == self._last.source:
            self._parts = self._last.parts
            return source, self._last.frame

        self._parts = {}
        leading = [self._part(f"{at}", message.raw) for at, message in enumerate(envelope.leading)]
        frame: Written | Forwarded
        if outgoing.is_own:
            first = self._part("opening", opening, mask=True)
            last = self._part("closing", closing, mask=True)
            held = self._held_fields()
            frame = Forwarded(first, leading, gaps, last, bool(closing), self._masked(), held)
        else:
            fields = {name: self._field(name, raw) for name, raw in envelope.fields.items()}
            additions = self._part("additions", msgpack.encode(outgoing.additions))
            frame = Written(
                fields, leading, additions, envelope.model, envelope.cache_seconds, self._masked()
            )
        return source, self._keep(msgpack.encode(frame))

    def _spelling(self, sent: bytes) -> tuple[bytes, list[bytes], bytes]:
        """What stands before, between and after the messages of the client's own request."""
        spelling = self._body.spelling
        if not spelling.pieces or len(spelling) != len(sent):
            return sent, [], b""
        gaps = spelling.pieces[2::2]
        uniform = gaps and gaps.count(gaps[0]) == len(gaps)
        return spelling.pieces[0], gaps[:1] if uniform else gaps, spelling.closing

    def _held_fields(self) -> dict[str, Piece]:
        holding = self._body.wire.holding
        if not (holding and self._body.unspelled):
            return {}
        fields = self._body.envelope.fields
        names = [name for name in holding.inherited if name in fields]
        return {name: self._field(name, fields[name]) for name in names}

    def _field(self, name: str, raw: bytes) -> Piece:
        is_credential = CREDENTIAL.search(b'"%b":%b' % (name.encode(errors="replace"), raw[:2]))
        if is_credential:
            self._parts[f".{name}"] = Spelled(raw, Piece(self._keep(b'"***"')), True, b"")
            return self._parts[f".{name}"].piece
        return self._part(f".{name}", raw, mask=True)

    def _part(self, name: str, raw: bytes, mask: bool = False) -> Piece:
        """A part that changes a little on every turn, as with a date, is stored as a patch."""
        earlier = self._last.parts.get(name)
        if earlier is None or earlier.raw != raw:
            shown, masks = CREDENTIAL.subn(rb"\1***", raw) if mask else (raw, 0)
            base = earlier.base if earlier else b""
            patch = make_patch(base, shown) if len(base) >= LEAST_PATCHED else shown
            if earlier and len(patch) < len(shown) // 10:
                earlier = Spelled(raw, Piece(earlier.piece.content, patch), masks > 0, base)
            else:
                earlier = Spelled(raw, Piece(self._keep(shown)), masks > 0, shown)
        self._parts[name] = earlier
        return earlier.piece

    def _masked(self) -> bool:
        return any(part.masked for part in self._parts.values())

    def _keep(self, data: bytes) -> bytes:
        content = fingerprint(data)
        self.new[content] = data
        return content


def _shared(first: Sequence[object], second: Sequence[object]) -> int:
    """How many items the two start with in common."""
    differences = compress(count(), map(ne, first, second))
    return next(differences, min(len(first), len(second)))
