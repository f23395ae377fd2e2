"""Showing retrieved images again. Not every protocol lets a tool's result hold one."""

from collections.abc import Iterator, Sequence
from itertools import islice

from foldline.engines.core.message import Message
from foldline.engines.core.turn import Picture
from foldline.proxy.wire.content import IMAGES, MARK, as_items, part_of
from foldline.proxy.wire.protocol import Wire
from foldline.proxy.wire.values import Json, dumps, load_object, objects, without

NOTE = "[Context notice, not from the user] The images that you asked for, in order: {refs}."
CACHE_MARKS = (MARK, "prompt_cache_breakpoint")
# Only the result of a computer call may hold this type.
RESPELLED = {"computer_screenshot": {"type": "input_image", "detail": "auto"}}


def shown_again(wire: Wire, pictures: Sequence[Picture]) -> Message:
    """A user message with the images as their client sent them."""
    notice = wire.user(NOTE.format(refs=", ".join(p.ref for p in pictures)))
    if shown := wire.with_images(notice, [(original, part) for _, original, part in pictures]):
        return shown.owned()
    note = load_object(notice.raw)
    content = as_items(note["content"])
    for _, original, part in pictures:
        found = (i for i in _images(load_object(original.raw)) if part_of(i).name == part.name)
        for image in islice(found, 1):
            content.append(without(image, CACHE_MARKS) | RESPELLED.get(image["type"], {}))
    return wire.describe(dumps({**note, "content": content})).owned()


def is_shown_again(message: Message) -> bool:
    return message.own and any(part.kind == "image" for part in message.parts)


def _images(value: Json) -> Iterator[Json]:
    """Of a message, or of the results in it."""
    for outer in _items(value):
        yield from (item for item in (outer, *_items(outer)) if item.get("type") in IMAGES)


def _items(value: Json) -> list[Json]:
    inside = value.get("content") or value.get("output")
    return objects(inside if isinstance(inside, list) else [inside])
