"""Making the link for a reply. The work is proportional to what its request added."""

from collections.abc import Sequence

from msgspec import msgpack

from foldline.engines.core.message import Message, fingerprint
from foldline.proxy.held.link import Held, Link, StoredLink
from foldline.proxy.request.agent_request import AgentRequest
from foldline.proxy.wire.body import carried_over
from foldline.proxy.wire.protocol import Holding


class Linker:
    """What has to be stored is gathered in `texts` and `names`."""

    def __init__(self, request: AgentRequest, held: Held, holding: Holding) -> None:
        self.texts: dict[bytes, bytes] = {}  # by fingerprint
        self.names: dict[bytes, bytes] = {}
        self._request = request
        self._body = request.inbound.body
        self._held = held
        self._holding = holding
        self.before, self._shared = self._link_before()

    def link(self, name: bytes, received: Sequence[Message], mirrored: bool) -> Link:
        body = self._body
        envelope = body.envelope
        holding = self._holding
        reply = holding.kept_reply(received)
        new = body.history[self._shared :]
        inherited = {key: raw for key, raw in envelope.fields.items() if key in holding.inherited}
        added = [self._logged(at, message) for at, message in enumerate(new, self._shared)]
        stored = StoredLink(
            before=self.before.content if self.before else b"",
            shared=self._shared,
            added=added + [self._keep(message.raw) for message in reply],
            leading=[self._of_head(message.raw) for message in envelope.leading],
            inherited={key: self._of_head(raw) for key, raw in inherited.items()},
            time=self._request.turn.now,
            mirrored=mirrored,
            whole=not envelope.bypass,
        )
        self.names[name] = self._keep(msgpack.encode(stored))
        history = [*body.history[: self._shared], *map(holding.kept, new), *reply]
        return Link(
            self._request.session.id,
            self.names[name],
            stored,
            envelope.leading,
            history,
            inherited,
            size=self._size(new, reply),
            cache=self._request.cache,
            same=carried_over(history, body, self._shared),
            items=self._items(received),
        )

    def _link_before(self) -> tuple[Link | None, int]:
        """A link that the session has stored, and how many messages the request shares with it."""
        request = self._request
        link = self._held.continued
        if link:
            shared = len(link.history)
        else:
            previous = request.inbound.previous
            link = next((each for each in request.session.links if each.cache is previous), None)
            shared = self._body.same
        if link is None or link.session != request.session.id:
            return None, 0
        if request.turn.branch.entries[0].time > link.stored.time:
            return None, 0  # the session has been deleted since, and has begun again
        return link, shared

    def _logged(self, position: int, message: Message) -> bytes:
        """The log nearly always has a request's message in this very spelling."""
        content = fingerprint(message.raw)
        log = self._request.session.log
        entry = self._request.turn.branch.entries[position]
        if not (log.has(entry) and log.version(log.entries[entry.number]).content == content):
            self.texts[content] = message.raw
        return content

    def _of_head(self, raw: bytes) -> bytes:
        content = fingerprint(raw)
        before = self.before.stored if self.before else None
        if before is None or content not in (*before.leading, *before.inherited.values()):
            self.texts[content] = raw
        return content

    def _items(self, received: Sequence[Message]) -> dict[bytes, Message]:
        items = {}
        for message in received:
            if id := self._holding.id_of(message):
                name = self._held.scope.item_name(id)
                items[name] = message
                self.names[name] = self._keep(message.raw)
        return items

    def _size(self, new: Sequence[Message], reply: Sequence[Message]) -> int:
        """A body that spells its own history has the shared messages among its bytes."""
        body = self._body
        shared = (body.unspelled or len(body.spelling)) if self.before else 0
        return shared + sum(len(message.raw) for message in (*new, *reply))

    def _keep(self, data: bytes) -> bytes:
        content = fingerprint(data)
        self.texts[content] = data
        return content
