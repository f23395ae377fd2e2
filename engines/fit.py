"""The last resort, whichever engines are on: a view that would not fit is made to."""

from foldline.engines.core.engine import Engine
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Turn
from foldline.engines.digest.engine import Digest
from foldline.engines.reduction.truncation import truncate

FULL = 0.97
DIGESTED = 0.6
TRUNCATED = 0.85


class Fit(Engine):
    def __init__(self, digest: Digest) -> None:
        self._digest = digest

    def before(self, turn: Turn) -> Steps[None]:
        window, head = turn.terms.window, turn.terms.gauge.tokens(turn.head_tokens)
        if turn.tokens <= window * FULL or head >= window:
            return
        room = window - head
        self._digest.shrink(turn, head + int(room * DIGESTED), "window")
        if turn.tokens > window * FULL:
            truncate(turn, head + int(room * TRUNCATED), "oversized message")
        yield from ()
