"""A digest written while the agent works, for the request that is expected to need it."""

from dataclasses import replace
from typing import NamedTuple

from foldline.engines.core.branch import Branch
from foldline.engines.core.turn import Turn
from foldline.engines.digest.scope import Scope, scope_of
from foldline.engines.economics.baseline import previous_stop

MEMO = "digest draft"


class Draft(NamedTuple):
    asked: Scope
    text: str
    scope: Scope  # as the text has it, which may be without the checkpoint
    basis: tuple[object, ...]


def keep_draft(turn: Turn, asked: Scope, text: str, scope: Scope) -> None:
    turn.memo[MEMO] = Draft(asked, text, scope, _basis(turn))


def take_draft(turn: Turn, start: int) -> Draft | None:
    """The draft, if this request adds one reply and its results to all that it was made from."""
    draft = turn.memo.pop(MEMO, None)
    if not isinstance(draft, Draft) or draft.basis != _basis(turn):
        return None
    read = draft.asked.branch
    if not (turn.branch.holds(read.tip) and previous_stop(turn.branch) == len(read)):
        return None
    if _user_words(read) != _user_words(turn.branch):
        return None
    unchanged = replace(scope_of(turn, start, draft.asked.cut), branch=read) == draft.asked
    return draft if unchanged else None


def drop_draft(turn: Turn) -> None:
    turn.memo.pop(MEMO, None)


def _user_words(branch: Branch) -> list[bytes]:
    return [message.key for message in branch.messages if message.role == "user"]


def _basis(turn: Turn) -> tuple[object, ...]:
    terms = turn.terms
    return turn.view.plan, len(turn.log.gains), terms.engines, terms.tool_names, terms.takes_tools
