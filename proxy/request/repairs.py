"""Changes to a view that may put right what an upstream refused."""

from foldline.engines.core.records import Cover, Plan, Trim
from foldline.engines.core.turn import Turn
from foldline.engines.core.view import UNSIGNED
from foldline.engines.reduction.truncation import shed_images
from foldline.engines.suite import Suite


def shed_bytes(turn: Turn, suite: Suite) -> None:
    """Old images go first, since they are most of the bytes and few of the tokens."""
    reason = "request too large"
    images = sum(part.kind == "image" for sent in turn.view.messages for part in sent.parts)
    if images <= 1 or not shed_images(turn, max(images // 3, 1), reason):
        suite.shrink(turn, turn.tokens // 2, reason)


def withdraw_text(turn: Turn, suite: Suite) -> None:
    """A content filter may object to our own text, so leave only refs in its place."""
    if turn.view.covers:
        suite.shrink(turn, turn.tokens - 1, "text withdrawn", bare=True)


def drop_reasoning(turn: Turn) -> None:
    """Leave out all reasoning up to here, from now on."""
    turn.keep_state(UNSIGNED, None)


def restore(turn: Turn, plan: Plan | None, reason: str) -> None:
    """Put this plan in force again. None stands for the whole history."""
    covers, trims = _contents(plan)
    if _contents(turn.view.plan) == (covers, trims):
        return
    number = len(turn.log.plans) + 1
    turn.log.add(Plan(number, turn.branch.tip.number, covers, trims, reason, turn.now))


def _contents(plan: Plan | None) -> tuple[tuple[Cover, ...], tuple[Trim, ...]]:
    return (plan.covers, plan.trims) if plan else ((), ())
