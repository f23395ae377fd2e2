"""When an engine may speak to the model or change its view."""

from foldline.engines.core.arguments import ToolError
from foldline.engines.core.records import Notice
from foldline.engines.core.turn import Turn


def may_reduce(turn: Turn) -> bool:
    """A retry keeps the view that it had, unless that has since proved too large."""
    return turn.durable and not turn.side and (not turn.repeated or turn.tokens > turn.terms.window)


def may_notify(turn: Turn) -> bool:
    """Only the first round of a new request gets a notice, and only one."""
    if turn.side or turn.repeated or turn.rounds or not (turn.durable and turn.terms.takes_tools):
        return False
    if not turn.log.lasting(turn.branch):
        return False  # whatever the model wrote in answer would be lost with the next request
    # A request that ends with the model's own words asks it to go on from them.
    return turn.branch.tip.role != "assistant" and all(
        isinstance(aside, Notice) and aside.plan != turn.view.plan_number
        for aside in turn.log.asides.get(turn.branch.tip.number, ())
    )


def require_change(turn: Turn) -> None:
    if turn.side:
        raise ToolError("this request cannot change the context. Answer it as it stands.")
    if not turn.durable:
        raise ToolError("the log cannot be written just now. Carry on, and try again later.")
