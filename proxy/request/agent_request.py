"""One request from its body to its reply. Only this class changes a request's state.

- Whatever the model is to see is stored first, in one commit.
- A fault in an engine or the store never fails the request, and nor does a view that the upstream
  refuses: the last thing tried is the client's own request.
- It knows nothing of HTTP. A `Transport` carries its rounds.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from foldline.engines.core.matching import log_reply, rematch
from foldline.engines.core.message import Message, Part
from foldline.engines.core.records import Entry, Exchange, PartialExchange
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Turn
from foldline.engines.core.view import View
from foldline.engines.economics.report import Report
from foldline.proxy.errors import ProxyError
from foldline.proxy.request import hidden, repairs
from foldline.proxy.request.background import start_jobs
from foldline.proxy.request.host import Host
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.request.learning import learn_from, recount
from foldline.proxy.request.meter import Meter, Sent
from foldline.proxy.request.outgoing import (
    Form,
    Outgoing,
    additions_for,
    untouched,
    view_in,
    write,
)
from foldline.proxy.request.prompt_cache import learn_lifetime, prompt_cache
from foldline.proxy.request.refusals import (
    Refusals,
    Remedy,
    choose_remedy,
    first_form,
    narrower_window,
    suppose_form,
)
from foldline.proxy.request.repetition import marks_would_pay
from foldline.proxy.request.terms import full_tokens, room_for, terms_of
from foldline.proxy.request.transport import Transport
from foldline.proxy.services import Services, off_loop
from foldline.proxy.sessions.branch_cache import BranchCache
from foldline.proxy.sessions.live import reply_mark
from foldline.proxy.sessions.placement import Place, note_handover, place
from foldline.proxy.sessions.session import Session, no_change
from foldline.proxy.turns.misses import CacheWatch, Previous, previous_turn
from foldline.proxy.turns.recording import Recorder
from foldline.proxy.upstream.lessons import Learned
from foldline.proxy.wire.diagnosis import Diagnosis, diagnose
from foldline.proxy.wire.pictures import shown_again
from foldline.proxy.wire.protocol import Additions, Failure, Round
from foldline.storage.store import StoreError

T = TypeVar("T")

CLIENT_GONE = 499
# Beyond this share of the window, even a request that decides nothing is stored at once. A retry
# after a crash must know itself for one there, or it may be rewritten.
STORE_AT_ONCE_SHARE = 0.7


class AgentRequest:
    def __init__(
        self,
        services: Services,
        session: Session,
        inbound: Inbound,
        placed: Place,
        previous: Previous | None,
    ) -> None:
        self.session = session
        self.inbound = inbound
        self._services = services
        self._place = placed
        self._cache = placed.cache
        model = inbound.model
        self._learned = Learned(services.lessons, inbound.owner, session.id, model.base, model.name)
        self._previous = previous
        self._marks = services.settings.cache_marks and marks_would_pay(inbound, placed)
        self._prompt_cache = prompt_cache(inbound, placed, previous, self._learned, self._marks)
        self.turn = Turn(
            placed.log,
            placed.cache.branch,
            placed.cache.viewer,
            terms_of(inbound, placed.cache.counts, self._learned, self._prompt_cache),
            placed.now,
            session.id,
            repeated=placed.repeated,
            side=placed.side,
            durable=not session.failure,
            memo=placed.cache.memo,
        )
        self._form = first_form(self.turn, inbound, self._learned)
        self._transport: Transport
        self._sent: list[Sent] = []
        self._received: list[Message] | None = None  # the reply, as the client will send it back
        self._fault = session.failure
        self._rewrite = ""  # the reason, if this request made a plan
        # Other requests change the log while this one waits, and may take their changes back. So
        # it sends the view that its own last commit left.
        self._view: View | None = None
        self._rounds_in_view = 0
        self._offer_tools()

    @classmethod
    async def open(cls, services: Services, session: Session, inbound: Inbound) -> "AgentRequest":
        """Log what is new in the request, and find its branch."""
        placed = await place(services, session, inbound)
        return cls(services, session, inbound, placed, await previous_turn(session, placed))

    @property
    def cache(self) -> BranchCache:
        return self._cache

    @property
    def hidden_tools(self) -> frozenset[str]:
        """The tools whose calls the client must not see, whether or not they are offered yet."""
        if self.inbound.may_alter and self.turn.terms.takes_tools:
            return frozenset(self.inbound.lineup.tools)
        return frozenset()

    async def answer(self, transport: Transport) -> None:
        """Give the client its reply or an error, and report what that cost."""
        self._transport = transport
        status = CLIENT_GONE
        try:
            with suppress(ConnectionError):
                status = await self._run_rounds()
        finally:
            meter = Meter(self.turn, self.inbound, self._place, self._prompt_cache, self._sent)
            report = meter.report(status, self._rewrite, self._fault, self._bypass())
            if not self._place.side:
                self._record(report)
            self._services.sessions.report(self.session, report)

    async def settle(self) -> None:
        """Once the reply has gone: log it, and let the engines work while the agent does."""
        if self._received is None:
            return
        with self._services.sessions.using(self.session):
            if self._received and not self.inbound.body.envelope.bypass:
                async with self.session.lock:
                    self._remember_reply(self._received)
            turn = self.turn
            if self._runs_engines and not turn.side and turn.log.lasting(turn.branch):
                turn.rounds = []
                turn.mixed = False
                await start_jobs(self._host(background=True), turn, self._place)
        outgoing, round = self._sent[-1]
        if round.usage is None and self._runs_engines:
            await recount(outgoing, self.turn, self.session, self._cache)

    def outgoing(self, last_round: bool = False) -> Outgoing:
        """What the upstream would get now."""
        body = self.inbound.body
        if body.envelope.bypass:
            return untouched(self.turn, body)
        view = self._view or view_in(self._form, self.turn, body, self._learned)
        return write(self.turn, body, view, self._additions(last_round), self._cache.splicer)

    # Rounds

    async def _run_rounds(self) -> int:
        """Send the view and answer our tools, until the model has something for the client."""
        most_rounds = self._services.settings.limits.rounds
        hidden_tools = self.hidden_tools
        prompted = False
        for number in range(1, most_rounds + 1):
            is_last = number == most_rounds
            await self.prepare()
            round = await self._round(is_last, is_follow_up=number > 1)
            if round.failure:
                return await self._fail(round.failure)
            ours = [call for call in round.calls if call.name in hidden_tools]
            if ours and len(ours) == len(round.calls):
                await self._transport.flush()
                await self._commit(partial(self._answer_round, round.messages, ours))
            elif number > 1 and hidden.is_silent(round) and not (prompted or is_last):
                await self._transport.flush()
                self.turn.rounds.append(self.inbound.body.wire.user(hidden.CONTINUE).owned())
                prompted = True
            else:
                return await self._finish(round, ours, had_hidden_rounds=number > 1)
        message = f"The model was still calling foldline's tools after {most_rounds} rounds."
        return await self._fail(self._own_failure(ProxyError(502, "round_limit", message)))

    async def _round(self, is_last: bool, is_follow_up: bool) -> Round:
        """One round, sent again for as long as its failure can be put right unseen."""
        pause = self._services.settings.limits.retry_seconds
        refusals = Refusals(self.turn, self.inbound, is_follow_up, pause)
        while True:
            outgoing = self.outgoing(is_last)
            round = await self._send(outgoing)
            if round.failure is None:
                self._learn_from(self._sent[-1])
                return round
            if self._transport.spoke:
                return round
            if not await self._recover(round.failure, outgoing, refusals):
                return Round(failure=refusals.for_client(round.failure))

    async def _send(self, outgoing: Outgoing) -> Round:
        if outgoing.fault:
            self._note_fault("view", outgoing.fault)
        try:
            round = await self._transport.send(outgoing, full_tokens(self.turn.terms))
        except ProxyError as error:
            round = Round(failure=self._own_failure(error))
        except (asyncio.CancelledError, ConnectionError):
            self._sent.append(Sent(outgoing, Round(failure=Failure(CLIENT_GONE, b""))))
            raise
        self._sent.append(Sent(outgoing, round))
        return round

    async def _finish(self, round: Round, ours: Sequence[Part], had_hidden_rounds: bool) -> int:
        received = self._transport.received()
        if received and (ours or had_hidden_rounds):
            await self._commit(partial(self._keep_exchange, received, round.messages, ours))
        self._received = received
        await self._transport.finish()
        return 200

    async def _fail(self, failure: Failure) -> int:
        await self._transport.fail(failure)
        return failure.status

    def _own_failure(self, error: ProxyError) -> Failure:
        self._note_fault("upstream", str(error))
        return self._transport.own_failure(error)

    # The view

    async def prepare(self) -> None:
        """Let each engine shape the view."""
        if not self._runs_engines:
            return
        earlier = self._place.earlier
        had_lookups = earlier is None or earlier.body.envelope.can_call_tools
        if self.inbound.is_blind and had_lookups:
            await self._unfold()
        await self._commit(self._run_engines)

    @property
    def _runs_engines(self) -> bool:
        return self._form is not Form.OWN

    async def _run_engines(self) -> None:
        for engine in self.inbound.lineup.engines:
            plans = len(self.turn.log.plans)
            await self._attempt(type(engine).__name__, engine.before(self.turn))
            if len(self.turn.log.plans) != plans:
                self._offer_tools()

    async def _unfold(self) -> None:
        """Start from the whole history, on a copy of the log, so that as much is sent as fits."""
        async with self.session.lock:
            self.turn.log = self.turn.log.scratch()
        self.turn.side = True
        self.turn.repeated = False
        repairs.restore(self.turn, None, "no tools to look things up")

    def _offer_tools(self) -> None:
        turn = self.turn
        lineup = self.inbound.lineup
        is_due = lineup.from_start or turn.log.plan(turn.branch) is not None
        can_offer = self.inbound.may_alter and turn.terms.takes_tools and self._form.has_tools
        self._offering = is_due and can_offer
        turn.terms.joining_keeps_head = self._joins_inline
        turn.terms.offer_tokens = lineup.tokens if self._offering else 0

    def _additions(self, last_round: bool = False) -> Additions:
        view = self._view or view_in(self._form, self.turn, self.inbound.body, self._learned)
        return additions_for(
            self._form,
            self.turn,
            self.inbound,
            self._learned,
            offering=self._offering,
            altered=self._offering or view.altered,
            is_long=self._services.suite.past_floor(self.turn),
            last_round=last_round,
            inline=self._joins_inline,
            marks=self._marks,
        )

    @property
    def _joins_inline(self) -> bool:
        """Tools that are there from the start break no cache, so they go in the head."""
        if not self._services.settings.inline_tools or self.inbound.lineup.from_start:
            return False
        is_refused = self._learned.value("refuses tools inside the conversation")
        return self.inbound.body.envelope.takes_tools_inline and not is_refused

    # Changes to the log

    async def _commit(self, change: Callable[[], Awaitable[T]]) -> T:
        """Make a change and store it before anyone sees it. Without a store it is only made."""
        turn = self.turn
        rounds = turn.rounds
        plans = 0

        async def from_the_start() -> T:
            nonlocal plans
            self._rematch()
            turn.rounds = rounds[:]
            plans = len(turn.log.plans)
            return await change()

        async with self.session.lock:
            self._view = None
            try:
                result = await self.session.commit(from_the_start, turn.now, self._must_store)
            except StoreError as error:
                self._note_fault("store", str(error))
                turn.durable = False
                result = await self.session.commit(from_the_start, turn.now, self._must_store)
            if len(turn.log.plans) > plans and not turn.side:
                self._rewrite = turn.log.plans[-1].reason
            self._offer_tools()
            self._view = view_in(self._form, turn, self.inbound.body, self._learned)
            self._rounds_in_view = len(hidden.stored_rounds(turn))
        return result

    def _must_store(self) -> bool:
        turn = self.turn
        if turn.side or not turn.durable:
            return False
        return self.session.undecided or turn.tokens > turn.terms.window * STORE_AT_ONCE_SHARE

    async def _attempt(self, name: str, work: Steps[T]) -> T | None:
        """Run an engine's work. If it raises, it is undone and gives None."""
        length = len(self.turn.log.records)
        # Tools and remedies are rare, and may read a whole history.
        heavy = self._place.heavy or bool(self._sent)
        try:
            return await self._host().run(work, heavy)
        except Exception as error:
            if self.turn.side:
                self.turn.log.rewind(length)
            else:
                self.session.rewind(length)
            self._rematch()
            self._note_fault("engine", f"{name}: {type(error).__name__}", error)
            return None

    def _rematch(self) -> None:
        """Find the branch again, if records have been taken back since it was matched."""
        turn = self.turn
        if self._cache.epoch != self.session.epoch and not turn.side:
            turn.branch = rematch(turn.log, turn.branch, turn.now)
            turn.memo.clear()
            self._cache.branch = turn.branch
            self._cache.epoch = self.session.epoch

    def _host(self, background: bool = False) -> Host:
        transport = self._transport
        return Host(
            self._services, self.session, self.inbound, transport, self._additions, background
        )

    def _log_reply(self, received: list[Message]) -> list[Entry]:
        return log_reply(self.turn.log, self.turn.branch.tip, received, self._services.clock())

    def _remember_reply(self, received: list[Message]) -> None:
        self._rematch()
        branch = self.turn.branch
        note_handover(self.session, branch, received[-1], self._log_reply(received))
        if not self.turn.side:
            before, last = [branch.messages[-1], *received][-2:]
            self.session.marks.append(reply_mark(before, last))

    # Our tools

    async def _answer_round(self, said: Sequence[Message], calls: Sequence[Part]) -> None:
        """Answer a round that called only our tools."""
        turn = self.turn
        if len(hidden.stored_rounds(turn)) > self._rounds_in_view:
            return  # another try of this request ran tools, and the model must see that first
        length = len(turn.log.records)
        plan = turn.view.plan_number
        turn.rounds += [*said, *await self._run_tools(calls)]
        if len(turn.log.records) > length:
            turn.log.add(
                PartialExchange(turn.branch.tip.number, plan, hidden.storable(turn.rounds))
            )
            turn.rounds = []
        elif turn.pictures:
            turn.rounds.append(shown_again(self.inbound.body.wire, turn.pictures))

    async def _keep_exchange(
        self, received: list[Message], said: Sequence[Message], calls: Sequence[Part]
    ) -> None:
        """Store what the upstream saw of a reply, to be put back when the client returns it."""
        turn = self.turn
        turn.mixed = bool(calls)
        results = await self._run_tools(calls) if calls else []
        upstream_saw = hidden.storable([*turn.rounds, *said, *results])
        entries = self._log_reply(received)
        turn.log.add(Exchange(entries[0].number, entries[-1].number, upstream_saw))

    async def _run_tools(self, calls: Sequence[Part]) -> list[Message]:
        turn = self.turn
        if turn.durable:  # so that a search sees all of the log, and the refs that tools give last
            await self.session.save(turn.now)
        turn.pictures = []
        answered = []
        for call in calls:
            tool = self.inbound.lineup.tools[call.name]
            text = await self._attempt(call.name, tool.run(turn, call))
            text = text or f"{call.name} failed and changed nothing. Carry on without it."
            if not turn.durable:
                text = hidden.without_unstored_refs(text, self.session.unstored)
            answered.append((call, text))
        return [message.owned() for message in self.inbound.body.wire.results(answered)]

    # Refusals

    async def _recover(self, failure: Failure, sent: Outgoing, refusals: Refusals) -> bool:
        """Change whatever may get the round accepted. False if nothing is left to try."""
        # A link may have expired, or the model may not see. Servers refuse that in any way.
        rounds = hidden.without_pictures(self.turn.rounds)
        if failure.status != 429 and len(rounds) < len(self.turn.rounds):
            self.turn.rounds = rounds
            return True
        diagnosis = await off_loop(partial(diagnose, failure, sent.body))
        pause = refusals.pause_before_retry(failure, diagnosis, sent, self._transport.retry_after)
        if pause is not None:
            await asyncio.sleep(pause)
            return True
        if not self._may_mend(diagnosis) or not refusals.add(failure, diagnosis, sent, self._form):
            return False
        if refusals.may_remedy(diagnosis, self._form):
            remedy = choose_remedy(diagnosis, self._form, sent, self.inbound, self._learned)
            await self._apply(remedy, diagnosis)
            if refusals.may_pass(self.outgoing(sent.additions.last_round), self._form):
                return True
        return self.inbound.may_alter and await self._fall_back(failure, sent, refusals)

    def _may_mend(self, diagnosis: Diagnosis) -> bool:
        """With no engine on, only what earlier views have done to the client's history."""
        if self.inbound.may_alter:
            return True
        if diagnosis.kind != "signature" or self.inbound.body.envelope.bypass:
            return False
        usual = self._services.suite.lineup(frozenset(self._services.settings.engines))
        return usual.from_start or bool(self.turn.log.plans or self.turn.log.exchanges)

    async def _apply(self, remedy: Remedy, diagnosis: Diagnosis) -> None:
        turn = self.turn
        suite = self._services.suite
        if remedy is Remedy.REDUCE:
            await self._reduce(diagnosis)
        elif remedy is Remedy.SHED_BYTES:
            self._leave_own_form()
            await self._repair(partial(repairs.shed_bytes, turn, suite))
        elif remedy is Remedy.WITHDRAW_TEXT and self._runs_engines:
            await self._repair(partial(repairs.withdraw_text, turn, suite))
        elif remedy is Remedy.DROP_REASONING:
            turn.rounds = hidden.without_reasoning(turn.rounds, self.inbound.body.wire)
            await self._repair(partial(repairs.drop_reasoning, turn))

    async def _reduce(self, diagnosis: Diagnosis) -> None:
        """Suppose that the window is smaller than we thought, and let the engines fit the view."""
        terms = self.turn.terms
        accepted = self._cache.prompt
        terms.window, terms.gauge = narrower_window(
            terms.gauge, diagnosis, self._sent, accepted, self.inbound, self._learned
        )
        terms.window_known = True
        self.turn.repeated = False
        self._leave_own_form()
        await self.prepare()

    def _leave_own_form(self) -> None:
        if self._form is Form.OWN:
            self._form = Form.BARE_VIEW

    async def _fall_back(self, failure: Failure, sent: Outgoing, refusals: Refusals) -> bool:
        """Undo the remedies that did not help, and move on to a plainer form that may pass."""
        self._learned.withdraw("refuses tools inside the conversation", "refuses cache marks")
        if sent.is_own or not refusals.shrinking_helped:
            await self._undo_shrinking(refusals)
        if sent.is_own:
            return False
        for form in refusals.forms_after(self._form, self.turn):
            self._form = form
            if not form.has_tools:
                self.turn.rounds = []
            await self._commit(no_change)  # which makes the view in this form
            if refusals.may_pass(self.outgoing(sent.additions.last_round), self._form):
                suppose_form(form, failure, self._learned)
                return True
        await self._undo_shrinking(refusals)
        return False

    async def _undo_shrinking(self, refusals: Refusals) -> None:
        terms = self.turn.terms
        self._learned.withdraw("window", "likely window", "output counts against the window")
        terms.window, terms.window_known = room_for(self.inbound, self._learned)
        terms.gauge = self._cache.counts.gauge
        await self._repair(partial(repairs.restore, self.turn, refusals.plan, "view restored"))

    async def _repair(self, repair: Callable[[], object]) -> None:
        await self._commit(partial(off_loop, repair))

    # The report

    def _learn_from(self, sent: Sent) -> None:
        if self.inbound.body.envelope.bypass:
            return
        if fall_back := self._learned.supposed("needs a plainer view"):
            self._note_fault("view", fall_back.evidence)
        if sent.round.usage and len(self._sent) == 1 and not self._rewrite:
            learn_lifetime(self._prompt_cache, sent.round.usage, self._learned)
        if cut := learn_from(sent, self.turn, self.inbound, self._cache, self._learned):
            self._note_fault("truncation", cut)

    def _record(self, report: Report) -> None:
        """Add to a turn's report its cache miss, and the recipe for showing what it sent."""
        inbound = self.inbound
        engines = f"{sorted(inbound.lineup.names)} {self._form}"
        lifetime = self._prompt_cache.lifetime
        watch = CacheWatch(self.turn, inbound.body.envelope, self._previous, engines, lifetime)
        usages = [round.usage for _, round in self._sent if round.usage]
        try:
            watch.note(report, [] if inbound.body.envelope.bypass else usages)
            if self._sent and not self.session.identity.replay:
                recorder = Recorder(self.turn, inbound.body)
                report.recipe = recorder.record(self._sent)
                self.session.recipes |= recorder.new
        except Exception as error:
            self._services.health.fault("proxy", type(error).__name__, error)

    def _bypass(self) -> str:
        """Why the request went through untouched, if there was nothing that foldline could do."""
        if self.inbound.body.envelope.bypass:
            return self.inbound.body.envelope.bypass
        if not self.inbound.lineup.names:
            return "no engine is on"
        if self._form is Form.OWN and not self.inbound.is_blind:
            return "the upstream refuses foldline's view"
        return ""

    def _note_fault(self, kind: str, cause: str, error: BaseException | None = None) -> None:
        self._fault = cause
        self._services.health.fault(kind, cause, error)
