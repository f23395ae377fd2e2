"""What a session's log holds: its blocks, branches, carriers and generations."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from foldline.engines.continuity.lineage import MARK
from foldline.engines.continuity.status import ContinuityStatus, continuity_status
from foldline.engines.core.log import Log
from foldline.engines.core.message import count_tokens
from foldline.engines.core.records import Block
from foldline.engines.core.refs import Ref
from foldline.engines.core.turn import Turn
from foldline.engines.fold.state import FoldStatus, fold_status
from foldline.engines.reduction.summary import excerpt
from foldline.proxy.admin.figures import BASELINE, PAGE, TurnFigures, turn_figures
from foldline.proxy.admin.history.timeline import timeline_of
from foldline.proxy.admin.listing.opening import first_prompt
from foldline.proxy.admin.listing.rows import SessionRow, session_rows
from foldline.proxy.admin.log.stored import Stored, opened
from foldline.proxy.admin.lookup import find_session
from foldline.proxy.services import Services
from foldline.proxy.upstream.lessons import Lesson
from foldline.storage.store import Identity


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
    opening: str  # of its first message of its own


class Inspection(Struct, frozen=True):
    branch: str
    messages: int
    block_count: int
    blocks: list[BlockLine]
    branch_count: int
    branches: list[BranchLine]
    fold: FoldStatus
    continuity: ContinuityStatus


class Activity(Struct):
    latest: TurnFigures | None  # the newest turn
    events: list[TurnFigures]  # with an error, rewrite, miss, bypass or fault; oldest first
    event_count: int
    learned: list[Lesson]
    baseline_is: str = BASELINE


class Description(NamedTuple):
    figures: SessionRow
    activity: Activity
    inspection: Inspection | None

    def flat(self, with_text: bool = True) -> dict[str, object]:
        figures = asdict(self.figures) if with_text else self.figures.public()
        return (
            figures | asdict(self.activity) | (asdict(self.inspection) if self.inspection else {})
        )


async def describe(
    services: Services,
    wanted: str,
    branch: str,
    events: int,
    offset: int = 0,
    with_text: bool = True,
) -> Description:
    """`events` and `offset` page the events, from the newest back."""
    listing = await find_session(services.store, wanted)
    inspection = None
    if with_text and listing.tip:
        async with opened(services, listing.identity.id, branch, has_checkpoints) as stored:
            inspection = await _inspect(stored, await stored.current(branch))
    timeline = await timeline_of(services.store, listing.identity)
    latest = turn_figures(len(timeline.turns), timeline.turns[-1]) if timeline.turns else None
    stop = max(len(timeline.events) - offset, 0)
    page = [turn_figures(*event) for event in timeline.events[max(stop - events, 0) : stop]]
    lessons = lessons_for(services, listing.identity)
    [row] = await session_rows(services.store, [listing])
    return Description(row, Activity(latest, page, len(timeline.events), lessons), inspection)


def lessons_for(services: Services, identity: Identity) -> list[Lesson]:
    lessons = services.lessons.in_force()
    return [lesson for lesson in lessons if lesson.holder in (identity.id, identity.owner)]


async def _inspect(stored: Stored, turn: Turn) -> Inspection:
    return Inspection(
        turn.branch.ref(-1),
        len(turn.branch),
        *blocks(turn),
        *await branches(stored, turn),
        fold_status(turn),
        await continuity(stored, turn),
    )


def has_checkpoints(log: Log) -> bool:
    return MARK in log.states


async def continuity(stored: Stored, turn: Turn) -> ContinuityStatus:
    if has_checkpoints(turn.log):  # a checkpoint is measured under the plan of its own time
        turn = await stored.turn(turn.branch.tip.number, whole=True)
    return continuity_status(turn, stored.services.settings.continuity)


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
    log = turn.log
    plan = log.plan(turn.branch)
    used = set()
    for cover in plan.covers if plan else ():
        block = log.blocks[cover.block]
        if not log.outdated(turn.branch, block, cover.kept):
            used.add(block.number)
            # A digest quotes the blocks that it took in; a summary replaces them.
            used.update(block.children if block.only_quotes else ())
    return used


async def branches(stored: Stored, turn: Turn, offset: int = 0) -> tuple[int, list[BranchLine]]:
    """How many the session has, and a page of them, newest first."""
    log = turn.log
    tips = [number for number in reversed(log.entries) if number not in log.children]
    lines = []
    for number in tips[offset : offset + PAGE]:
        tip = log.entries[number]
        shared = number
        first = turn.branch.entries[0]
        while shared and not turn.branch.holds(log.entries[shared]):
            first = log.entries[shared]
            shared = first.parent
        shown = shared == turn.branch.tip.number
        after = str(Ref("m", shared)) if shared and not shown else ""
        [message] = await stored.messages([first.version.content])
        opening = first_prompt([message]) or excerpt(message.text)
        name = str(Ref("m", number))
        lines.append(BranchLine(name, tip.position + 1, tip.time, shown, after, opening))
    return len(tips), lines
