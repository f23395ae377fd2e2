"""Noticing that the provider's cache held less than it should have, and saying why.

A turn is compared with the conversation's previous answered turn. All that the comparison needs is
in that turn's report and in the log, so it is the same after a restart, on another replica, and
once sub-agents have pushed the conversation out of memory.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple
from zlib import crc32

from foldline.engines.core.branch import Branch, last_reply
from foldline.engines.core.log import Log
from foldline.engines.core.records import Entry, Revision
from foldline.engines.core.turn import Turn
from foldline.engines.economics.prices import Usage
from foldline.engines.economics.report import Report
from foldline.proxy.sessions.placement import Place
from foldline.proxy.sessions.session import Session
from foldline.proxy.wire.protocol import Envelope
from foldline.storage.store import StoreError

SMALLEST_CACHED = 4096  # providers differ on whether they cache less
HIT_SHARE = 0.8
REPORTS_READ = (16, 256, 4096)  # each time that the previous turn is not among fewer
MEMO = "previous turn"
# Fields that providers count as part of what they cache.
SETTINGS = ("tool_choice", "thinking", "reasoning", "reasoning_effort", "toolConfig")
# What it means when each value of a report's `start` differs. The first that does is the cause.
START_CAUSES = (
    "client changed its tools",
    "client changed its system prompt",
    "client changed its reasoning or tool settings",
    "engines",
)


class Previous(NamedTuple):
    report: Report
    cache_seen: bool  # the upstream has reported a cache hit in this session
    envelope: Envelope | None = None  # the one that the report's `start` was made from


async def previous_turn(session: Session, placed: Place) -> Previous | None:
    branch = placed.cache.branch
    remembered = placed.earlier.memo.get(MEMO) if placed.earlier else None
    if isinstance(remembered, Previous):
        entry = placed.log.entries.get(remembered.report.entry)
        previous_end = last_reply(branch.messages)
        if entry and entry.position + 1 >= previous_end:  # no other replica came between
            return remembered
    if placed.side or session.failure or branch.entries[0].time >= placed.now:
        return None
    with suppress(StoreError):
        for count in REPORTS_READ:
            stored = await session.store.reports(session.id, count)
            found = _nearest([*stored, *session.reports], placed.log, branch)
            if found or len(stored) < count or stored[0].time < branch.entries[0].time:
                return found
    return None


def _nearest(reports: Sequence[Report], log: Log, branch: Branch) -> Previous | None:
    """The newest answered turn that shares a message with the branch."""
    elsewhere: set[int] = set()
    for report in reversed(reports):
        if report.kind == "turn" and report.view_tokens and report.entry in log.entries:
            number = report.entry
            while number and number not in elsewhere and not branch.holds(log.entries[number]):
                elsewhere.add(number)
                number = log.entries[number].parent
            if number and number not in elsewhere:
                return Previous(report, any(other.cached_tokens for other in reports))
    return None


@dataclass(frozen=True, slots=True)
class CacheWatch:
    turn: Turn
    envelope: Envelope
    previous: Previous | None
    engines: str  # whatever, beside the plan, decides the form in which the history is sent
    lifetime: float  # of the provider's cache, in seconds

    def note(self, report: Report, usages: Sequence[Usage]) -> None:
        """Fill in a turn's miss, from what the upstream reported of each round."""
        previous = self.previous
        report.start = self._start()
        cache_seen = report.cached_tokens > 0 or (previous is not None and previous.cache_seen)
        if report.view_tokens:
            self.turn.memo[MEMO] = Previous(report, cache_seen, self.envelope)
        elif previous:
            self.turn.memo[MEMO] = previous
        if not cache_seen:
            return

        prices = self.turn.terms.prices
        expected = previous.report.view_tokens if previous else 0
        for number, usage in enumerate(usages):
            held = min(expected, usage.input)
            if expected >= SMALLEST_CACHED and usage.cached < held * HIT_SHARE:
                report.miss_cost += (held - usage.cached) * (prices.cache_write - prices.cache_read)
                if previous and not number:
                    report.miss = self._cause(report, previous.report)
                report.miss = report.miss or ("rewrite" if report.rewrite else "provider")
            expected = usage.prompt

    def _start(self) -> tuple[int, ...]:
        """A value for each of `START_CAUSES`, and then the plan in force."""
        envelope = self.envelope
        if self.previous and self.previous.envelope is envelope:
            clients = self.previous.report.start[:3]
        else:
            system = b"".join(message.key for message in envelope.system)
            settings = b"".join(envelope.fields.get(name, b"") for name in SETTINGS)
            clients = tuple(map(crc32, (envelope.fields.get("tools", b""), system, settings)))
        plan = self.turn.log.plan(self.turn.branch)
        return (*clients, crc32(self.engines.encode()), plan.number if plan else 0)

    def _cause(self, report: Report, before: Report) -> str:
        if 0 < self.lifetime < report.time - before.time:
            return "expiry"
        if report.model != before.model:
            return "client changed the model"
        for cause, now, then in zip(START_CAUSES, report.start, before.start, strict=False):
            if now != then:
                return cause
        branch = self.turn.branch
        changed = min(_changed_positions(self.turn.log, branch, before.entry), default=None)
        if changed == len(branch):
            return f"client went back to message {branch.ref(-1)}"
        if changed is not None and (report.bypass or not self.turn.view.cover(changed)):
            return f"client changed message {branch.ref(changed)}"
        if report.rewrite or (before.start and report.start != before.start):
            return "rewrite"
        return "provider" if before.start else "unknown"


def _changed_positions(log: Log, branch: Branch, tip: int) -> Iterator[int]:
    """Where the branch differs from the request that ended at `tip`."""
    last = log.entries.get(tip)
    if last is None:
        return
    number = tip
    while number and not branch.holds(log.entries[number]):
        yield log.entries[number].position
        number = log.entries[number].parent
    for record in reversed(log.records):
        if isinstance(record, Entry) and record.number <= tip:
            return
        if isinstance(record, Revision) and _changes_meaning(log, record):
            entry = log.entries[record.entry]
            if branch.holds(entry) and entry.position <= last.position:
                yield entry.position


def _changes_meaning(log: Log, revision: Revision) -> bool:
    revisions = log.revisions[revision.entry]
    versions = [log.entries[revision.entry].version, *(each.version for each in revisions)]
    return versions[revisions.index(revision)].key != revision.version.key
