"""One request's dealings with its session: matching, running engines, and committing."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from engines.baseline import previous_stop
from engines.branch import Branch
from engines.engine import Engine
from engines.log import Log
from engines.matching import match, note_head
from engines.message import Message, Part
from engines.records import Exchange, Record, Rounds, Sequel
from engines.turn import Gauge, Terms, Turn
from engines.view import View, Viewer, unpaired
from proxy.host import Done, Host, advance
from proxy.inbound import Inbound
from proxy.services import Services, off_loop
from proxy.session import Session
from proxy.sessions import reply_mark
from proxy.thread import Thread
from proxy.wire.body import Splicer
from proxy.wire.protocol import Additions, Offer
from storage.store import Conflict, StoreError

T = TypeVar("T")

MAX_THREADS = 6
NEAR_TIP = 8  # a branch that leaves a thread this close to its end takes that thread over
RACES = 5
TOOLLESS_SIDES = 3
EXCERPT_CHARACTERS = 60
GAUGE_REPORTS = 16
REF = re.compile(r"m\d{5,}")
NO_REFS = "The log cannot be written just now, so this is unavailable. Carry on without it."
UNASKED_TOKENS = 1500  # below this, a request is not altered merely to learn its usage


class Conversation:
    """Create it, then `await begin()`."""

    turn: Turn
    thread: Thread

    def __init__(self, services: Services, session: Session, inbound: Inbound) -> None:
        self.services, self.session, self.inbound = services, session, inbound
        self.earlier: Thread | None = None  # the nearest thread, as its last request left it
        self.fault = ""
        self.rewrite = ""
        self.expired = False
        self._epoch = session.epoch
        self._offered = False
        self._view: View | None = None  # as the last commit left it
        self._answered = 0  # how many `Rounds` that view has at its tip

    async def begin(self) -> None:
        async with self.session.lock:
            with self.session.change():
                await off_loop(self._begin) if self.inbound.heavy else self._begin()
        turn, served = self.turn, len(self.earlier.branch) if self.earlier else 0
        logged_before = turn.branch.entries[0].time < turn.now
        if turn.durable and logged_before and previous_stop(turn.branch) > served:
            with suppress(StoreError):
                await self._restore_gauge(served)

    async def _restore_gauge(self, served: int) -> None:
        """Measure as the process that last served this branch did, and so decide as it did."""
        turn, model = self.turn, self.inbound.body.envelope.model
        for report in reversed(await self.services.store.reports(turn.session, GAUGE_REPORTS)):
            entry = turn.log.entries.get(report.entry)
            newer = entry and entry.position >= served and turn.branch.holds(entry)
            if newer and report.model == model and all(report.gauge):
                turn.terms.gauge = self.thread.gauge = Gauge(*report.gauge)
                return

    def _begin(self) -> None:
        session, inbound, now = self.session, self.inbound, self.services.clock()
        body, previous, side = inbound.body, inbound.previous, self._is_side()
        log = Log(session.log.records) if side else session.log
        known, self._epoch = len(log.entries), session.epoch
        usable = previous and (previous.session, previous.epoch) == (session.id, session.epoch)
        branch = match(
            log, body.history, now, previous.branch if previous and usable else None, body.same
        )
        self._adopt(branch, side)
        if not side and (self.earlier is None or self.earlier.body.envelope is not body.envelope):
            note_head(log, branch, body.envelope.system)
        if branch.entries[0].number > known > 0:
            self._follow_handover(log, branch)
        self.turn = Turn(
            log,
            branch,
            self.thread.viewer,
            self._terms(branch, now),
            now,
            session.id,
            repeated=len(log.entries) == known and not branch.tip.relayed,
            side=side,
            durable=not session.failure,
            memo=self.thread.memo,
        )
        self.fault = session.failure
        self._release_earlier()
        self._offer()

    def _release_earlier(self) -> None:
        """A stream lasts long, and would keep the bytes of the request before it in memory."""
        inbound, earlier = self.inbound, self.earlier
        if earlier:
            self.earlier = replace(earlier, body=replace(earlier.body, data=b""))
        inbound.previous = self.earlier if inbound.previous is earlier else None

    def _is_side(self) -> bool:
        """Declared so, or without tools in a session that has them."""
        session, inbound = self.session, self.inbound
        if inbound.side:
            return True
        if inbound.body.envelope.tool_names:
            session.tooled, session.toolless = True, 0
            return False
        if any(message.role == "assistant" for message in inbound.body.history):
            session.toolless += 1
            return session.tooled and session.toolless <= TOOLLESS_SIDES
        return session.tooled

    def _adopt(self, branch: Branch, side: bool) -> None:
        session, body = self.session, self.inbound.body
        overlaps = [(thread.overlap(branch), at) for at, thread in enumerate(session.threads)]
        overlap, at = max(overlaps, default=(0, 0))
        if overlap:
            earlier = self.earlier = session.threads[at]
            self.thread = replace(earlier, body=body, branch=branch, epoch=session.epoch)
            if not side and overlap > len(earlier.branch) - NEAR_TIP:
                del session.threads[at]
            else:
                self.thread.viewer, self.thread.splicer = Viewer(body.wire), Splicer(body.wire)
                self.thread.memo = {}
            if earlier.epoch != session.epoch:
                self.thread.memo = {}
        else:
            viewer, splicer = Viewer(body.wire), Splicer(body.wire)
            self.thread = Thread(session.id, body, branch, session.epoch, viewer, splicer)
        if not side:
            session.threads = [*session.threads, self.thread][-MAX_THREADS:]

    def _follow_handover(self, log: Log, branch: Branch) -> None:
        """A new history that opens with a reply of ours is the client's own compaction."""
        opening = "".join(message.prose for message in branch.messages[:NEAR_TIP])
        for excerpt, entry in reversed(self.session.handovers):
            if excerpt in opening and log.has(entry):
                log.add(Sequel(branch.entries[0].number, entry.number))
                return

    def _terms(self, branch: Branch, now: float) -> Terms:
        inbound = self.inbound
        envelope, model, lineup = inbound.body.envelope, inbound.model, inbound.lineup
        lifetime = envelope.cache_seconds
        if lifetime is None or (not lifetime and self.thread.cache_seen):
            lifetime = model.cache_seconds
        prices = model.prices_for(lifetime, envelope)
        asked = branch.entries[max(previous_stop(branch) - 1, 0)].time
        self.expired = 0 < lifetime < now - asked
        return Terms(
            window=model.room(inbound.window, envelope.output_tokens),
            window_known=model.limit(inbound.window) is not None,
            prices=prices,
            cache_cold=self.expired or prices.cache_read >= prices.cache_write,
            gauge=self.thread.gauge,
            system_tokens=sum(message.tokens for message in envelope.system),
            tool_tokens=envelope.tool_tokens,
            takes_tools=envelope.tool_room >= max(len(lineup.tools), 1),
            tool_names=lineup.renamed,
            engines=lineup.names,
        )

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
            return Additions()
        lineup, model, altered = inbound.lineup, inbound.model, self.altered
        near = turn.tokens > min(self.services.suite.scheduler.floor(turn), turn.terms.window // 2)
        unsure = not turn.terms.window_known and turn.tokens > UNASKED_TOKENS
        tools = lineup.tools.items() if self._offered else ()
        return Additions(
            tools=tuple(Offer(name, tool.description, tool.parameters) for name, tool in tools),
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
        if not self.rewrites or (additions == Additions() and not self._committed.altered):
            return body.data
        view = [*self._committed.messages, *turn.rounds]
        if self._committed.altered and unpaired(view) and not unpaired(body.history):
            self.note_fault("view", "the view would have split a call from its result")
            view = [*body.history, *turn.rounds]
        return self.thread.splicer.splice(body.envelope, additions, view)

    async def prepare(self) -> None:
        """Let each engine shape the view. One that fails is passed over."""
        if self.rewrites:
            await self.commit(self._run_engines)

    async def _run_engines(self) -> None:
        turn, host = self.turn, Host(self.services, self.session, self.inbound, self.additions())
        for engine in self.inbound.lineup.engines:
            length, plans = len(turn.log.records), len(turn.log.plans)
            try:
                await host.run(engine.before(turn), self.inbound.heavy)
            except Exception as error:
                self._rewind(length)
                self.note_fault("engine", f"{type(engine).__name__}: {type(error).__name__}", error)
            if len(turn.log.plans) != plans:
                self._offer()

    async def commit(self, change: Callable[[], Awaitable[T]]) -> T:
        """Make a change and store it before anyone sees it. It is made again if that fails."""
        session, turn = self.session, self.turn
        async with session.lock:
            self._view, rounds, races = None, turn.rounds, 0
            while True:
                try:
                    if races:
                        await self._catch_up(races)
                    self._rematch()
                    plans, turn.rounds = len(turn.log.plans), rounds[:]
                    with session.change():
                        result = await change()
                        if session.undecided and turn.durable and not turn.side:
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

    async def _catch_up(self, races: int) -> None:
        if races == RACES:
            raise StoreError("other processes keep changing this session")
        await self.session.sync()

    def _rounds_at_tip(self) -> int:
        asides = self.turn.log.asides.get(self.turn.branch.tip.number, ())
        return sum(isinstance(aside, Rounds) for aside in asides)

    async def run_tools(self, said: Sequence[Message], calls: Sequence[Part]) -> None:
        """Answer a round that called only our tools."""

        async def change() -> None:
            turn = self.turn
            if self._rounds_at_tip() > self._answered:
                return  # another try of this request has acted; the model must see that first
            length, plan = len(turn.log.records), turn.view.plan
            turn.rounds += [*said, *await self._answer(calls)]
            if len(turn.log.records) > length:
                raws = tuple(message.raw for message in turn.rounds)
                turn.log.add(Rounds(turn.branch.tip.number, plan.number if plan else 0, raws))
                turn.rounds = []

        await self.commit(change)

    async def _answer(self, calls: Sequence[Part]) -> list[Message]:
        turn, host = self.turn, Host(self.services, self.session, self.inbound, self.additions())
        if turn.durable:  # so that a search sees all of the log, and the refs that tools give last
            await self.session.save(turn.now)
        texts = []
        for call in calls:
            length = len(turn.log.records)
            try:
                texts.append(await host.run(self.inbound.lineup.tools[call.name].run(turn, call)))
            except Exception as error:
                self._rewind(length)
                self.note_fault("engine", f"{call.name}: {type(error).__name__}", error)
                texts.append(f"{call.name} failed and changed nothing. Carry on without it.")
        if not turn.durable:
            unstored = self.session.unstored
            texts = [text if unstored.isdisjoint(REF.findall(text)) else NO_REFS for text in texts]
        results = self.inbound.body.wire.results(list(zip(calls, texts, strict=True)))
        return [message.owned() for message in results]

    async def keep_exchange(
        self, received: list[Message], said: Sequence[Message], calls: Sequence[Part]
    ) -> None:
        """Store what the upstream saw of a reply, to be put back when the client returns it."""

        async def change() -> None:
            turn = self.turn
            turn.mixed = bool(calls)
            results = await self._answer(calls) if calls else []
            raws = tuple(message.raw for message in (*turn.rounds, *said, *results))
            answered = self._log_reply(received)
            first = answered.entries[len(turn.branch)]
            turn.log.add(Exchange(first.number, answered.tip.number, raws))

        if received:
            await self.commit(change)

    async def settle(self, received: list[Message]) -> None:
        """Log the reply, then let the engines work in the background."""
        session, turn = self.session, self.turn
        with self.services.sessions.using(session):
            async with session.lock:
                self._rematch()
                if received and not self.inbound.body.envelope.bypass:
                    self._remember(self._log_reply(received), received)
            if turn.side or not self.rewrites:
                return
            turn.rounds, turn.mixed = [], False
            for engine in self.inbound.lineup.engines:
                if type(engine).after is not Engine.after and engine not in session.jobs:
                    session.jobs.add(engine)
                    self.services.spawn(self._after(engine))

    def _log_reply(self, received: list[Message]) -> Branch:
        branch, now = self.turn.branch, self.services.clock()
        history = [*branch.messages, *received]
        return match(self.turn.log, history, now, branch, len(branch), relayed=True)

    def _remember(self, answered: Branch, received: list[Message]) -> None:
        session, last = self.session, received[-1]
        if not self.turn.side:
            session.marks.append(reply_mark(answered.messages, len(answered) - 1))
        lines = last.prose.splitlines() if not last.calls else []
        excerpt = max(lines[len(lines) // 2 :], key=len, default="").strip()
        if len(excerpt) >= EXCERPT_CHARACTERS:
            logged = (entry for entry in reversed(answered.entries) if session.log.has(entry))
            if entry := next(logged, None):
                session.handovers.append((excerpt[:200], entry))

    async def _after(self, engine: Engine) -> None:
        session, steps, host = self.session, engine.after(self.turn), None
        logged: list[Record] = []
        try:
            with self.services.sessions.using(session):
                request = await self._step(partial(advance, steps, None), logged, False)
                while request is not None and not isinstance(request, Done):
                    host = host or Host(
                        self.services, session, self.inbound, self.additions(), True
                    )
                    answer = await host.perform(request)
                    request = await self._step(partial(advance, steps, answer), logged, True)
        except StoreError as error:
            self.services.health.fault("store", str(error))
        finally:
            session.jobs.discard(engine)

    async def _step(self, step: Callable[[], T], logged: list[Record], waited: bool) -> T | None:
        """Take a background step and store it, so that no other process repeats the work.

        None once what the work rests on has left the log.
        """
        session, log = self.session, self.turn.log
        async with session.lock:
            if waited:
                with suppress(StoreError):
                    await session.sync()
            if not self._still_logged(logged):
                return None
            self.turn.now, length = self.services.clock(), len(log.records)
            with session.change():
                result = await off_loop(step) if waited or self.inbound.heavy else step()
            added = log.records[length:]
            logged += added
            for races in range(1, RACES + 1 if added else 0):
                try:
                    await session.save(self.turn.now)
                    break
                except Conflict:
                    await self._catch_up(races)
            return result if self._still_logged(logged) else None

    def _still_logged(self, logged: Sequence[Record]) -> bool:
        log, branch = self.turn.log, self.turn.branch
        if self._epoch == self.session.epoch:
            return True
        path = log.path(branch.tip.number) if log.has(branch.tip) else []
        same = [entry.number for entry in path] == [entry.number for entry in branch.entries]
        return same and all(record in reversed(log.records) for record in logged[-1:])

    def _rewind(self, length: int) -> None:
        if self.turn.side:
            self.turn.log.rewind(length)
        else:
            self.session.rewind(length)
            self._rematch()

    def _rematch(self) -> None:
        turn = self.turn
        if self._epoch != self.session.epoch and not turn.side:
            turn.branch = match(turn.log, turn.branch.messages, turn.now)
            turn.memo.clear()
            self._epoch = self.thread.epoch = self.session.epoch
            self.thread.branch = turn.branch

    def note_fault(self, kind: str, cause: str, error: BaseException | None = None) -> None:
        self.fault = cause
        self.services.health.fault(kind, cause, error)
