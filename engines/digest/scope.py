"""What a record stands for: its span, the messages that stay real, and the blocks it takes in."""

from collections.abc import Iterator
from dataclasses import dataclass

from foldline.engines.core.branch import Branch
from foldline.engines.core.records import Block, Cover
from foldline.engines.core.turn import Turn

MOST_CARRIED = 40


@dataclass(frozen=True, slots=True)
class Scope:
    branch: Branch
    cut: int  # the record tells of the positions before this one
    real: frozenset[int]  # messages that are sent as they are, at their place
    carried: tuple[Block, ...]  # other engines' summaries and handoffs, in order
    handoffs: tuple[Block, ...]  # oldest first
    spared: frozenset[int]  # positions that the newest handoff left in view
    refs: bool  # whether the log is stored, so that a ref leads somewhere

    def dropped(self, position: int) -> bool:
        """Whether the agent chose to forget this message."""
        if not self.handoffs or position in self.spared:
            return False
        return any(block.start <= position < block.stop for block in self.handoffs)

    def tells(self, position: int) -> bool:
        """Whether this message is the record's to tell."""
        return position < self.cut and position not in self.real and not self.dropped(position)

    def ref(self, position: int) -> str:
        return self.branch.ref(position) if self.refs else ""

    def span(self, start: int, stop: int) -> str:
        return self.branch.span(start, stop) if self.refs else ""

    def label(self, position: int, text: str) -> str:
        return f"{self.ref(position)} {text}".strip()


def scope_of(turn: Turn, cut: int, opening: int) -> Scope:
    """The first `opening` messages stay real, and so do pinned ones and the user's latest."""
    branch = turn.branch
    taken = sorted(_taken(turn, cut), key=lambda block: block.start)
    handoffs = _handoffs(turn, taken)
    spared = _spared(turn, handoffs[-1]) if handoffs else ()
    summaries = [block for block in taken if block.kind != "handoff"]
    carried = sorted([*summaries[-MOST_CARRIED:], *handoffs], key=lambda block: block.start)

    real = set(range(opening))
    if (latest := branch.latest_user()) is not None:
        real.add(latest)
    for block in handoffs:
        real -= {at for at in real if block.start <= at < block.stop and at not in spared}
    for at in turn.view.positions:
        if branch.messages[at].pinned:
            real.update(range(branch.unit_start(at), branch.unit_stop(at)))
    before_cut = frozenset(at for at in real if at < cut)
    return Scope(
        branch, cut, before_cut, tuple(carried), tuple(handoffs), frozenset(spared), turn.durable
    )


def digests_in_force(turn: Turn) -> list[Cover]:
    """The newest plan's digests, even those that a revision has outdated."""
    covers = turn.view.plan.covers if turn.view.plan else ()
    return [cover for cover in covers if turn.log.blocks[cover.block].kind == "digest"]


def checkpoint_in(turn: Turn, covers: list[Cover]) -> Block | None:
    blocks = turn.log.blocks
    for cover in covers:
        for number in blocks[cover.block].children:
            if blocks[number].kind == "checkpoint":
                return blocks[number]
    return None


def _taken(turn: Turn, cut: int) -> Iterator[Block]:
    log = turn.log
    for cover in turn.view.plan.covers if turn.view.plan else ():
        block = log.blocks[cover.block]
        if block.kind == "digest":
            for number in block.children:
                child = log.blocks[number]
                if child.kind != "checkpoint" and not log.outdated(turn.branch, child, cover.kept):
                    yield child
        elif cover.stop <= cut and cover in turn.view.covers and block.kind != "checkpoint":
            yield block


def _handoffs(turn: Turn, blocks: list[Block]) -> list[Block]:
    """The handoffs among these blocks and those that they took in, oldest first."""
    found = {block.number: block for block in blocks}
    pending = list(blocks)
    while pending:
        block = pending.pop()
        if block.kind != "handoff":
            unseen = [turn.log.blocks[number] for number in block.children if number not in found]
            found.update((child.number, child) for child in unseen)
            pending += unseen
    return [block for _, block in sorted(found.items()) if block.kind == "handoff"]


def _spared(turn: Turn, handoff: Block) -> tuple[int, ...]:
    for plan in reversed(turn.log.plans):
        for cover in plan.covers:
            if cover.block == handoff.number:
                return cover.kept
    return ()
