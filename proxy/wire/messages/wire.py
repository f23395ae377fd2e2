"""Anthropic Messages."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from foldline.engines.core.engine import Offer
from foldline.engines.core.message import Message, Part, Role, count_tokens
from foldline.proxy.wire import catalogue
from foldline.proxy.wire.caching import lifetimes, marks
from foldline.proxy.wire.caching.spelling import field_marked_at_end
from foldline.proxy.wire.content import (
    edited,
    edited_result,
    items_of,
    part_of,
    reasoning_part,
    result_parts,
    text_item,
)
from foldline.proxy.wire.messages.held import Threads
from foldline.proxy.wire.messages.order import after_first_turn, ordered
from foldline.proxy.wire.messages.reply import ERROR_TYPES, THINKING, MessagesReply
from foldline.proxy.wire.ordering import after_compaction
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
    string,
    without,
)

BINDING_BETA = "thinking-binding-controls-2026-08-01"
INLINE_BETA = "inline-tools-2026-09-15"
TOOL_ROOM = 128  # no limit is documented
ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
PINNED = (
    "compaction",
    "tool_reference",
    "tool_search_tool_result",
    "tool_addition",
    "tool_removal",
    "mcp_tool_listing",
)
BARE = ("system", "tools", "tool_choice", "mcp_servers", "container")
MODEL_SETTINGS = (
    "thinking",
    "context_management",
    "output_config",
    "speed",
    "fallbacks",
    "temperature",
    "top_p",
    "top_k",
)


class Messages(Wire):
    name = "messages"
    endpoint = "/messages"
    history_field = "messages"
    holding = Threads()

    def describe(self, raw: bytes) -> Message:
        return _described(raw, load_object(raw))

    def envelope(self, fields: Fields, leading: Sequence[Message]) -> Envelope:
        tools = objects(field_of(fields, "tools"))
        loaded = [tool for tool in tools if not tool.get("defer_loading")]
        prompt = field_of(fields, "system")
        system = [self._write({"role": "system", "content": prompt})] if prompt else []
        model = string(field_of(fields, "model"))
        config = mapping(field_of(fields, "output_config"))
        envelope = Envelope(
            fields=fields,
            leading=leading,
            system=[*system, *leading],
            model=model,
            stream=field_of(fields, "stream") is True,
            tool_names=frozenset(string(tool.get("name")) for tool in tools),
            tool_tokens=count_tokens(string(loaded)) if loaded else 0,
            tool_room=TOOL_ROOM if tools else 0,
            can_call_tools=bool(tools) and chooses_freely(fields),
            output_tokens=number(field_of(fields, "max_tokens")),
            # Without a loaded tool, the first one defined inline changes the head after all.
            takes_tools_inline=bool(loaded) and catalogue.takes_tools_inline(model),
            structured=is_structured(config.get("format") or field_of(fields, "output_format")),
            bypass=_bypass(fields),
            needs_marks=catalogue.needs_marks(model),
            marks=lifetimes.of_head(fields, leading),
        )
        return self.with_history(envelope, [])

    def with_history(self, envelope: Envelope, history: Sequence[Message]) -> Envelope:
        return lifetimes.cached_for(envelope, lifetimes.asked_by_marks(envelope, history))

    def user(self, text: str) -> Message:
        return self._write({"role": "user", "content": text})

    def results(self, results: Sequence[tuple[Part, str]]) -> list[Message]:
        blocks = [
            {"type": "tool_result", "tool_use_id": call.call_id, "content": text}
            for call, text in results
        ]
        return [self._write({"role": "user", "content": blocks})] if blocks else []

    def edit(self, message: Message, texts: Mapping[int, str]) -> Message:
        value = load_object(message.raw)
        content = value.get("content")
        if not isinstance(content, list):
            return self._write({**value, "content": edited(content, texts)})
        blocks = []
        first = 0  # the index of the block's first part
        for block in content:
            if _kind(block) == "tool_result":
                output = edited_result(block.get("content"), texts, first=first)
                blocks.append({**block, "content": output} if output else block)
            else:
                blocks += edited([block], texts, first=first)
            first += len(list(_parts(block)))
        return self._write({**value, "content": blocks})

    def without_reasoning(self, message: Message) -> Sequence[Message]:
        if not any(part.kind == "reasoning" for part in message.parts):
            return [message]
        value = load_object(message.raw)
        kept = [block for block in items_of(value["content"]) if _kind(block) not in THINKING]
        return [self._write({**value, "content": kept})] if kept else []

    def dress(self, envelope: Envelope, additions: Additions) -> Envelope:
        fields = dict(envelope.fields)
        leading = envelope.leading
        inline = []
        tools = [_defined(offer) for offer in additions.tools]
        if additions.goes_inline:
            inline = [self._write(_joining(tools, additions.guidance)).owned()]
        else:
            if tools:
                fields["tools"] = extended(fields.get("tools"), tools)
            if additions.guidance:
                fields["system"] = _guided(fields.get("system", b""), additions.guidance)
        if additions.guidance or additions.marks:
            fields |= _head_with_a_mark(envelope, fields, additions)
        if additions.role:
            fields = _freed(fields, envelope.output_tokens)
        if additions.last_round:
            fields["tool_choice"] = b'{"type":"none"}'
        thinking = mapping(field_of(fields, "thinking")) or {"type": "adaptive"}
        if additions.loose_signatures and thinking.get("type") in ("adaptive", "enabled"):
            binding = {"prefix_mismatch_behavior": "drop_block"}
            fields["thinking"] = dumps({**thinking, "block_binding": binding})
        if additions.model:
            fields = without(fields, MODEL_SETTINGS)
            fields |= {"model": dumps(additions.model), "max_tokens": dumps(2 * ROLE_OUTPUT_TOKENS)}
        if additions.bare:
            fields = without(fields, BARE)
            leading = []
        return replace(
            envelope,
            fields=fields,
            leading=leading,
            marks=lifetimes.of_head(fields, leading),
            added=additions,
            inline=inline,
        )

    def arrange(self, envelope: Envelope, view: Sequence[Message]) -> list[bytes]:
        arranged = ordered(after_compaction(view))
        if envelope.inline:
            arranged = after_first_turn(arranged, envelope.inline)
        return [message.raw for message in envelope.leading] + marks.place(envelope, arranged)

    def headers(self, additions: Additions) -> Mapping[str, str]:
        betas = []
        if additions.goes_inline:
            betas.append(INLINE_BETA)
        if additions.loose_signatures:
            betas.append(BINDING_BETA)
        return {"anthropic-beta": ",".join(betas)} if betas else {}

    def reply(self, envelope: Envelope, hidden: frozenset[str]) -> Reply:
        return MessagesReply(envelope, hidden, self._write, self.error)

    def error(self, status: int, message: str, code: str) -> bytes:
        kind = ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return dumps({"type": "error", "error": {"type": kind, "message": message}})

    def _write(self, value: Json) -> Message:
        return _described(dumps(value), value)


def _described(raw: bytes, value: Json) -> Message:
    role = ROLES.get(string(value.get("role")))
    if role is None:
        raise Unreadable("a message has no known role")
    blocks = items_of(value.get("content"))
    parts = [part for block in blocks for part in _parts(block)]
    if any(part.kind == "result" for part in parts):
        role = "tool"
    pinned = "output_config" in value or any(
        inner.get("type") in PINNED
        for block in objects(blocks)
        for inner in (block, *objects(block.get("content")))
    )
    return lifetimes.kind_for(value).of(raw, role, parts, pinned=pinned)


def _kind(block: Any) -> object:
    return mapping(block).get("type")


def _parts(block: Any) -> Iterator[Part]:
    kind = _kind(block)
    if kind == "tool_result":
        failed = block.get("is_error") is True or block.get("status") == "failed"
        yield from result_parts(block.get("content"), string(block.get("tool_use_id")), failed)
    elif kind == "tool_use":
        arguments = string(block.get("input"))
        yield Part("call", arguments, string(block.get("id")), string(block.get("name")))
    elif kind in THINKING:
        sealed = block.get("signature", block.get("data"))
        yield reasoning_part(string(block.get("thinking")), sealed)
    else:
        yield part_of(block)


def _bypass(fields: Fields) -> str:
    if field_of(fields, "thread"):
        return "the server holds this conversation (thread)"
    edits = objects(mapping(field_of(fields, "context_management")).get("edits"))
    compacts = any(string(edit.get("type")).startswith("compact") for edit in edits)
    if compacts or field_of(fields, "compaction"):
        return "the client asked the server to compact this conversation"
    return ""


def _defined(offer: Offer) -> Json:
    return {"name": offer.name, "description": offer.description, "input_schema": offer.parameters}


def _joining(tools: list[Json], guidance: str) -> Json:
    """A system message that gives the model these tools from there on."""
    blocks = [
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}
        for tool in tools
    ]
    if guidance:
        blocks.append(text_item(guidance))
    return {"role": "system", "content": blocks}


def _guided(system: bytes, guidance: str) -> bytes:
    if system.startswith(b'"') and system != b'""':
        system = b'[{"type":"text","text":%b}]' % system
    return extended(system if system.startswith(b"[") else None, [text_item(guidance)])


def _head_with_a_mark(envelope: Envelope, fields: Fields, additions: Additions) -> Fields:
    """The field that ends the head, marked. Otherwise every rewrite would write the head again."""
    head = envelope.marks
    lifetime = envelope.cache_seconds or (lifetimes.SHORT if additions.marks else 0)
    if head.system or not lifetime or len(head.lifetimes) >= marks.MAX_MARKS - 1:
        return {}
    if head.tools:
        lifetime = head.tools[-1]
    if field_of(fields, "system"):
        return {"system": field_marked_at_end(fields["system"], lifetime)}
    if "tools" in fields and not head.tools:
        return {"tools": field_marked_at_end(fields["tools"], lifetime)}
    return {}


def _freed(fields: dict[str, bytes], output_tokens: int) -> dict[str, bytes]:
    """Less whatever forces a reply's form. Any other change would lose the cached view."""
    dropped = ["stop_sequences", "output_format", "safeguards"]  # no call of its will be run
    if mapping(field_of(fields, "tool_choice")).get("type") in ("any", "tool"):
        dropped.append("tool_choice")
    config = without(mapping(field_of(fields, "output_config")), ["format"])
    fields = without(fields, dropped if config else [*dropped, "output_config"])
    fields |= {"output_config": dumps(config)} if config else {}
    return fields | {"max_tokens": dumps(max(output_tokens, ROLE_OUTPUT_TOKENS))}
