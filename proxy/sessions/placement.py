"""Finding a request's place in its session: its branch, its thread and its terms."""

from contextlib import suppress
from functools import partial
from itertools import chain

from msgspec.structs import replace

from foldline.engines.core.branch import Branch
from foldline.engines.core.log import Log
from foldline.engines.core.matching import match, note_head
from foldline.engines.core.message import Message
from foldline.engines.core.records import Entry, Sequel
from foldline.engines.core.turn import Gauge, Terms, Turn
from foldline.engines.core.view import Viewer
from foldline.engines.economics.baseline import previous_stop
from foldline.proxy.request.agent_request import AgentRequest
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.services import Services, off_loop
from foldline.proxy.sessions.branch_cache import BranchCache
from foldline.proxy.sessions.session import Session
from foldline.proxy.wire.body import Body, Splicer
from foldline.storage.store import StoreError

MAX_THREADS = 6
NEAR_TIP = 8  # a branch that leaves a thread this close to its end takes that thread over
TOOLLESS_SIDES = 3
EXCERPT_CHARACTERS = 60
GAUGE_REPORTS = 16


async def place(services: Services, session: Session, inbound: Inbound) -> AgentRequest:
    work = partial(_place, services, session, inbound)
    with services.sessions.using(session):
        async with session.lock:
            with session.change():
                conversation = await off_loop(work) if inbound.heavy else work()
        turn, earlier = conversation.turn, conversation.earlier
        served = len(earlier.branch) if earlier else 0
        logged_before = turn.branch.entries[0].time < turn.now
        if turn.durable and logged_before and previous_stop(turn.branch) > served:
            with suppress(StoreError):
                await _restore_gauge(conversation, served)
    return conversation


def note_handover(session: Session, branch: Branch, reply: Message, entries: list[Entry]) -> None:
    """Keep a line of a reply, by which to know a history that the client starts from it."""
    lines = reply.prose.splitlines() if not reply.calls else []
    excerpt = max(lines[len(lines) // 2 :], key=len, default="").strip()
    if len(excerpt) >= EXCERPT_CHARACTERS:
        logged = filter(session.log.has, chain(reversed(entries), reversed(branch.entries)))
        if entry := next(logged, None):
            session.handovers.append((excerpt[:200], entry))


def _place(services: Services, session: Session, inbound: Inbound) -> AgentRequest:
    body, previous, now = inbound.body, inbound.previous, services.clock()
    side = inbound.side or _lacks_its_tools(session, body)
    log = session.log.scratch() if side else session.log
    known = len(log.entries)
    usable = previous and (previous.session, previous.epoch) == (session.id, session.epoch)
    branch = match(
        log, body.history, now, previous.branch if previous and usable else None, body.same
    )
    thread, earlier = _adopt(session, body, branch, side)
    if not side and (earlier is None or earlier.body.envelope is not body.envelope):
        note_head(log, branch, body.envelope.system)
    if branch.entries[0].number > known > 0:
        _follow_handover(session, log, branch)
    terms, expired = _terms(inbound, thread, now)
    turn = Turn(
        log,
        branch,
        thread.viewer,
        terms,
        now,
        session.id,
        repeated=len(log.entries) == known and not branch.tip.relayed,
        side=side,
        durable=not session.failure,
        memo=thread.memo,
    )
    return AgentRequest(services, session, inbound, turn, thread, earlier, expired)


def _lacks_its_tools(session: Session, body: Body) -> bool:
    """In a session that has tools, a request without them is a side request."""
    if body.envelope.tool_names:
        session.tooled, session.toolless = True, 0
        return False
    if any(message.role == "assistant" for message in body.history):
        session.toolless += 1
        return session.tooled and session.toolless <= TOOLLESS_SIDES
    return session.tooled


def _adopt(
    session: Session, body: Body, branch: Branch, side: bool
) -> tuple[BranchCache, BranchCache | None]:
    """This request's thread, and the nearest one as its last request left it."""
    overlaps = [(thread.overlap(branch), at) for at, thread in enumerate(session.threads)]
    overlap, at = max(overlaps, default=(0, 0))
    earlier = session.threads[at] if overlap else None
    if earlier is None:
        viewer, splicer = Viewer(body.wire), Splicer(body.wire)
        thread = BranchCache(session.id, body, branch, session.epoch, viewer, splicer)
    else:
        thread = replace(earlier, body=body, branch=branch, epoch=session.epoch)
        if not side and overlap > len(earlier.branch) - NEAR_TIP:
            del session.threads[at]
        else:
            thread.viewer, thread.splicer, thread.memo = Viewer(body.wire), Splicer(body.wire), {}
        if earlier.epoch != session.epoch:
            thread.memo = {}
    if not side:
        session.threads = [*session.threads, thread][-MAX_THREADS:]
    return thread, earlier


def _follow_handover(session: Session, log: Log, branch: Branch) -> None:
    """A new history that opens with a reply of ours is the client's own compaction."""
    opening = "".join(message.prose for message in branch.messages[:NEAR_TIP])
    for excerpt, entry in reversed(session.handovers):
        if excerpt in opening and log.has(entry):
            log.add(Sequel(branch.entries[0].number, entry.number))
            return


def _terms(inbound: Inbound, thread: BranchCache, now: float) -> tuple[Terms, bool]:
    """The terms, and whether the provider's cache has expired."""
    envelope, model, lineup = inbound.body.envelope, inbound.model, inbound.lineup
    lifetime = envelope.cache_seconds
    if lifetime is None or (not lifetime and thread.cache_seen):
        lifetime = model.cache_seconds
    prices = model.prices_for(lifetime, envelope)
    asked = thread.branch.entries[max(previous_stop(thread.branch) - 1, 0)].time
    expired = 0 < lifetime < now - asked
    terms = Terms(
        window=model.room(inbound.window, envelope.output_tokens),
        window_known=model.limit(inbound.window) is not None,
        prices=prices,
        cache_cold=expired or prices.cache_read >= prices.cache_write,
        gauge=thread.gauge,
        system_tokens=sum(message.tokens for message in envelope.system),
        tool_tokens=envelope.tool_tokens,
        takes_tools=envelope.tool_room >= max(len(lineup.tools), 1),
        tool_names=lineup.renamed,
        engines=lineup.names,
        features=lineup.features,
    )
    return terms, expired


async def _restore_gauge(conversation: AgentRequest, served: int) -> None:
    """Measure as the process that last served this branch did, and so decide as it did."""
    turn, model = conversation.turn, conversation.inbound.body.envelope.model
    for report in reversed(await conversation.services.store.reports(turn.session, GAUGE_REPORTS)):
        entry = turn.log.entries.get(report.entry)
        newer = entry and entry.position >= served and turn.branch.holds(entry)
        if newer and report.model == model and all(report.gauge):
            turn.terms.gauge = conversation.thread.gauge = Gauge(*report.gauge)
            return
