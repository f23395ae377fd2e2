"""The tool that reads a ref: `decompress`, or `context_read`."""

from pydantic import AliasChoices, Field, NonNegativeInt

from foldline.engines.core.arguments import Arguments, Words
from foldline.engines.core.features import lookup_names
from foldline.engines.core.message import count_tokens
from foldline.engines.core.records import Entry
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Picture, Turn
from foldline.engines.recall.options import RecallOptions
from foldline.engines.recall.reach import Reach, absence, resolve, timeline_of, whereabouts
from foldline.engines.recall.retrieval import around, find_item, originals, read
from foldline.engines.recall.room import room, spend

MOST_PICTURES = 4  # in one round
PICTURES = (
    "\n[Images follow once, if this was the reply's only call and they can be sent. "
    "Note what you need from them, and do not guess at one that is missing.]"
)


class ReadArguments(Arguments):
    example = "a ref such as m00012 or b3, and optionally full and offset"
    ref: Words = Field(validation_alias=AliasChoices("blockId", "contextRef", "block_id", "id"))
    full: bool = False
    offset: NonNegativeInt | None = None
    around: bool | None = None


def answer_read(turn: Turn, options: RecallOptions, asked: ReadArguments) -> Steps[str]:
    reach, ref, last = yield from resolve(turn, asked.ref)
    item = find_item(reach, ref)
    tokens = room(turn, options.fill_limit)
    message = item if isinstance(item, Entry) and last is None else None

    if message and not ref.part and _wants_neighbours(turn, asked):
        text = yield from around(reach, message, tokens)
    else:
        out_of_view = bool(reach.session or absence(turn, item))
        page = yield from read(
            reach,
            ref,
            last,
            full=asked.full,
            itself=out_of_view and not asked.full,
            offset=asked.offset or 0,
            characters=options.page_characters,
            tokens=tokens,
        )
        end = f"More follows: call again with offset {page.stop}." if page.more else "End."
        text = f"[{page.title}; from offset {page.offset}]\n{page.text}\n[{end}]"

    if message and not asked.offset and not reach.session:
        text += yield from _attach_images(
            turn, reach, message, ref.part, tokens - count_tokens(text)
        )
    if timeline := timeline_of(turn):
        text += f"\n[{reach.name(item)}: {whereabouts(timeline, reach, item)}]"
    return text


def _wants_neighbours(turn: Turn, asked: ReadArguments) -> bool:
    if asked.offset is not None:
        return False
    if asked.around is not None:
        return asked.around
    _, name = lookup_names(turn.terms.features)
    return name == "context_read" and not asked.full


def _attach_images(turn: Turn, reach: Reach, entry: Entry, wanted: int, tokens: int) -> Steps[str]:
    """Show the message's images again, or only the wanted part, as far as there is room."""
    found = yield from originals(reach, [entry])
    original = found.get(entry.number)
    if original is None:
        return ""
    remark = ""
    for number, part in enumerate(original.parts, 1):
        if part.kind != "image" or wanted not in (0, number):
            continue
        remark = PICTURES
        if part.tokens <= tokens and len(turn.pictures) < MOST_PICTURES:
            turn.pictures.append(Picture(reach.name(entry, number), original, part))
            tokens -= part.tokens
            spend(turn, part.tokens)
    return remark
