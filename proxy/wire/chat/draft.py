"""One Chat Completions round, put together from its chunks as the upstream wants it back."""

from dataclasses import dataclass, field

from foldline.proxy.wire.content import is_text, items_of, text_of
from foldline.proxy.wire.values import Json, mapping, objects, string

TEXTS = ("content", "reasoning_content", "reasoning", "refusal")


@dataclass(slots=True)
class Call:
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
class Draft:
    """The round in progress."""

    texts: dict[str, list[str]] = field(default_factory=dict)
    details: list[Json] = field(default_factory=list)
    thinking: list[Json] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    indexed: dict[str, Call] = field(default_factory=dict)  # the newest call at each index
    ending: list[tuple[Json | None, bytes]] = field(default_factory=list)  # None is `[DONE]`
    usage: Json | None = None
    service: object = None
    finish: str = ""
    whole: Json | None = None  # the body, if the round was not streamed

    def add_content(self, delta: Json) -> bool:
        """Add all of a delta but its calls. Returns whether any of that says something."""
        said = False
        for name, value in delta.items():
            if name in TEXTS and isinstance(value, str):
                self.texts.setdefault(name, []).append(value)
            elif name == "content" and value:  # Mistral streams a list of typed items
                pieces = (text_of(item) for item in items_of(value) if is_text(item))
                self.texts.setdefault(name, []).extend(pieces)
            elif name == "reasoning_details":
                _add_details(self.details, objects(value))
            elif name == "thinking_blocks":
                _add_thinking(self.thinking, objects(value))
            if value and name not in ("role", "tool_calls"):
                said = True
        return said

    def add_to_call(self, piece: Json) -> Call:
        """Returns the call that this piece begins or continues."""
        index = string(piece.get("index"))
        function = mapping(piece.get("function") or piece.get("custom"))
        name = function.get("name")
        arguments = function.get("arguments", function.get("input"))
        call = self.indexed.get(index)
        if call is None or call.ends_before(piece.get("id"), name, arguments):
            call = self.indexed[index] = Call()
            self.calls.append(call)
        if name and name != call.name:
            call.name += string(name)
        if arguments or arguments == {}:
            call.arguments.append(string(arguments))
        for key, value in piece.items():
            if value and key not in ("index", "function"):
                call.value[key] = value
        return call

    def message(self) -> Json:
        if self.whole:
            choice = objects(self.whole["choices"])[0]
            return {**mapping(choice.get("message")), "role": "assistant"}
        message: Json = {"role": "assistant", "content": None if self.calls else ""}
        for name, pieces in self.texts.items():
            text = "".join(pieces)
            if text or name == "reasoning_content":  # DeepSeek wants this back even when empty
                message[name] = text
        if self.details:
            message["reasoning_details"] = self.details
        if self.thinking:
            message["thinking_blocks"] = self.thinking
        if self.calls:
            message["tool_calls"] = [call.whole() for call in self.calls]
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
