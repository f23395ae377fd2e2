"""When a fold is worth its price."""

from itertools import islice

import msgspec

from foldline.engines.core.branch import Branch
from foldline.engines.core.turn import Turn
from foldline.engines.fold.options import FoldOptions
from foldline.engines.fold.state import ATTEMPT, COMMIT, FoldEvent, landed, pending, rewrites_since

BACK_OFF_TOKENS = 6000
DOUBLINGS = 6
WASTED_SHARE = 0.015  # of the session's spend, once folds keep failing
PROOF_REPLIES = 4
NEEDED_SHARE = 0.7  # of the window; past it, a rewrite is coming whether or not it pays


def cut(branch: Branch, keep_tokens: int) -> int:
    """Where the kept tail starts. Calls retire with their results, and the newest unit stays."""
    newest = position = branch.unit_start(len(branch) - 1)
    while position and branch.tokens(position) < keep_tokens:
        position -= 1
    return position if branch.starts_unit(position) else min(branch.unit_stop(position), newest)


def credit(turn: Turn, last: FoldEvent | None, options: FoldOptions) -> float:
    """Each rewrite earns a share of a fold. Little is saved up, so no pause ends in a burst."""
    share = options.share if "digest" in turn.terms.engines else 1.0
    if last is None:
        return min(share * len(turn.log.plans), 1.0)
    return min(last.credit + share * rewrites_since(turn, last), 1.0)


def earned(turn: Turn, last: FoldEvent | None, options: FoldOptions) -> bool:
    if last is not None:
        return credit(turn, last, options) >= 0 and not pending(turn, last)
    needed = "digest" not in turn.terms.engines or turn.tokens > turn.terms.window * NEEDED_SHARE
    return needed or _in_profit(turn)


def _in_profit(turn: Turn) -> bool:
    """Many sessions end soon after their first rewrite, with nothing saved to pay for a fold."""
    log, branch, prices = turn.log, turn.branch, turn.terms.prices
    if turn.view.plan is None:
        return False
    first = next(plan for plan in log.plans if log.on(branch, plan.at))
    requests = (len(branch) - log.entries[first.at].position) // 2
    saved = (branch.tokens() - turn.view.tokens) * requests * prices.cache_read
    return saved >= turn.tokens * (prices.cache_write - prices.cache_read)


def worth_folding(turn: Turn, last: FoldEvent | None, options: FoldOptions) -> bool:
    branch, window = turn.branch, turn.terms.window
    stop, budget = cut(branch, options.tail(window)), options.budget(window)
    new = min(branch.tokens(last.log_offset if last else 0), branch.tokens(0, stop))
    # Just after a rewrite, the roles would have little to read but the digest.
    digested = turn.view.covers[0].stop if turn.view.covers else 0
    return new >= 2 * budget and branch.tokens(min(digested, stop), stop) >= budget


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
    mishap = last.failures == 1 and COMMIT in turn.log.states
    return not mishap and spent * WASTED_SHARE < last.cost


def _branches_die(turn: Turn) -> bool:
    """Whether recent folds were lost with their branches, and this one has yet to prove itself."""
    dead = 0
    for note in islice(reversed(turn.log.states.get(ATTEMPT, [])), 2 * DOUBLINGS):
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
