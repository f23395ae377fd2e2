"""Where a view's cache marks go. Claude caches a prompt only up to a mark.

- A request has four marks at most, the longer-lived first.
- A mark finds what an earlier request marked, if that is at most 20 blocks before it.
- A client's marks suit its own history, so a view needs some of its own.
"""

from collections.abc import Iterator, Sequence

from foldline.engines.core.message import Message
from foldline.proxy.wire.caching.lifetimes import LONG, SHORT, Marked, of_message
from foldline.proxy.wire.caching.spelling import marked_at_end, remarked
from foldline.proxy.wire.protocol import Envelope

MAX_MARKS = 4
LOOK_BACK = 20
WORTH_A_MARK = 500  # tokens


def place(envelope: Envelope, view: Sequence[Message]) -> list[bytes]:
    """The view's messages, with the marks that keep the most of it cached."""
    head = envelope.marks
    raws = [message.raw for message in view]
    theirs = {at: of_message(message) for at, message in enumerate(view) if type(message) is Marked}
    if not view or not (theirs or head.lifetimes or envelope.added.marks):
        return raws

    chosen: list[int] = []
    for at in _wanted(view, list(theirs)):
        if len(chosen) + len(head.lifetimes) >= MAX_MARKS:
            break
        marked_already = head.automatic and at == len(view) - 1
        if at not in chosen and not marked_already:
            chosen.append(at)

    # From the end backwards, a lifetime may only grow, and never past the head's.
    ceiling = min(head.tools + head.system, default=LONG)
    newest = theirs[max(theirs)] if theirs else ()
    lifetime = (head.automatic or newest or head.lifetimes or (SHORT,))[-1]
    for at in sorted({*chosen, *theirs}, reverse=True):
        if at in theirs:
            lifetime = max(lifetime, theirs[at][-1])
        lifetime = min(lifetime, ceiling)
        if at not in chosen:
            raws[at] = remarked(raws[at], 0)
        elif at not in theirs:
            raws[at] = marked_at_end(raws[at], lifetime)
        elif theirs[at] != (lifetime,):
            raws[at] = remarked(raws[at], lifetime)
    return raws


def _wanted(view: Sequence[Message], theirs: list[int]) -> Iterator[int]:
    """Positions to mark, the most valuable first."""
    end = _end(view, theirs)
    yield end
    reply = next((at for at in range(end, 0, -1) if view[at].role == "assistant"), 0)
    if reply and sum(len(message.parts) for message in view[reply : end + 1]) >= LOOK_BACK - 1:
        yield _lasting(view, reply - 1)  # where the previous request ended
    blocks = [at for at in range(end) if view[at].is_block]
    if blocks:
        yield from _outlasting_a_rewrite(view, blocks)
    yield from reversed(theirs)
    yield from reversed(blocks)


def _end(view: Sequence[Message], theirs: list[int]) -> int:
    """A client that leaves its last message unmarked knows that the message will not last."""
    if theirs:
        after = view[theirs[-1] + 1 :]
        if not any(message.own or message.role == "assistant" for message in after):
            return theirs[-1]
    return _lasting(view, len(view) - 1)


def _outlasting_a_rewrite(view: Sequence[Message], blocks: list[int]) -> Iterator[int]:
    """A rewrite replaces the last of the blocks in front, and usually leaves what precedes it."""
    first = last = blocks[0]
    for at in range(first, blocks[-1] + 1):
        if view[at].role == "assistant" and not view[at].own:
            break
        if view[at].is_block:
            last = at
    for stop in (last, first):
        if sum(message.tokens for message in view[:stop]) >= WORTH_A_MARK:
            yield _lasting(view, stop - 1)
    yield last


def _lasting(view: Sequence[Message], at: int) -> int:
    """The nearest message at or before this one that the provider will not clear."""
    while at and view[at].role == "system" and b'"next_user_message"' in view[at].raw:
        at -= 1
    return at
