"""Rules on the order of messages that more than one protocol has."""

from collections.abc import Sequence

from foldline.engines.core.message import Message, Part
from foldline.proxy.wire.values import dumps

# A bridge is an assistant turn that stands between two messages which may not be neighbours.
# Models imitate their own turns, so it says nothing that would mislead if it were repeated.
BRIDGE_TEXT = "Understood."
BRIDGE = Message.of(
    dumps({"role": "assistant", "content": BRIDGE_TEXT}), "assistant", [Part("text", BRIDGE_TEXT)]
).owned()


def after_compaction(view: Sequence[Message]) -> Sequence[Message]:
    """The view with no block in front of a provider's compaction, where it would not be read."""
    found = [at for at, m in enumerate(view) if m.pinned and b'"compaction"' in m.raw]
    if not found:
        return view
    stop = found[-1] + 1
    while stop < len(view) and (view[stop].role == "tool" or view[stop - 1].calls):
        stop += 1
    # Stable, so that the blocks keep their order and so does the rest.
    front = sorted(view[:stop], key=lambda message: message.own and message.role == "user")
    return [*front, *view[stop:]]
