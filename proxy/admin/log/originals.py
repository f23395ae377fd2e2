"""Getting an original back by its ref."""

from collections.abc import Sequence

import orjson
from msgspec import Struct

from foldline.engines.core.log import Log
from foldline.engines.core.message import Message, Part
from foldline.engines.core.records import Block, Entry
from foldline.engines.core.refs import Ref
from foldline.proxy.admin.figures import PAGE
from foldline.proxy.admin.history.items import preview_of
from foldline.proxy.admin.history.timeline import timeline_of
from foldline.proxy.admin.log.blanks import blank_branch
from foldline.proxy.admin.log.images import Image, images_in
from foldline.proxy.admin.log.stored import Stored, opened
from foldline.proxy.errors import ProxyError
from foldline.proxy.services import Services


class Passage(Struct, frozen=True):
    ref: str
    kind: str  # a part's kind, or a block's
    name: str  # a call's tool, a block's topic, or the address of an image that is only linked to
    text: str
    arguments: dict[str, str] = {}  # a call's, each as plain text
    image: int = 0  # which of the message's images it is, from 1, if a browser can show it


class Original(Struct, frozen=True):
    ref: str
    role: str
    tokens: int
    preview: str


class Shown(Struct, frozen=True, omit_defaults=True):
    session: str
    ref: str
    kind: str  # a message's role, or a block's kind
    time: float
    parts: list[Passage]
    raw: str = ""  # a message as the client sent it
    previous: str = ""  # this and the next are its neighbours on the newest branch through it
    next: str = ""
    turn: int = 0  # the first that sent it, or for a reply the one that it answered
    children: tuple[str, ...] = ()  # this and the rest are a block's
    original_count: int = 0
    originals: tuple[Original, ...] = ()


async def show(
    services: Services, session: str, ref: str, offset: int = 0, limit: int = PAGE
) -> Shown:
    """A message, a part of one, or a block with a page of the messages that it stands for."""
    async with opened(services, session) as stored:
        wanted, found = stored.find(ref)
        if isinstance(found, Block):
            return await _block(stored, found, offset, limit)
        return await _message(stored, found, wanted)


async def original(services: Services, session: str, ref: str) -> Message:
    async with opened(services, session) as stored:
        _, found = stored.find(ref)
        if isinstance(found, Block):
            raise ProxyError(404, "no_ref", f"{ref} is a block, and no message.")
        [message] = await stored.messages([stored.session.log.original(found).content])
        return message


def original_lines(entries: Sequence[Entry], messages: Sequence[Message]) -> list[Original]:
    return [
        Original(_name(entry.number), message.role, message.tokens, preview_of(message))
        for entry, message in zip(entries, messages, strict=True)
    ]


async def _block(stored: Stored, block: Block, offset: int, limit: int) -> Shown:
    name = str(Ref("b", block.number))
    span = blank_branch(stored.session, block.read).entries[block.start : block.stop]
    page = span[offset : offset + limit]
    messages = await stored.messages([stored.session.log.original(entry).content for entry in page])
    return Shown(
        stored.session.id,
        name,
        block.kind,
        block.time,
        [Passage(name, block.kind, block.topic, block.text)],
        children=tuple(str(Ref("b", number)) for number in block.children),
        original_count=len(span),
        originals=tuple(original_lines(page, messages)),
    )


async def _message(stored: Stored, entry: Entry, ref: Ref) -> Shown:
    log = stored.session.log
    [message] = await stored.messages([log.original(entry).content])
    images = enumerate(images_in(message), 1)
    parts = []
    for number, part in enumerate(message.parts, 1):
        image = next(images, None) if part.kind == "image" else None
        parts.append(_passage(str(ref._replace(part=number)), part, image))
    if ref.part > len(parts):
        raise ProxyError(404, "no_ref", f"{ref._replace(part=0)} has {len(parts)} part(s).")

    timeline = await timeline_of(stored.services.store, stored.listing.identity)
    if entry.role == "assistant":
        turn = timeline.leading_to(log, entry.number)
    else:
        turn = _first_sending(log, entry, timeline.ending_at)
    children = log.children.get(entry.number)
    return Shown(
        stored.session.id,
        str(ref),
        message.role,
        entry.time,
        [parts[ref.part - 1]] if ref.part else parts,
        message.raw.decode(),
        previous=_name(entry.parent) if entry.parent else "",
        next=_name(children[-1].number) if children else "",
        turn=turn,
    )


def _first_sending(log: Log, entry: Entry, ending_at: dict[int, list[int]]) -> int:
    number = entry.number
    while number not in ending_at and number in log.children:
        number = log.children[number][0].number
    return ending_at.get(number, [0])[0]


def _passage(ref: str, part: Part, numbered: tuple[int, Image] | None) -> Passage:
    if numbered:
        number, image = numbered
        return Passage(ref, part.kind, image.link, "", image=number if image.can_be_shown else 0)
    if part.kind == "call":
        return Passage(ref, part.kind, part.name, part.text, _arguments(part.text))
    return Passage(ref, part.kind, "", part.text)


def _arguments(text: str) -> dict[str, str]:
    """Nothing, unless they are a JSON object."""
    try:
        values = orjson.loads(text)
        if not isinstance(values, dict):
            return {}
        return {name: _plain(value) for name, value in values.items()}
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return {}


def _plain(value: object) -> str:
    if isinstance(value, str):
        return value
    return orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()


def _name(number: int) -> str:
    return str(Ref("m", number))
