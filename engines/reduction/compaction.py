"""Replacing the head of the view with one summary, and what any such block must spare."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass

from foldline.engines.core.branch import Branch
from foldline.engines.core.measure import units
from foldline.engines.core.message import count_tokens
from foldline.engines.core.records import Block
from foldline.engines.core.scan import scanned
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Turn
from foldline.engines.reduction.standing import StandingPositions
from foldline.engines.reduction.summary import MIN_SOURCE_TOKENS, framed, summarise

FAILURES = "compaction failures"
REST_MESSAGES = 20
REQUEST_MESSAGES = 4
STANDING_SHARE = 0.25


@dataclass(frozen=True, slots=True)
class Compactible:
    """The positions before `stop`, less those in `keep`."""

    stop: int
    keep: tuple[int, ...]
    messages: int
    tokens: int  # as they are sent, earlier blocks included
    tail_tokens: int


def request(branch: Branch) -> range:
    """The latest user message, with any that the client sent just before it."""
    latest = branch.latest_user()
    start = stop = 0 if latest is None else latest + 1
    while start and branch.messages[start - 1].role == "user":
        start -= 1
    return range(max(start, stop - REQUEST_MESSAGES), stop)


def spared(turn: Turn, spans: Iterable[range]) -> list[int]:
    """What stays verbatim in these spans: the request, and standing instructions.

    The instructions get a share of the room, or an agent that lives for days would fill it with
    them. What tools loaded gives way first, the oldest first, and a repeat counts once.
    """
    branch = turn.branch
    asked = request(branch)
    known = sorted(scanned(turn, StandingPositions).positions)
    positions: list[int] = []
    found: list[int] = []
    for span in spans:
        positions += (at for at in asked if at in span)
        found += known[bisect_left(known, span.start) : bisect_left(known, span.stop)]
    given = [at for at in found if not branch.messages[at].results]
    loaded = [at for at in reversed(found) if branch.messages[at].results]
    room = (turn.terms.window - turn.head_tokens) * STANDING_SHARE
    seen: set[bytes] = set()
    for at in given + loaded:
        key = branch.messages[at].key
        size = branch.tokens(branch.unit_start(at), branch.unit_stop(at))
        if key not in seen and size <= room:
            seen.add(key)
            positions.append(at)
            room -= size
    return positions


def compactible(turn: Turn, tail_tokens: int, protected: Iterable[int] = ()) -> Compactible | None:
    """The longest head that leaves this much of the tail, and always the newest unit."""
    branch = turn.branch
    view = turn.view
    visible = units(turn)
    tail = 0
    stop = len(branch)
    while visible and (not tail or tail < tail_tokens):
        unit = visible.pop()
        tail += unit.tokens
        stop = unit.start
    stop = next((cover.start for cover in view.covers if cover.start < stop < cover.stop), stop)
    keep = (*spared(turn, [range(stop)]), *protected)
    pinned = {at for at in view.positions if at < stop and branch.messages[at].pinned}.union(keep)
    raw = [u for u in visible if u.stop <= stop and pinned.isdisjoint(range(u.start, u.stop))]
    raw_tokens = sum(unit.tokens for unit in raw)
    if raw_tokens < MIN_SOURCE_TOKENS:
        return None
    blocks = [turn.log.blocks[cover.block] for cover in view.covers if cover.stop <= stop]
    tokens = raw_tokens + sum(count_tokens(block.text) for block in blocks)
    messages = sum(unit.stop - unit.start for unit in raw) + len(blocks)
    return Compactible(stop, keep, messages, tokens, view.tokens - tokens)


def compact(turn: Turn, head: Compactible, summary: str, reason: str) -> Block | None:
    """Rewrite with this summary in place of the head; None if that would save nothing."""
    header = (
        f"b{turn.next_block} stands for {turn.branch.span(0, head.stop)}. It is established "
        "background, not a new request: build on it, and carry on from the messages after it."
    )
    text = framed("compacted-summary", header, summary)
    if count_tokens(text) >= head.tokens:
        return None
    covers = turn.view.covers
    children = [cover.block for cover in covers if cover.stop <= head.stop]
    block = turn.add_block("compaction", text, 0, head.stop, topic="Compaction", children=children)
    later = [cover for cover in covers if cover.stop > head.stop]
    turn.rewrite(reason, [turn.cover(block, head.keep), *later])
    return block


def compact_by_model(turn: Turn, head: Compactible, reason: str) -> Steps[Block | None]:
    summary = yield from summarise(turn, 0, head.stop)
    return None if summary is None else compact(turn, head, summary, reason)


def resting(turn: Turn) -> bool:
    """After a failure that nobody asked for, the agent is not held up again on every turn."""
    failed_at = turn.memo.get(FAILURES)
    return isinstance(failed_at, int) and 0 <= len(turn.branch) - failed_at < REST_MESSAGES


def rest(turn: Turn) -> None:
    turn.memo[FAILURES] = len(turn.branch)
