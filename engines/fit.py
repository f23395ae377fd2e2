"""The last resort, whichever engines are on: a view that would not fit is made to.

Nothing is cut on a guess. While the window is only assumed, the upstream's refusal has to show it.
"""

from collections.abc import Callable
from functools import partial

from foldline.engines.core.engine import Engine
from foldline.engines.core.steps import Steps, compute
from foldline.engines.core.turn import Turn
from foldline.engines.reduction.truncation import truncate

FULL = 0.97
DIGESTED = 0.6
TRUNCATED = 0.85


class Fit(Engine):
    def __init__(self, shrink: Callable[[Turn, int, str], bool]) -> None:
        """`shrink` rewrites a turn to so many tokens, and gives this reason."""
        self._shrink = shrink

    def before(self, turn: Turn) -> Steps[None]:
        terms = turn.terms
        head = terms.gauge.tokens(turn.head_tokens)
        if turn.tokens <= terms.window * FULL or head >= terms.window:
            return
        room = terms.window - head
        if terms.window_known or terms.takes_tools:
            yield from compute(partial(self._shrink, turn, head + int(room * DIGESTED), "window"))
        if terms.window_known and turn.tokens > terms.window * FULL:
            truncate(turn, head + int(room * TRUNCATED), "oversized message")
