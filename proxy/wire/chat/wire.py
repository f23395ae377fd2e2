"""OpenAI Chat Completions, and the servers that imitate it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from foldline.engines.core.message import Message, Part, Role, count_tokens
from foldline.proxy.wire.chat.reply import ChatReply
from foldline.proxy.wire.content import (
    edited,
    edited_result,
    items_of,
    joined,
    part_of,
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
REASONING = ("reasoning_content", "reasoning", "reasoning_details")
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
        return Message.of(raw, role, _parts(value, role))

    def envelope(self, fields: Fields, leading: Sequence[Message]) -> Envelope:
        tools = objects(field_of(fields, "tools"))
        stream = field_of(fields, "stream") is True
        single = number(field_of(fields, "n")) <= 1
        return Envelope(
            fields=fields,
            leading=leading,
            system=leading,
            model=string(field_of(fields, "model")),
            stream=stream,
            tool_names=frozenset(string(_function(tool).get("name")) for tool in tools),
            tool_tokens=count_tokens(string(tools)) if tools else 0,
            tool_room=MAX_TOOLS - len(tools) if tools and single else 0,
            can_call_tools=bool(tools) and chooses_freely(fields),
            output_tokens=max(number(field_of(fields, cap)) for cap in OUTPUT_CAPS),
            lacks_usage=stream
            and not mapping(field_of(fields, "stream_options")).get("include_usage"),
        )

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
        return [self._write(without(load_object(message.raw), REASONING))]

    def dress(self, envelope: Envelope, additions: Additions) -> Envelope:
        fields, leading = dict(envelope.fields), list(envelope.leading)
        if additions.tools:
            tools = [{"type": "function", "function": tool._asdict()} for tool in additions.tools]
            fields["tools"] = extended(fields.get("tools"), tools)
        if additions.guidance:
            system = load_object(leading[0].raw) if leading else {"role": "system"}
            content = joined(system.get("content"), additions.guidance)
            leading[:1] = [self._write({**system, "content": content})]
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
            dropped, leading = [*dropped, *TOOL_FIELDS], []
        if additions.model:
            fields["model"] = dumps(additions.model)
            dropped += (*OUTPUT_CAPS, "reasoning_effort", "thinking", "temperature", "top_p")
        return replace(envelope, fields=without(fields, dropped), leading=leading)

    def arrange(self, envelope: Envelope, view: Sequence[Message]) -> list[bytes]:
        raws = [message.raw for message in envelope.leading]
        joinable = ours = False
        for message in view:
            # Some chat templates insist that roles alternate.
            if joinable and message.role == "user" and (ours or message.own):
                raws[-1], ours = _merged(raws[-1], message.raw), True
            else:
                raws.append(message.raw)
                joinable, ours = message.role == "user", message.own
        return raws

    def reply(self, envelope: Envelope, hidden: frozenset[str]) -> Reply:
        return ChatReply(envelope, hidden, self._write, self.error)

    def error(self, status: int, message: str, code: str) -> bytes:
        return openai_error(status, message, code)

    def _write(self, value: Json) -> Message:
        role = ROLES[value["role"]]
        return Message.of(dumps(value), role, _parts(value, role))


def _parts(value: Json, role: Role) -> Iterator[Part]:
    if role == "tool":
        yield from result_parts(value.get("content"), string(value.get("tool_call_id")))
    else:
        yield from map(part_of, items_of(value.get("content")))
    if reasoning := value.get("reasoning_content") or value.get("reasoning"):
        yield Part("reasoning", string(reasoning))
    calls = objects(value.get("tool_calls"))
    if legacy := value.get("function_call"):
        calls = [{"function": legacy}]
    for call in calls:
        function = _function(call)
        arguments = string(function.get("arguments", function.get("input")))
        yield Part("call", arguments, string(call.get("id")), string(function.get("name")))


def _function(value: Json) -> Json:
    return mapping(value.get("function") or value.get("custom"))


@lru_cache(maxsize=256)
def _merged(first: bytes, second: bytes) -> bytes:
    earlier, later = load_object(first), load_object(second)
    content = joined(earlier.get("content"), later.get("content"))
    return dumps({**earlier, **later, "content": content})
