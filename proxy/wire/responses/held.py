"""What a Responses server holds: every response and each of its items, unless `store` is false.

`previous_response_id` stands for that response's input and output, but not for its instructions or
tools. An `item_reference` stands for one item.
"""

from collections.abc import Sequence

from foldline.engines.core.message import Message, Part
from foldline.proxy.wire.protocol import Fields, Holding, Reference, Unreadable
from foldline.proxy.wire.values import Json, field_of, load_object, string


class StoredResponses(Holding):
    field = "previous_response_id"

    def continued(self, fields: Fields) -> str | None:
        if field_of(fields, "conversation"):
            return None  # it can be changed through other endpoints
        previous = field_of(fields, self.field)
        if previous is None:
            return ""
        return previous if isinstance(previous, str) else None

    def keeps(self, fields: Fields) -> bool:
        return fields.get("store") != b"false"

    def kept_reply(self, received: Sequence[Message]) -> Sequence[Message]:
        kept = list(received)
        while kept and [part.kind for part in kept[-1].parts] == ["reasoning"]:
            kept.pop()
        return kept

    def id_of(self, message: Message) -> str:
        return string(load_object(message.raw).get("id"))


def reference(raw: bytes, item: Json) -> Message:
    id = item.get("id")
    if not isinstance(id, str):
        raise Unreadable("an item has no type, role or id")
    return Reference.of(raw, "assistant", [Part("other", name=id)])
