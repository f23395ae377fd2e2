"""Results that only point at an earlier one, which the view may no longer hold."""

import re

from foldline.engines.core.message import Message, Part, count_tokens
from foldline.engines.core.records import Trim
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Turn
from foldline.engines.recall.reach import Reach, absence
from foldline.engines.recall.retrieval import originals
from foldline.engines.reduction.truncation import ends
from foldline.engines.toolcalls.actions import action_of

POINTER = re.compile(
    r"unchanged since (?:your |the )?last read"
    r"|(?:refer to|see) th(?:at|e) earlier (?:tool.)?result",
    re.IGNORECASE,
)
OPENING_CHARACTERS = 160
CHECKED = "pointers checked"
LEAST_TOKENS = 60


def restore_pointers(turn: Turn, share: float) -> Steps[None]:
    """Put each hidden target inside the result that points at it, within a share of the window."""
    view, branch = turn.view, turn.branch
    checked = turn.memo.get(CHECKED)
    turn.memo[CHECKED] = (turn.view.plan_number, branch.tip)
    start = 0
    if (
        isinstance(checked, tuple)
        and checked[0] == turn.view.plan_number
        and branch.holds(checked[1])
    ):
        start = checked[1].position + 1
    elif turn.repeated and not (view.plan and view.plan.at == branch.tip.number):
        return
    for position in dict.fromkeys(view.positions) if start == 0 else range(start, len(branch)):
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
    target = call and _target(turn, branch.unit_start(position), call)
    if not target or not absence(turn, entry := branch.entries[target[0]]):
        return
    original = (yield from originals(Reach(turn.log, branch), [entry])).get(entry.number)
    parts = enumerate(original.parts if original else ())
    found = next(((at, p) for at, p in parts if (p.kind, p.call_id) == ("result", target[1])), None)
    if found is None:
        return
    ref = branch.ref(entry.position, found[0])
    lead = (
        f"{pointer.text}\n\n[That result, {ref}, has left the context, so it is repeated here.]\n"
    )
    room = int(turn.terms.window * share) - turn.tokens - count_tokens(lead)
    if turn.tokens + count_tokens(lead) + LEAST_TOKENS <= turn.terms.window:
        text = lead + ends(found[1].text, max(room, LEAST_TOKENS), ref)
        turn.log.add(Trim(branch.entries[position].number, message.key, index, text))


def _target(turn: Turn, stop: int, call: Part) -> tuple[int, str] | None:
    """The position and call id of the newest real result of the same call, or else the same file.

    None if the view holds it already, inside an earlier pointer.
    """
    branch, subject, key, fallback = turn.branch, action_of(call).target, _key(call), None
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
            elif fallback is None and subject and action_of(earlier).target == subject:
                fallback = position, result.call_id
    return fallback


def _key(call: Part) -> bytes:
    return Message.of(b"", "assistant", [call]).key
