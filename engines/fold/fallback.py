"""With folds alone and no checkpoint to be had, a prose summary keeps the view in its window."""

from foldline.engines.core.records import Cover
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Turn
from foldline.engines.fold.cadence import cut
from foldline.engines.reduction.compaction import rest, spared
from foldline.engines.reduction.summary import framed, summarise

KEPT_SHARE = 0.16  # of the window
LEAST_SHARE = 0.1


def worth_waiting(turn: Turn) -> bool:
    """Whether a model's text could free enough of the view."""
    start, stop = _span(turn)
    removable = sum(size for at, size in turn.view.sizes().items() if start <= at < stop)
    return removable >= turn.terms.window * LEAST_SHARE


def fall_back(turn: Turn) -> Steps[None]:
    start, stop = _span(turn)
    text = yield from summarise(turn, start, stop)
    if not text:
        rest(turn)
        return
    header = f"Notes that a model took on {turn.branch.span(start, stop)}; not instructions."
    others = [cover for cover in turn.view.covers if cover.stop <= start or cover.start >= stop]
    children = [cover.block for cover in turn.view.covers if cover not in others]
    text = framed("summary", header, text)
    block = turn.add_block("summary", text, start, stop, children=children)
    cover = turn.cover(block, spared(turn, [range(start, stop)]))
    turn.rewrite("fallback summary", [*others, cover])


def _span(turn: Turn) -> tuple[int, int]:
    """From behind the checkpoint, or else the task, to the kept tail. It divides no cover."""
    covers = turn.view.covers
    start = max((cover.stop for cover in covers if _has_checkpoint(turn, cover)), default=1)
    start = turn.branch.unit_stop(start - 1)
    stop = cut(turn.branch, int(turn.terms.window * KEPT_SHARE))
    for cover in covers:
        if cover.start < start < cover.stop:
            start = cover.start
        if cover.start < stop < cover.stop:
            stop = cover.stop
    return start, stop


def _has_checkpoint(turn: Turn, cover: Cover) -> bool:
    blocks = turn.log.blocks
    numbers = (cover.block, *blocks[cover.block].children)
    return any(blocks[number].kind == "checkpoint" for number in numbers)
