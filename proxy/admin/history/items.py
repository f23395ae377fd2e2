"""The messages of a view, each named for what it is to the log."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from foldline.engines.core.branch import Branch
from foldline.engines.core.log import Log
from foldline.engines.core.message import Message
from foldline.engines.core.records import Block, Entry
from foldline.engines.core.refs import Ref
from foldline.engines.core.turn import Turn
from foldline.engines.reduction.summary import excerpt
from foldline.proxy.admin.log.matches import without_colour

PREVIEW = 160


class Item(Struct, frozen=True):
    """One message of a view. `sent` says how it got there, unless the client sent it so."""

    ref: str  # of the original; empty if only the upstream has seen it
    kind: str  # a message's role, or a block's kind
    tokens: int
    preview: str
    text: str
    sent: str = ""
    images: int = 0
    reasoning: str = ""


def item(ref: str, message: Message, sent: str = "") -> Item:
    images = sum(part.kind == "image" for part in message.parts)
    preview = preview_of(message)
    reasoning = _reasoning(message)
    return Item(ref, message.role, message.tokens, preview, message.text, sent, images, reasoning)


def preview_of(message: Message) -> str:
    """Its opening words. One that says nothing is named for what it holds."""
    if message.text or not message.parts:
        return excerpt(without_colour(message.text[: 20 * PREVIEW]), PREVIEW)
    return excerpt(f"[{message.parts[0].kind}] {_reasoning(message)}", PREVIEW)


def _reasoning(message: Message) -> str:
    return "\n".join(part.text for part in message.parts if part.kind == "reasoning").strip()


def items_of(
    log: Log, branch: Branch, messages: Iterable[Message], positions: Iterable[int]
) -> Iterator[Item]:
    """A position that the branch does not have is that of a round which was never logged."""
    starting: dict[int, list[Block]] = {}
    for block in reversed(log.blocks.values()):
        starting.setdefault(block.start, []).append(block)
    for message, position in zip(messages, positions, strict=True):
        if not 0 <= position < len(branch):
            is_notice = message.own and message.role == "user"
            yield item("", message, "notice" if is_notice else "hidden round")
        elif message.own:
            yield _own_item(log, branch, message, starting.get(position, []))
        else:
            yield _logged_item(log, branch.entries[position], message)


def _own_item(log: Log, branch: Branch, message: Message, blocks: list[Block]) -> Item:
    text = message.prose
    for block in blocks:
        if block.text == text and branch.holds(log.entries[block.read]):
            about = f"{block.topic or 'Stands for'} {branch.span(block.start, block.stop)}"
            ref = str(Ref("b", block.number))
            return Item(ref, block.kind, message.tokens, about, text, "block")
    return item("", message, "block" if message.is_block else "notice")


def _logged_item(log: Log, entry: Entry, message: Message) -> Item:
    ref = str(Ref("m", entry.number))
    if message.key == log.original(entry).key:
        return item(ref, message)
    versions = [entry.version, *(later.version for later in log.revisions.get(entry.number, ()))]
    if any(version.key == message.key for version in versions):
        return item(ref, message, "client's edit")
    if message.role == entry.role != "assistant" and message.call_ids == entry.call_ids:
        return item(ref, message, "shortened")
    return item("", message, "hidden round")


def view_items(turn: Turn) -> Iterator[Item]:
    return items_of(turn.log, turn.branch, turn.view.messages, turn.view.positions)
