"""Cache marks on Messages, which caches a prompt only up to a mark.

A request has four marks at most, the longer-lived first. A mark finds what an earlier request
marked, if that is at most 20 blocks before it. A client's marks suit its own history, so a view
needs some of its own. Messages are edited as raw JSON, so that nothing but a mark changes.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import Raw

from foldline.engines.core.message import Message
from foldline.proxy.wire.content import MARK
from foldline.proxy.wire.protocol import Envelope
from foldline.proxy.wire.values import Json, dumps, loads, mapping, objects

MAX_MARKS = 4
LOOK_BACK = 20
WORTH_A_MARK = 500  # tokens
SHORT, LONG = 300, 3600  # the lifetimes, in seconds
MARK_KEY = b'"cache_control"'
UNMARKABLE = (b'"thinking"', b'"redacted_thinking"')
# msgspec refuses half a surrogate pair, which providers accept, so these escapes are masked.
MASKS = {b"\\ud": b"\\/\xef\xb7\x90", b"\\uD": b"\\/\xef\xb7\x91"}

Pieces = dict[str, Raw]
_pieces = msgspec.json.Decoder(Pieces).decode
_raws = msgspec.json.Decoder(list[Raw]).decode


class Marked(Message, frozen=True, gc=False):
    """A message with a cache mark, told by its type so that no view is searched for marks."""


class Head(NamedTuple):
    """The lifetimes of the marks that are outside the history."""

    tools: tuple[int, ...]
    system: tuple[int, ...]
    automatic: tuple[int, ...]  # the top-level mark, which stands on the last block

    @property
    def lifetimes(self) -> tuple[int, ...]:
        return self.tools + self.system + self.automatic


def lifetimes(blocks: object) -> Iterator[int]:
    for block in objects(blocks):
        for marked in (*objects(block.get("content")), block):
            if mark := marked.get(MARK):
                yield LONG if mapping(mark).get("ttl") == "1h" else SHORT


def mark_for(lifetime: float) -> Json:
    return {"type": "ephemeral", "ttl": "1h"} if lifetime == LONG else {"type": "ephemeral"}


def head_of(envelope: Envelope) -> Head:
    fields = envelope.fields
    automatic = tuple(lifetimes([{MARK: loads(fields[MARK])}])) if MARK in fields else ()
    system = _field_lifetimes(fields.get("system", b"[]"))
    for message in envelope.leading:
        system += _message_lifetimes(message)
    return Head(_field_lifetimes(fields.get("tools", b"[]")), system, automatic)


def longest_lifetime(history: Sequence[Message]) -> int:
    """Of the marks near a history's two ends, where clients put them; 0 if there are none."""
    ends = (*history[:MAX_MARKS], *history[-2 * MAX_MARKS :])
    return max((seconds for message in ends for seconds in _message_lifetimes(message)), default=0)


def place(head: Head, view: Sequence[Message]) -> list[bytes]:
    """The view's messages, with the marks that keep the most of it cached."""
    raws = [message.raw for message in view]
    theirs = {at: _message_lifetimes(m) for at, m in enumerate(view) if type(m) is Marked}
    if not (theirs or head.lifetimes) or not view:
        return raws
    chosen: list[int] = []
    for at in _wanted(view, list(theirs)):
        if len(chosen) + len(head.lifetimes) >= MAX_MARKS:
            break
        if at not in chosen and not (head.automatic and at == len(view) - 1):
            chosen.append(at)
    ceiling = min(head.tools + head.system, default=LONG)
    lifetime = (head.automatic or (theirs[max(theirs)] if theirs else head.lifetimes))[-1]
    for at in sorted({*chosen, *theirs}, reverse=True):
        lifetime = min(max((lifetime, *theirs.get(at, ())[-1:])), ceiling)
        if at not in chosen:
            raws[at] = _remarked(raws[at], 0)
        elif theirs.get(at) != (lifetime,):
            raws[at] = (_remarked if at in theirs else _marked_at_end)(raws[at], lifetime)
    return raws


def _wanted(view: Sequence[Message], theirs: list[int]) -> Iterator[int]:
    """Positions to mark, the most valuable first."""
    after = view[theirs[-1] + 1 :] if theirs else ()
    # A client that leaves its last message unmarked knows that the message will not last.
    current = theirs and not any(m.own or m.role == "assistant" for m in after)
    end = theirs[-1] if current else _lasting(view, len(view) - 1)
    yield end
    reply = next((at for at in range(end, 0, -1) if view[at].role == "assistant"), 0)
    if reply and sum(len(message.parts) for message in view[reply : end + 1]) >= LOOK_BACK - 1:
        yield _lasting(view, reply - 1)  # where the previous request ended
    blocks = [at for at in range(end) if view[at].own and view[at].role == "user"]
    if blocks:
        # A rewrite leaves alone what stands before the blocks, and may only add to them.
        if sum(message.tokens for message in view[: blocks[0]]) >= WORTH_A_MARK:
            yield blocks[0] - 1
        yield next(at for at in blocks if at + 1 not in blocks)
    yield from reversed(theirs)
    yield from reversed(blocks)


def _lasting(view: Sequence[Message], at: int) -> int:
    while at and view[at].role == "system" and b'"next_user_message"' in view[at].raw:
        at -= 1
    return at


@lru_cache(maxsize=64)
def _field_lifetimes(raw: bytes) -> tuple[int, ...]:
    return tuple(lifetimes(loads(raw))) if MARK_KEY in raw else ()


def _message_lifetimes(message: Message) -> tuple[int, ...]:
    return tuple(lifetimes(loads(message.raw).get("content"))) if type(message) is Marked else ()


def split(raw: bytes) -> tuple[Pieces, list[Raw]]:
    """A message's fields and its blocks, each as it was spelled."""
    try:
        message = _pieces(raw)
    except msgspec.DecodeError:
        for escape, mask in MASKS.items():
            raw = raw.replace(escape, mask)
        message = _pieces(raw)
    return message, _blocks(bytes(message.get("content", b"")))


def _blocks(content: bytes) -> list[Raw]:
    if content.startswith(b"["):
        return _raws(content)
    is_text = content.startswith(b'"') and content != b'""'
    return [Raw(b'{"type":"text","text":%b}' % content)] if is_text else []


def spliced(message: Pieces, blocks: Sequence[Raw]) -> bytes:
    raw = msgspec.json.encode({**message, "content": blocks})
    for escape, mask in MASKS.items() if not raw.isascii() else ():
        raw = raw.replace(mask, escape)
    return raw


def _marked_at_end(raw: bytes, lifetime: int) -> bytes:
    message, blocks = split(raw)
    for at in reversed(range(len(blocks))):
        block = _object(blocks[at])
        blank = bytes(block.get("text", b"")) == b'""'
        if block and not blank and bytes(block.get("type", b"")) not in UNMARKABLE:
            blocks[at] = Raw(msgspec.json.encode({**block, MARK: mark_for(lifetime)}))
            return spliced(message, blocks)
    return raw


def _remarked(raw: bytes, lifetime: int) -> bytes:
    """The message with only its last mark, at this lifetime; at 0, with none."""
    message, blocks = split(raw)
    _remark(blocks, lifetime, nested=False)
    return spliced(message, blocks)


def _remark(blocks: list[Raw], lifetime: int, nested: bool) -> int:
    for at in reversed(range(len(blocks))):
        if MARK_KEY not in bytes(blocks[at]) or not (block := _object(blocks[at])):
            continue
        if loads(bytes(block.pop(MARK, b"null"))) and lifetime:
            block[MARK], lifetime = Raw(dumps(mark_for(lifetime))), 0
        if not nested and bytes(block.get("content", b"")).startswith(b"["):
            inner = _raws(block["content"])
            lifetime = _remark(inner, lifetime, nested=True)
            block["content"] = Raw(msgspec.json.encode(inner))
        blocks[at] = Raw(msgspec.json.encode(block))
    return lifetime


def _object(raw: Raw) -> Pieces:
    try:
        return _pieces(raw)
    except msgspec.DecodeError:
        return {}
