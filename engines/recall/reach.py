"""What a model's tools may read, and why its view lacks it."""

from dataclasses import dataclass, field

from foldline.engines.core.branch import Branch
from foldline.engines.core.log import Log
from foldline.engines.core.records import Block, Entry
from foldline.engines.core.refs import Ref
from foldline.engines.core.turn import Turn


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

    def get(self, ref: Ref) -> Entry | Block | None:
        if ref.kind == "m":
            entry = self.log.entries.get(ref.number)
            return entry if entry and self.holds(entry) else None
        block = self.log.blocks.get(ref.number)
        return block if block and self.holds(self.log.entries[block.read]) else None

    def name(self, item: Entry | Block, part: int = 0) -> str:
        ref = Ref("m" if isinstance(item, Entry) else "b", item.number, part)
        return f"{self.session}/{ref}" if self.session else str(ref)

    def following(self, entry: Entry) -> Entry | None:
        return next(filter(self.holds, reversed(self.log.children.get(entry.number, ()))), None)


def absence(turn: Turn, item: Entry | Block) -> str:
    """Why the view does not hold this whole; empty if it does."""
    view, log = turn.view, turn.log
    if isinstance(item, Block):
        return "" if any(cover.block == item.number for cover in view.covers) else "not in use"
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


def describe(block: Block) -> str:
    kind = f"tier-{block.tier} summary" if block.kind == "summary" else block.kind
    return f'{kind} "{block.topic}"' if block.topic else kind
