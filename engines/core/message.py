"""One wire message, described in terms that no protocol owns."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Literal, Protocol, Self

import orjson
from msgspec import Struct
from msgspec.structs import replace

Role = Literal["system", "user", "assistant", "tool"]
PartKind = Literal["text", "reasoning", "call", "result", "image", "other"]

CHARACTERS_PER_TOKEN = 3.8
MESSAGE_TOKENS = 4
IMAGE_TOKENS = 1500


def fingerprint(data: bytes) -> bytes:
    return sha256(data).digest()[:16]


def count_tokens(text: str) -> int:
    """An estimate: a CJK character takes a token, other text far less."""
    wide = 0 if text.isascii() else (len(text.encode()) - len(text)) // 2
    return int(max(len(text) - wide, 0) / CHARACTERS_PER_TOKEN) + wide


class Part(Struct, frozen=True, gc=False):
    """`text` is a call's arguments or a result's output; images and unknown parts have none."""

    kind: PartKind
    text: str = ""
    call_id: str = ""
    name: str = ""  # a call's tool; for an image or unknown part, whatever tells it from another
    failed: bool = False
    opaque_tokens: int = 0  # what the part weighs beyond its text

    @property
    def tokens(self) -> int:
        return count_tokens(self.text) + self.opaque_tokens


class Message(Struct, frozen=True, gc=False):
    """A message that holds any tool result has the role `tool`, whatever its protocol calls it."""

    raw: bytes
    role: Role
    parts: tuple[Part, ...]
    key: bytes  # equal for every spelling of the same content
    tokens: int
    calls: tuple[Part, ...]
    results: tuple[Part, ...]
    pinned: bool = False  # it defines tools or holds provider state, so no block may replace it
    own: bool = False  # the proxy wrote it
    is_block: bool = False  # the proxy wrote it to stand in for earlier messages

    @classmethod
    def of(
        cls,
        raw: bytes,
        role: Role,
        parts: Iterable[Part],
        *,
        pinned: bool = False,
        speaker: str = "",
    ) -> Self:
        parts = tuple(parts)
        tokens = MESSAGE_TOKENS
        calls = []
        results = []
        for part in parts:
            tokens += part.tokens
            if part.kind == "call":
                calls.append(part)
            elif part.kind == "result":
                results.append(part)
        key = _key(role, parts)
        if speaker and role == "user":  # the model reads the name, and it tells people apart
            key = fingerprint(key + speaker.encode(errors="replace"))
        return cls(raw, role, parts, key, tokens, tuple(calls), tuple(results), pinned)

    def owned(self) -> Self:
        return replace(self, own=True)

    def as_block(self) -> Self:
        return replace(self, own=True, is_block=True)

    @property
    def prose(self) -> str:
        """What the speaker wrote: no reasoning, calls or results."""
        return "\n".join([part.text for part in self.parts if part.kind == "text"])

    @property
    def text(self) -> str:
        """Everything readable but the reasoning, as search indexes it and retrieval returns it."""
        return "\n".join(filter(None, map(_readable, self.parts)))

    @property
    def call_ids(self) -> tuple[str, ...]:
        return tuple([part.call_id for part in self.calls or self.results])


class Writer(Protocol):
    """The few messages that the proxy makes, spelled in a session's protocol."""

    def describe(self, raw: bytes) -> Message: ...

    def user(self, text: str) -> Message: ...

    def edit(self, message: Message, texts: Mapping[int, str]) -> Message:
        """Put text in place of the text, result or image parts at these indexes."""

    def without_reasoning(self, message: Message) -> Sequence[Message]:
        """The message less its reasoning; nothing if that was all of it."""


def _readable(part: Part) -> str:
    match part.kind:
        case "call":
            return f"{part.name} {part.text}"
        case "image":
            return "[image]"
        case "reasoning":
            return ""
        case _:
            return part.text


def _key(role: Role, parts: tuple[Part, ...]) -> bytes:
    # Clients respell call ids, JSON and outer whitespace, drop reasoning and join text parts.
    prose = ""
    pieces = []
    for part in parts:
        if part.kind == "text":
            prose += part.text if role == "assistant" else part.text.strip()
        elif part.kind == "call":
            pieces += [part.name.encode(), _canonical_arguments(part.text)]
        elif part.kind != "reasoning":
            pieces += [part.name.encode(), part.text.encode()]
    return fingerprint(b"\0".join([role.encode(), prose.strip().encode(), *pieces]))


def _canonical_arguments(text: str) -> bytes:
    try:
        return orjson.dumps(orjson.loads(text or "{}"), option=orjson.OPT_SORT_KEYS)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return text.encode()
