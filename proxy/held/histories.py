"""Following histories that clients leave to the server.

- A request's ids are replaced by the messages that they stand for before it reaches a session, so
  nothing after that knows of them.
- An id stands for what the client sent and received, whatever the upstream saw. Where the two
  differ, the id is never sent upstream.
- An id that foldline has not relayed for this credential makes the request pass through.
"""

from dataclasses import replace
from functools import partial

from foldline.proxy.held import expansion
from foldline.proxy.held.link import Held, Scope
from foldline.proxy.held.linking import Linker
from foldline.proxy.held.shelf import Shelf
from foldline.proxy.request.agent_request import AgentRequest
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.request.outgoing import Outgoing
from foldline.proxy.services import Services, off_loop
from foldline.proxy.wire.body import Body
from foldline.proxy.wire.protocol import Reply

HEAVY_BYTES = 200_000


def spares_reading(body: Body) -> bool:
    """Whether a request that repeats this body's bytes may take over what was made of them."""
    return not body.unspelled and not body.envelope.bypass.startswith(expansion.UNSEEN)


class Histories:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._shelf = Shelf(services)

    async def expand(self, inbound: Inbound) -> Inbound:
        """The request with its whole history. Raises `Unreadable` if it has none to show."""
        body = inbound.body
        wire = body.wire
        holding = wire.holding
        if holding is None:
            return inbound
        id = holding.continued(body.envelope.fields)
        if id is None:
            return inbound

        scope = Scope(inbound.owner, inbound.model.base, wire.name)
        previous = inbound.previous
        earlier = previous.body if previous and spares_reading(previous.body) else None
        references = expansion.references(body)
        is_whole = True
        if references:
            body, is_whole = await self._resolve(body, references, scope, earlier)

        link = await self._shelf.link(scope.reply_name(id), wire, holding) if id else None
        heavy = inbound.heavy
        if link:
            body = expansion.continued(body, holding, link)
            previous = link.cache
            heavy |= previous is None and link.size > HEAVY_BYTES
        elif id:
            body = expansion.unseen(body, holding.field)
        else:
            body = expansion.started(body, holding, earlier)
        if not is_whole:
            body = expansion.unseen(body, "item_reference")

        held = Held(scope, inbound.body.envelope, link, uses_ids=bool(id or references))
        return replace(inbound, body=body, previous=previous, heavy=heavy, held=held)

    async def remember(self, request: AgentRequest, reply: Reply, sent: Outgoing) -> None:
        """Note what a reply's ids stand for, before the client can use them."""
        held = request.inbound.held
        holding = request.inbound.body.wire.holding
        if not (held and holding and holding.keeps(held.envelope.fields) and reply.id()):
            return
        try:
            name = held.scope.reply_name(reply.id())
            linker = Linker(request, held, holding)
            work = partial(linker.link, name, reply.received(), mirrored=sent.is_own)
            link = await off_loop(work) if request.inbound.heavy else work()
        except Exception as error:  # the reply is paid for, and the client must still get it
            self._services.health.fault("proxy", type(error).__name__, error)
            return

        session = request.session
        session.recipes |= linker.texts
        session.names |= linker.names
        if linker.before and linker.before in session.links:
            session.links.remove(linker.before)
        self._shelf.put(session, name, link)

        # A client does not resend what it leaves to the server, so a crash must not lose that, and
        # the next request may go to another replica. A first request cannot show its client's way.
        if held.uses_ids or linker.before is None:
            await self._services.sessions.store_now(session)

    async def _resolve(
        self, body: Body, references: dict[int, str], scope: Scope, earlier: Body | None
    ) -> tuple[Body, bool]:
        """The body with the items that it refers to, and whether that is all of them."""
        if len(set(references.values())) < len(references):
            return body, False  # upstreams refuse that, and it could stand for any amount of text
        found = expansion.resolved_before(body, earlier, list(references)) if earlier else {}
        names = {at: scope.item_name(id) for at, id in references.items() if at not in found}
        items = await self._shelf.items(set(names.values()), body.wire)
        found |= {at: items[name] for at, name in names.items() if name in items}
        return expansion.resolved(body, found, earlier), len(found) == len(references)
