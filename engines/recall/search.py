"""Search: which hits a model may see, and how they are shown."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from foldline.engines.continuity.lineage import Lineage
from foldline.engines.core.arguments import ToolError
from foldline.engines.core.records import Block
from foldline.engines.core.steps import Find, Hit, Open, Steps, find, open_log
from foldline.engines.core.turn import Turn
from foldline.engines.core.words import locate
from foldline.engines.recall.reach import Reach, absence
from foldline.engines.recall.retrieval import Item, label, originals

PREVIEW_CHARACTERS = 200
NEARBY = 2000
UNAVAILABLE = "the search index is unavailable just now. Retrieval by ref may still work."


@dataclass(frozen=True, slots=True)
class Found:
    reach: Reach
    item: Item
    offset: int
    preview: str


@dataclass(frozen=True, slots=True)
class Findings:
    hits: list[Found]
    capped: bool
    dropped: Counter[str]


def preview(text: str, query: str, offset: int = 0) -> tuple[int, str]:
    """Where the preview of a hit starts, and its text on one line."""
    # The index may have read another version of the text, so its offset is only a lead.
    lead = max(offset - PREVIEW_CHARACTERS, 0) if offset < len(text) else 0
    match = lead + locate(text[lead : offset + NEARBY], query)
    start = max(match - PREVIEW_CHARACTERS // 4, 0)
    return start, " ".join(text[start : start + PREVIEW_CHARACTERS].split())


def search(
    own: Reach, query: str, limit: int, accept: Callable[[Hit], bool], wide: bool
) -> Steps[Findings]:
    # Spare hits make up for duplicates, such as a file that was read twice.
    hits = yield from find(Find(query, 2 * limit + 1, accept, wide))
    if hits is None:
        raise ToolError(UNAVAILABLE)
    reaches: dict[str, Reach | None] = {}
    found, seen, dropped = list[Found](), set[str](), Counter[str]()
    for hit in hits:
        if wide and hit.session not in reaches:
            log = yield from open_log(Open(hit.session))
            reaches[hit.session] = Reach(log, session=hit.session) if log else None
        reach = reaches[hit.session] if wide else own
        item = reach.get(hit.ref) if reach else None
        text = (yield from _text(reach, item)) if reach and item else None
        if reach is None or item is None or text is None:
            dropped["incomplete"] += 1
        elif text in seen:
            dropped["duplicate"] += 1
        elif len(found) == limit:
            return Findings(found, True, dropped)
        else:
            seen.add(text)
            found.append(Found(reach, item, *preview(text, query, hit.offset)))
    return Findings(found, len(hits) > 2 * limit, dropped)


def show(turn: Turn, found: Found, lineage: Lineage | None) -> str:
    reach, item = found.reach, found.item
    facts = [label(reach, item)]
    if not isinstance(item, Block):
        facts.append(f"offset {found.offset}")
    if reach.session is None:
        facts.append(absence(turn, item) or "still in view")
    if lineage:
        facts += (f"{datetime.fromtimestamp(item.time, UTC):%Y-%m-%dT%H:%M:%SZ}",)
        facts += (whereabouts(turn, lineage, reach, item),)
    return f"- {'; '.join(facts)}\n  {found.preview}"


def position_of(turn: Turn, reach: Reach, item: Item) -> int | None:
    """Where on the caller's branch a message stands, or a block was written."""
    entry = reach.log.entries[item.read] if isinstance(item, Block) else item
    return entry.position if reach.session is None and turn.branch.holds(entry) else None


def whereabouts(turn: Turn, lineage: Lineage, reach: Reach, item: Item) -> str:
    position = position_of(turn, reach, item)
    if position is None:
        return "archived; no anchor, since it is outside this lineage"
    anchor = lineage.anchor(position)
    way_back = f"anchor {anchor.ref}" if anchor else "no restorable checkpoint holds it"
    number, standing = lineage.generation_at(position), lineage.standing_at(position)
    return f"generation {number} ({standing}); {way_back}"


def _text(reach: Reach, item: Item) -> Steps[str | None]:
    if isinstance(item, Block):
        return item.text
    message = (yield from originals(reach, [item])).get(item.number)
    return message.text if message else None
