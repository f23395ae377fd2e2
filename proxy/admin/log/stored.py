"""A stored session, opened so that engines can read it as they would a request."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from foldline.engines.core.branch import Branch
from foldline.engines.core.log import Log
from foldline.engines.core.message import Message
from foldline.engines.core.records import Block, Entry, Plan
from foldline.engines.core.refs import Ref, parse_ref
from foldline.engines.core.turn import ASSUMED_WINDOW, Terms, Turn
from foldline.engines.core.view import Viewer
from foldline.proxy.admin.log.blanks import blank_branch
from foldline.proxy.admin.lookup import find_session
from foldline.proxy.errors import ProxyError
from foldline.proxy.http.routes import WIRES
from foldline.proxy.request.host import originals
from foldline.proxy.services import Services
from foldline.proxy.sessions.session import Session
from foldline.proxy.wire.protocol import Wire
from foldline.storage.store import Listing

BATCH = 500


@dataclass(slots=True)
class Stored:
    services: Services
    listing: Listing
    session: Session
    ahead: dict[bytes, Message] = field(default_factory=dict)

    def find(self, text: str) -> tuple[Ref, Entry | Block]:
        log = self.session.log
        ref = parse_ref(text)
        if ref is None:
            raise ProxyError(
                400, "bad_ref", f"{text!r} is not a ref such as m00012, m00012.2 or b3."
            )
        found = (log.entries if ref.kind == "m" else log.blocks).get(ref.number)
        if found is None:
            held = f"messages up to {Ref('m', len(log.entries))} and {len(log.blocks)} blocks"
            raise ProxyError(404, "no_ref", f"{self.session.id} has no {ref}. It has {held}.")
        return ref, found

    @property
    def wire(self) -> Wire:
        return WIRES[self.listing.identity.wire]

    def leaf(self, branch: str) -> int:
        """The last entry of the newest branch through a ref."""
        found = self.find(branch)[1]
        number = found.read if isinstance(found, Block) else found.number
        while later := self.session.log.children.get(number):
            number = later[-1].number
        return number

    def tip(self, branch: str = "") -> int:
        """The newest request on the branch through a ref, or else on the branch in use."""
        log = self.session.log
        if not branch:
            return self.listing.tip if self.listing.tip in log.entries else len(log.entries)
        number = self.leaf(branch)
        while log.entries[number].relayed and number not in log.revisions:
            number = log.entries[number].parent
        return number

    async def current(self, branch: str = "") -> Turn:
        """A branch up to the reply to its newest request, with the messages in view read."""
        if branch:
            return await self.turn(self.leaf(branch))
        tip = self.tip()
        while (later := self.session.log.children.get(tip)) and later[-1].relayed:
            tip = later[-1].number
        return await self.turn(tip)

    async def messages(self, contents: Sequence[bytes]) -> list[Message]:
        missing = [content for content in contents if content not in self.ahead]
        found = await originals(self.session, missing)
        if not found.keys() >= set(missing):
            raise ProxyError(404, "no_session", f"{self.session.id} has just been deleted.")
        return [found.get(content) or self.ahead[content] for content in contents]

    async def read_ahead(self, branch: str) -> None:
        """Read all of a branch without the lock, so that its agent does not wait for that."""
        log = self.session.log
        async with self.session.lock:
            contents = [log.version(entry).content for entry in log.path(self.tip(branch))]
        for start in range(0, len(contents), BATCH):
            self.ahead |= await originals(self.session, contents[start : start + BATCH])
        self.listing = await find_session(self.services.store, self.session.id)

    async def system(self, branch: Branch) -> list[Message]:
        """The log notes a system prompt only where it differs from the one noted before."""
        log = self.session.log
        tip = branch.tip.number if branch else 0
        earlier = [head for head in log.heads if head.at <= tip]
        own = [head for head in earlier if branch.holds(log.entries[head.at])]
        heads = own or earlier
        return await self.messages(heads[-1].contents if heads else ())

    def _outline(self, tip: int) -> Turn:
        log = self.session.log
        services = self.services
        if not tip:
            raise ProxyError(404, "no_messages", f"{self.session.id} holds no messages yet.")
        model = services.models.get("", self.listing.model, {})
        terms = Terms(
            window=model.window or ASSUMED_WINDOW,
            window_known=model.window is not None,
            prices=model.prices,
            features=services.suite.lineup(frozenset(services.settings.engines)).features,
        )
        viewer = Viewer(self.wire)
        return Turn(
            log, blank_branch(self.session, tip), viewer, terms, services.clock(), self.session.id
        )

    async def turn(self, tip: int, *, whole: bool = False) -> Turn:
        """With the messages in view read, or with all: a long log is mostly out of view."""
        turn = self._outline(tip)
        log = turn.log
        branch = turn.branch
        wanted = shown_positions(log, branch, None if whole else log.plan(branch))
        read = await self.messages([log.version(branch.entries[at]).content for at in wanted])
        for position, message in zip(wanted, read, strict=True):
            branch.messages[position] = message
        turn.terms.system_tokens = sum(message.tokens for message in await self.system(branch))
        return turn


def shown_positions(log: Log, branch: Branch, plan: Plan | None) -> list[int]:
    """Those that no block of the plan stands for."""
    positions: list[int] = []
    start = 0
    for cover in plan.covers if plan else ():
        if not log.outdated(branch, log.blocks[cover.block], cover.kept):
            positions += (*range(start, cover.start), *cover.kept)
            start = cover.stop
    return [*positions, *range(start, len(branch))]


@asynccontextmanager
async def opened(
    services: Services,
    wanted: str,
    branch: str = "",
    needs_whole: Callable[[Log], bool] = lambda _: False,
) -> AsyncIterator[Stored]:
    """The session's lock is held throughout, so its agent waits."""
    listing = await find_session(services.store, wanted)
    session = await services.sessions.open(listing.identity)
    with services.sessions.using(session):
        stored = Stored(services, listing, session)
        if needs_whole(session.log):
            await stored.read_ahead(branch)
        async with session.lock:
            yield stored
