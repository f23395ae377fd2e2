"""Finding a request's place in its session: its branch, and what is remembered of that branch."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain

from msgspec.structs import replace

from foldline.engines.core.branch import Branch, last_reply
from foldline.engines.core.log import Log
from foldline.engines.core.matching import match, note_head
from foldline.engines.core.message import Message
from foldline.engines.core.records import Entry, Sequel
from foldline.engines.core.turn import Gauge
from foldline.engines.core.view import Viewer
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.services import Services, off_loop
from foldline.proxy.sessions.branch_cache import BranchCache
from foldline.proxy.sessions.session import Session
from foldline.proxy.upstream.counts import Counts
from foldline.proxy.wire.body import Body, Splicer
from foldline.storage.store import StoreError

MAX_CACHES = 6  # for each session
NEAR_TIP = 8  # a branch that leaves another this close to its end takes over its cache
TOOLLESS_SIDES = 3  # after so many in a row, the client has simply stopped sending tools
SHORTEST_EXCERPT = 60  # characters
LONGEST_EXCERPT = 200
OPENING_MESSAGES = 8
GAUGE_REPORTS = 16
HEAVY_TOKENS = 50_000


@dataclass(frozen=True, slots=True)
class Place:
    log: Log  # the session's, or a copy for a side request
    cache: BranchCache  # this request's, with its branch
    earlier: BranchCache | None  # that of the nearest branch, as its last request left it
    now: float
    side: bool
    repeated: bool  # this history has been sent before
    heavy: bool  # engines may have so much to read that they should leave the event loop


async def place(services: Services, session: Session, inbound: Inbound) -> Place:
    work = partial(_place, services, session, inbound)
    with services.sessions.using(session):
        async with session.lock:
            with session.change():
                placed = await off_loop(work) if inbound.heavy else work()
        branch = placed.cache.branch
        served = len(placed.earlier.branch) if placed.earlier else 0
        logged_before = branch.entries[0].time < placed.now
        if not session.failure and logged_before and last_reply(branch.messages) > served:
            with suppress(StoreError):
                await _restore_gauge(session, placed, served)
    return placed


def note_handover(session: Session, branch: Branch, reply: Message, entries: list[Entry]) -> None:
    """Keep a line of a reply, by which to know a history that the client starts from it."""
    if reply.calls or not session.log.named:
        return
    lines = reply.prose.splitlines()
    excerpt = max(lines[len(lines) // 2 :], key=len, default="").strip()
    if len(excerpt) < SHORTEST_EXCERPT:
        return
    for entry in chain(reversed(entries), reversed(branch.entries)):
        if session.log.has(entry):  # a side request's own entries are not
            session.handovers.append((excerpt[:LONGEST_EXCERPT], entry))
            return


def _place(services: Services, session: Session, inbound: Inbound) -> Place:
    body = inbound.body
    now = services.clock()
    side = inbound.side or _lacks_its_tools(session, body)
    log = session.log.scratch() if side else session.log
    logged = len(log.entries)
    known = None
    previous = inbound.previous
    if previous and previous.session == session.id and previous.epoch == session.epoch:
        known = previous.branch
    branch = match(log, body.history, now, known, body.same, prompt=body.prompt)
    earlier = _nearest_cache(session, branch)
    cache = _take_cache(session, earlier, body, branch, side)
    if not side and (earlier is None or earlier.body.envelope is not body.envelope):
        note_head(log, branch, body.envelope.system)
    if logged and branch.entries[0].number > logged:
        _follow_handover(session, log, branch)
    repeated = len(log.entries) == logged and not branch.tip.relayed
    resumes = earlier and cache.memo is earlier.memo and branch.holds(earlier.branch.tip)
    heavy = inbound.heavy or (not resumes and branch.tokens() > HEAVY_TOKENS)
    return Place(log, cache, earlier, now, side, repeated, heavy)


def _lacks_its_tools(session: Session, body: Body) -> bool:
    """In a session that has tools, a request without them is a side request."""
    if body.envelope.tool_names:
        session.has_tools = True
        session.toolless = 0
        return False
    if last_reply(body.history):
        session.toolless += 1
        return session.has_tools and session.toolless <= TOOLLESS_SIDES
    return session.has_tools


def _nearest_cache(session: Session, branch: Branch) -> BranchCache | None:
    """Of those that share most of the branch, the newest."""
    nearest = None
    most = 1
    for cache in session.caches:
        overlap = cache.overlap(branch)
        if overlap >= most:
            nearest = cache
            most = overlap
    return nearest


def _take_cache(
    session: Session, earlier: BranchCache | None, body: Body, branch: Branch, side: bool
) -> BranchCache:
    """This request's cache. It takes the place of the earlier one if it goes on from there."""
    viewer = Viewer(body.wire)
    splicer = Splicer(body.wire)
    if earlier is None:
        cache = BranchCache(session.id, body, branch, session.epoch, viewer, splicer)
    else:
        cache = replace(earlier, body=body, branch=branch, epoch=session.epoch)
        goes_on = not side and earlier.overlap(branch) > len(earlier.branch) - NEAR_TIP
        if goes_on:
            session.caches.remove(earlier)
        else:
            cache.viewer = viewer
            cache.splicer = splicer
        if not (goes_on and _may_inherit_memo(session, earlier, cache)):
            cache.memo = {}
    if not side:
        session.caches = [*session.caches, cache][-MAX_CACHES:]
    return cache


def _may_inherit_memo(session: Session, earlier: BranchCache, cache: BranchCache) -> bool:
    """A memo is made from a whole request, so the rule of `privacy.py` covers it too."""
    if earlier.epoch != session.epoch:
        return False
    if session.log.named:
        return True
    return cache.branch.holds(earlier.branch.tip) and cache.body.prompt == earlier.body.prompt


def _follow_handover(session: Session, log: Log, branch: Branch) -> None:
    """A new history that opens with a reply of ours is the client's own compaction."""
    opening = "".join(message.prose for message in branch.messages[:OPENING_MESSAGES])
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
