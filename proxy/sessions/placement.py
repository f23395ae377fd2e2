"""Finding a request's place in its session: its branch, and what is remembered of that branch."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain

from msgspec.structs import replace

from foldline.engines.core.branch import Branch
from foldline.engines.core.log import Log
from foldline.engines.core.matching import match, note_head
from foldline.engines.core.message import Message
from foldline.engines.core.records import Entry, Sequel
from foldline.engines.core.turn import Gauge
from foldline.engines.core.view import Viewer
from foldline.engines.economics.baseline import previous_stop
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.services import Services, off_loop
from foldline.proxy.sessions.branch_cache import BranchCache
from foldline.proxy.sessions.session import Session
from foldline.proxy.upstream.counts import Counts
from foldline.proxy.wire.body import Body, Splicer
from foldline.storage.store import StoreError

MAX_THREADS = 6
NEAR_TIP = 8  # a branch that leaves a thread this close to its end takes that thread over
TOOLLESS_SIDES = 3
EXCERPT_CHARACTERS = 60
GAUGE_REPORTS = 16


@dataclass(frozen=True, slots=True)
class Place:
    log: Log  # the session's, or a copy for a side request
    cache: BranchCache  # this request's, with its branch
    earlier: BranchCache | None  # that of the nearest branch, as its last request left it
    now: float
    side: bool
    repeated: bool  # this history has been sent before


async def place(services: Services, session: Session, inbound: Inbound) -> Place:
    work = partial(_place, services, session, inbound)
    with services.sessions.using(session):
        async with session.lock:
            with session.change():
                placed = await off_loop(work) if inbound.heavy else work()
        branch = placed.cache.branch
        served = len(placed.earlier.branch) if placed.earlier else 0
        logged_before = branch.entries[0].time < placed.now
        if not session.failure and logged_before and previous_stop(branch) > served:
            with suppress(StoreError):
                await _restore_gauge(session, placed, served)
    return placed


def note_handover(session: Session, branch: Branch, reply: Message, entries: list[Entry]) -> None:
    """Keep a line of a reply, by which to know a history that the client starts from it."""
    lines = reply.prose.splitlines() if not reply.calls else []
    excerpt = max(lines[len(lines) // 2 :], key=len, default="").strip()
    if len(excerpt) >= EXCERPT_CHARACTERS:
        logged = filter(session.log.has, chain(reversed(entries), reversed(branch.entries)))
        if entry := next(logged, None):
            session.handovers.append((excerpt[:200], entry))


def _place(services: Services, session: Session, inbound: Inbound) -> Place:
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
    repeated = len(log.entries) == known and not branch.tip.relayed
    return Place(log, thread, earlier, now, side, repeated)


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


async def _restore_gauge(session: Session, placed: Place, served: int) -> None:
    """Measure as the process that last served this branch did, and so decide as it did."""
    cache = placed.cache
    for report in reversed(await session.store.reports(session.id, GAUGE_REPORTS)):
        entry = placed.log.entries.get(report.entry)
        newer = entry and entry.position >= served and cache.branch.holds(entry)
        if newer and report.model == cache.body.envelope.model and all(report.gauge):
            cache.counts = Counts(Gauge(*report.gauge))
            return
