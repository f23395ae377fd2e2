"""Chat Completions rounds, joined into one response."""

from collections.abc import Callable
from dataclasses import dataclass, field

import orjson

from engines.message import Message
from engines.prices import Usage
from proxy.wire.protocol import Envelope, Failure, Reply, Round, Unreadable
from proxy.wire.sse import Event, encode
from proxy.wire.values import Json, load_object, mapping, number, objects, openai_error, string

TEXTS = ("content", "reasoning_content", "reasoning", "refusal")
ABORTED = ("insufficient_system_resource", "aborted", "error")
DONE = b"[DONE]"


@dataclass(slots=True)
class _Call:
    value: Json = field(default_factory=dict)  # its id, type and vendor fields
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    shown: int | None = None  # its index for the client, once it is known to be the client's

    def whole(self) -> Json:
        if "custom" in self.value:
            return {**self.value, "custom": {"name": self.name, "input": "".join(self.arguments)}}
        function = {"name": self.name, "arguments": "".join(self.arguments)}
        return {"id": "", "type": "function", **self.value, "function": function}


@dataclass(slots=True)
class _Draft:
    """The round in progress."""

    texts: dict[str, list[str]] = field(default_factory=dict)
    details: list[Json] = field(default_factory=list)
    calls: list[_Call] = field(default_factory=list)
    indexed: dict[object, _Call] = field(default_factory=dict)
    opening: list[bytes] = field(default_factory=list)
    ending: list[tuple[Json | None, bytes]] = field(default_factory=list)
    usage: Json | None = None
    finish: str = ""
    done: bool = False
    failure: Failure | None = None
    whole: Json | None = None


class ChatReply(Reply):
    def __init__(
        self, envelope: Envelope, hidden: frozenset[str], write: Callable[[Json], Message]
    ) -> None:
        super().__init__(envelope, hidden)
        self._write = write
        self._draft = self._last = _Draft()
        self._messages: list[Json] = []
        self._described: list[Message] = []
        self._head: Json = {}
        self._started = False
        self._shown = 0
        self._body = b""

    def feed(self, event: Event) -> bytes:
        draft = self._draft
        if not event.data:
            return event.raw if self._started else b""
        if event.data.startswith(DONE):
            draft.done = True
            draft.ending.append((None, event.raw))
            return b""
        try:
            chunk = load_object(event.data)
        except Unreadable:
            return self._send(event.raw)
        if error := chunk.get("error"):
            status = number(mapping(error).get("code"))
            draft.failure = Failure(status if 400 <= status < 600 else 502, event.data)
            return b""
        if not self._head and chunk.get("id"):
            self._head = {k: chunk[k] for k in ("id", "object", "created", "model") if k in chunk}
        if usage := chunk.get("usage"):
            draft.usage = mapping(usage)
        choices = objects(chunk.get("choices"))
        if not choices or choices[0].get("index"):
            return self._beside(chunk, event.raw, bool(choices))
        return self._choice(chunk, choices[0], event.raw)

    def _beside(self, chunk: Json, raw: bytes, other_choice: bool) -> bytes:
        if other_choice:
            return self._send(raw)
        if not chunk.get("usage") and not self._draft.finish:
            return self._open(self._respelled(chunk, raw))
        if not (self.envelope.lacks_usage and chunk.get("usage")):
            self._draft.ending.append((chunk, raw))
        return b""

    def _choice(self, chunk: Json, choice: Json, raw: bytes) -> bytes:
        draft, delta = self._draft, mapping(choice.get("delta"))
        said = False
        for name, value in delta.items():
            if name in TEXTS and isinstance(value, str):
                draft.texts.setdefault(name, []).append(value)
            elif name == "reasoning_details":
                _add_details(draft.details, objects(value))
            if value and name not in ("role", "tool_calls"):
                said = True
        if fragments := delta.get("tool_calls"):
            shown = [piece for part in objects(fragments) if (piece := self._fragment(part))]
            said |= bool(shown)
            if shown != fragments:
                delta["tool_calls"], raw = shown, b""
                if not shown:
                    del delta["tool_calls"]
        if finish := choice.get("finish_reason"):
            draft.finish = string(finish)
            if not said:
                draft.ending.append((chunk, raw))
                return b""
            # Its content goes now; whether the response ends here is not known yet.
            draft.ending.append(({**chunk, "choices": [{**choice, "delta": {}}]}, b""))
            chunk, raw = {**chunk, "choices": [{**choice, "finish_reason": None}]}, b""
            chunk.pop("usage", None)
        if said:
            return self._send(self._respelled(chunk, raw))
        if draft.finish:
            draft.ending.append((chunk, raw))
            return b""
        return b"" if fragments and self._started else self._open(self._respelled(chunk, raw))

    def _fragment(self, part: Json) -> Json | None:
        """Add a piece of a call; return what the client gets of it."""
        draft, index = self._draft, string(part.get("index"))
        call = draft.indexed.get(index)
        if call is None or (part.get("id") and call.value.get("id") not in (None, part["id"])):
            call = draft.indexed[index] = _Call()
            draft.calls.append(call)
        function = mapping(part.get("function") or part.get("custom"))
        name, arguments = function.get("name"), function.get("arguments", function.get("input"))
        if name and name != call.name:
            call.name += string(name)
        if arguments:
            call.arguments.append(string(arguments))
        call.value.update({k: v for k, v in part.items() if v and k not in ("index", "function")})
        if call.shown is not None:
            return part if part.get("index") == call.shown else {**part, "index": call.shown}
        if call.name in self.hidden or (
            not call.arguments and any(ours.startswith(call.name) for ours in self.hidden)
        ):
            return None
        return self._reveal(call)

    def _reveal(self, call: _Call) -> Json:
        call.shown, self._shown = self._shown, self._shown + 1
        return {"index": call.shown, **call.whole()}

    def _respelled(self, chunk: Json, raw: bytes) -> bytes:
        if self._messages:
            chunk, raw = {**chunk, **self._head}, b""
        return raw or encode(orjson.dumps(chunk))

    def _open(self, raw: bytes) -> bytes:
        if self._started:
            return raw
        self._draft.opening.append(raw)
        return b""

    def _send(self, raw: bytes) -> bytes:
        if self._started:
            return raw
        self._started = True
        return b"".join(self._draft.opening) + raw

    def load(self, body: bytes) -> None:
        draft, whole = self._draft, load_object(body)
        choices = objects(whole.get("choices"))
        if not choices:
            raise Unreadable("the reply has no choices")
        draft.whole, draft.done, self._body = whole, True, body
        draft.usage, draft.finish = whole.get("usage"), string(choices[0].get("finish_reason"))

    def end_round(self) -> Round:
        draft, self._draft = self._draft, _Draft()
        failure = draft.failure
        if not failure and (draft.finish in ABORTED or not (draft.finish or draft.done)):
            cause = f"with {draft.finish}" if draft.finish else "before its end"
            message = f"The upstream's reply stopped {cause}."
            failure = Failure(502, openai_error(502, message, "upstream_interrupted"))
        usage = _usage(mapping(draft.usage))
        if failure:
            return Round(usage=usage, failure=failure)
        self._last = draft
        self._messages.append(_message(draft))
        self._described = [self._write(self._messages[-1])]
        return Round(self._described, usage, truncated=draft.finish == "length")

    def _joined(self) -> Json:
        joined = dict(self._messages[-1])
        for name in TEXTS:
            if text := "".join(string(message.get(name)) for message in self._messages):
                joined[name] = text
        calls = objects(joined.pop("tool_calls", None))
        shown = [c for c in calls if mapping(c.get("function")).get("name") not in self.hidden]
        return {**joined, "tool_calls": shown} if shown else joined

    def _untouched(self) -> bool:
        calls = self._described[0].calls
        return len(self._messages) == 1 and not any(call.name in self.hidden for call in calls)

    def received(self) -> list[Message]:
        return self._described if self._untouched() else [self._write(self._joined())]

    def finish(self) -> bytes:
        last, untouched = self._last, self._untouched()
        calls = any(call.name not in self.hidden for call in self._described[0].calls)
        reason = last.finish
        if calls and reason in ("stop", "") and self.hidden:
            reason = "tool_calls"
        elif not calls and reason == "tool_calls" and not untouched:
            reason = "stop"
        if last.whole:
            if untouched and reason == last.finish:
                return self._body
            choice = {
                **last.whole["choices"][0],
                "message": self._joined(),
                "finish_reason": reason,
            }
            return orjson.dumps({**last.whole, "choices": [choice]})
        pieces = [] if self._started else list(last.opening)
        waiting = [c for c in last.calls if c.shown is None and c.name not in self.hidden]
        if waiting:
            delta = {"tool_calls": [self._reveal(call) for call in waiting]}
            choice = {"index": 0, "delta": delta, "finish_reason": None}
            pieces.append(encode(orjson.dumps({**self._head, "choices": [choice]})))
        for chunk, raw in last.ending:
            for choice in objects(chunk.get("choices")) if chunk else ():
                if choice.get("finish_reason") not in (None, "", reason):
                    choice["finish_reason"], raw = reason, b""
            pieces.append(raw if chunk is None else self._ending(chunk, raw))
        return b"".join(pieces)

    def _ending(self, chunk: Json, raw: bytes) -> bytes:
        lone = raw and len(self._messages) == 1
        return raw if lone else encode(orjson.dumps({**chunk, **self._head}))

    def fail(self, failure: Failure) -> bytes:
        try:
            error = load_object(failure.body)
        except Unreadable:
            error = {}
        if error.get("error"):
            return encode(orjson.dumps(error))
        message = failure.body.decode(errors="replace")[:2000]
        return encode(openai_error(failure.status, message, "upstream_error"))


def _message(draft: _Draft) -> Json:
    if draft.whole:
        return {**mapping(draft.whole["choices"][0].get("message")), "role": "assistant"}
    message: Json = {"role": "assistant", "content": None if draft.calls else ""}
    for name, pieces in draft.texts.items():
        if (text := "".join(pieces)) or name == "reasoning_content":
            message[name] = text
    if draft.details:
        message["reasoning_details"] = draft.details
    if draft.calls:
        message["tool_calls"] = [call.whole() for call in draft.calls]
    return message


def _add_details(details: list[Json], pieces: list[Json]) -> None:
    """OpenRouter streams each reasoning detail in pieces that share its type and index."""
    for piece in pieces:
        last = details[-1] if details else {}
        if "data" in piece or any(last.get(key) != piece.get(key) for key in ("type", "index")):
            details.append(dict(piece))
            continue
        for key, value in piece.items():
            if value:
                last[key] = string(last.get(key)) + value if key in ("text", "summary") else value


def _usage(usage: Json) -> Usage | None:
    prompt = number(usage.get("prompt_tokens"))
    if not prompt:
        return None
    details = mapping(usage.get("prompt_tokens_details"))
    cached = number(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens"))
    return Usage(prompt, min(cached, prompt), number(usage.get("completion_tokens")))
