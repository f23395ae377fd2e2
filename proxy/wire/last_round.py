"""A reply that must be one value, such as JSON that follows a schema.

Every round's text is such a value, so the rounds cannot be joined. The client gets the last round
alone. Whether a round is the last shows only at its end, so until then its events are held.
"""

from collections.abc import Callable

from foldline.engines.core.message import Message
from foldline.proxy.wire.protocol import Envelope, Failure, Reply, Round, Wire
from foldline.proxy.wire.sse import Event, Framing


def reply_for(
    wire: Wire, envelope: Envelope, hidden: frozenset[str], offered: Callable[[], bool]
) -> Reply:
    """`offered` says whether the model has the hidden tools yet. Until then, nothing is held."""
    if envelope.structured and hidden:
        return LastRoundAlone(wire, envelope, hidden, offered)
    return wire.reply(envelope, hidden)


class LastRoundAlone(Reply):
    def __init__(
        self, wire: Wire, envelope: Envelope, hidden: frozenset[str], offered: Callable[[], bool]
    ) -> None:
        super().__init__(envelope, hidden)
        self._wire = wire
        self._offered = offered
        self._reply = wire.reply(envelope, hidden)
        self._held: list[bytes] = []
        self._between_rounds = True
        self._holding = True
        self._sent = False  # the client has had part of `_reply`, so that cannot be dropped

    def _begin_round(self) -> None:
        if self._between_rounds and not self._sent:
            self._reply = self._wire.reply(self.envelope, self.hidden)
            self._held = []
            self._holding = self._offered()
        self._between_rounds = False

    def is_stream(self, content_type: str) -> bool:
        return self._reply.is_stream(content_type)

    def framer(self, max_bytes: int) -> Framing:
        self._begin_round()
        return self._reply.framer(max_bytes)

    def feed(self, event: Event) -> bytes:
        self._begin_round()
        output = self._reply.feed(event)
        self.ended = self._reply.ended
        if self._holding:
            self._held.append(output)
            return b""
        self._sent |= bool(output)
        return output

    def load(self, body: bytes) -> None:
        self._begin_round()
        self._reply.load(body)

    def end_round(self, full: int | None = None) -> Round:
        self._begin_round()
        self._between_rounds = True
        self.ended = False
        return self._reply.end_round(full)

    def id(self) -> str:
        return self._reply.id()

    def received(self) -> list[Message]:
        return self._reply.received()

    def finish(self) -> bytes:
        return b"".join(self._held) + self._reply.finish()

    def fail(self, failure: Failure) -> bytes:
        # An error from outside a 200 belongs to a later round than the one that is held.
        held = self._held if failure.inside_200 else []
        return b"".join(held) + self._reply.fail(failure)
