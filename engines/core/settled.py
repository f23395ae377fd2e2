"""The part of a request that is worth rewriting when its client edits as it goes."""

from dataclasses import replace

from foldline.engines.core.turn import Turn


def settled_part(turn: Turn) -> Turn:
    """The turn as if its history ended where `Log.settled` says. Usually that is the turn itself.

    A rewrite made on it has read none of the rest, and so outlives the client's next edits.
    """
    stop = turn.log.settled(turn.branch)
    if not 0 < stop < len(turn.branch):
        return turn
    branch = turn.branch.prefix(stop)
    if branch.tip.prompt != turn.branch.tip.prompt:
        return turn  # a rewrite must hang on an entry that carries its own prompt
    # The rest still takes room in the window, and is as fixed as the system prompt.
    fixed = turn.terms.system_tokens + turn.branch.tokens(stop)
    return replace(turn, branch=branch, terms=replace(turn.terms, system_tokens=fixed))
