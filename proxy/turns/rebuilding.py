"""Writing a turn's requests again from its recipe, with the writer that sent them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle
from zlib import crc32

from msgspec import msgpack

from foldline.engines.core.errors import FoldlineError
from foldline.engines.core.message import Message
from foldline.proxy.turns.recipe import (
    Forwarded,
    Frame,
    Line,
    Page,
    Piece,
    Recipe,
    RoundRecipe,
    Written,
    apply_patch,
)
from foldline.proxy.wire.body import Splicer, split
from foldline.proxy.wire.chunks import Chunks
from foldline.proxy.wire.protocol import Additions, Envelope, Unreadable, Wire
from foldline.storage.store import Store


class Incomplete(FoldlineError):
    """Something that a recipe names is not in the store."""


@dataclass(frozen=True, slots=True)
class Rebuilt:
    body: bytes
    envelope: Envelope  # with whatever foldline added to it
    messages: list[Message]  # the history, less the leading system messages
    positions: list[int]
    exact: bool
    masked: bool
    is_own: bool  # it is the client's own request


class Rebuilder:
    """Its methods raise `Incomplete` and `StoreError`."""

    def __init__(self, store: Store, session: str, wire: Wire) -> None:
        self._store = store
        self._session = session
        self._wire = wire
        self._held: dict[bytes, bytes] = {}

    async def recipe(self, content: bytes) -> Recipe:
        await self._fetch([content])
        return msgpack.decode(self._held[content], type=Recipe)

    async def rebuild(self, round: RoundRecipe) -> Rebuilt:
        lines = await self._lines(round)
        frame: Frame = msgpack.decode(self._held[round.frame], type=Frame)
        pieces = [*_pieces(frame), *(line.piece for line in lines)]
        await self._fetch(piece.content for piece in pieces)
        messages = [self._message(line) for line in lines]
        if isinstance(frame, Written):
            additions = msgpack.decode(self._bytes(frame.additions), type=Additions)
            body = Splicer(self._wire).splice(self._envelope(frame), additions, messages)
            envelope = self._envelope_of(body)
        else:
            body = self._forwarded(frame, lines)
            envelope = self._with_held(self._envelope_of(body), frame)
        return Rebuilt(
            body=body,
            envelope=envelope,
            messages=messages,
            positions=[line.position for line in lines],
            exact=crc32(body) == round.checksum,
            masked=frame.masked,
            is_own=isinstance(frame, Forwarded),
        )

    def _envelope_of(self, body: bytes) -> Envelope:
        """Read from the body itself, so that it shows what the upstream got."""
        try:
            return split(self._wire, Chunks([body]), None, 0, len(body)).envelope
        except Unreadable:  # as when the server holds all of the history
            return self._wire.envelope({}, [])

    def _with_held(self, envelope: Envelope, frame: Forwarded) -> Envelope:
        """The model also reads the system prompt and tools that the client left to the server."""
        held = {name: self._bytes(piece) for name, piece in frame.held.items()}
        return self._wire.envelope({**held, **envelope.fields}, self._leading(frame))

    def _leading(self, frame: Frame) -> list[Message]:
        return [self._wire.describe(self._bytes(piece)) for piece in frame.leading]

    async def _lines(self, round: RoundRecipe) -> list[Line]:
        pages = [round.history]
        await self._fetch(filter(None, (round.frame, round.history.before)))
        while before := pages[-1].before:
            await self._fetch([before])
            pages.append(msgpack.decode(self._held[before], type=Page))
        return [line for page in reversed(pages) for line in page.lines]

    def _message(self, line: Line) -> Message:
        message = self._wire.describe(self._bytes(line.piece))
        if line.is_block:
            return message.as_block()
        return message.owned() if line.own else message

    def _envelope(self, frame: Written) -> Envelope:
        fields = {name: self._bytes(piece) for name, piece in frame.fields.items()}
        envelope = self._wire.envelope(fields, self._leading(frame))
        return replace(envelope, model=frame.model, cache_seconds=frame.cache_seconds)

    def _forwarded(self, frame: Forwarded, lines: Sequence[Line]) -> bytes:
        pieces = [self._bytes(frame.opening)]
        if frame.spells_history:
            raws = map(self._bytes, [*frame.leading, *(line.piece for line in lines)])
            for gap, raw in zip(chain([b""], cycle(frame.gaps)), raws, strict=False):
                pieces += (gap, raw)
        return b"".join([*pieces, self._bytes(frame.closing)])

    def _bytes(self, piece: Piece) -> bytes:
        stored = self._held[piece.content]
        return apply_patch(stored, piece.patch) if piece.patch else stored

    async def _fetch(self, contents: Iterable[bytes]) -> None:
        missing = set(contents) - self._held.keys()
        if missing:
            self._held |= await self._store.originals(self._session, list(missing))
        if not missing <= self._held.keys():
            raise Incomplete("a part of it was never stored")


def _pieces(frame: Frame) -> list[Piece]:
    if isinstance(frame, Written):
        return [*frame.fields.values(), *frame.leading, frame.additions]
    return [frame.opening, *frame.leading, frame.closing, *frame.held.values()]
