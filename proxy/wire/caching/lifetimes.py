"""How long a request asks the provider to keep its prompt.

Claude caches a prompt only up to a `cache_control` mark, and each mark has a lifetime. OpenAI
caches every prompt, and takes a lifetime as a field of the request.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from foldline.engines.core.message import Message
from foldline.proxy.wire.content import MARK
from foldline.proxy.wire.protocol import Envelope, Fields, HeadMarks
from foldline.proxy.wire.values import Json, field_of, loads, mapping, objects, string

SHORT = 300  # seconds
LONG = 3600
OPENAI_LIFETIMES = {"30m": 1800, "1h": 3600, "12h": 43_200, "24h": 86_400}
MARK_KEY = b'"cache_control"'
# Clients put their marks this near to a history's two ends.
NEAR_START = 4
NEAR_END = 8


class Marked(Message, frozen=True, gc=False):
    """A message with a cache mark, told by its type so that no view is searched for marks."""


def kind_for(message: Json) -> type[Message]:
    return Marked if any(of_blocks([message])) else Message


def mark_for(lifetime: float) -> Json:
    if lifetime == LONG:
        return {"type": "ephemeral", "ttl": "1h"}
    return {"type": "ephemeral"}


def of_blocks(blocks: object, depth: int = 2) -> Iterator[int]:
    """The lifetimes of the marks on these objects and in their content, in the prompt's order."""
    for block in objects(blocks):
        if depth:
            yield from of_blocks(block.get("content"), depth - 1)
        if mark := block.get(MARK):
            yield LONG if mapping(mark).get("ttl") == "1h" else SHORT


def of_message(message: Message) -> tuple[int, ...]:
    if type(message) is not Marked:
        return ()
    return tuple(of_blocks([loads(message.raw)]))


def of_head(fields: Fields, leading: Sequence[Message]) -> HeadMarks:
    system = _of_field(fields, "system")
    for message in leading:
        system += of_message(message)
    automatic = tuple(of_blocks([{MARK: field_of(fields, MARK)}]))
    return HeadMarks(_of_field(fields, "tools"), system, automatic)


def _of_field(fields: Fields, name: str) -> tuple[int, ...]:
    raw = fields.get(name, b"")
    return tuple(of_blocks(loads(raw))) if MARK_KEY in raw else ()


def asked_by_marks(envelope: Envelope, history: Sequence[Message]) -> int:
    """The head's shortest lifetime, or else the history's longest. 0 if nothing is marked."""
    if envelope.marks.lifetimes:
        return min(envelope.marks.lifetimes)
    ends = (*history[:NEAR_START], *history[-NEAR_END:])
    return max((lifetime for message in ends for lifetime in of_message(message)), default=0)


def asked_of_openai(fields: Fields) -> int | None:
    ttl = mapping(field_of(fields, "prompt_cache_options")).get("ttl")
    return OPENAI_LIFETIMES.get(string(ttl or field_of(fields, "prompt_cache_retention")))


def cached_for(envelope: Envelope, lifetime: int | None) -> Envelope:
    """The envelope with this lifetime for its marks; itself if it has that already."""
    if lifetime == envelope.cache_seconds:
        return envelope
    return replace(envelope, cache_seconds=lifetime)
