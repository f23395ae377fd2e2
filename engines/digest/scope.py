"""What one digest stands in for, and the other engines' blocks that it takes in."""

from dataclasses import dataclass

from foldline.engines.core.branch import Branch
from foldline.engines.core.records import Block
from foldline.engines.core.turn import Turn

MOST_CARRIED = 40


@dataclass(frozen=True, slots=True)
class Scope:
    branch: Branch
    start: int
    cut: int
    kept: tuple[int, ...]  # still sent, after the digest
    carried: tuple[Block, ...]  # in order
    checkpoint: Block | None
    handoffs: tuple[Block, ...]
    spared: frozenset[int]  # positions that a handoff left in view
    refs: bool

    def dropped(self, position: int) -> bool:
        """Whether the agent chose to forget this message."""
        return (
            bool(self.handoffs)
            and position not in self.spared
            and any(block.start <= position < block.stop for block in self.handoffs)
        )

    def tells(self, position: int) -> bool:
        """Whether this message is the digest's to tell."""
        inside = self.start <= position < self.cut
        return inside and position not in self.kept and not self.dropped(position)

    def retold(self, position: int) -> bool:
        """Whether a model has already written the narrative of this message."""
        if self.checkpoint and position < self.checkpoint.stop:
            return True
        return any(block.start <= position < block.stop for block in self.carried)

    def ref(self, position: int, part: int | None = None) -> str:
        return self.branch.ref(position, part) if self.refs else ""

    def span(self, start: int, stop: int) -> str:
        return self.branch.span(start, stop) if self.refs else ""

    def label(self, position: int, text: str) -> str:
        return f"{self.ref(position)} {text}".strip()


def scope_of(turn: Turn, start: int, cut: int) -> Scope:
    log, branch, plan = turn.log, turn.branch, turn.view.plan
    taken: list[Block] = []
    for cover in plan.covers if plan else ():
        block = log.blocks[cover.block]
        if block.kind == "digest":
            children = (log.blocks[number] for number in block.children)
            taken += (child for child in children if not log.outdated(branch, child, cover.kept))
        elif cover.stop <= cut and cover in turn.view.covers:
            taken.append(block)
    taken = sorted((b for b in taken if b.kind != "checkpoint"), key=lambda block: block.start)
    handoffs = _handoffs(turn, taken)
    spared = frozenset(_spared(turn, handoffs[-1])) if handoffs else frozenset()
    checkpoint = newest_checkpoint(turn)
    if checkpoint and any(block.read >= checkpoint.read for block in handoffs):
        checkpoint = None
    carried = [b for b in taken if b.kind != "handoff"][-MOST_CARRIED:]
    carried += handoffs
    carried.sort(key=lambda block: block.start)
    user = branch.latest_user()
    forgotten = user not in spared and any(b.start <= (user or 0) < b.stop for b in handoffs)
    kept = () if user is None or forgotten or not start <= user < cut else (user,)
    return Scope(
        branch, start, cut, kept, tuple(carried), checkpoint, tuple(handoffs), spared, turn.durable
    )


def newest_checkpoint(turn: Turn) -> Block | None:
    blocks = (block for block in turn.log.eligible(turn.branch) if block.kind == "checkpoint")
    return next((block for block in blocks if not turn.log.outdated(turn.branch, block)), None)


def _handoffs(turn: Turn, blocks: list[Block]) -> list[Block]:
    """The handoffs among these blocks and those that they took in, oldest first."""
    found = {block.number: block for block in blocks}
    pending = list(blocks)
    while pending:
        if (block := pending.pop()).kind != "handoff":
            unseen = [turn.log.blocks[number] for number in block.children if number not in found]
            found.update((child.number, child) for child in unseen)
            pending += unseen
    return [block for _, block in sorted(found.items()) if block.kind == "handoff"]


def _spared(turn: Turn, handoff: Block) -> tuple[int, ...]:
    covers = (cover for plan in reversed(turn.log.plans) for cover in plan.covers)
    return next((cover.kept for cover in covers if cover.block == handoff.number), ())
