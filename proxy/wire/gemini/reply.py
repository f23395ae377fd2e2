"""Gemini's rounds, joined into one response.

A stream is a series of chunks, each a whole response that holds the next few parts. It has no
closing event: the chunk with a `finishReason` is the last with content.

Google's SDKs set three rules. No chunk may lack parts, or a chat forgets the whole turn. A stream
may hold no comment. An error in a stream is bare JSON, with no `data:` before it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from foldline.engines.core.message import Message
from foldline.engines.economics.prices import Usage
from foldline.proxy.wire.gemini.arrays import ArrayFramer
from foldline.proxy.wire.gemini.contents import (
    SIGNATURE,
    call_in,
    items_in,
    model_turn,
    named,
    signed,
    write,
)
from foldline.proxy.wire.joining import NEXT_TO_NO_OUTPUT, Joiner, openai_status
from foldline.proxy.wire.protocol import Envelope, Failure, Round, Unreadable
from foldline.proxy.wire.sse import Event
from foldline.proxy.wire.usage import known_service
from foldline.proxy.wire.values import (
    Json,
    dumps,
    field_of,
    load_object,
    mapping,
    number,
    objects,
    string,
)

NOTHING: list[Json] = [{"text": ""}]  # the parts of a chunk that has nothing to say
REPLY_FIELDS = ("candidates", "promptFeedback")


@dataclass(slots=True)
class _Draft:
    """The round in progress."""

    items: list[Json] = field(default_factory=list)
    visible: list[Json] = field(default_factory=list)
    ending: list[bytes] = field(default_factory=list)
    usage: Json = field(default_factory=dict)
    reason: str = ""
    hid: bool = False
    owes_signature: bool = False  # a hidden call took the signature that the client's first needs
    whole: Json | None = None


class GeminiReply(Joiner):
    def __init__(
        self, envelope: Envelope, hidden: frozenset[str], error: Callable[[int, str, str], bytes]
    ) -> None:
        super().__init__(envelope, hidden, write, error)
        self._draft = _Draft()
        self._last = _Draft()
        self._visible: list[Json] = []
        self._messages: list[Message] = []  # of the last round

    def feed(self, event: Event) -> bytes:
        if not event.data and event.raw.lstrip().startswith(b"{"):
            event = Event(event.raw, event.raw)
        return super().feed(event)

    def _take(self, value: Json, raw: bytes) -> bytes:
        draft = self._draft
        if error := mapping(value.get("error")):
            self._fail_inside(openai_status(error), dumps(value), raw)
            self.ended = True
            return b""
        items, shown = self._note(value)
        if draft.reason and (draft.hid or self._rounds):
            return self._finish_apart(value, shown)
        if draft.reason:
            draft.ending.append(raw)
            return b""
        if not items:
            return self._open(raw)
        if shown == items:
            return self._send(raw)
        return self._send(self._frame(_with_parts(value, shown))) if shown else b""

    def _finish_apart(self, value: Json, shown: list[Json]) -> bytes:
        """Another round may follow, so the chunk's parts go now and its `finishReason` waits."""
        self._draft.ending.append(self._frame(_with_parts(value, NOTHING)))
        if shown in ([], NOTHING):
            return b""
        content = {"role": "model", "parts": shown}
        chunk = {**value, "candidates": [{"content": content, "index": 0}]}
        return self._send(self._frame(chunk))

    def _note(self, value: Json) -> tuple[list[Json], list[Json]]:
        """Add a chunk to the round. Returns its parts, and those that the client may see."""
        draft = self._draft
        candidate = _first_candidate(value)
        blocked = mapping(value.get("promptFeedback")).get("blockReason")
        draft.reason = string(candidate.get("finishReason") or blocked) or draft.reason
        draft.usage = mapping(value.get("usageMetadata")) or draft.usage
        items = items_in(mapping(candidate.get("content")))
        shown = []
        for item in items:
            call = call_in(item)
            if call and string(call.get("name")) in self.hidden:
                draft.hid = True
                draft.owes_signature |= SIGNATURE in item
            elif call and draft.owes_signature:
                shown += signed([item])
                draft.owes_signature = False
            else:
                shown.append(item)
        draft.items += items
        draft.visible += shown
        return items, shown

    def load(self, body: bytes) -> None:
        whole = load_object(body)
        if not any(name in whole for name in REPLY_FIELDS):
            raise Unreadable("the reply has no candidates")
        self._note(whole)
        self._draft.whole = whole
        self._body = body
        self.ended = True

    def _close(self) -> Round:
        draft = self._draft
        self._draft = _Draft()
        usage = _usage(draft.usage)
        if self._failure or not (draft.whole or draft.reason):
            return Round(usage=usage, failure=self._failure or self._interrupted())
        self._last = draft
        self._visible += draft.visible
        turn = model_turn(draft.items)
        self._messages = [turn] if turn.parts else []
        return Round(self._messages, usage, truncated=draft.reason == "MAX_TOKENS")

    @property
    def _wants_no_output(self) -> bool:
        config = named(field_of(named(dict(self.envelope.fields)), "generationConfig"))
        return 0 < number(config.get("maxOutputTokens")) <= NEXT_TO_NO_OUTPUT

    def received(self) -> list[Message]:
        if self._untouched:
            return self._messages
        return [model_turn(self._visible)]

    def finish(self) -> bytes:
        whole = self._last.whole
        if whole is None:
            return self._unsent_opening + b"".join(self._last.ending)
        if self._untouched:
            return self._body
        return dumps(_with_parts(whole, self._visible or NOTHING))

    def _error_events(self, failure: Failure) -> bytes:
        return dumps(self._error_of(_unlisted(failure))) + b"\n"

    def _frame(self, chunk: Json) -> bytes:
        return b"data: %b\r\n\r\n" % dumps(chunk)


class ArrayReply(GeminiReply):
    """The same chunks as the elements of one JSON array."""

    opened = False  # whether the client has had the opening bracket

    def is_stream(self, content_type: str) -> bool:
        return "html" not in content_type

    def framer(self, max_bytes: int) -> ArrayFramer:
        return ArrayFramer(max_bytes)

    def feed(self, event: Event) -> bytes:
        output = self._bracketed(super().feed(event))
        self.opened |= bool(output)
        return output

    def finish(self) -> bytes:
        return self._closed(super().finish())

    def fail(self, failure: Failure) -> bytes:
        return self._closed(super().fail(failure))

    def _error_events(self, failure: Failure) -> bytes:
        return b"," + super()._error_events(failure)

    def _frame(self, chunk: Json) -> bytes:
        return b",\r\n" + dumps(chunk)

    def _bracketed(self, elements: bytes) -> bytes:
        """Each element comes with a comma before it. The first one's becomes the bracket."""
        if self.opened or not elements:
            return elements
        return b"[" + elements[1:]

    def _closed(self, elements: bytes) -> bytes:
        return self._bracketed(elements).removesuffix(b"\n]") + b"\n]"


def _first_candidate(chunk: Json) -> Json:
    for candidate in objects(chunk.get("candidates")):
        if not candidate.get("index"):
            return candidate
    return {}


def _with_parts(chunk: Json, parts: list[Json]) -> Json:
    candidate = _first_candidate(chunk)
    return {**chunk, "candidates": [{**candidate, "content": {"role": "model", "parts": parts}}]}


def _unlisted(failure: Failure) -> Failure:
    """A request for an array gets its error as an array of one."""
    body = failure.body.strip()
    if body.startswith(b"[") and body.endswith(b"]"):
        return Failure(failure.status, body[1:-1])
    return failure


def _usage(counts: Json) -> Usage | None:
    prompt = number(counts.get("promptTokenCount"))
    if not prompt:
        return None
    return Usage(
        input=prompt + number(counts.get("toolUsePromptTokenCount")),
        cached=min(number(counts.get("cachedContentTokenCount")), prompt),
        output=number(counts.get("candidatesTokenCount"))
        + number(counts.get("thoughtsTokenCount")),
        last_prompt=prompt,
        service=known_service(counts.get("serviceTier")),
    )
