"""Splitting a request body into messages, and splicing one from them.

An agent's body mostly repeats its last one. The repeated bytes are compared, never parsed.
"""

import re
from array import array
from collections.abc import MutableSequence, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

import msgspec
import orjson

from foldline.engines.core.message import Message
from foldline.engines.core.privacy import prompt_of
from foldline.proxy.errors import ProxyError
from foldline.proxy.wire.chunks import Chunks
from foldline.proxy.wire.protocol import Additions, Envelope, Unreadable, Wire
from foldline.proxy.wire.values import loads

OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
BEFORE_VALUE = re.compile(rb'\s*[{,]\s*"(?:[^"\\]|\\.)*+"\s*:\s*')
BEFORE_ITEM = re.compile(rb"\s*+,?\s*+")
SURROGATE = re.compile(rb"\\u[dD]")
GLANCE = 2000  # bytes
RESTLESS = 4  # clients move marks and reminders among their last few messages
# Fields that hold no text for the model. Any other counts as prompt, unless it is a number or flag.
SETTINGS = frozenset(
    {
        "cache_control",
        "client_metadata",
        "context_management",
        "include",
        "metadata",
        "model",
        "prompt_cache_key",
        "prompt_cache_retention",
        "reasoning",
        "reasoning_effort",
        "service_tier",
        "stream_options",
        "thinking",
        "toolConfig",
        "tool_choice",
    }
)

Span = tuple[int, int]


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

    def first(self, messages: int) -> "Spelling":
        return Spelling(self.pieces[: 2 * messages], self.starts[: 2 * messages + 1])

    def add(self, piece: bytes) -> None:
        self.pieces.append(piece)
        self.starts.append(self.starts[-1] + len(piece))


@dataclass(slots=True)
class Body:
    wire: Wire
    envelope: Envelope
    history: list[Message]  # less the leading system messages
    same: int  # how many of `history` came over from the previous body
    spelling: Spelling = field(default_factory=Spelling)
    prompt: bytes = b""  # the fingerprint of all that the model reads beside the history
    unspelled: int = 0  # bytes of earlier messages that the client left to the server
    forwardable: bool = True  # False if the server does not hold what the client left to it

    def resembles(self, data: Chunks) -> bool:
        """A cheap guess at whether `data` continues this body."""
        steady = len(self.envelope.leading) + max(len(self.history) - RESTLESS, 0)
        pieces = self.spelling.pieces
        if 2 * steady >= len(pieces):
            return False
        ending = pieces[2 * steady + 1][-GLANCE:]
        end = self.spelling.end(steady + 1)
        return data.between(end - len(ending), end) == ending


def split(wire: Wire, data: Chunks, previous: Body | None, shared: int, max_messages: int) -> Body:
    """Read a body whose first `shared` messages are those of `previous`.

    Raises `ProxyError` for what no upstream would take, and `Unreadable` for what one might.
    """
    earlier = [*previous.envelope.leading, *previous.history] if previous else []
    spelling = previous.spelling.first(shared) if previous else Spelling()
    rest, fields, spans = _outline_rest(wire, data, spelling)
    done = spans.pop(0)[1] if shared else 0
    spans = wire.grouped(rest, spans)
    if shared + len(spans) > max_messages:
        cause = f"The request has over {max_messages:,} messages. Raise limits.messages."
        raise ProxyError(413, "too_many_messages", cause)

    messages = earlier[:shared]
    known = {message.raw: message for message in earlier[shared:]}
    for begin, end in spans:
        raw = rest[begin:end]
        message = known.get(raw) if known else None
        if message is None:
            message = wire.describe_after(raw, messages[-1]) if messages else wire.describe(raw)
        messages.append(message)
        spelling.add(rest[done:begin])
        spelling.add(message.raw if message.raw == raw else raw)
        done = end
    spelling.closing = rest[done:]
    if wire.history_field in fields:
        messages = [wire.user(loads(fields.pop(wire.history_field)))]

    leading = list(takewhile(lambda message: message.role == "system", messages))
    history = messages[len(leading) :]
    if not history and not (wire.holding and wire.holding.continued(fields)):
        raise Unreadable(f"no {wire.history_field}")
    if previous and _same_envelope(previous, wire, fields, leading):
        envelope = previous.envelope
        prompt = previous.prompt
    else:
        envelope = wire.envelope(fields, leading)
        prompt = prompt_in(envelope)
    envelope = wire.with_history(envelope, history)
    same = carried_over(history, previous, max(shared - len(leading), 0))
    return Body(wire, envelope, history, same, spelling, prompt)


def _same_envelope(
    previous: Body, wire: Wire, fields: dict[str, bytes], leading: list[Message]
) -> bool:
    envelope = previous.envelope
    return previous.wire == wire and envelope.leading == leading and envelope.fields == fields


def prompt_in(envelope: Envelope) -> bytes:
    texts = []
    for name, value in sorted(envelope.fields.items()):
        if name not in SETTINGS and value.startswith((b'"', b"[", b"{")):
            texts.append(value)
    return prompt_of(envelope.system, texts)


def carried_over(history: list[Message], previous: Body | None, at_least: int) -> int:
    """How many messages at the start of the history are the previous body's own objects."""
    before = previous.history if previous else []
    same = at_least
    while same < min(len(history), len(before)) and history[same] is before[same]:
        same += 1
    return same


def _outline_rest(
    wire: Wire, data: Chunks, shared: Spelling
) -> tuple[bytes, dict[str, bytes], list[Span]]:
    """The body with a 0 in place of the shared messages, and its outline."""
    if not shared.pieces:
        whole = bytes(data)
        return whole, *_outline(wire, whole)
    rest = shared.pieces[0] + b"0" + data.between(len(shared), len(data))
    try:
        return rest, *_outline(wire, rest)
    except ProxyError:
        _outline(wire, bytes(data))  # for the position of the fault in what the client sent
        raise


def _outline(wire: Wire, data: bytes) -> tuple[dict[str, bytes], list[Span]]:
    """The fields, and the spans of the history's items. A string history stays a field."""
    fields = {}
    spans: list[Span] = []
    end = 0
    for name, value in _values(data).items():
        before = BEFORE_VALUE.match(data, end)
        if before is None:
            raise Unreadable("a repeated field")
        start = before.end()
        end = start + len(value)
        if name == wire.history_field and data[start] == ord("["):
            spans = _item_spans(data, start, value)
        else:
            fields[name] = data[start:end]
    if data[end:].strip() != b"}":
        raise Unreadable("a repeated field")
    history = fields.get(wire.history_field)
    if history is not None and not (wire.takes_text and history.startswith(b'"')):
        raise Unreadable(f"{wire.history_field} is no list")
    return fields, spans


def _item_spans(data: bytes, start: int, items: msgspec.Raw) -> list[Span]:
    spans = []
    end = start + 1
    for item in ARRAY.decode(items):
        begin = BEFORE_ITEM.match(data, end).end()  # type: ignore[union-attr]
        end = begin + len(item)
        spans.append((begin, end))
    return spans


def _values(data: bytes) -> dict[str, msgspec.Raw]:
    try:
        return _decode(data)
    except msgspec.ValidationError:
        raise Unreadable("not a JSON object") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        raise ProxyError(400, "invalid_json", f"The request body is not JSON: {cause}.") from None
    except RecursionError:
        message = "The request body nests too deeply. Keep it under 500 levels."
        raise ProxyError(400, "too_deep", message) from None


def _decode(data: bytes) -> dict[str, msgspec.Raw]:
    try:
        return OBJECT.decode(data)
    except msgspec.DecodeError:
        # Providers accept half a surrogate pair. Only lengths are taken from the masked copy.
        return OBJECT.decode(SURROGATE.sub(rb"\\u0", data))


class _Opening(NamedTuple):
    """An outgoing body up to its history, and what it was written for."""

    envelope: Envelope
    additions: Additions
    dressed: Envelope
    text: bytes


class Splicer:
    """Writes outgoing bodies, and keeps the part before the history for the next one."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._opening: _Opening | None = None

    def splice(self, envelope: Envelope, additions: Additions, view: Sequence[Message]) -> bytes:
        opening = self._opening
        if opening is None or opening.envelope is not envelope or opening.additions != additions:
            opening = self._opening = self._open(envelope, additions)
        messages = b",".join(self._wire.arrange(opening.dressed, view))
        return b"".join((opening.text, messages, b"]}"))

    def _open(self, envelope: Envelope, additions: Additions) -> _Opening:
        dressed = self._wire.dress(envelope, additions)
        fields = [*dressed.fields.items(), (self._wire.history_field, b"[")]
        members = [orjson.dumps(name) + b":" + raw for name, raw in fields]
        return _Opening(envelope, additions, dressed, b"{" + b",".join(members))
