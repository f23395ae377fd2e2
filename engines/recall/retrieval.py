"""Retrieval: the text behind a ref, a page at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

from foldline.engines.core.arguments import ToolError
from foldline.engines.core.measure import tools_at
from foldline.engines.core.message import Message
from foldline.engines.core.records import Block, Entry
from foldline.engines.core.refs import Ref
from foldline.engines.core.steps import Fetch, Steps, fetch
from foldline.engines.recall.options import PAGE_CHARACTERS
from foldline.engines.recall.reach import Item, Reach, describe
from foldline.engines.reduction.truncation import opening

BATCH = 100
NEIGHBOURS_BEFORE = 4
NEIGHBOURS_AFTER = 6
NEIGHBOUR_CHARACTERS = 1200
HEADING_TOKENS = 20
UNREADABLE = "(The original cannot be read from the log just now.)"


@dataclass(frozen=True, slots=True)
class Page:
    title: str
    text: str  # the pages' texts, joined, are the whole
    offset: int
    more: bool

    @property
    def stop(self) -> int:
        return self.offset + len(self.text)


def read(
    reach: Reach,
    ref: Ref,
    last: Ref | None = None,
    *,
    full: bool = False,
    itself: bool = False,
    offset: int = 0,
    characters: int = PAGE_CHARACTERS,
    tokens: int | None = None,
) -> Steps[Page]:
    """A message, one of its parts, a range up to `last`, or what a block stands for.

    With `itself`, a block's own text comes first.
    """
    item = find_item(reach, ref)
    if isinstance(item, Entry) and last is None:
        title, text = yield from _message(reach, item, ref.part)
    else:
        if last is not None:
            items = _between(reach, item, find_item(reach, last))
            title = f"{ref} to {last}"
        else:
            assert isinstance(item, Block)
            # A digest only repeats the messages, at length.
            own = [item] if itself and not item.only_quotes else []
            items = [*own, *_inside(reach, item, full)]
            title = f"{reach.name(item)}, {describe(item)}"
        title += f", {len(items)} items"
        # One character past the page tells whether more follows.
        text = yield from _joined(reach, items, offset + characters + 1)
    if offset and offset >= len(text):
        raise ToolError(f"offset {offset} is past the end; the text has {len(text)} characters.")
    page = text[offset : offset + characters]
    if tokens is not None:
        page = opening(page, tokens)
    return Page(title, page, offset, offset + len(page) < len(text))


def around(reach: Reach, entry: Entry, tokens: int) -> Steps[str]:
    """A message among its neighbours, each cut short."""
    entries = [entry]
    while len(entries) <= NEIGHBOURS_BEFORE and entries[0].parent:
        entries.insert(0, reach.log.entries[entries[0].parent])
    for _ in range(NEIGHBOURS_AFTER):
        if following := reach.following(entries[-1]):
            entries.append(following)
    messages = yield from originals(reach, entries)
    tokens_each = max(tokens // len(entries) - HEADING_TOKENS, 0)
    lines = []
    for near in entries:
        text = messages[near.number].text if near.number in messages else UNREADABLE
        shown = opening(text[:NEIGHBOUR_CHARACTERS], tokens_each)
        flags = ", target" if near is entry else ""
        if len(shown) < len(text):
            flags += f", truncated at offset {len(shown)} of {len(text)}"
        lines.append(f"--- {label(reach, near)}{flags} ---\n{shown}")
    return "\n".join(lines)


def find_item(reach: Reach, ref: Ref) -> Item:
    item = reach.get(ref)
    if item is None:
        raise ToolError(f"there is no {ref} in this conversation. Search to find the right ref.")
    return item


def originals(reach: Reach, entries: Sequence[Entry]) -> Steps[dict[int, Message]]:
    """Those that can be had, by entry, as they were before the client or a plan cut them."""
    branch = reach.branch
    found = {}
    missing = {}
    for entry in entries:
        version = reach.log.original(entry)
        if branch and branch.holds(entry) and branch.messages[entry.position].key == version.key:
            found[entry.number] = branch.messages[entry.position]
        else:
            missing[entry.number] = version.content
    if missing:
        stored = yield from fetch(Fetch(list(missing.values()), reach.session))
        found |= {number: stored[key] for number, key in missing.items() if key in stored}
    return found


def label(reach: Reach, item: Item, part: int = 0) -> str:
    if isinstance(item, Block):
        return f"{reach.name(item)} {describe(item)}"
    branch = reach.branch
    tools = tools_at(branch, item.position) if branch and branch.holds(item) else []
    return " ".join((reach.name(item, part), item.role, *tools))


def _message(reach: Reach, entry: Entry, part: int) -> Steps[tuple[str, str]]:
    message = (yield from originals(reach, [entry])).get(entry.number)
    if message is None:
        raise ToolError(
            f"{reach.name(entry)} cannot be read from the log just now. Try again later."
        )
    if part > len(message.parts):
        raise ToolError(f"{reach.name(entry)} has only {len(message.parts)} parts.")
    text = Message.of(b"", message.role, [message.parts[part - 1]]).text if part else message.text
    return f"{label(reach, entry, part)}, {len(text)} characters", text


def _inside(reach: Reach, block: Block, full: bool) -> Sequence[Item]:
    entries = reach.log.path(block.read)
    children = [] if full else [reach.log.blocks[number] for number in block.children]
    items: list[Item] = []
    position = block.start
    for child in sorted(children, key=lambda child: child.start):
        items += (*entries[position : child.start], child)
        position = max(position, child.stop)
    return [*items, *entries[position : block.stop]]


def _between(reach: Reach, one: Item, other: Item) -> Sequence[Item]:
    if not (isinstance(one, Entry) and isinstance(other, Entry)):
        raise ToolError("a range takes two message refs. Retrieve blocks one at a time.")
    first, last = sorted((one, other), key=lambda entry: entry.position)
    entries = reach.log.path(last.number)[first.position :]
    if entries[0] is not first:
        raise ToolError("these messages are not in one history. Retrieve them one at a time.")
    return entries


def _joined(reach: Reach, items: Sequence[Item], characters: int) -> Steps[str]:
    """Stops early: a block can stand for millions of tokens."""
    pieces: list[str] = []
    for start in range(0, len(items), BATCH):
        batch = items[start : start + BATCH]
        messages = yield from originals(reach, [item for item in batch if isinstance(item, Entry)])
        for item in batch:
            source = item if isinstance(item, Block) else messages.get(item.number)
            text = source.text if source else UNREADABLE
            # The length tells a heading from text that imitates one.
            pieces.append(f"--- {label(reach, item)}, {len(text)} characters ---\n{text}\n")
            characters -= len(pieces[-1])
            if characters <= 0:
                return "".join(pieces)
    return "".join(pieces)
