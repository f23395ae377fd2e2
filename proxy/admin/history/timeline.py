"""A session's reports in order, with its turns numbered from 1 and its conversations told apart.

A conversation is all that grows from one first message. A session has several when sub-agents share
its id, or when its client compacts or starts again.
"""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from foldline.engines.core.log import Log
from foldline.engines.core.records import Entry
from foldline.engines.economics.report import Report
from foldline.proxy.errors import ProxyError
from foldline.proxy.sessions.session import Session
from foldline.storage.store import Identity, Store

REMEMBERED_SESSIONS = 8


class Event(NamedTuple):
    turn: int  # 0 for a side request or a role call
    report: Report


@dataclass(slots=True)
class Timeline:
    turns: list[Report] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)  # rewrites, misses, errors and the like
    ending_at: dict[int, list[int]] = field(default_factory=dict)  # turns, by their newest entry
    count: int = 0  # of all reports

    def add(self, report: Report) -> None:
        self.count += 1
        turn = 0
        if report.kind == "turn":
            self.turns.append(report)
            turn = len(self.turns)
            self.ending_at.setdefault(report.entry, []).append(turn)
        if report.status >= 300 or report.rewrite or report.miss or report.bypass or report.fault:
            self.events.append(Event(turn, report))

    def turn(self, number: int) -> Report:
        if not 1 <= number <= len(self.turns):
            held = f"turns 1 to {len(self.turns):,}" if self.turns else "no turns yet"
            raise ProxyError(404, "no_turn", f"There is no turn {number}. The session has {held}.")
        return self.turns[number - 1]

    def leading_to(self, log: Log, number: int) -> int:
        """The turn that ended at an entry, or whose reply led on to it; 0 if there is none."""
        after: Entry | None = None
        while number and number not in self.ending_at:
            after = log.entries[number]
            number = after.parent
        turns = self.ending_at.get(number, []) if number else []
        # A request that was sent twice has two replies, each logged after its own turn began.
        for turn in reversed(turns):
            if after is None or self.turn(turn).time <= after.time:
                return turn
        return turns[0] if turns else 0


_timelines: WeakKeyDictionary[Store, OrderedDict[Identity, Timeline]] = WeakKeyDictionary()


async def timeline_of(store: Store, identity: Identity) -> Timeline:
    """Only the reports that are new since the last call are read."""
    remembered = _timelines.setdefault(store, OrderedDict())
    timeline = remembered.setdefault(identity, Timeline())
    remembered.move_to_end(identity)
    if len(remembered) > REMEMBERED_SESSIONS:
        remembered.popitem(last=False)
    known = timeline.count
    reports = await store.reports_from(identity.id, known)
    for report in reports[timeline.count - known :]:  # another reader may have added some
        timeline.add(report)
    return timeline


@dataclass(slots=True)
class Conversation:
    first: int  # this and the next are entries
    newest: int
    messages: int = 0
    is_sub_agent: bool = False


@dataclass(slots=True)
class _Roots:
    epoch: int
    of_entry: list[int] = field(default_factory=lambda: [0])
    conversations: dict[int, Conversation] = field(default_factory=dict)


_roots: WeakKeyDictionary[Session, _Roots] = WeakKeyDictionary()


def conversations(session: Session) -> list[Conversation]:
    """Oldest first. The last that is no sub-agent's is the one in use."""
    log = session.log
    roots = _roots.get(session)
    if roots is None or roots.epoch != session.epoch:
        roots = _roots[session] = _Roots(session.epoch)
    for number in range(len(roots.of_entry), len(log.entries) + 1):
        root = roots.of_entry[log.entries[number].parent] or number
        roots.of_entry.append(root)
        conversation = roots.conversations.setdefault(root, Conversation(root, root))
        conversation.newest = number
        conversation.messages += 1

    found = list(roots.conversations.values())
    main = found[0] if found else None
    for conversation in found[1:]:
        conversation.is_sub_agent = main is not None and _serves(log, conversation, main)
        if not conversation.is_sub_agent:
            main = conversation
    return found


def root_of(session: Session, number: int) -> int:
    """The first entry of an entry's conversation, as `conversations` last found it."""
    of_entry = _roots[session].of_entry
    return of_entry[number] if number < len(of_entry) else 0


def _serves(log: Log, later: Conversation, main: Conversation) -> bool:
    """Whether a conversation works for the main one, and does not take its place."""
    if main.newest > later.first:
        return True
    if any(sequel.entry == later.first for sequel in log.sequels):
        return False
    last = log.entries[main.newest]
    if last.role == "assistant" and last.call_ids:
        return True
    is_errand = main.messages <= 2  # such as a title that was asked for first
    return not is_errand and _head_before(log, later.first) != _head_before(log, later.newest + 1)


def _head_before(log: Log, number: int) -> tuple[bytes, ...]:
    return next((head.contents for head in reversed(log.heads) if head.at < number), ())
