"""What a Messages server holds: a thread, with its system prompt and tools.

A request with `thread: {"type": "create"}` starts one. `{"type": "continue"}` names the reply to go
on from, and brings only the new messages.
"""

from collections.abc import Sequence

from msgspec.structs import astuple, replace

from foldline.engines.core.message import Message
from foldline.proxy.wire.caching.lifetimes import Marked
from foldline.proxy.wire.caching.spelling import remarked
from foldline.proxy.wire.messages.reply import taken_back
from foldline.proxy.wire.protocol import Fields, Holding
from foldline.proxy.wire.values import dumps, field_of, load_object, mapping


class Threads(Holding):
    field = "thread"
    inherited = ("system", "tools")

    def continued(self, fields: Fields) -> str | None:
        thread = field_of(fields, self.field)
        if thread is None or thread == {"type": "create"}:
            return ""
        previous = mapping(thread).get("previous_message_id")
        if previous and thread == {"type": "continue", "previous_message_id": previous}:
            return previous if isinstance(previous, str) else None
        return None

    def keeps(self, fields: Fields) -> bool:
        return fields.get(self.field, b"null") != b"null"

    def kept_reply(self, received: Sequence[Message]) -> Sequence[Message]:
        [reply] = received
        value = load_object(reply.raw)
        blocks = taken_back(value["content"])
        if not blocks:
            return []
        if len(blocks) == len(value["content"]):
            return received
        return [replace(reply, raw=dumps({**value, "content": blocks}))]

    def kept(self, message: Message) -> Message:
        """A cache mark belongs to its request. Kept, the marks would soon pass their limit."""
        if type(message) is not Marked:
            return message
        return replace(Message(*astuple(message)), raw=remarked(message.raw, 0))
