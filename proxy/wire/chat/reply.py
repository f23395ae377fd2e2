"""Chat Completions rounds, joined into one response."""

from collections.abc import Callable
from dataclasses import dataclass, field

from foldline.engines.core.message import Message
from foldline.proxy.wire.content import as_items, is_text, items_of, text_of
from foldline.proxy.wire.joining import DONE, Joiner, openai_status
from foldline.proxy.wire.protocol import Envelope, Failure, Round, Unreadable
from foldline.proxy.wire.sse import Event, encode
from foldline.proxy.wire.usage import openai_usage
from foldline.proxy.wire.values import Json, dumps, load_object, mapping, objects, string

TEXTS = ("content", "reasoning_content", "reasoning", "refusal")
OUT_OF_ROOM = ("length", "model_length", "model_context_window_exceeded")
ABORTED = ("insufficient_system_resource", "aborted", "error")


@dataclass(slots=True)
class _Call:
    value: Json = field(default_factory=dict)  # its id, type and vendor fields
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    shown: int | None = None  # its index for the client, once it is known to be the client's

    def ends_before(self, next_id: object, name: object, arguments: object) -> bool:
        """Servers may give all calls one index or none, and give no ids or one to each piece."""
        if next_id:
            return self.value.get("id") not in (None, next_id) and bool(name or not arguments)
        return bool(name and arguments and self.arguments) and not self.value.get("id")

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
    thinking: list[Json] = field(default_factory=list)
    calls: list[_Call] = field(default_factory=list)
    indexed: dict[object, _Call] = field(default_factory=dict)
    ending: list[tuple[Json | None, bytes]] = field(default_factory=list)
    usage: Json | None = None
    finish: str = ""
    whole: Json | None = None


class ChatReply(Joiner):
    def __init__(
        self,
        envelope: Envelope,
        hidden: frozenset[str],
        write: Callable[[Json], Message],
        error: Callable[[int, str, str], bytes],
    ) -> None:
        super().__init__(envelope, hidden, write, error)
        self._draft = self._last = _Draft()
        self._messages: list[Json] = []
        self._described: list[Message] = []
        self._head: Json = {}
        self._shown = 0

    def _unread(self, event: Event) -> bytes:
        if not event.data.startswith(DONE):
            return super()._unread(event)
        self.ended = True
        self._draft.ending.append((None, event.raw))
        return b""

    def _take(self, chunk: Json, raw: bytes) -> bytes:
        draft = self._draft
        if error := chunk.get("error"):
            self._fail_inside(openai_status(mapping(error)), dumps(chunk), raw)
            self.ended = True
            return b""
        if not (self._head and self._started) and chunk.get("id"):
            self._head = {k: chunk[k] for k in ("id", "object", "created", "model") if k in chunk}
        if usage := chunk.get("usage"):
            draft.usage = mapping(usage)
        choices = objects(chunk.get("choices"))
        if not choices or choices[0].get("index"):
            return self._beside(chunk, raw, bool(choices))
        return self._choice(chunk, choices[0], raw)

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
            elif name == "content" and value:  # Mistral streams a list of typed items
                pieces = (text_of(item) for item in items_of(value) if is_text(item))
                draft.texts.setdefault(name, []).extend(pieces)
            elif name == "reasoning_details":
                _add_details(draft.details, objects(value))
            elif name == "thinking_blocks":
                _add_thinking(draft.thinking, objects(value))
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
        function = mapping(part.get("function") or part.get("custom"))
        name, arguments = function.get("name"), function.get("arguments", function.get("input"))
        call = draft.indexed.get(index)
        if call is None or call.ends_before(part.get("id"), name, arguments):
            call = draft.indexed[index] = _Call()
            draft.calls.append(call)
        if name and name != call.name:
            call.name += string(name)
        if arguments or arguments == {}:
            call.arguments.append(string(arguments))
        for key, value in part.items():
            if value and key not in ("index", "function"):
                call.value[key] = value
        if call.shown is not None:
            return part if part.get("index") == call.shown else {**part, "index": call.shown}
        named = call.name and call.arguments  # a name may come in pieces, before the arguments
        if call.name in self.hidden or (
            not named and any(ours.startswith(call.name) for ours in self.hidden)
        ):
            return None
        return self._reveal(call)

    def _reveal(self, call: _Call) -> Json:
        call.shown, self._shown = self._shown, self._shown + 1
        return {"index": call.shown, **call.whole()}

    def _respelled(self, chunk: Json, raw: bytes) -> bytes:
        if self._rounds:
            chunk, raw = {**chunk, **self._head}, b""
        return raw or encode(dumps(chunk))

    def load(self, body: bytes) -> None:
        draft, whole = self._draft, load_object(body)
        choices = objects(whole.get("choices"))
        if not choices and (error := mapping(whole.get("error"))):
            self._fail_inside(openai_status(error), body, body)
            return
        if not choices:
            raise Unreadable("the reply has no choices")
        draft.whole, self.ended, self._body = whole, True, body
        draft.usage, draft.finish = whole.get("usage"), string(choices[0].get("finish_reason"))

    def _close(self) -> Round:
        draft, self._draft = self._draft, _Draft()
        usage = openai_usage(mapping(draft.usage), "prompt_tokens", "completion_tokens")
        if self._failure or not (draft.finish or self.ended):
            return Round(usage=usage, failure=self._failure or self._interrupted())
        if draft.finish in ABORTED:
            return Round(usage=usage, failure=self._interrupted(f"with {draft.finish}"))
        self._last = draft
        self._messages.append(_message(draft))
        self._described = [self._write(self._messages[-1])]
        return Round(self._described, usage, truncated=draft.finish in OUT_OF_ROOM)

    def _joined(self) -> Json:
        whole = dict(self._messages[-1])
        for name in TEXTS:
            values = [message[name] for message in self._messages if message.get(name)]
            if any(isinstance(value, list) for value in values):
                whole[name] = [item for value in values for item in as_items(value)]
            elif values:
                whole[name] = "".join(map(string, values))
        for name in ("reasoning_details", "thinking_blocks"):
            if items := [item for one in self._messages for item in objects(one.get(name))]:
                whole[name] = items
        calls = objects(whole.pop("tool_calls", None))
        shown = [c for c in calls if _name(c) not in self.hidden]
        return {**whole, "tool_calls": shown} if shown else whole

    def received(self) -> list[Message]:
        return self._described if self._untouched else [self._write(self._joined())]

    def finish(self) -> bytes:
        last, untouched = self._last, self._untouched
        calls = any(call.name not in self.hidden for call in self._described[0].calls)
        reason = self._reason(last.finish, calls, "tool_calls", "stop")
        if last.whole:
            if untouched and reason == last.finish:
                return self._body
            choice = {
                **objects(last.whole["choices"])[0],
                "message": self._joined(),
                "finish_reason": reason,
            }
            return dumps({**last.whole, "choices": [choice]})
        pieces = [self._unsent_opening]
        waiting = [c for c in last.calls if c.shown is None and c.name not in self.hidden]
        if waiting:
            delta = {"tool_calls": [self._reveal(call) for call in waiting]}
            choice = {"index": 0, "delta": delta, "finish_reason": None}
            pieces.append(encode(dumps({**self._head, "choices": [choice]})))
        for chunk, raw in last.ending:
            for choice in objects(chunk.get("choices")) if chunk else ():
                if choice.get("finish_reason") not in (None, "", reason):
                    choice["finish_reason"], raw = reason, b""
            pieces.append(raw if chunk is None else self._ending(chunk, raw))
        return b"".join(pieces)

    def _ending(self, chunk: Json, raw: bytes) -> bytes:
        lone = raw and self._rounds == 1
        return raw if lone else encode(dumps({**chunk, **self._head}))

    def _error_events(self, failure: Failure) -> bytes:
        return encode(dumps(self._error_of(failure)))


def _name(call: Json) -> str:
    return string(mapping(call.get("function")).get("name"))


def _message(draft: _Draft) -> Json:
    if draft.whole:
        return {**mapping(objects(draft.whole["choices"])[0].get("message")), "role": "assistant"}
    message: Json = {"role": "assistant", "content": None if draft.calls else ""}
    for name, pieces in draft.texts.items():
        if (text := "".join(pieces)) or name == "reasoning_content":
            message[name] = text
    if draft.details:
        message["reasoning_details"] = draft.details
    if draft.thinking:
        message["thinking_blocks"] = draft.thinking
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


def _add_thinking(blocks: list[Json], pieces: list[Json]) -> None:
    """LiteLLM streams each of Claude's thinking blocks in pieces. The last is signed."""
    for piece in pieces:
        last = blocks[-1] if blocks else {}
        is_open = last.get("type") == "thinking" and not last.get("signature")
        if not is_open or piece.get("type") != "thinking":
            blocks.append(dict(piece))
            continue
        so_far = string(last.get("thinking"))
        text = string(piece.get("thinking"))
        repeats = piece.get("signature") and text == so_far  # the signed piece may hold it all
        last.update(piece, thinking=so_far if repeats else so_far + text)
