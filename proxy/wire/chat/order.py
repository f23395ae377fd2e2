"""The order in which Chat Completions servers want a view.

- Some chat templates insist that roles alternate, so the proxy's messages are merged with the user
  messages beside them.
- Mistral's models refuse a user message straight after a tool's, so a bridge goes between them.
"""

from collections.abc import Sequence
from functools import reduce

from foldline.engines.core.message import Message
from foldline.proxy.wire.content import joined
from foldline.proxy.wire.ordering import BRIDGE
from foldline.proxy.wire.protocol import Written
from foldline.proxy.wire.values import Json, dumps, load_object


def bridged(view: Sequence[Message]) -> list[Message]:
    arranged: list[Message] = []
    before = ""
    for message in view:
        if before == "tool" and message.role == "user":
            arranged.append(BRIDGE)
        arranged.append(message)
        before = message.role
    return arranged


def alternating(view: Sequence[Message], written: Written) -> list[bytes]:
    """`written` keeps this view's merged messages for the next one, and no others."""
    raws = [message.raw for message in view]
    earlier = written.copy()
    written.clear()
    for start, stop in reversed(_runs_to_merge(view)):
        run = tuple(raws[start:stop])
        written[run] = earlier.get(run) or dumps(reduce(_merged, map(load_object, run)))
        raws[start:stop] = [written[run]]
    return raws


def _runs_to_merge(view: Sequence[Message]) -> list[tuple[int, int]]:
    """The spans of consecutive user messages that hold one of the proxy's."""
    runs: list[tuple[int, int]] = []
    stop = 0
    for at, message in enumerate(view):
        if not message.own or message.role != "user" or at < stop:
            continue
        start = stop = at
        while start and view[start - 1].role == "user":
            start -= 1
        while stop < len(view) and view[stop].role == "user":
            stop += 1
        if stop - start > 1:
            runs.append((start, stop))
    return runs


def _merged(earlier: Json, later: Json) -> Json:
    return {**earlier, **later, "content": joined(earlier.get("content"), later.get("content"))}
