"""Splitting a request body into messages, and splicing one from them.

An agent's body mostly repeats its last one. The repeated bytes are compared, never parsed.
"""

import re
from array import array
from collections.abc import MutableSequence, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import msgspec
import orjson

from foldline.engines.core.message import Message
from foldline.proxy.errors import ProxyError
from foldline.proxy.wire.chunks import Chunks
from foldline.proxy.wire.protocol import Additions, Envelope, Unreadable, Wire
from foldline.proxy.wire.values import loads

OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
BEFORE_VALUE = re.compile(rb'\s*[{,]\s*"(?:[^"\\]|\\.)*+"\s*:\s*')
BEFORE_ITEM = re.compile(rb"\s*,?\s*")
SURROGATE = re.compile(rb"\\u[dD]")
GLANCE = 2000
RESTLESS = 4  # clients move marks and reminders among their last few messages


@dataclass(slots=True)
class Spelling:
    """A body's bytes. The messages' own are among the pieces, so nothing is held twice."""

    pieces: list[bytes] = field(default_factory=list)  # what precedes a message, then the message
    # Of each piece, then of `closing`.
    starts: MutableSequence[int] = field(default_factory=lambda: array("q", [0]))
    closing: bytes = b""

    def __bytes__(self) -> bytes:
        return b"".join([*self.pieces, self.closing])

    def __len__(self) -> int:
        return self.starts[-1] + len(self.closing)

    def end(self, messages: int) -> int:
        """Where the first so many messages end."""
        return self.starts[2 * messages]

    def shared(self, data: Chunks) -> int:
        """How many messages, with all that comes before them, `data` repeats byte for byte."""
        return data.repeats(self.pieces, self.starts) // 2


@dataclass(slots=True)
class Body:
    wire: Wire
    envelope: Envelope
    history: list[Message]  # less the leading system messages
    same: int  # how many of `history` came over from the previous body
    spelling: Spelling = field(default_factory=Spelling)

    def resembles(self, data: Chunks) -> bool:
        """A cheap guess at whether `data` continues this body."""
        pieces, starts = self.spelling.pieces, self.spelling.starts
        at = 2 * (len(self.envelope.leading) + max(len(self.history) - RESTLESS, 0)) + 1
        ending = pieces[at][-GLANCE:] if at < len(pieces) else b""
        return bool(ending) and data.between(starts[at + 1] - len(ending), starts[at + 1]) == ending


def split(wire: Wire, data: Chunks, previous: Body | None, shared: int, max_messages: int) -> Body:
    """Raises `ProxyError` for what no upstream would take, and `Unreadable` for what one might."""
    messages = [*previous.envelope.leading, *previous.history] if previous else []
    spelled = previous.spelling if previous else Spelling()
    pieces, starts = spelled.pieces[: 2 * shared], spelled.starts[: 2 * shared + 1]
    # A 0 stands in for the shared messages.
    rest = pieces[0] + b"0" + data.between(starts[-1], len(data)) if shared else bytes(data)
    try:
        fields, spans = _outline(wire, rest)
    except ProxyError:
        if shared:
            _outline(wire, bytes(data))  # for the position of the fault in what the client sent
        raise
    done = spans.pop(0)[1] if shared else 0
    spans = wire.grouped(rest, spans)
    if shared + len(spans) > max_messages:
        cause = f"The request has over {max_messages:,} messages. Raise limits.messages."
        raise ProxyError(413, "too_many_messages", cause)
    known = {message.raw: message for message in messages[shared:]}
    del messages[shared:]
    offset = len(data) - len(rest)
    for begin, end in spans:
        raw = rest[begin:end]
        message = known.get(raw) if known else None
        if message is None:
            message = wire.describe_after(raw, messages[-1]) if messages else wire.describe(raw)
        messages.append(message)
        pieces += (rest[done:begin], message.raw if message.raw == raw else raw)
        starts.extend((begin + offset, end + offset))
        done = end
    if wire.history_field in fields:
        messages = [wire.user(loads(fields.pop(wire.history_field)))]
    leading, history = list(takewhile(lambda message: message.role == "system", messages)), messages
    del history[: len(leading)]
    if not history:
        raise Unreadable(f"no {wire.history_field}")
    head = (wire, leading, fields)
    if previous and (previous.wire, previous.envelope.leading, previous.envelope.fields) == head:
        envelope = previous.envelope
    else:
        envelope = wire.envelope(fields, leading)
    envelope = wire.with_history(envelope, history)
    same, before = max(shared - len(leading), 0), previous.history if previous else []
    while same < min(len(history), len(before)) and history[same] is before[same]:
        same += 1
    return Body(wire, envelope, history, same, Spelling(pieces, starts, rest[done:]))


def _outline(wire: Wire, data: bytes) -> tuple[dict[str, bytes], list[tuple[int, int]]]:
    """The fields, and the spans of the history's items. A string history stays a field."""
    try:
        values = _decode(data)
    except msgspec.ValidationError:
        raise Unreadable("not a JSON object") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        raise ProxyError(400, "invalid_json", f"The request body is not JSON: {cause}.") from None
    except RecursionError:
        message = "The request body nests too deeply. Keep it under 500 levels."
        raise ProxyError(400, "too_deep", message) from None
    fields, at, spans = {}, 0, []
    for name, value in values.items():
        before = BEFORE_VALUE.match(data, at)
        if before is None:
            raise Unreadable("a repeated field")
        at = before.end() + len(value)
        if name == wire.history_field and data[before.end()] == ord("["):
            end = before.end() + 1
            for item in ARRAY.decode(value):
                begin = BEFORE_ITEM.match(data, end).end()  # type: ignore[union-attr]
                end = begin + len(item)
                spans.append((begin, end))
        else:
            fields[name] = data[before.end() : at]
    if data[at:].strip() != b"}":
        raise Unreadable("a repeated field")
    history = fields.get(wire.history_field)
    if history is not None and not (wire.takes_text and history.startswith(b'"')):
        raise Unreadable(f"{wire.history_field} is no list")
    return fields, spans


def _decode(data: bytes) -> dict[str, msgspec.Raw]:
    try:
        return OBJECT.decode(data)
    except msgspec.DecodeError:
        # Providers accept half a surrogate pair. Only lengths are taken from the masked copy.
        return OBJECT.decode(SURROGATE.sub(rb"\\u0", data))


class Splicer:
    """Writes outgoing bodies, and keeps the part around the history for the next one."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._kept: tuple[Envelope, Additions, Envelope, bytes] | None = None

    def splice(self, envelope: Envelope, additions: Additions, view: Sequence[Message]) -> bytes:
        kept = self._kept
        if kept is None or kept[0] is not envelope or kept[1] != additions:
            dressed = self._wire.dress(envelope, additions)
            fields = (*dressed.fields.items(), (self._wire.history_field, b"["))
            opening = b"{" + b",".join(orjson.dumps(name) + b":" + raw for name, raw in fields)
            kept = self._kept = (envelope, additions, dressed, opening)
        raws = self._wire.arrange(kept[2], view) or [b""]
        pieces = [b","] * (2 * len(raws) + 1)
        pieces[0], pieces[1::2], pieces[-1] = kept[3], raws, b"]}"
        return b"".join(pieces)
