"""Finding what a name stands for: in memory if its session still has it, or else in the store."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from functools import partial
from weakref import WeakSet, WeakValueDictionary

from msgspec import msgpack

from foldline.engines.core.message import Message
from foldline.proxy.held.link import Link, StoredLink
from foldline.proxy.services import Services, off_loop
from foldline.proxy.sessions.session import Session
from foldline.proxy.wire.protocol import Holding, Wire
from foldline.storage.store import Named, StoreError


class Shelf:
    """If the store fails, what is not in memory is not found."""

    def __init__(self, services: Services) -> None:
        self._services = services
        # Sessions own their links, so that these leave memory when the session does.
        self._by_name: WeakValueDictionary[bytes, Link] = WeakValueDictionary()
        self._by_place: WeakValueDictionary[Named, Link] = WeakValueDictionary()
        self._unstored: WeakSet[Session] = WeakSet()

    def put(self, session: Session, name: bytes, link: Link) -> None:
        session.links.append(link)
        for each in (name, *link.items):
            self._by_name[each] = link
        self._by_place[Named(link.session, link.content)] = link
        self._unstored.add(session)

    async def link(self, name: bytes, wire: Wire, holding: Holding) -> Link | None:
        if link := self._by_name.get(name):
            return link
        try:
            place = (await self._places({name})).get(name)
            return await self._load(place, wire, holding) if place else None
        except StoreError as error:
            self._services.health.fault("store", str(error))
            return None

    async def items(self, names: Set[bytes], wire: Wire) -> dict[bytes, Message]:
        found = {name: link.items[name] for name in names if (link := self._by_name.get(name))}
        if len(found) < len(names):
            try:
                found |= await self._load_items(names - found.keys(), wire)
            except StoreError as error:
                self._services.health.fault("store", str(error))
        return found

    async def _places(self, names: Set[bytes]) -> dict[bytes, Named]:
        for session in list(self._unstored):
            if not session.names:
                self._unstored.discard(session)
            elif not names.isdisjoint(session.names):
                await self._services.sessions.store_now(session)
        return await self._services.store.named(list(names))

    async def _load_items(self, names: Set[bytes], wire: Wire) -> dict[bytes, Message]:
        by_session: defaultdict[str, dict[bytes, bytes]] = defaultdict(dict)
        for name, place in (await self._places(names)).items():
            by_session[place.session][name] = place.content
        found: dict[bytes, Message] = {}
        for session, contents in by_session.items():
            raws = await self._services.store.originals(session, list(contents.values()))
            messages = await off_loop(partial(_described, raws, wire))
            found |= {name: messages[at] for name, at in contents.items() if at in messages}
        return found

    async def _load(self, place: Named, wire: Wire, holding: Holding) -> Link | None:
        """Read links backwards, as far as one that is in memory. None if a part is missing."""
        store = self._services.store
        chain: list[StoredLink] = []
        start = None
        content = place.content
        while content and start is None:
            data = (await store.originals(place.session, [content])).get(content)
            if data is None:
                return None
            chain.append(msgpack.decode(data, type=StoredLink))
            content = chain[-1].before
            start = self._by_place.get(Named(place.session, content))

        history: list[Message | bytes] = list(start.history) if start else []
        for stored in reversed(chain):
            history[stored.shared :] = stored.added
        newest = chain[0]
        contents = {each for each in history if isinstance(each, bytes)}
        contents.update(newest.leading, newest.inherited.values())
        raws = await store.originals(place.session, list(contents))
        if len(raws) < len(contents):
            return None
        return await off_loop(partial(_linked, place, newest, history, raws, wire, holding))


def _described(raws: Mapping[bytes, bytes], wire: Wire) -> dict[bytes, Message]:
    return {content: wire.describe(raw) for content, raw in raws.items()}


def _linked(
    place: Named,
    stored: StoredLink,
    history: Sequence[Message | bytes],
    raws: Mapping[bytes, bytes],
    wire: Wire,
    holding: Holding,
) -> Link:
    messages = [
        holding.kept(wire.describe(raws[each])) if isinstance(each, bytes) else each
        for each in history
    ]
    return Link(
        place.session,
        place.content,
        stored,
        leading=[wire.describe(raws[content]) for content in stored.leading],
        history=messages,
        inherited={name: raws[content] for name, content in stored.inherited.items()},
        size=sum(len(message.raw) for message in messages),
    )
