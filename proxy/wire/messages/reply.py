"""Messages rounds, joined into one response.

- The client sees one `message_start`, its blocks numbered without gaps, and one ending.
- The ending has the last round's usage, which overrides the opening's.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from foldline.engines.core.message import Message
from foldline.proxy.wire.joining import Joiner
from foldline.proxy.wire.protocol import Envelope, Failure, Round, Unreadable
from foldline.proxy.wire.sse import named
from foldline.proxy.wire.usage import INPUT_COUNTS, anthropic_usage
from foldline.proxy.wire.values import Json, dumps, load_object, mapping, number, objects, string

THINKING = ("thinking", "redacted_thinking")
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    504: "timeout_error",
    529: "overloaded_error",
}
STATUSES = {kind: status for status, kind in ERROR_TYPES.items()}


@dataclass(slots=True)
class _Block:
    start: Json
    shown: int | None  # its index for the client; None for a hidden call
    deltas: list[Json] = field(default_factory=list)

    def whole(self) -> Json:
        block = dict(self.start)
        pieces: dict[str, list[str]] = {}
        for delta in self.deltas:
            for name, value in delta.items():
                if name == "citation":
                    block["citations"] = [*objects(block.get("citations")), value]
                elif name == "signature":
                    block[name] = value
                elif name != "type" and isinstance(value, str):
                    pieces.setdefault(name, []).append(value)
        if arguments := "".join(pieces.pop("partial_json", ())):
            block["input"] = _input(arguments)
        return block | {name: string(block.get(name)) + "".join(p) for name, p in pieces.items()}


@dataclass(slots=True)
class _Draft:
    """The round in progress."""

    blocks: list[_Block] = field(default_factory=list)
    indexed: dict[int, _Block] = field(default_factory=dict)
    ending: list[tuple[Json, bytes]] = field(default_factory=list)
    usage: Json = field(default_factory=dict)
    reason: str = ""
    whole: Json | None = None


class MessagesReply(Joiner):
    def __init__(
        self,
        envelope: Envelope,
        hidden: frozenset[str],
        write: Callable[[Json], Message],
        error: Callable[[int, str, str], bytes],
    ) -> None:
        super().__init__(envelope, hidden, write, error)
        self._draft = self._last = _Draft()
        self._visible: list[Json] = []
        self._messages: list[Message] = []  # of the last round, if it is all that is visible
        self._shown = 0
        self._id = ""  # in the opening that the client gets

    def _take(self, value: Json, raw: bytes) -> bytes:
        kind = value.get("type")
        draft = self._draft
        if kind == "content_block_start":
            start = mapping(value.get("content_block"))
            shown = None if self._hides(start) else self._shown
            self._shown += shown is not None
            draft.blocks.append(_Block(start, shown))
            draft.indexed[number(value.get("index"))] = draft.blocks[-1]
        if "index" in value and (block := draft.indexed.get(number(value["index"]))):
            if kind == "content_block_delta":
                block.deltas.append(mapping(value.get("delta")))
            if block.shown is None:
                return b""
            same = raw and value["index"] == block.shown
            return self._send(raw if same else named({**value, "index": block.shown}))
        if kind == "message_start":
            return self._start(value, raw)
        if kind == "error":
            status = STATUSES.get(string(mapping(value.get("error")).get("type")), 502)
            self._fail_inside(status, dumps(value), raw)
            self.ended = True
        elif kind == "message_delta":
            draft.reason = string(mapping(value.get("delta")).get("stop_reason")) or draft.reason
            draft.usage |= {k: v for k, v in mapping(value.get("usage")).items() if v is not None}
            draft.ending.append((value, raw))
        elif kind == "message_stop" or draft.ending:
            self.ended |= kind == "message_stop"
            draft.ending.append((value, raw))
        else:
            return self._open(raw)
        return b""

    def _start(self, value: Json, raw: bytes) -> bytes:
        message = mapping(value.get("message"))
        self._draft.usage = dict(mapping(message.get("usage")))
        self._draft.reason = string(message.get("stop_reason"))
        blocks = objects(message.get("content"))
        if not self._started:
            self._id = string(message.get("id"))
            self._open(named({**value, "message": {**message, "content": []}}) if blocks else raw)
        # Blocks that come inside the opening event need hiding and numbering like any others.
        events: list[Json] = []
        for index, block in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events.append({"type": "content_block_stop", "index": index})
        return b"".join([self._take(event, b"") for event in events])

    def _hides(self, block: Json) -> bool:
        return block.get("type") == "tool_use" and string(block.get("name")) in self.hidden

    def load(self, body: bytes) -> None:
        draft = self._draft
        whole = load_object(body)
        if not isinstance(whole.get("content"), list):
            raise Unreadable("the reply has no content")
        draft.whole = whole
        self.ended = True
        self._body = body
        draft.usage = mapping(whole.get("usage"))
        draft.reason = string(whole.get("stop_reason"))

    def _close(self) -> Round:
        draft = self._draft
        self._draft = _Draft()
        usage = anthropic_usage(draft.usage)
        if self._failure or not (self.ended or draft.reason):
            return Round(usage=usage, failure=self._failure or self._interrupted())
        streamed = [block.whole() for block in draft.blocks]
        blocks = objects(draft.whole["content"]) if draft.whole else streamed
        self._last = draft
        self._visible += (block for block in blocks if not self._hides(block))
        blocks = taken_back(blocks)
        messages = [self._write({"role": "assistant", "content": blocks})] if blocks else []
        self._messages = messages if blocks == self._visible else []
        truncated = draft.reason in ("max_tokens", "model_context_window_exceeded")
        return Round(messages, usage, truncated)

    def id(self) -> str:
        whole = self._last.whole
        return string(whole.get("id")) if whole else self._id

    def received(self) -> list[Message]:
        return self._messages or [self._write({"role": "assistant", "content": self._visible})]

    def finish(self) -> bytes:
        last = self._last
        calls = any(block.get("type") == "tool_use" for block in self._visible)
        reason = self._reason(last.reason, calls, "tool_use", "end_turn")
        untouched = self._untouched and reason == last.reason
        if last.whole:
            joined = {**last.whole, "content": self._visible, "stop_reason": reason}
            return self._body if untouched else dumps(joined)
        pieces = [self._unsent_opening]
        for value, raw in last.ending:
            if value.get("type") == "message_delta" and not untouched:
                # The client's opening event may hold an earlier round's counts.
                usage = dict.fromkeys(INPUT_COUNTS, 0) | last.usage
                delta = {**mapping(value.get("delta")), "stop_reason": reason}
                raw = named({**value, "delta": delta, "usage": usage})
            pieces.append(raw)
        return b"".join(pieces)

    def _error_events(self, failure: Failure) -> bytes:
        return named({**self._error_of(failure), "type": "error"})


def taken_back(blocks: list[Json]) -> list[Json]:
    """The upstream refuses to take back blank text, or thinking with nothing after it."""
    kept = [b for b in blocks if b.get("type") != "text" or string(b.get("text")).strip()]
    while kept and kept[-1].get("type") in THINKING:
        kept.pop()
    return kept


def _input(arguments: str) -> Json:
    try:
        return load_object(arguments.encode())
    except Unreadable:
        return {}  # cut off; the upstream takes back nothing but an object
