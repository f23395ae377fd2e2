"""Responses rounds, joined into one response.

- The client sees one opening and one ending under one id, with items and events numbered without
  gaps.
- A response repeats its request, so the proxy's tools and guidance are taken out of it again.
- Methods pass an event along with `raw`, its bytes as they came. An empty `raw` means that the
  event has been changed and must be written again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from foldline.engines.core.message import Message
from foldline.proxy.wire.joining import Joiner, openai_status
from foldline.proxy.wire.protocol import Envelope, Failure, Round, Unreadable
from foldline.proxy.wire.sse import Event, named
from foldline.proxy.wire.usage import openai_usage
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

ADDED = "response.output_item.added"
DONE = "response.output_item.done"
OPENINGS = ("response.created", "response.queued", "response.in_progress")
ENDINGS = ("response.completed", "response.incomplete", "response.done")


@dataclass(slots=True)
class _Slot:
    """An output item in progress."""

    item: Json
    shown: int | None = None  # its index for the client, once it is known to be the client's
    done: bool = False
    held: list[Json] = field(default_factory=list)  # events of a call that has no name yet


@dataclass(slots=True)
class _Draft:
    """The round in progress."""

    slots: list[_Slot] = field(default_factory=list)
    known: dict[int | str, _Slot] = field(default_factory=dict)  # by output index and by item id
    ending: tuple[Json, bytes] | None = None
    errors: list[bytes] = field(default_factory=list)  # events, as the client would get them
    trailer: bytes = b""
    response: Json = field(default_factory=dict)
    whole: bool = False
    shifted: bool = False  # an event was left out, so the later ones need new numbers


class ResponsesReply(Joiner):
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
        self._received: list[Message] = []
        self._head: Json = {}  # the response as the client's opening event has it
        self._shown = 0
        self._sequence = 0  # the next number

    def _unread(self, event: Event) -> bytes:
        if not self._draft.ending:
            return super()._unread(event)
        self._draft.trailer += event.raw  # some gateways end with Chat's [DONE]
        return b""

    def _take(self, value: Json, raw: bytes) -> bytes:
        kind = value.get("type")
        draft = self._draft
        if slot := self._slot(value, kind):
            return self._item_event(slot, value, raw)
        if kind in OPENINGS:
            if self._started and self._rounds:
                return b""
            self._head = self._own(mapping(value.get("response")))
            if not (self._started or self._opening):
                self._sequence = 0
            if self._head != value.get("response"):
                value = {**value, "response": self._head}
                raw = b""
        elif kind in ENDINGS:
            draft.ending = (value, raw)
            draft.response = mapping(value.get("response"))
            self.ended = True
            return b""
        elif kind in ("response.failed", "error") or value.get("error"):
            self._take_error(value, raw)
            return b""
        elif draft.ending:
            draft.trailer += raw
            return b""
        elif "delta" in value:
            return self._send(self._numbered(value, raw))
        return self._open(self._numbered(value, raw))

    def _slot(self, value: Json, kind: object) -> _Slot | None:
        draft = self._draft
        index = value.get("output_index")
        if kind not in (ADDED, DONE):
            key = index if type(index) is int else string(value.get("item_id"))
            return None if key == "" else draft.known.get(key)
        item = mapping(value.get("item"))
        name = string(item.get("id") or item.get("call_id"))
        slot = draft.known.get(index if type(index) is int else name)
        if slot is None or kind == ADDED or (slot.done and item != slot.item):
            slot = _Slot(item)
            draft.slots.append(slot)
            draft.known[index if type(index) is int else name] = slot
            draft.known.update({name: slot} if name else {})
        slot.item = item
        slot.done = kind == DONE
        return slot

    def _item_event(self, slot: _Slot, value: Json, raw: bytes) -> bytes:
        earlier = b""
        if slot.shown is None:
            nameless = slot.item.get("type") == "function_call" and not slot.item.get("name")
            if self._hides(slot.item) or (nameless and self.hidden and not slot.done):
                self._draft.shifted = True
                slot.held.append(value)
                return b""
            slot.shown = self._shown
            self._shown = self._shown + 1
            earlier = b"".join([self._item_event(slot, held, b"") for held in slot.held])
        if (self._rounds or self._draft.shifted) and "output_index" in value:
            value["output_index"] = slot.shown
            raw = b""
        return earlier + self._send(self._numbered(value, raw))

    def _numbered(self, value: Json, raw: bytes) -> bytes:
        if "sequence_number" in value:
            if self._rounds or self._draft.shifted:
                value["sequence_number"] = self._sequence
                raw = b""
            self._sequence = number(value["sequence_number"]) + 1
        return raw or named(value)

    def _hides(self, item: Json) -> bool:
        return item.get("type") == "function_call" and string(item.get("name")) in self.hidden

    def _own(self, response: Json) -> Json:
        """The response as the client's own request would have had it."""
        own = dict(response)
        fields = self.envelope.fields
        if "previous_response_id" in own and "previous_response_id" in fields:
            own["previous_response_id"] = field_of(fields, "previous_response_id")
        if not self.hidden:
            return own
        if tools := objects(own.get("tools")):
            own["tools"] = [tool for tool in tools if string(tool.get("name")) not in self.hidden]
        if isinstance(own.get("instructions"), str):
            own["instructions"] = field_of(fields, "instructions")
        if own.get("tool_choice") == "none":
            own["tool_choice"] = field_of(fields, "tool_choice") or "auto"
        return own

    def _take_error(self, value: Json, raw: bytes) -> None:
        """A bare `error` event is usually followed by `response.failed`. Clients read either."""
        draft = self._draft
        if response := mapping(value.get("response")):
            draft.response = response
            own = self._own(response)
            if self._started and "id" in self._head:
                own = {**own, "id": self._head["id"]}
            if own != response:
                value["response"] = own
                raw = b""
        if "sequence_number" in value and (self._rounds or draft.shifted):
            value["sequence_number"] = self._sequence + len(draft.errors)
            raw = b""
        draft.errors.append(raw or named(value))
        self._note_error(response or value, b"".join(draft.errors))
        self.ended = value.get("type") == "response.failed"

    def _note_error(self, holder: Json, raw: bytes) -> None:
        if self._failure:  # the first event's account stands
            self._fail_inside(self._failure.status, self._failure.body, raw)
            return
        error = mapping(holder.get("error")) or holder
        code = string(error.get("code"))
        message = string(error.get("message"))
        status = openai_status(error)
        body = self._error(status, message or "The response failed.", code)
        self._fail_inside(status, body, raw)

    def load(self, body: bytes) -> None:
        whole = load_object(body)
        if not isinstance(whole.get("output"), list):
            raise Unreadable("the reply has no output")
        self._draft.response = whole
        self._draft.whole = True
        self._body = body
        if whole.get("status") == "failed":
            own = self._own(whole)
            self._note_error(whole, body if own == whole else dumps(own))

    def _close(self) -> Round:
        draft = self._draft
        self._draft = _Draft()
        counts = mapping(draft.response.get("usage"))
        service = draft.response.get("service_tier")
        usage = openai_usage(counts, "input_tokens", "output_tokens", service)
        if self._failure or not (draft.ending or draft.whole):
            return Round(usage=usage, failure=self._failure or self._interrupted())
        # Clients keep the items of the `done` events, and some servers leave `output` empty.
        items = [slot.item for slot in draft.slots if slot.done]
        items = max(items, objects(draft.response.get("output")), key=len)
        try:
            messages = [self._write(item) for item in items]
        except Unreadable as error:
            return Round(usage=usage, failure=self._interrupted(f"making sense: {error}"))
        self._last = draft
        for item, message in zip(items, messages, strict=True):
            if not self._hides(item):
                self._visible.append(item)
                self._received.append(message)
        # The upstream refuses to take back reasoning with nothing after it.
        while messages and items[len(messages) - 1].get("type") == "reasoning":
            messages.pop()
        return Round(messages, usage, truncated=draft.response.get("status") == "incomplete")

    def id(self) -> str:
        last = self._last.response
        return string(last.get("id") if self._untouched else self._head.get("id", last.get("id")))

    def received(self) -> list[Message]:
        return self._received

    def finish(self) -> bytes:
        last = self._last
        response = self._own(self._last.response)
        if not self._untouched:
            response = {**response, "output": self._visible}
            if "id" in self._head:
                response["id"] = self._head["id"]
        same = self._untouched and response == last.response
        if last.ending is None:
            return self._body if same else dumps(response)
        value, raw = last.ending
        if not same or last.shifted:
            value["response"] = response
            if "sequence_number" in value:
                value["sequence_number"] = self._sequence
            raw = named(value)
        return self._unsent_opening + raw + last.trailer

    def _error_events(self, failure: Failure) -> bytes:
        # The SDKs raise on an `error` member; Codex reads only `response.failed`.
        error = self._error_of(failure)["error"]
        brief = {"code": error.get("code") or "server_error", "message": error.get("message")}
        response = {**self._head, "status": "failed", "error": brief}
        events: list[Json] = [
            {"type": "error", **brief, "error": error},
            {"type": "response.failed", "response": response},
        ]
        numbered = enumerate(events, self._sequence)
        return b"".join(named({**event, "sequence_number": at}) for at, event in numbered)
