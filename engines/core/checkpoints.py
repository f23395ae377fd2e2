"""How an engine that keeps a record and an engine that writes checkpoints work together.

A checkpoint is a block of the kind `checkpoint` that starts at position 0. These rules hold:

- The record's keeper asks for one, with `want`, one rewrite before its oldest chapters must shrink.
  Those chapters are still in the view then, so a model can read them.
- The writer learns of that from `wanted`, and stores a block. The block changes nothing by itself.
- The keeper puts the newest checkpoint into the record when the record next shrinks, or at once if
  the writer calls it urgent. It stands in for the agent's steps, and never for words that fit.
- A digest that holds a checkpoint lists it among its children.
- A checkpoint's text never changes, so that it stays cached. At every rewrite the writer says what
  has since become untrue, and that goes at the end of the record.
"""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Struct

from foldline.engines.core.features import Feature
from foldline.engines.core.records import Block
from foldline.engines.core.turn import Turn

WANTED = "checkpoint.wanted"
WRITER = "checkpoint writer"


class Wish(Struct, frozen=True):
    stop: int  # the checkpoint should stand for the positions before this one, which starts a unit
    tokens: int  # the most that it may take


@dataclass(frozen=True, slots=True)
class CheckpointWriter:
    urgent: Callable[[Turn], bool]  # whether the newest checkpoint calls for a rewrite now
    recheck: Callable[[Turn, Block], str]  # a few lines on a checkpoint as things now stand, or ""


def want(turn: Turn, wish: Wish) -> None:
    turn.keep_state(WANTED, wish)


def wanted(turn: Turn) -> Wish | None:
    """The branch's newest wish, unless a checkpoint already reaches that far."""
    wish = turn.latest(WANTED, Wish)
    if wish is None:
        return None
    checkpoint = newest_checkpoint(turn)
    if checkpoint and checkpoint.stop >= wish.stop:
        return None
    return wish


def newest_checkpoint(turn: Turn) -> Block | None:
    for block in turn.log.eligible(turn.branch):
        if block.kind == "checkpoint" and not turn.log.outdated(turn.branch, block):
            return block
    return None


def announce(turn: Turn, writer: CheckpointWriter) -> None:
    """The writer calls this first thing in every `before`, which runs ahead of the keeper's."""
    turn.memo[WRITER] = writer


def writer_of(turn: Turn) -> CheckpointWriter | None:
    """None if no engine of this request writes checkpoints."""
    writer = turn.memo.get(WRITER)
    is_on = Feature.CHECKPOINTS in turn.terms.features
    return writer if is_on and isinstance(writer, CheckpointWriter) else None
