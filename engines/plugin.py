"""What an engine from another package builds on. `docs/engines.md` is its manual."""

from foldline.engines.core.arguments import Arguments, ToolError, parse, tool
from foldline.engines.core.engine import Engine, Options
from foldline.engines.core.features import Feature
from foldline.engines.core.occasions import may_notify, may_reduce
from foldline.engines.core.records import Block
from foldline.engines.core.scan import Scan, scanned
from foldline.engines.core.steps import Ask, ask
from foldline.engines.core.turn import Turn
from foldline.engines.reduction.compaction import spared

__all__ = [
    "Arguments",
    "Ask",
    "Feature",
    "Options",
    "Plugin",
    "Scan",
    "ToolError",
    "Turn",
    "ask",
    "hide",
    "may_notify",
    "may_reduce",
    "parse",
    "scanned",
    "tool",
]


class Plugin(Engine):
    """A subclass with settings of its own sets `options` to their defaults."""

    options: Options = Options()

    def __init__(self, options: Options) -> None:
        self.options = options


def hide(turn: Turn, start: int, stop: int, kind: str, text: str) -> Block:
    """Rewrite the view with a new block in place of the positions from `start` up to `stop`.

    The span widens so that it parts no call from its result, and divides no block that is in use.
    The latest request and standing instructions are still sent, after the block.
    """
    branch = turn.branch
    if not 0 <= start < stop <= len(branch):
        raise ValueError(f"{start} to {stop} is no span of a branch of {len(branch)} messages")
    start = branch.unit_start(start)
    stop = branch.unit_stop(stop - 1)
    others = []
    children = []
    for cover in turn.view.covers:
        if cover.stop <= start or stop <= cover.start:
            others.append(cover)
        else:
            children.append(cover.block)
            start = min(start, cover.start)
            stop = max(stop, cover.stop)
    block = turn.add_block(kind, text, start, stop, children=children)
    turn.rewrite(kind, [*others, turn.cover(block, spared(turn, [range(start, stop)]))])
    return block
