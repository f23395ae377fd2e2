"""How much a search or a retrieval may bring back.

A turn does not count a round's results until the round ends, so the calls of one round keep a
tally here.
"""

from foldline.engines.core.arguments import ToolError
from foldline.engines.core.turn import Turn

LEAST_ROOM = 100


def room(turn: Turn, fill_limit: float) -> int:
    """Tokens for one result: half of what is left, so that another call can always follow."""
    used = turn.tokens + turn.scratch.get(_tally(turn), 0)
    if turn.terms.window - used < 2 * LEAST_ROOM:
        raise ToolError("the context is full. Go on with the task; room will be made.")
    left = int(turn.terms.window * fill_limit) - used
    return max(left // 2, LEAST_ROOM)


def spend(turn: Turn, tokens: int) -> None:
    key = _tally(turn)
    turn.scratch[key] = turn.scratch.get(key, 0) + tokens


def _tally(turn: Turn) -> str:
    """The request's size changes with each round, and so starts a new tally."""
    return f"recalled at {turn.estimate}"
