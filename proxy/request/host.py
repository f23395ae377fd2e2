"""Doing for engines what they ask of the world."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from foldline.engines.core.message import Message
from foldline.engines.core.steps import Ask, Compute, Fetch, Find, Hit, Open, Request, Steps
from foldline.proxy.http.routes import WIRES
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.request.transport import Transport
from foldline.proxy.services import Services, off_loop
from foldline.proxy.sessions.live import session_label
from foldline.proxy.sessions.session import Session
from foldline.proxy.wire.protocol import Additions
from foldline.storage.store import StoreError

T = TypeVar("T")


@dataclass(slots=True)
class Done:
    value: Any


def advance(steps: Steps[T], answer: object) -> Request | Done:
    try:
        return steps.send(answer)
    except StopIteration as stop:
        return Done(stop.value)


async def originals(session: Session, contents: Sequence[bytes]) -> dict[bytes, Message]:
    """Raises `StoreError`."""
    unsaved = session.log.unsaved
    wire = WIRES[session.identity.wire]
    found = {content: unsaved[content] for content in contents if content in unsaved}
    missing = [content for content in contents if content not in found]
    stored = await session.store.originals(session.id, missing) if missing else {}
    return found | {content: wire.describe(raw) for content, raw in stored.items()}


@dataclass(slots=True)
class Host:
    services: Services
    session: Session
    inbound: Inbound
    transport: Transport
    additions: Callable[[], Additions]  # of the agent's request, which a role call repeats
    background: bool = False

    async def run(self, steps: Steps[T], heavy: bool = False) -> T:
        """The caller holds the session's lock."""
        answer = None
        while True:
            step = partial(advance, steps, answer)
            request = await off_loop(step) if heavy else step()
            if isinstance(request, Done):
                value: T = request.value
                return value
            answer = await self.perform(request)

    async def perform(self, request: Request) -> object:
        services = self.services
        if isinstance(request, Compute):
            return await off_loop(request.work)
        if isinstance(request, Ask):
            answer, report = await self.transport.ask(request, self.additions(), self.background)
            if report.fault:
                services.health.fault("role", report.fault)
            services.sessions.report(self.session, report)
            return answer
        try:
            match request:
                case Find():
                    return await self._find(request)
                case Fetch():
                    session = await self._own(request.session)
                    return await originals(session, request.contents) if session else {}
                case Open():
                    session = await self._own(request.session)
                    return session.log if session else None
        except StoreError as error:
            services.health.fault("store", str(error))
            return {} if isinstance(request, Fetch) else None

    async def _find(self, request: Find) -> list[Hit]:
        here = self.session.id
        search = partial(self.services.store.search, request.query)
        if not (request.wide and self.session.log.named):
            return await search(request.limit, session=here, accept=request.accept)

        def accept(hit: Hit) -> bool:
            is_named = hit.session.rpartition("-")[0] != session_label("")
            return is_named and hit.session != here and request.accept(hit)

        return await search(request.limit, owner=self.inbound.owner, accept=accept)

    async def _own(self, id: str | None) -> Session | None:
        """The session, if it is this one or another named one of the caller's credential."""
        if id in (None, self.session.id):
            return self.session
        if not self.session.log.named:
            return None  # the key may serve other people
        listing = await self.services.store.listing(id or "")
        if listing is None or listing.identity.owner != self.inbound.owner:
            return None
        if not listing.identity.name:
            return None  # it may hold several people's histories
        # A copy, because waiting for another live session's lock under ours could deadlock.
        other = Session(listing.identity, self.services.store)
        await other.sync()
        return other
