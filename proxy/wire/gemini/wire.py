"""Gemini's generateContent, streamGenerateContent and countTokens.

The URL names the model and says how the reply comes, so each URL has a wire of its own.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Literal
from urllib.parse import parse_qsl, unquote

from foldline.engines.core.engine import Offer
from foldline.engines.core.message import Message, Part, count_tokens
from foldline.proxy.wire.content import items_of
from foldline.proxy.wire.gemini import contents
from foldline.proxy.wire.gemini.contents import SIGNATURE, items_in, listed, named, write
from foldline.proxy.wire.gemini.reply import ArrayReply, GeminiReply
from foldline.proxy.wire.protocol import Additions, Envelope, Fields, Reply, Unreadable, Wire
from foldline.proxy.wire.values import (
    ROLE_OUTPUT_TOKENS,
    Json,
    dumps,
    field_of,
    loads,
    number,
    string,
    without,
)

Delivery = Literal["whole", "events", "array"]

COUNTING = ":countTokens"
METHODS = (":generateContent", ":streamGenerateContent", COUNTING)
# The Gemini API's paths, and the longer ones of Vertex AI, have one of these before the model.
COLLECTION = re.compile(r"/(?:models|tunedModels|endpoints)/")
# Only in this form may a count include the tools and the system prompt.
WRAPPED = re.compile(rb'(?si)\{\s*+"generate_?content_?request"\s*+:(.*)\}')
MAX_DECLARATIONS = 512
FREE_MODES = ("", "MODE_UNSPECIFIED", "AUTO", "ANY", "VALIDATED")
FORCED_FORM = (
    "responseMimeType",
    "responseSchema",
    "responseJsonSchema",
    "responseFormat",
    "responseModalities",
    "stopSequences",
    "candidateCount",
)
BARE = ("systemInstruction", "tools", "toolConfig")
STATUS_NAMES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class Gemini(Wire):
    name = "gemini"
    endpoint = METHODS[0]
    history_field = "contents"
    keep_alive = b"\n"

    def __init__(self, model: str = "", delivery: Delivery = "whole") -> None:
        self._model = model
        self._delivery = delivery

    def at(self, path: str, query: str) -> tuple[Wire, str] | None:
        collection = COLLECTION.search(path)
        if collection is None or not path.endswith(METHODS):
            return None
        model, _, method = path[collection.end() :].rpartition(":")
        delivery: Delivery = "whole"
        if method == "streamGenerateContent":
            options = dict(parse_qsl(query))
            delivery = "events" if options.get("alt", options.get("$alt")) == "sse" else "array"
        return _wire_for(unquote(model), delivery), path[collection.start() :]

    def unwrapped(self, count: bytes) -> bytes | None:
        found = WRAPPED.fullmatch(count.strip())
        return found[1] if found else None

    def wrapped(self, request: bytes) -> bytes:
        return b'{"generateContentRequest":%b}' % request

    def grouped(self, data: bytes, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
        return contents.grouped(data, spans)

    def describe(self, raw: bytes) -> Message:
        return contents.read(raw)

    def describe_after(self, raw: bytes, before: Message) -> Message:
        message = self.describe(raw)
        if len(message.results) > 1:
            return contents.in_call_order(message, before)
        return message

    def envelope(self, fields: Fields, leading: Sequence[Message]) -> Envelope:
        given = named(dict(fields))
        tools = _all_listed(field_of(given, "tools"), "a tool")
        declared = []
        for tool in tools:
            declared += _all_listed(tool.get("functionDeclarations"), "a function's declaration")
        config = named(field_of(given, "generationConfig"))
        calling = _calling(given)
        takes_tools = bool(declared) and number(config.get("candidateCount")) <= 1
        free = string(calling.get("mode")).upper() in FREE_MODES
        system = list(leading)
        if instruction := _instruction(given):
            system.insert(0, write({"role": "system", "parts": instruction}))
        return Envelope(
            fields=fields,
            leading=leading,
            system=system,
            model=self._model,
            stream=self._delivery != "whole",
            tool_names=frozenset(string(one.get("name")) for one in declared),
            tool_tokens=count_tokens(string(tools)) if tools else 0,
            tool_room=max(MAX_DECLARATIONS - len(declared), 0) if takes_tools else 0,
            can_call_tools=takes_tools and free and not calling.get("allowedFunctionNames"),
            output_tokens=0,  # the limit on input is a separate one
            structured=_is_structured(config),
            bypass=_bypass(given),
        )

    def user(self, text: str) -> Message:
        return write({"role": "user", "parts": [{"text": text}]})

    def results(self, results: Sequence[tuple[Part, str]]) -> list[Message]:
        parts = []
        for call, text in results:
            response: Json = {"name": call.name, "response": {"output": text}}
            if isinstance(call, contents.Call) and call.given_id:
                response["id"] = call.given_id
            parts.append({"functionResponse": response})
        return [write({"role": "user", "parts": parts})] if parts else []

    def edit(self, message: Message, texts: Mapping[int, str]) -> Message:
        return contents.edited(message, texts)

    def without_reasoning(self, message: Message) -> Sequence[Message]:
        if not any(part.kind == "reasoning" for part in message.parts):
            return [message]
        kept = []
        for item in items_in(loads(message.raw)):
            plain = without(item, [SIGNATURE])
            if plain and not item.get("thought"):
                kept.append(plain)
        turn = contents.model_turn(contents.signed(kept))
        return [turn] if turn.parts else []

    def dress(self, envelope: Envelope, additions: Additions) -> Envelope:
        fields = named(dict(envelope.fields))
        if additions.tools:
            fields["tools"] = dumps(_with_offers(field_of(fields, "tools"), additions.tools))
        if additions.guidance:
            parts = [*_instruction(fields), {"text": additions.guidance}]
            fields["systemInstruction"] = dumps({"parts": parts})
        if additions.role:
            _free(fields)
        if additions.last_round:
            _set_calling(fields, {"mode": "NONE"})
        if additions.model:
            fields = without(fields, ["model", "generationConfig"])
        if additions.bare:
            return replace(envelope, fields=without(fields, BARE), leading=[])
        return replace(envelope, fields=fields)

    def arrange(self, envelope: Envelope, view: Sequence[Message]) -> list[bytes]:
        """Calls may not follow another turn of the model's, and one content answers them all."""
        raws = [message.raw for message in envelope.leading]
        earlier = envelope.written.copy()  # the last view's merged contents
        envelope.written.clear()
        before = ""
        reply: Message | None = None
        for message in view:
            role = message.role
            raw = message.raw
            if reply and role == before and role in ("assistant", "tool"):
                pair = (raws.pop(), raw)
                raw = earlier.get(pair) or contents.merged(*pair, reply.call_ids).raw
                envelope.written[pair] = raw
            if role == "assistant":
                reply = message
            raws.append(raw)
            before = role
        return raws

    def with_images(self, note: Message, images: Sequence[tuple[Message, Part]]) -> Message:
        found = [contents.image_in(message, image) for message, image in images]
        return write({"role": "user", "parts": [{"text": note.prose}, *filter(None, found)]})

    def reply(self, envelope: Envelope, hidden: frozenset[str]) -> Reply:
        kind = ArrayReply if self._delivery == "array" else GeminiReply
        return kind(envelope, hidden, self.error)

    def error(self, status: int, message: str, code: str) -> bytes:
        name = STATUS_NAMES.get(status, "INVALID_ARGUMENT" if status < 500 else "INTERNAL")
        return dumps({"error": {"code": status, "message": message, "status": name}})


# The same object for the same URL, so that a request can reuse the last one's envelope.
_wire_for = lru_cache(maxsize=256)(Gemini)


def _instruction(fields: Fields) -> list[Json]:
    """The parts of the system prompt."""
    instruction = field_of(fields, "systemInstruction") or {}
    if not isinstance(instruction, dict) or instruction.keys() - {"role", "parts"}:
        raise Unreadable("systemInstruction is no content with parts")
    return _all_listed(instruction.get("parts"), "a part of systemInstruction")


def _all_listed(value: object, what: str) -> list[Json]:
    """For a list that is written again with ours in it, which must lose nothing of the client's."""
    if not all(isinstance(item, dict) for item in items_of(value)):
        raise Unreadable(f"{what} is no object")
    return listed(value)


def _calling(fields: Fields) -> Json:
    return named(named(field_of(fields, "toolConfig")).get("functionCallingConfig"))


def _set_calling(fields: dict[str, bytes], calling: Json) -> None:
    config = named(field_of(fields, "toolConfig"))
    fields["toolConfig"] = dumps({**config, "functionCallingConfig": calling})


def _is_structured(config: Json) -> bool:
    plain = config.get("responseMimeType") in (None, "", "text/plain")
    return not plain or bool(config.get("responseFormat"))


def _bypass(fields: Fields) -> str:
    if field_of(fields, "cachedContent"):
        return "the server holds the start of this conversation (cachedContent)"
    if _calling(fields).get("streamFunctionCallArguments"):
        return "the client asked for calls in pieces (streamFunctionCallArguments)"
    return ""


def _with_offers(tools: object, offers: Sequence[Offer]) -> list[Json]:
    """Ours join the client's last declarations: some models take only one list of them."""
    ours = []
    for name, description, schema in offers:
        ours.append({"name": name, "description": description, "parametersJsonSchema": schema})
    given = listed(tools)
    for tool in reversed(given):
        if declared := listed(tool.get("functionDeclarations")):
            tool["functionDeclarations"] = declared + ours
            return given
    return [*given, {"functionDeclarations": ours}]


def _free(fields: dict[str, bytes]) -> None:
    """Remove whatever forces a reply's form. Any other change could lose the cached view."""
    if string(_calling(fields).get("mode")).upper() == "ANY":
        _set_calling(fields, {"mode": "AUTO"})
    config = without(named(field_of(fields, "generationConfig")), FORCED_FORM)
    if number(config.get("maxOutputTokens")) < 2 * ROLE_OUTPUT_TOKENS:  # thinking counts too
        config.pop("maxOutputTokens", None)
    fields["generationConfig"] = dumps(config)
