"""Moving cache marks in raw JSON, so that nothing but a mark changes."""

from collections.abc import Sequence

import msgspec
from msgspec import Raw

from foldline.proxy.wire.caching.lifetimes import MARK_KEY, mark_for
from foldline.proxy.wire.content import MARK
from foldline.proxy.wire.values import dumps, loads

UNMARKABLE = (b'"thinking"', b'"redacted_thinking"')
# msgspec refuses half a surrogate pair, which providers accept, so these escapes are masked.
MASKS = {b"\\ud": b"\\/\xef\xb7\x90", b"\\uD": b"\\/\xef\xb7\x91"}

Pieces = dict[str, Raw]
_pieces = msgspec.json.Decoder(Pieces).decode
_raws = msgspec.json.Decoder(list[Raw]).decode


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
    if content.startswith(b'"') and content != b'""':
        return [Raw(b'{"type":"text","text":%b}' % content)]
    return []


def spliced(message: Pieces, blocks: Sequence[Raw]) -> bytes:
    """Undoes `split`."""
    raw = msgspec.json.encode({**message, "content": blocks})
    if not raw.isascii():
        for escape, mask in MASKS.items():
            raw = raw.replace(mask, escape)
    return raw


def marked_at_end(raw: bytes, lifetime: float) -> bytes:
    """The message with a mark on its last block that can take one."""
    message, blocks = split(raw)
    for at in reversed(range(len(blocks))):
        block = _object(blocks[at])
        if block and _takes_a_mark(block):
            blocks[at] = Raw(msgspec.json.encode({**block, MARK: mark_for(lifetime)}))
            return spliced(message, blocks)
    return raw


def field_marked_at_end(raw: bytes, lifetime: float) -> bytes:
    """`marked_at_end`, for a system prompt or a list of tools."""
    opening = b'{"content":'
    return marked_at_end(opening + raw + b"}", lifetime)[len(opening) : -1]


def _takes_a_mark(block: Pieces) -> bool:
    if bytes(block.get("text", b"")) == b'""' or bytes(block.get("defer_loading", b"")) == b"true":
        return False
    return bytes(block.get("type", b"")) not in UNMARKABLE


def remarked(raw: bytes, lifetime: int) -> bytes:
    """The message with only its last mark, at this lifetime; at 0, with none."""
    message, blocks = split(raw)
    _remark(blocks, lifetime, nested=False)
    return spliced(message, blocks)


def _remark(blocks: list[Raw], lifetime: int, nested: bool) -> int:
    """Returns the lifetime if no mark has been given it yet, and otherwise 0."""
    for at in reversed(range(len(blocks))):
        if MARK_KEY not in bytes(blocks[at]) or not (block := _object(blocks[at])):
            continue
        mark = loads(bytes(block.pop(MARK, b"null")))
        if mark and lifetime:
            block[MARK] = Raw(dumps(mark_for(lifetime)))
            lifetime = 0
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
