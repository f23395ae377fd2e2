"""The order in which Messages wants a view.

- All the results of one reply share one message.
- A system message that says something follows a user's turn, and precedes an assistant's turn or
  ends the list. Moving it would change what it applies to, so where a rewrite has hidden the reply
  after it, a bridge takes that reply's place.
"""

from collections.abc import Sequence

from foldline.engines.core.message import Message
from foldline.proxy.wire.caching import spelling
from foldline.proxy.wire.caching.lifetimes import Marked
from foldline.proxy.wire.ordering import BRIDGE


def ordered(view: Sequence[Message]) -> list[Message]:
    arranged: list[Message] = []
    waiting: list[Message] = []  # system messages, until it is known what follows them
    in_record = False  # no reply has come since the last block
    for message in view:
        role = message.role
        if role == "system":
            waiting.append(message)
            continue
        in_record |= message.is_block
        if waiting and _may_precede(waiting, message, arranged):
            arranged += waiting
            if role != "assistant" and in_record and _speak(waiting):
                arranged.append(BRIDGE)
            waiting = []
        if role == "tool" and arranged and arranged[-1].role == "tool":
            message = _merged(arranged.pop(), message)
        elif role == "assistant":
            in_record = False
        arranged.append(message)
    return arranged + waiting


def _may_precede(waiting: list[Message], message: Message, arranged: list[Message]) -> bool:
    if not _speak(waiting):
        return True
    if not arranged or arranged[-1].role == "assistant":
        return False
    is_notice = message.own and not message.is_block
    return message.role == "assistant" or (message.role == "user" and not is_notice)


def _speak(system: list[Message]) -> bool:
    """One that only sets the effort may stand anywhere."""
    return any(message.parts for message in system)


def after_first_turn(view: list[Message], system: Sequence[Message]) -> list[Message]:
    """An ordered view, with these system messages at the first place that allows them."""
    at = len(view)
    after_user = 0
    for position, message in enumerate(view):
        if message.role == "assistant" and after_user:
            break
        if message.role in ("user", "tool"):
            at = after_user = position + 1
    return [*view[:at], *system, *view[at:]]


def _merged(first: Message, second: Message) -> Message:
    _, earlier = spelling.split(first.raw)
    fields, later = spelling.split(second.raw)
    kind = Marked if Marked in (type(first), type(second)) else Message
    return kind(
        raw=spelling.spliced(fields, earlier + later),
        role="tool",
        parts=first.parts + second.parts,
        key=second.key,
        tokens=first.tokens + second.tokens,
        calls=(),
        results=first.results + second.results,
    )
