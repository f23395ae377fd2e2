"""What a model's tools may read, where it lies, and why the view lacks it.

A model reaches its own branch and the histories that it continues, never a sibling. A
ref grants nothing: each use is checked here again.
"""

import re
from dataclasses import dataclass, field

from foldline.engines.core.arguments import ToolError
from foldline.engines.core.branch import Branch
from foldline.engines.core.generations import Timeline, generations
from foldline.engines.core.log import Log
from foldline.engines.core.records import Block, Entry
from foldline.engines.core.refs import Ref, parse_ref
from foldline.engines.core.steps import Open, Steps, open_log
from foldline.engines.core.turn import Turn
from foldline.engines.reduction.summary import excerpt

Item = Entry | Block
DASH = re.compile(r"[–—-]|\bto\b|\.\.")


@dataclass(frozen=True, slots=True)
class Reach:
    """A branch and the histories that it continues or, without a branch, a whole log."""

    log: Log
    branch: Branch | None = None
    continued: set[int] = field(default_factory=set)
    session: str | None = None  # if it is another one

    @classmethod
    def of(cls, turn: Turn) -> "Reach":
        return cls(turn.log, turn.branch, turn.log.continued(turn.branch))

    def holds(self, entry: Entry) -> bool:
        return self.branch is None or self.branch.holds(entry) or entry.number in self.continued

    def get(self, ref: Ref) -> Item | None:
        if ref.kind == "m":
            entry = self.log.entries.get(ref.number)
            return entry if entry and self.holds(entry) else None
        block = self.log.blocks.get(ref.number)
        if block is None or self.branch is None or block.read in self.continued:
            return block
        return block if self.log.on(self.branch, block.read) else None

    def name(self, item: Item, part: int = 0) -> str:
        ref = Ref("m" if isinstance(item, Entry) else "b", item.number, part)
        return f"{self.session}/{ref}" if self.session else str(ref)

    def following(self, entry: Entry) -> Entry | None:
        newest_first = reversed(self.log.children.get(entry.number, ()))
        return next(filter(self.holds, newest_first), None)

    def position(self, item: Item) -> int | None:
        """Where on the caller's branch a message stands, or a block was written."""
        entry = self.log.entries[item.read] if isinstance(item, Block) else item
        if self.branch is None or not self.branch.holds(entry):
            return None
        return entry.position


def scopes(turn: Turn) -> list[str]:
    keeper = generations(turn.terms.features)
    # Without a session header, the credential's other sessions may be other people's.
    if keeper and keeper.searches_sessions and turn.log.named:
        return ["lineage", "sessions"]
    return ["lineage"]


def resolve(turn: Turn, text: str) -> Steps[tuple[Reach, Ref, Ref | None]]:
    """Where to look for what the model named, its ref and, for a range, its last ref."""
    session, _, name = text.rpartition("/")
    ends = DASH.split(name, 1)
    first = parse_ref(ends[0])
    last = parse_ref(ends[-1])
    if first is None or last is None:
        raise ToolError(f'"{excerpt(text)}" is not a ref such as m00012, m00012.2 or b3.')
    reach = Reach.of(turn)
    if session and session != turn.session:
        log = None
        if "sessions" in scopes(turn):
            log = yield from open_log(Open(session))
        if log is None:
            raise ToolError(f'session "{excerpt(session)}" is not one that you may read.')
        reach = Reach(log, session=session)
    return reach, first, None if last == first else last


def timeline_of(turn: Turn) -> Timeline | None:
    keeper = generations(turn.terms.features)
    return keeper.timeline(turn) if keeper else None


def whereabouts(timeline: Timeline, reach: Reach, item: Item) -> str:
    position = reach.position(item)
    if position is None:
        return "archived; no anchor, since it is outside this lineage"
    return timeline.whereabouts(position)


def absence(turn: Turn, item: Item) -> str:
    """Why the view does not hold this whole; empty if it does."""
    view = turn.view
    log = turn.log
    if isinstance(item, Block):
        return _block_absence(turn, item)
    if not turn.branch.holds(item):
        return "from before the client's own compaction"
    if cover := view.cover(item.position):
        block = log.blocks[cover.block]
        return f"in b{block.number} ({describe(block)})"
    key = turn.branch.messages[item.position].key
    if view.plan and any((trim.entry, trim.key) == (item.number, key) for trim in view.plan.trims):
        return "shortened"
    pruned = log.original(item).key != key
    return "shortened by the client" if pruned else ""


def _block_absence(turn: Turn, block: Block) -> str:
    for cover in turn.view.covers:
        shown = turn.log.blocks[cover.block]
        if shown.number == block.number:
            return ""
        if block.number in shown.children:
            # A digest quotes the checkpoint and summaries that it takes in. Others retell them.
            quoted = shown.only_quotes and not block.only_quotes
            return "" if quoted else f"in b{shown.number} ({describe(shown)})"
    return "not in use"


def describe(block: Block) -> str:
    kind = f"tier-{block.tier} summary" if block.kind == "summary" else block.kind
    return f'{kind} "{block.topic}"' if block.topic else kind
