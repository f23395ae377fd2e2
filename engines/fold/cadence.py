"""Whether a fold may start, and how much of the branch it takes."""

from itertools import islice

import msgspec

from foldline.engines.core.branch import Branch
from foldline.engines.core.turn import Turn
from foldline.engines.fold.options import FoldOptions
from foldline.engines.fold.state import ATTEMPT, COMMIT, FoldEvent, landed

BACK_OFF_TOKENS = 6000
DOUBLINGS = 6
WASTED_SHARE = 0.015  # of the session's spend, once folds keep failing
PROOF_REPLIES = 4


def cut(branch: Branch, keep_tokens: int) -> int:
    """Where the kept tail starts. Calls retire with their results, and the newest unit stays."""
    newest = branch.unit_start(len(branch) - 1)
    position = newest
    while position and branch.tokens(position) < keep_tokens:
        position -= 1
    return position if branch.starts_unit(position) else min(branch.unit_stop(position), newest)


def worth_folding(turn: Turn, last: FoldEvent | None, options: FoldOptions) -> bool:
    """Whether enough is new, and in view, to fill a checkpoint."""
    branch = turn.branch
    stop = cut(branch, options.tail(turn.terms.window))
    budget = options.budget(turn.terms.window)
    new = min(branch.tokens(last.log_offset if last else 0), branch.tokens(0, stop))
    hidden = max((cover.stop for cover in turn.view.covers), default=0)
    return new >= 2 * budget and branch.tokens(min(hidden, stop), stop) >= budget


def allowed(turn: Turn, last: FoldEvent | None, options: FoldOptions) -> bool:
    if last and last.outcome == "unfinished" and turn.now < last.time + 2 * options.seconds:
        return False  # it may be running still, here or in another process
    return not _backed_off(turn, last) and not _branches_die(turn)


def _backed_off(turn: Turn, last: FoldEvent | None) -> bool:
    if last is None or not last.failures:
        return False
    new = turn.branch.tokens(last.log_offset)
    wait = min(BACK_OFF_TOKENS, turn.terms.window // 16) * 2 ** min(last.failures, DOUBLINGS)
    if new < wait:
        return True
    if last.failures == 1 and COMMIT in turn.log.states:
        return False  # a mishap, in a session whose model can fold
    # Doubling alone knows no prices, and a reasoning model can fail at great length.
    prices = turn.terms.prices
    requests = (len(turn.branch) - last.log_offset) // 2
    spent = new * prices.cache_write + requests * prices.cache_read * turn.tokens / 2
    return spent * WASTED_SHARE < last.cost


def _branches_die(turn: Turn) -> bool:
    """Whether recent folds were lost with their branches, and this one has yet to prove itself."""
    dead = 0
    for stored in islice(reversed(turn.log.states.get(ATTEMPT, [])), 2 * DOUBLINGS):
        event = msgspec.json.decode(stored.value, type=FoldEvent)
        if turn.log.on(turn.branch, stored.at) or (event.block and landed(turn.log, event)):
            break
        dead += event.outcome == "unfinished"
    if not dead:
        return False
    # A reply is `relayed` only if the client built on the very history that it answered.
    needed = PROOF_REPLIES << dead  # doubled for each
    replies = (entry for entry in reversed(turn.branch.entries) if entry.role == "assistant")
    return sum(entry.relayed for entry in islice(replies, needed)) < needed
