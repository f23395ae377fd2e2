"""Splitting a request body into messages, and splicing one from them.

An agent's body mostly repeats its last one. The repeated bytes are compared, never parsed.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import msgspec
import orjson

from engines.message import Message
from proxy.errors import Refused
from proxy.wire.protocol import Additions, Envelope, Unreadable, Wire
from proxy.wire.values import loads

OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
BEFORE_VALUE = re.compile(rb'\s*[{,]\s*"(?:[^"\\]|\\.)*+"\s*:\s*')
BEFORE_ITEM = re.compile(rb"\s*,?\s*")
SURROGATE = re.compile(rb"\\u[dD]")
RESTLESS = 4  # clients move marks and reminders among their last few messages


@dataclass(slots=True)
class Body:
    wire: Wire
    data: bytes
    start: int  # just past the history's opening bracket
    ends: list[int]  # of each message in `data`
    envelope: Envelope
    history: list[Message]  # less the leading system messages
    same: int  # how many of `history` came over from the previous body

    def resembles(self, data: bytes) -> bool:
        """A cheap guess at whether `data` continues this body."""
        if not self.ends:
            return False
        end = self.ends[
            max(len(self.ends) - RESTLESS, min(len(self.envelope.leading), len(self.ends) - 1))
        ]
        start = max(end - 512, 0)
        return data.startswith(self.data[start:end], start)

    def shared(self, data: bytes) -> int:
        """How many messages, with all that comes before them, `data` repeats byte for byte."""
        ours, low, high, done = memoryview(self.data), 0, len(self.ends), 0
        middle = max(high - RESTLESS, 1)
        while low < high:
            end = self.ends[middle - 1]
            if data.startswith(ours[done:end], done):
                low, done = middle, end
            else:
                high = middle - 1
            middle = (low + high + 1) // 2
        return low


def split(wire: Wire, data: bytes, previous: Body | None, shared: int, max_messages: int) -> Body:
    """Raises `Refused` for what no upstream would take, and `Unreadable` for what one might."""
    earlier = [*previous.envelope.leading, *previous.history] if previous else []
    ends = previous.ends[:shared] if previous else []
    # A 0 stands in for the shared messages.
    rest = b"".join((data[: previous.start], b"0", data[ends[-1] :])) if previous and ends else data
    try:
        fields, start, spans = _outline(wire, rest)
    except Refused:
        if rest is not data:
            _outline(wire, data)  # for the position of the fault in what the client sent
        raise
    if len(spans) + shared > max_messages + bool(shared):
        message = f"The request has over {max_messages:,} messages. Raise limits.messages."
        raise Refused(413, "too_many_messages", message)
    messages, known = earlier[:shared], {message.raw: message for message in earlier[shared:]}
    for begin, end in spans[bool(shared) :]:
        raw = rest[begin:end]
        messages.append((known and known.get(raw)) or wire.describe(raw))
        ends.append(end + len(data) - len(rest))
    if not start:
        messages = [wire.user(loads(fields.pop(wire.history_field)))]
    leading = list(takewhile(lambda message: message.role == "system", messages))
    history = messages[len(leading) :]
    if not history:
        raise Unreadable("no conversation")
    if previous and (previous.envelope.leading, previous.envelope.fields) == (leading, fields):
        envelope = previous.envelope
    else:
        envelope = wire.envelope(fields, leading)
    envelope = wire.with_history(envelope, history)
    same, before = max(shared - len(leading), 0), previous.history if previous else []
    while same < min(len(history), len(before)) and history[same] is before[same]:
        same += 1
    return Body(wire, data, start, ends, envelope, history, same)


def _outline(wire: Wire, data: bytes) -> tuple[dict[str, bytes], int, list[tuple[int, int]]]:
    """The fields, where the history's items start (0 if it is a string), and their spans."""
    try:
        values = _decode(data)
    except msgspec.ValidationError:
        raise Unreadable("not a JSON object") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        raise Refused(400, "invalid_json", f"The request body is not JSON: {cause}.") from None
    except RecursionError:
        message = "The request body nests too deeply. Keep it under 500 levels."
        raise Refused(400, "too_deep", message) from None
    fields, at, start, spans = {}, 0, 0, []
    for name, value in values.items():
        before = BEFORE_VALUE.match(data, at)
        if before is None:
            raise Unreadable("a repeated field")
        at = before.end() + len(value)
        if name == wire.history_field and data[before.end()] == ord("["):
            start = end = before.end() + 1
            for item in ARRAY.decode(value):
                begin = BEFORE_ITEM.match(data, end).end()  # type: ignore[union-attr]
                end = begin + len(item)
                spans.append((begin, end))
        else:
            fields[name] = data[before.end() : at]
    if data[at:].strip() != b"}":
        raise Unreadable("a repeated field")
    is_text = wire.takes_text and fields.get(wire.history_field, b"").startswith(b'"')
    if not start and not is_text:
        raise Unreadable(f"no {wire.history_field}")
    return fields, start, spans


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
        return b"".join((kept[3], b",".join(self._wire.arrange(kept[2], view)), b"]}"))
