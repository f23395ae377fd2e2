"""One request's dealings with its session: running engines, committing, and what is sent."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from foldline.engines.core.matching import follow, match
from foldline.engines.core.message import Message
from foldline.engines.core.records import Entry, PartialExchange
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Turn
from foldline.engines.core.view import View, unpaired
from foldline.proxy.request.host import Host
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.services import Services
from foldline.proxy.sessions.branch_cache import BranchCache
from foldline.proxy.sessions.session import Session
from foldline.proxy.wire.protocol import Additions
from foldline.storage.store import Conflict, StoreError

T = TypeVar("T")

RACES = 5
CLOSE_SHARE = 0.7  # of the window
UNASKED_TOKENS = 1500  # below this, a request is not altered merely to learn its usage
NONE = Additions()


class AgentRequest:
    def __init__(
        self,
        services: Services,
        session: Session,
        inbound: Inbound,
        turn: Turn,
        thread: BranchCache,
        earlier: BranchCache | None,
        expired: bool,
    ) -> None:
        self.services, self.session, self.inbound = services, session, inbound
        self.turn, self.thread = turn, thread
        self.earlier = earlier  # the nearest thread, as its last request left it
        self.expired = expired  # the provider's cache
        self.fault = session.failure
        self.rewrite = ""
        self._view: View | None = None  # as the last commit left it
        self._answered = 0  # how many `PartialExchange` that view has at its tip
        self._offer()

    def _offer(self) -> None:
        turn, lineup = self.turn, self.inbound.lineup
        due = lineup.from_start or turn.log.plan(turn.branch) is not None
        self._offered = self.rewrites and turn.terms.takes_tools and due
        turn.terms.offer_tokens = lineup.tokens if self._offered else 0

    @property
    def rewrites(self) -> bool:
        """Whether the request may be changed at all."""
        return bool(self.inbound.lineup.names) and not self.inbound.body.envelope.bypass

    @property
    def altered(self) -> bool:
        """Whether the model gets anything other than what the client sent."""
        return self.rewrites and (self._offered or self._committed.altered)

    @property
    def _committed(self) -> View:
        """Other requests change the log while this one waits, and may take their changes back."""
        return self._view or self.turn.view

    @property
    def hidden(self) -> frozenset[str]:
        """The tools whose calls the client must not see, whether or not they are offered yet."""
        usable = self.rewrites and self.turn.terms.takes_tools
        return frozenset(self.inbound.lineup.tools if usable else ())

    def additions(self, last_round: bool = False) -> Additions:
        turn, inbound = self.turn, self.inbound
        if not self.rewrites:
            return NONE
        lineup, model, altered = inbound.lineup, inbound.model, self.altered
        near = turn.tokens > self.services.suite.scheduler.floor(turn)
        unsure = not turn.terms.window_known and turn.tokens > UNASKED_TOKENS
        return Additions(
            tools=lineup.offers if self._offered else (),
            guidance=lineup.guidance if self._offered else "",
            last_round=last_round,
            usage=inbound.body.envelope.lacks_usage
            and not model.refuses_usage
            and (altered or (not turn.side and (near or unsure))),
            loose_signatures=altered and model.binds_signatures and not model.refuses_binding,
        )

    def outgoing(self, additions: Additions) -> bytes:
        """The one place where a body is checked and written."""
        turn, body = self.turn, self.inbound.body
        if not self.rewrites or (additions == NONE and not self._committed.altered):
            return bytes(body.spelling)
        view = [*self._committed.messages, *turn.rounds]
        if self._committed.altered and unpaired(view) and not unpaired(body.history):
            self.note_fault("view", "the view would have split a call from its result")
            view = [*body.history, *turn.rounds]
        return self.thread.splicer.splice(body.envelope, additions, view)

    def host(self, background: bool = False) -> Host:
        return Host(self.services, self.session, self.inbound, self.additions, background)

    async def prepare(self) -> None:
        """Let each engine shape the view."""
        if self.rewrites:
            await self.commit(self._run_engines)

    async def _run_engines(self) -> None:
        for engine in self.inbound.lineup.engines:
            plans = len(self.turn.log.plans)
            await self.attempt(type(engine).__name__, engine.before)
            if len(self.turn.log.plans) != plans:
                self._offer()

    async def attempt(self, name: str, work: Callable[..., Steps[T]], *more: object) -> T | None:
        """Run an engine's work on the turn. If it raises, it is undone and gives None."""
        turn, length = self.turn, len(self.turn.log.records)
        try:
            return await self.host().run(work(turn, *more), self.inbound.heavy)
        except Exception as error:
            (turn.log if turn.side else self.session).rewind(length)
            self.rematch()
            self.note_fault("engine", f"{name}: {type(error).__name__}", error)
            return None

    async def commit(self, change: Callable[[], Awaitable[T]]) -> T:
        """Make a change and store it before anyone sees it. It is made again if that fails."""
        session, turn = self.session, self.turn
        async with session.lock:
            self._view, rounds, races = None, turn.rounds, 0
            while True:
                try:
                    if races:
                        await self.catch_up(races)
                    self.rematch()
                    plans, turn.rounds = len(turn.log.plans), rounds[:]
                    with session.change():
                        result = await change()
                        if turn.durable and not turn.side and (session.undecided or self._close):
                            await session.save(turn.now)
                    break
                except Conflict:
                    races += 1
                except StoreError as error:
                    self.note_fault("store", str(error))
                    turn.durable, races = False, 0
            if len(turn.log.plans) > plans and not turn.side:
                self.rewrite = turn.log.plans[-1].reason
            self._offer()
            self._view, self._answered = turn.view, self._rounds_at_tip()
            return result

    @property
    def _close(self) -> bool:
        """Near the window, a retry after a crash must know itself for one, or it may be rewritten.

        What happens there turns on reported usage, which is stored later than the request.
        """
        return self.turn.tokens > self.turn.terms.window * CLOSE_SHARE

    async def catch_up(self, races: int) -> None:
        if races == RACES:
            raise StoreError("other processes keep changing this session")
        await self.session.sync()

    def _rounds_at_tip(self) -> int:
        asides = self.turn.log.asides.get(self.turn.branch.tip.number, ())
        return sum(isinstance(aside, PartialExchange) for aside in asides)

    @property
    def overtaken(self) -> bool:
        """Whether another try of this request has run tools that this one's model has not seen."""
        return self._rounds_at_tip() > self._answered

    def log_reply(self, received: list[Message]) -> list[Entry]:
        turn = self.turn
        return follow(turn.log, turn.branch.tip, received, self.services.clock(), relayed=True)

    def rematch(self) -> None:
        """Find the branch again, if records have been taken back since it was matched."""
        turn, thread = self.turn, self.thread
        if thread.epoch != self.session.epoch and not turn.side:
            turn.branch = thread.branch = match(turn.log, turn.branch.messages, turn.now)
            turn.memo.clear()
            thread.epoch = self.session.epoch

    def note_fault(self, kind: str, cause: str, error: BaseException | None = None) -> None:
        self.fault = cause
        self.services.health.fault(kind, cause, error)
