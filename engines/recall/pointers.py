"""Results that only point at an earlier one, which the view may no longer hold."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from foldline.engines.core.message import Message, Part, count_tokens
from foldline.engines.core.records import Trim
from foldline.engines.core.scan import Bookmark
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Turn
from foldline.engines.recall.reach import Reach, absence
from foldline.engines.recall.retrieval import originals
from foldline.engines.reduction.truncation import ends
from foldline.engines.toolcalls.uses import uses_of

POINTER = re.compile(
    r"unchanged since (?:your |the )?last read"
    r"|(?:refer to|see) th(?:at|e) earlier (?:tool.)?result",
    re.IGNORECASE,
)
OPENING_CHARACTERS = 160
CHECKED = "pointers checked"
LEAST_TOKENS = 60


class _Checked(NamedTuple):
    plan: int
    bookmark: Bookmark


def restore_pointers(turn: Turn, share: float) -> Steps[None]:
    """Put each hidden target inside the result that points at it, within a share of the window."""
    view = turn.view
    branch = turn.branch
    checked = turn.memo.get(CHECKED)
    turn.memo[CHECKED] = _Checked(view.plan_number, Bookmark(branch.tip))

    # Only a rewrite can hide the target of a pointer that has been checked.
    positions: Iterable[int] = dict.fromkeys(view.positions)
    same_plan = isinstance(checked, _Checked) and checked.plan == view.plan_number
    if isinstance(checked, _Checked) and same_plan and checked.bookmark.lies_on(branch):
        positions = range(checked.bookmark.stop, len(branch))
    elif turn.repeated and not (view.plan and view.plan.at == branch.tip.number):
        return  # a retry keeps the view that it had

    for position in positions:
        for index, part in enumerate(branch.messages[position].parts):
            if _points(part) and not view.cover(position) and not _amended(turn, position, index):
                yield from _restore(turn, position, index, share)


def _points(part: Part) -> bool:
    return part.kind == "result" and bool(POINTER.search(part.text, 0, OPENING_CHARACTERS))


def _amended(turn: Turn, position: int, index: int) -> bool:
    trims = turn.log.trims.get(turn.branch.entries[position].number, ())
    return any((t.key, t.part) == (turn.branch.messages[position].key, index) for t in trims)


def _restore(turn: Turn, position: int, index: int, share: float) -> Steps[None]:
    branch = turn.branch
    message = branch.messages[position]
    pointer = message.parts[index]
    call = branch.call_of(position, pointer)
    target = _target(turn, branch.unit_start(position), call) if call else None
    if target is None:
        return
    target_position, call_id = target
    entry = branch.entries[target_position]
    if not absence(turn, entry):
        return
    found = yield from originals(Reach.of(turn), [entry])
    parts = found[entry.number].parts if entry.number in found else ()
    result = next((p for p in parts if p.kind == "result" and p.call_id == call_id), None)
    if result is None:
        return
    ref = branch.ref(target_position, parts.index(result))
    lead = (
        f"{pointer.text}\n\n[That result, {ref}, has left the context, so it is repeated here.]\n"
    )
    room = int(turn.terms.window * share) - turn.tokens - count_tokens(lead)
    if turn.tokens + count_tokens(lead) + LEAST_TOKENS <= turn.terms.window:
        text = lead + ends(result.text, max(room, LEAST_TOKENS), ref)
        turn.log.add(Trim(branch.entries[position].number, message.key, index, text))


def _target(turn: Turn, stop: int, call: Part) -> tuple[int, str] | None:
    """The position and call id of the newest real result of the same call, or else the same file.

    None if the view holds it already, inside an earlier pointer.
    """
    branch = turn.branch
    subject = _subject(call)
    key = _key(call)
    fallback = None
    for position in range(stop - 1, -1, -1):
        for index, result in enumerate(branch.messages[position].parts):
            earlier = branch.call_of(position, result) if result.kind == "result" else None
            if earlier is None or earlier.name != call.name or result.failed:
                continue
            same = _key(earlier) == key
            if _points(result):
                entry = branch.entries[position]
                if same and _amended(turn, position, index) and not absence(turn, entry):
                    return None
            elif same:
                return position, result.call_id
            elif fallback is None and subject and _subject(earlier) == subject:
                fallback = position, result.call_id
    return fallback


def _subject(call: Part) -> str:
    """The file, or whatever else the call is about."""
    return uses_of(call, None)[0].action.target


def _key(call: Part) -> bytes:
    return Message.of(b"", "assistant", [call]).key
