"""When a fold is worth its price."""

from itertools import islice

import msgspec

from engines.branch import Branch
from engines.fold.options import FoldOptions
from engines.fold.state import ATTEMPT, FoldEvent, landed, pending, rewrites_since
from engines.turn import Turn

BACK_OFF_TOKENS = 6000
DOUBLINGS = 6
WASTED_SHARE = 0.015  # of the session's spend, once folds keep failing
PROOF_REPLIES = 4


def cut(branch: Branch, keep_tokens: int) -> int:
    """Where the kept tail starts. Calls retire with their results, and the newest unit stays."""
    newest = position = branch.unit_start(len(branch) - 1)
    while position and branch.tokens(position) < keep_tokens:
        position -= 1
    return position if branch.starts_unit(position) else min(branch.unit_stop(position), newest)


def credit(turn: Turn, last: FoldEvent | None, options: FoldOptions) -> float:
    """Each rewrite earns a share of a fold. Little is saved up, so no pause ends in a burst."""
    if last is None:
        return 0.0
    share = options.share if "digest" in turn.terms.engines else 1.0
    return min(last.credit + share * rewrites_since(turn, last), 1.0)


def earned(turn: Turn, last: FoldEvent | None, options: FoldOptions) -> bool:
    return last is None or (credit(turn, last, options) >= 0 and not pending(turn, last))


def worth_folding(turn: Turn, last: FoldEvent | None, options: FoldOptions) -> bool:
    new = turn.branch.tokens(last.log_offset if last else 0)
    old_enough = turn.branch.tokens(0, cut(turn.branch, options.tail(turn.terms.window)))
    return min(new, old_enough) >= 2 * options.budget(turn.terms.window)


def allowed(turn: Turn, last: FoldEvent | None, options: FoldOptions) -> bool:
    if last and last.outcome == "unfinished" and turn.now < last.time + 2 * options.seconds:
        return False  # it may be running still, here or in another process
    return not _backed_off(turn, last) and not _branches_die(turn)


def _backed_off(turn: Turn, last: FoldEvent | None) -> bool:
    if last is None or not last.failures:
        return False
    new = turn.branch.tokens(last.log_offset)
    if new < min(BACK_OFF_TOKENS, turn.terms.window // 16) << min(last.failures, DOUBLINGS):
        return True
    # Doubling alone knows no prices, and a reasoning model can fail at great length.
    prices, requests = turn.terms.prices, (len(turn.branch) - last.log_offset) // 2
    spent = new * prices.cache_write + requests * prices.cache_read * turn.tokens / 2
    return last.failures > 1 and spent * WASTED_SHARE < last.cost


def _branches_die(turn: Turn) -> bool:
    """Whether recent folds were lost with their branches, and this one has yet to prove itself."""
    dead = 0
    for note in islice(reversed(turn.log.notes.get(ATTEMPT, [])), 2 * DOUBLINGS):
        event = msgspec.json.decode(note.value, type=FoldEvent)
        if turn.log.on(turn.branch, note.at) or (event.block and landed(turn.log, event)):
            break
        dead += event.outcome == "unfinished"
    if not dead:
        return False
    # A reply is `relayed` only if the client built on the very history that it answered.
    needed = PROOF_REPLIES << dead
    replies = (entry for entry in reversed(turn.branch.entries) if entry.role == "assistant")
    return sum(entry.relayed for entry in islice(replies, needed)) < needed
