"""What a session's log holds: its view, blocks, branches, carriers and generations."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from foldline.engines.continuity.lineage import MARK
from foldline.engines.continuity.status import ContinuityStatus, continuity_status
from foldline.engines.core.log import Log
from foldline.engines.core.message import Message, count_tokens
from foldline.engines.core.records import Block
from foldline.engines.core.refs import Ref
from foldline.engines.core.turn import Turn
from foldline.engines.fold.state import FoldStatus, fold_status
from foldline.engines.reduction.summary import excerpt
from foldline.proxy.admin.figures import PAGE, Activity, SessionFigures, activity, session_figures
from foldline.proxy.admin.log.stored import Stored, opened
from foldline.proxy.admin.lookup import find_session
from foldline.proxy.services import Services

PREVIEW = 160


class Item(Struct, frozen=True):
    """One message of a view. `sent` says how it got there, unless the client sent it so."""

    ref: str  # of the original; empty if only the upstream has seen it
    kind: str  # a message's role, or a block's kind
    tokens: int
    preview: str
    text: str
    sent: str = ""


class BlockLine(Struct, frozen=True):
    ref: str
    kind: str
    span: str
    tokens: int
    replaced_tokens: int
    time: float
    topic: str
    tier: int
    in_view: bool


class BranchLine(Struct, frozen=True):
    tip: str
    messages: int
    time: float
    shown: bool  # it is the branch that the rest describes
    leaves_after: str  # the last ref that it shares with that branch, if any


class Inspection(Struct, frozen=True):
    branch: str
    messages: int
    block_count: int
    blocks: list[BlockLine]
    branch_count: int
    branches: list[BranchLine]
    fold: FoldStatus
    continuity: ContinuityStatus


class Description(NamedTuple):
    figures: SessionFigures
    activity: Activity
    inspection: Inspection | None

    def flat(self) -> dict[str, object]:
        return {name: value for part in self if part for name, value in asdict(part).items()}


async def describe(
    services: Services, wanted: str, branch: str, events: int, with_text: bool = True
) -> Description:
    listing, inspection = await find_session(services.store, wanted), None
    id = listing.identity.id
    if with_text and listing.tip:
        async with opened(services, id, branch, has_checkpoints) as stored:
            inspection = await _inspect(stored, await stored.current(branch))
    happened = await activity(services.store, id, events)
    return Description(session_figures(listing), happened, inspection)


async def _inspect(stored: Stored, turn: Turn) -> Inspection:
    return Inspection(
        turn.branch.ref(-1),
        len(turn.branch),
        *blocks(turn),
        *branches(turn),
        fold_status(turn),
        await continuity(stored, turn),
    )


def has_checkpoints(log: Log) -> bool:
    return MARK in log.states


async def continuity(stored: Stored, turn: Turn) -> ContinuityStatus:
    if has_checkpoints(turn.log):  # a checkpoint is measured under the plan of its own time
        turn = await stored.turn(turn.branch.tip.number, whole=True)
    return continuity_status(turn, stored.services.settings.continuity)


def item(ref: str, message: Message, sent: str = "") -> Item:
    text = message.text
    return Item(ref, message.role, message.tokens, excerpt(text, PREVIEW), text, sent)


def view_items(turn: Turn) -> Iterator[Item]:
    log, branch, view = turn.log, turn.branch, turn.view
    covers = {cover.start: log.blocks[cover.block] for cover in view.covers}
    for position, message in zip(view.positions, view.messages, strict=True):
        original, block = branch.messages[position], covers.get(position)
        if block and message.own and message.prose == block.text:
            about = f"{block.topic or 'Stands for'} {branch.span(block.start, block.stop)}"
            ref = str(Ref("b", block.number))
            yield Item(ref, block.kind, message.tokens, about, block.text, "block")
        elif message.own:
            yield item("", message, "notice")
        elif message.key == original.key:
            yield item(branch.ref(position), message)
        elif message.role != "assistant" and message.call_ids == original.call_ids:
            yield item(branch.ref(position), message, "shortened")
        else:
            yield item("", message, "hidden round")


def _block_line(turn: Turn, block: Block, in_view: bool) -> BlockLine:
    return BlockLine(
        str(Ref("b", block.number)),
        block.kind,
        turn.branch.span(block.start, block.stop),
        count_tokens(block.text),
        block.replaced_tokens,
        block.time,
        block.topic,
        block.tier,
        in_view,
    )


def blocks(turn: Turn, offset: int = 0) -> tuple[int, list[BlockLine]]:
    """How many the branch has, and a page of them: those in view, then the newest."""
    used = _in_view(turn)
    eligible = sorted(turn.log.eligible(turn.branch), key=lambda block: block.number not in used)
    page = eligible[offset : offset + PAGE]
    return len(eligible), [_block_line(turn, block, block.number in used) for block in page]


def _in_view(turn: Turn) -> set[int]:
    covers = (turn.log.blocks[cover.block] for cover in turn.view.covers)
    # A digest quotes the blocks that it took in; a summary replaces them.
    return {n for b in covers for n in (b.number, *(b.children if b.kind == "digest" else ()))}


def branches(turn: Turn, offset: int = 0) -> tuple[int, list[BranchLine]]:
    """How many the session has, and a page of them, newest first."""
    log, lines = turn.log, []
    tips = [number for number in reversed(log.entries) if number not in log.children]
    for number in tips[offset : offset + PAGE]:
        tip, shared = log.entries[number], number
        while shared and not log.on(turn.branch, shared):
            shared = log.entries[shared].parent
        shown = shared == turn.branch.tip.number
        after = str(Ref("m", shared)) if shared and not shown else ""
        lines.append(BranchLine(str(Ref("m", number)), tip.position + 1, tip.time, shown, after))
    return len(tips), lines
