"""The notice at `handoffAt`, and the forced reduction at the hard limit."""

from importlib.resources import files

from foldline.engines.continuity.options import ContinuityLimits, ContinuityOptions
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Turn
from foldline.engines.reduction.compaction import compact_by_model, compactible, rest, resting
from foldline.engines.reduction.summary import excerpt
from foldline.engines.reduction.truncation import prunable, prune

NOTICE = files(__package__).joinpath("notice.txt").read_text("utf-8").strip()
NOTIFIED = "continuity.notified"
REASON = "hard limit"
SUMMARY_TRIES = 2
PRUNING_SUFFICES = 0.6  # of `handoffAt`


def notified(turn: Turn) -> bool:
    return turn.latest(NOTIFIED, int) == _context(turn)


def notify(turn: Turn, limits: ContinuityLimits) -> None:
    latest = turn.branch.latest_user()
    request = "" if latest is None else excerpt(turn.branch.messages[latest].prose, 200)
    text = NOTICE.format(
        usage=turn.tokens,
        handoff_at=limits.handoff_at,
        hard_limit=limits.hard_limit,
        request=request,
        compact=turn.tool_name("context_compact"),
        rollover=turn.tool_name("context_rollover"),
    )
    turn.notify("handoff", text)
    turn.keep_state(NOTIFIED, _context(turn))


def reduce(turn: Turn, options: ContinuityOptions, limits: ContinuityLimits) -> Steps[None]:
    # Pruning breaks the cache that a summary is read from, so it goes first only if it suffices.
    pruned = turn.terms.gauge.tokens(turn.estimate - prunable(turn, options.pruning))
    if pruned <= limits.handoff_at * PRUNING_SUFFICES:
        prune(turn, 0, REASON, options.pruning)
        return
    if resting(turn):
        return
    for _ in range(SUMMARY_TRIES):
        if head := compactible(turn, 0):
            yield from compact_by_model(turn, head, REASON)
        if turn.tokens >= limits.hard_limit:
            prune(turn, 0, REASON, options.pruning)
        if turn.tokens < limits.hard_limit:
            return
    rest(turn)


def _context(turn: Turn) -> int:
    """Any new block makes a new context; a trim does not."""
    return max((cover.block for cover in turn.view.covers), default=0)
