"""OpenAI Chat Completions, and the servers that imitate it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from foldline.engines.core.message import Message, Part, Role, count_tokens
from foldline.proxy.wire import catalogue
from foldline.proxy.wire.caching import lifetimes, marks
from foldline.proxy.wire.caching.spelling import marked_at_end
from foldline.proxy.wire.chat.order import alternating, bridged
from foldline.proxy.wire.chat.reply import ChatReply
from foldline.proxy.wire.content import (
    edited,
    edited_result,
    items_of,
    joined,
    part_of,
    reasoning_part,
    result_parts,
)
from foldline.proxy.wire.protocol import Additions, Envelope, Fields, Reply, Unreadable, Wire
from foldline.proxy.wire.values import (
    ROLE_OUTPUT_TOKENS,
    Json,
    chooses_freely,
    dumps,
    extended,
    field_of,
    is_structured,
    load_object,
    mapping,
    number,
    objects,
    openai_error,
    string,
    without,
)

MAX_TOOLS = 128
ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")
PROVIDER_FIELDS = "provider_specific_fields"  # where LiteLLM repeats them
FORCED = ("response_format", "stop", "n", "prediction", "logit_bias")
TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")
OUTPUT_CAPS = ("max_completion_tokens", "max_tokens")


class Chat(Wire):
    name = "chat"
    endpoint = "/chat/completions"
    history_field = "messages"

    def describe(self, raw: bytes) -> Message:
        value = load_object(raw)
        role = ROLES.get(string(value.get("role")))
        if role is None:
            raise Unreadable("a message has no known role")
        return _message(raw, value, role)

    def envelope(self, fields: Fields, leading: Sequence[Message]) -> Envelope:
        tools = objects(field_of(fields, "tools"))
        stream = field_of(fields, "stream") is True
        single = number(field_of(fields, "n")) <= 1
        model = string(field_of(fields, "model"))
        reports_usage = mapping(field_of(fields, "stream_options")).get("include_usage")
        envelope = Envelope(
            fields=fields,
            leading=leading,
            system=leading,
            model=model,
            stream=stream,
            tool_names=frozenset(string(_function(tool).get("name")) for tool in tools),
            tool_tokens=count_tokens(string(tools)) if tools else 0,
            tool_room=MAX_TOOLS - len(tools) if tools and single else 0,
            can_call_tools=bool(tools) and chooses_freely(fields),
            output_tokens=max(number(field_of(fields, cap)) for cap in OUTPUT_CAPS),
            structured=is_structured(field_of(fields, "response_format")),
            lacks_usage=stream and not reports_usage,
            cache_seconds=lifetimes.asked_of_openai(fields),
            needs_marks=catalogue.needs_marks(model),
            marks=lifetimes.of_head(fields, leading),
        )
        return self.with_history(envelope, [])

    def with_history(self, envelope: Envelope, history: Sequence[Message]) -> Envelope:
        lifetime = lifetimes.asked_by_marks(envelope, history)
        # Other models cache without marks, so a plain mark says nothing of how long.
        if envelope.needs_marks or lifetime == lifetimes.LONG:
            return lifetimes.cached_for(envelope, lifetime)
        return envelope

    def user(self, text: str) -> Message:
        return self._write({"role": "user", "content": text})

    def results(self, results: Sequence[tuple[Part, str]]) -> list[Message]:
        return [
            self._write({"role": "tool", "tool_call_id": call.call_id, "content": text})
            for call, text in results
        ]

    def edit(self, message: Message, texts: Mapping[int, str]) -> Message:
        value = load_object(message.raw)
        edit = edited_result if message.role == "tool" else edited
        return self._write({**value, "content": edit(value.get("content"), texts)})

    def without_reasoning(self, message: Message) -> Sequence[Message]:
        value = without(load_object(message.raw), REASONING)
        if repeated := mapping(value.get(PROVIDER_FIELDS)):
            value[PROVIDER_FIELDS] = without(repeated, REASONING)
        return [self._write(value)]

    def dress(self, envelope: Envelope, additions: Additions) -> Envelope:
        fields = dict(envelope.fields)
        leading = list(envelope.leading)
        if additions.tools:
            tools = [{"type": "function", "function": tool._asdict()} for tool in additions.tools]
            fields["tools"] = extended(fields.get("tools"), tools)
        if additions.guidance:
            system = load_object(leading[0].raw) if leading else {"role": "system"}
            content = joined(system.get("content"), additions.guidance)
            leading[:1] = [self._write({**system, "content": content})]
        if additions.marks and leading:
            leading[-1] = self.describe(marked_at_end(leading[-1].raw, lifetimes.SHORT))
        if additions.last_round:
            fields["tool_choice"] = b'"none"'
        if additions.usage and envelope.lacks_usage:
            options = mapping(field_of(fields, "stream_options"))
            fields["stream_options"] = dumps({**options, "include_usage": True})
        dropped: list[str] = []
        if additions.role:
            dropped += (*FORCED, "tool_choice")
            if envelope.output_tokens < ROLE_OUTPUT_TOKENS:
                dropped += OUTPUT_CAPS
        if additions.bare:
            dropped += TOOL_FIELDS
            leading = []
        if additions.model:
            fields["model"] = dumps(additions.model)
            dropped += (*OUTPUT_CAPS, "reasoning_effort", "thinking", "temperature", "top_p")
        fields = without(fields, dropped)
        head = lifetimes.of_head(fields, leading)
        return replace(envelope, fields=fields, leading=leading, marks=head, added=additions)

    def arrange(self, envelope: Envelope, view: Sequence[Message]) -> list[bytes]:
        leading = [message.raw for message in envelope.leading]
        added = envelope.added
        if added.bridges or catalogue.refuses_user_after_tool(added.model or envelope.model):
            view = bridged(view)
        if added.marks:
            return leading + marks.place(envelope, view)  # Claude needs no alternation
        return leading + alternating(view, envelope.written)

    def reply(self, envelope: Envelope, hidden: frozenset[str]) -> Reply:
        return ChatReply(envelope, hidden, self._write, self.error)

    def error(self, status: int, message: str, code: str) -> bytes:
        return openai_error(status, message, code)

    def _write(self, value: Json) -> Message:
        return _message(dumps(value), value, ROLES[value["role"]])


def _message(raw: bytes, value: Json, role: Role) -> Message:
    speaker = string(value.get("name"))
    return lifetimes.kind_for(value).of(raw, role, _parts(value, role), speaker=speaker)


def _parts(value: Json, role: Role) -> Iterator[Part]:
    if role == "tool":
        yield from result_parts(value.get("content"), string(value.get("tool_call_id")))
    else:
        yield from map(part_of, items_of(value.get("content")))
    if reasoning := value.get("reasoning_content") or value.get("reasoning"):
        yield Part("reasoning", string(reasoning))
    else:
        for block in objects(value.get("thinking_blocks")):
            yield reasoning_part(string(block.get("thinking")), block.get("data"))
    calls = objects(value.get("tool_calls"))
    if legacy := value.get("function_call"):
        calls = [{"function": legacy}]
    for call in calls:
        function = _function(call)
        arguments = string(function.get("arguments", function.get("input")))
        yield Part("call", arguments, string(call.get("id")), string(function.get("name")))


def _function(value: Json) -> Json:
    return mapping(value.get("function") or value.get("custom"))
