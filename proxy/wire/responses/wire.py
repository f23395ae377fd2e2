"""OpenAI Responses. Each item of the input is one message."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec

from foldline.engines.core.message import Message, Part, Role, count_tokens, fingerprint
from foldline.proxy.wire import catalogue
from foldline.proxy.wire.caching import lifetimes
from foldline.proxy.wire.content import (
    edited,
    edited_result,
    items_of,
    joined,
    part_of,
    reasoning_part,
    result_parts,
    text_of,
)
from foldline.proxy.wire.ordering import after_compaction
from foldline.proxy.wire.protocol import Additions, Envelope, Fields, Reply, Unreadable, Wire
from foldline.proxy.wire.responses.held import StoredResponses, reference
from foldline.proxy.wire.responses.order import ordered
from foldline.proxy.wire.responses.reply import ResponsesReply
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

TOOL_ROOM = 128  # no limit is documented
TOOLS_ITEM = "additional_tools"
ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}
ITEM_ROLES: dict[str, Role] = {
    TOOLS_ITEM: "system",
    "compaction": "system",
    "configuration_update": "system",
    "agent_message": "user",
    "compaction_trigger": "user",
    "mcp_approval_response": "user",
}
PINNED = (
    TOOLS_ITEM,
    "compaction",
    "compaction_trigger",
    "configuration_update",
    "tool_search_output",
    "mcp_list_tools",
    "mcp_approval_request",
    "mcp_approval_response",
    "program",
    "program_output",
)
ARGUMENTS = ("arguments", "input", "action", "actions", "operation")
SERVER_HELD = ("previous_response_id", "conversation")
BARE = ("instructions", "prompt", "tools", "tool_choice", "parallel_tool_calls", "max_tool_calls")
MODEL_SETTINGS = ("reasoning", "include", "text", "max_output_tokens", "temperature", "top_p")


class Responses(Wire):
    name = "responses"
    endpoint = "/responses"
    history_field = "input"
    takes_text = True
    holding = StoredResponses()

    def describe(self, raw: bytes) -> Message:
        return _described(raw, load_object(raw))

    def envelope(self, fields: Fields, leading: Sequence[Message]) -> Envelope:
        tools = objects(field_of(fields, "tools"))
        loaded = [tool for tool in tools if not tool.get("defer_loading")]
        for message in leading:
            if message.pinned:
                tools += objects(load_object(message.raw).get("tools"))
        members = (inner for tool in tools for inner in objects(tool.get("tools")))
        prompt = field_of(fields, "instructions")
        system = [self._write({"role": "system", "content": prompt})] if prompt else []
        model = string(field_of(fields, "model"))
        return Envelope(
            fields=fields,
            leading=leading,
            system=[*system, *leading],
            model=model,
            stream=field_of(fields, "stream") is True,
            tool_names=frozenset(string(t.get("name", t.get("type"))) for t in (*tools, *members)),
            tool_tokens=count_tokens(string(loaded)) if loaded else 0,
            tool_room=TOOL_ROOM if tools else 0,
            can_call_tools=bool(tools) and chooses_freely(fields),
            output_tokens=number(field_of(fields, "max_output_tokens")),
            takes_tools_inline=model.startswith("gpt") and catalogue.takes_tools_inline(model),
            structured=is_structured(mapping(field_of(fields, "text")).get("format")),
            cache_seconds=lifetimes.asked_of_openai(fields),
            bypass=_bypass(fields),
        )

    def user(self, text: str) -> Message:
        return self._message("user", text)

    def _message(self, role: str, text: str) -> Message:
        content = [{"type": "input_text", "text": text}]
        return self._write({"type": "message", "role": role, "content": content})

    def results(self, results: Sequence[tuple[Part, str]]) -> list[Message]:
        return [
            self._write({"type": "function_call_output", "call_id": call.call_id, "output": text})
            for call, text in results
        ]

    def edit(self, message: Message, texts: Mapping[int, str]) -> Message:
        item = load_object(message.raw)
        if item.get("type") in ("function_call_output", "custom_tool_call_output"):
            item["output"] = edited_result(item.get("output"), texts, "input_text")
        elif message.results and isinstance(item.get("output"), str):
            item["output"] = texts.get(0, item["output"])
        elif item.get("type") == "shell_call_output" and 0 in texts:
            last = (objects(item.get("output")) or [{}])[-1]
            item["output"] = [{**last, "stdout": texts[0], "stderr": ""}]
        elif "content" in item and item.get("type") != "reasoning":
            kind = "output_text" if message.role == "assistant" else "input_text"
            item["content"] = edited(item["content"], texts, kind)
        return self._write(item)

    def without_reasoning(self, message: Message) -> Sequence[Message]:
        # An item's id makes the upstream ask for the reasoning that came with it.
        item = load_object(message.raw)
        if item.get("type") == "reasoning":
            return []
        optional = message.calls or item.get("type", "message") == "message"
        return [self._write(without(item, ["id"])) if optional and "id" in item else message]

    def dress(self, envelope: Envelope, additions: Additions) -> Envelope:
        fields = dict(envelope.fields)
        leading = list(envelope.leading)
        tools = [{"type": "function", **o._asdict(), "strict": False} for o in additions.tools]
        if additions.goes_inline:
            leading.append(self._write({"type": TOOLS_ITEM, "role": "developer", "tools": tools}))
            if additions.guidance:
                leading.append(self._message("developer", additions.guidance))
        else:
            if tools:
                self._add_tools(fields, leading, tools)
            if additions.guidance:
                self._add_guidance(fields, leading, additions.guidance)
        if additions.role:
            fields = _freed(fields, envelope.output_tokens)
        if additions.last_round:
            fields["tool_choice"] = b'"none"'
        if additions.model:
            fields = without(fields, MODEL_SETTINGS) | {"model": dumps(additions.model)}
        if additions.bare:
            fields = without(fields, BARE)
            leading = []
        return replace(envelope, fields=fields, leading=leading, added=additions)

    def _add_tools(
        self, fields: dict[str, bytes], leading: list[Message], tools: list[Json]
    ) -> None:
        """Beside the client's own."""
        if not field_of(fields, "tools"):
            for at, message in enumerate(leading):
                item = load_object(message.raw)
                if item.get("type") == TOOLS_ITEM:
                    leading[at] = self._write({**item, "tools": objects(item.get("tools")) + tools})
                    return
        fields["tools"] = extended(fields.get("tools"), tools)

    def _add_guidance(self, fields: dict[str, bytes], leading: list[Message], text: str) -> None:
        """At the end of the client's system prompt."""
        for at in reversed(range(len(leading))):
            item = load_object(leading[at].raw)
            if item.get("type", "message") == "message":
                content = joined(item.get("content"), text, "input_text")
                leading[at] = self._write({**item, "content": content})
                return
        fields["instructions"] = dumps(joined(field_of(fields, "instructions"), text, "input_text"))

    def arrange(self, envelope: Envelope, view: Sequence[Message]) -> list[bytes]:
        leading = [message.raw for message in envelope.leading]
        return leading + ordered(after_compaction(view), compacts=not envelope.added.role)

    def reply(self, envelope: Envelope, hidden: frozenset[str]) -> Reply:
        return ResponsesReply(envelope, hidden, self._write, self.error)

    def error(self, status: int, message: str, code: str) -> bytes:
        return openai_error(status, message, code)

    def _write(self, item: Json) -> Message:
        return _described(dumps(item), item)


def _described(raw: bytes, item: Json) -> Message:
    kind = string(item.get("type")) or ("message" if "role" in item else "item_reference")
    if kind == "item_reference":
        return reference(raw, item)
    if kind == "reasoning":
        return _reasoning(raw, item)
    parts = tuple(_parts(item, kind))
    if kind == "message":
        role = ROLES.get(string(item.get("role")))
    elif parts and parts[0].kind == "result":
        role = "tool"
    else:
        # As part of a reply, an unknown item is never parted from the reasoning before it.
        role = ITEM_ROLES.get(kind) or ROLES.get(string(item.get("role")), "assistant")
    if role is None:
        raise Unreadable("a message has no known role")
    return Message.of(raw, role, parts, pinned=kind in PINNED)


def _reasoning(raw: bytes, item: Json) -> Message:
    text = "\n".join(map(text_of, items_of(item.get("content") or item.get("summary"))))
    sealed = string(item.get("encrypted_content"))
    message = Message.of(raw, "assistant", [reasoning_part(text, sealed)])
    # Keys ignore reasoning, which would make all of these items one, whatever reply they open.
    return msgspec.structs.replace(message, key=fingerprint((sealed or text.strip()).encode()))


def _parts(item: Json, kind: str) -> Iterator[Part]:
    call_id = string(item.get("id" if kind == "local_shell_call_output" else "call_id"))
    if kind in ("message", "agent_message"):
        yield from map(part_of, items_of(item.get("content")))
    elif kind.endswith("_call") and call_id:
        arguments = next((string(item[name]) for name in ARGUMENTS if name in item), "")
        yield Part("call", arguments, call_id, string(item.get("name") or kind[: -len("_call")]))
    elif kind == "shell_call_output":
        streams = (s for o in objects(item.get("output")) for s in map(o.get, ("stdout", "stderr")))
        yield from result_parts(list(filter(None, streams)), call_id)
    elif kind.endswith(("_call_output", "_search_output")) and call_id:
        output = item.get("output", item.get("tools"))
        yield from result_parts(output, call_id, item.get("status") == "failed")
    elif kind == TOOLS_ITEM:
        tools = dumps(item.get("tools"), sort=True)
        tokens = count_tokens(tools.decode())
        yield Part("other", name=fingerprint(tools).hex(), opaque_tokens=tokens)
    else:
        yield part_of({k: v for k, v in item.items() if v and k not in ("id", "status")})


def _bypass(fields: Fields) -> str:
    if held := next((name for name in SERVER_HELD if field_of(fields, name)), None):
        return f"the server holds this conversation ({held})"
    if field_of(fields, "background"):
        return "a background response is fetched later, so hidden rounds cannot run"
    if any(m.get("type") == "compaction" for m in objects(field_of(fields, "context_management"))):
        return "the client asked the server to compact this conversation"
    return ""


def _freed(fields: dict[str, bytes], output_tokens: int) -> dict[str, bytes]:
    """Less whatever forces a reply's form. Nothing is added: the ChatGPT backend takes little."""
    dropped = ["max_output_tokens"] if output_tokens < ROLE_OUTPUT_TOKENS else []
    if field_of(fields, "tool_choice") not in ("auto", "none"):
        dropped.append("tool_choice")
    text = without(mapping(field_of(fields, "text")), ["format"])
    return without(fields, dropped) | ({"text": dumps(text)} if "text" in fields else {})
