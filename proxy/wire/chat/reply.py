"""Chat Completions rounds, joined into one response.

- The client sees one id, its own calls numbered from 0, one finish, one usage and one `[DONE]`.
- A call is held until its name shows whose it is.
- Methods pass a chunk along with `raw`, its bytes as they came. An empty `raw` means that the chunk
  has been changed and must be written again.
"""

from collections.abc import Callable

from foldline.engines.core.message import Message
from foldline.proxy.wire.chat.draft import TEXTS, Call, Draft
from foldline.proxy.wire.content import as_items
from foldline.proxy.wire.joining import DONE, Joiner, openai_status
from foldline.proxy.wire.protocol import Envelope, Failure, Round, Unreadable
from foldline.proxy.wire.sse import Event, encode
from foldline.proxy.wire.usage import openai_usage
from foldline.proxy.wire.values import Json, dumps, load_object, mapping, objects, string

OUT_OF_ROOM = ("length", "model_length", "model_context_window_exceeded")
ABORTED = ("insufficient_system_resource", "aborted", "error")


class ChatReply(Joiner):
    def __init__(
        self,
        envelope: Envelope,
        hidden: frozenset[str],
        write: Callable[[Json], Message],
        error: Callable[[int, str, str], bytes],
    ) -> None:
        super().__init__(envelope, hidden, write, error)
        self._draft = self._last = Draft()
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
            draft.service = chunk.get("service_tier")
        choices = objects(chunk.get("choices"))
        if not choices or choices[0].get("index"):
            return self._beside(chunk, raw, bool(choices))
        return self._choice(chunk, choices[0], raw)

    def _beside(self, chunk: Json, raw: bytes, other_choice: bool) -> bytes:
        """A chunk that holds nothing of the first choice."""
        if other_choice:
            return self._send(raw)
        if not chunk.get("usage") and not self._draft.finish:
            return self._open(self._respelled(chunk, raw))
        if not (self.envelope.lacks_usage and chunk.get("usage")):
            self._draft.ending.append((chunk, raw))
        return b""

    def _choice(self, chunk: Json, choice: Json, raw: bytes) -> bytes:
        draft = self._draft
        delta = mapping(choice.get("delta"))
        said = draft.add_content(delta)
        if fragments := delta.get("tool_calls"):
            shown = [piece for part in objects(fragments) if (piece := self._fragment(part))]
            said |= bool(shown)
            if shown != fragments:
                delta["tool_calls"] = shown
                raw = b""
                if not shown:
                    del delta["tool_calls"]
        if finish := choice.get("finish_reason"):
            draft.finish = string(finish)
            if not said:
                draft.ending.append((chunk, raw))
                return b""
            # Its content goes now; whether the response ends here is not known yet.
            draft.ending.append(({**chunk, "choices": [{**choice, "delta": {}}]}, b""))
            chunk = {**chunk, "choices": [{**choice, "finish_reason": None}]}
            raw = b""
            chunk.pop("usage", None)
        if said:
            return self._send(self._respelled(chunk, raw))
        if draft.finish:
            draft.ending.append((chunk, raw))
            return b""
        return b"" if fragments and self._started else self._open(self._respelled(chunk, raw))

    def _fragment(self, part: Json) -> Json | None:
        """Add a piece of a call; return what the client gets of it."""
        call = self._draft.add_to_call(part)
        if call.shown is not None:
            return part if part.get("index") == call.shown else {**part, "index": call.shown}
        named = call.name and call.arguments  # a name may come in pieces, before the arguments
        if call.name in self.hidden or (
            not named and any(ours.startswith(call.name) for ours in self.hidden)
        ):
            return None
        return self._reveal(call)

    def _reveal(self, call: Call) -> Json:
        call.shown = self._shown
        self._shown = self._shown + 1
        return {"index": call.shown, **call.whole()}

    def _respelled(self, chunk: Json, raw: bytes) -> bytes:
        if self._rounds:
            chunk = {**chunk, **self._head}
            raw = b""
        return raw or encode(dumps(chunk))

    def load(self, body: bytes) -> None:
        draft = self._draft
        whole = load_object(body)
        choices = objects(whole.get("choices"))
        if not choices and (error := mapping(whole.get("error"))):
            self._fail_inside(openai_status(error), body, body)
            return
        if not choices:
            raise Unreadable("the reply has no choices")
        draft.whole = whole
        self.ended = True
        self._body = body
        draft.usage = whole.get("usage")
        draft.service = whole.get("service_tier")
        draft.finish = string(choices[0].get("finish_reason"))

    def _close(self) -> Round:
        draft = self._draft
        self._draft = Draft()
        counts = mapping(draft.usage)
        usage = openai_usage(counts, "prompt_tokens", "completion_tokens", draft.service)
        if self._failure or not (draft.finish or self.ended):
            return Round(usage=usage, failure=self._failure or self._interrupted())
        if draft.finish in ABORTED:
            return Round(usage=usage, failure=self._aborted(draft))
        self._last = draft
        self._messages.append(draft.message())
        self._described = [self._write(self._messages[-1])]
        return Round(self._described, usage, truncated=draft.finish in OUT_OF_ROOM)

    def _aborted(self, draft: Draft) -> Failure:
        """The server says in its finish reason that it failed, and so will the client's reply."""
        failure = self._interrupted(f"with {draft.finish}")
        if draft.whole:
            return failure._replace(came_as=self._body)
        ending = [raw or encode(dumps(chunk)) for chunk, raw in draft.ending]
        return failure._replace(came_as=b"".join([*(self._opening or ()), *ending]))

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
        last = self._last
        untouched = self._untouched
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
                    choice["finish_reason"] = reason
                    raw = b""
            pieces.append(raw if chunk is None else self._ending(chunk, raw))
        return b"".join(pieces)

    def _ending(self, chunk: Json, raw: bytes) -> bytes:
        lone = raw and self._rounds == 1
        return raw if lone else encode(dumps({**chunk, **self._head}))

    def _error_events(self, failure: Failure) -> bytes:
        return encode(dumps(self._error_of(failure)))


def _name(call: Json) -> str:
    return string(mapping(call.get("function")).get("name"))
