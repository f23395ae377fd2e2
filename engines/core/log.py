"""A session's records, indexed. Messages are not held here: clients resend them.

Whether a record applies to a branch is always asked of `Log.on`, which keeps the rule of
`privacy.py`.
"""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import islice
from typing import Any

from foldline.engines.core.branch import Branch, last_reply
from foldline.engines.core.message import Message
from foldline.engines.core.privacy import Seals
from foldline.engines.core.records import (
    Block,
    EngineState,
    Entry,
    Exchange,
    Head,
    Notice,
    PartialExchange,
    Plan,
    Record,
    Revision,
    Sequel,
    Trim,
    Version,
)

# A client counts as editing as it goes if its last two edits were near each other, and recent.
EDIT_STEP = 24  # messages between the two
EDIT_DEPTH = 100  # messages after the newer
EDIT_AGE = 12  # requests since the newer


class Log:
    def __init__(self, records: Iterable[Record] = (), *, named: bool = True) -> None:
        self.named = named  # by a session header, so that all of it is one person's
        self.unsaved: dict[bytes, Message] = {}  # originals by fingerprint, until they are stored
        self._index(records)

    def _index(self, records: Iterable[Record]) -> None:
        self.records: list[Record] = []
        self.entries: dict[int, Entry] = {}
        self.children: dict[int, list[Entry]] = {}
        self.revisions: dict[int, list[Revision]] = {}
        self.sequels: list[Sequel] = []
        self.heads: list[Head] = []
        self.blocks: dict[int, Block] = {}
        self.plans: list[Plan] = []
        self.trims: dict[int, list[Trim]] = {}
        self.asides: dict[int, list[Notice | PartialExchange]] = {}
        self.exchanges: dict[int, Exchange] = {}
        self.states: dict[str, list[EngineState]] = {}
        self.gains: list[Entry] = []  # entries that gained content, in the order that they did
        self.decided = 0  # how many records must be stored before the model may see a view
        self.seals = Seals()
        self.twinned: set[int] = set()  # positions at which a message is logged under two prompts
        self._forks: list[Entry] = []  # entries that are not the first child of their parent
        self._by_key: dict[tuple[int, bytes], tuple[Entry, ...]] = {}
        self._gains_before: dict[int, int] = {}
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        self.records.append(record)
        if not self.named:
            self.seals.note(record, self.entries)
        match record:
            case Entry():
                self._add_entry(record)
            case Revision():
                self._add_revision(record)
            case Sequel():
                self.sequels.append(record)
                if not self.named:
                    self._retire(self.entries[record.entry])
            case Head():
                self.heads.append(record)
            case _:
                self._add_decision(record)
                self.decided = len(self.records)

    def _add_entry(self, entry: Entry) -> None:
        self.entries[entry.number] = entry
        siblings = self.children.setdefault(entry.parent, [])
        key = (entry.parent, entry.version.key)
        twins: tuple[Entry, ...] = ()
        if siblings:
            self._forks.append(entry)
            twins = self._by_key.get(key, ())
        if twins:
            self.twinned.add(entry.position)
        siblings.append(entry)
        self._by_key[key] = (*twins, entry)

    def _add_revision(self, revision: Revision) -> None:
        entry = self.entries[revision.entry]
        self.revisions.setdefault(entry.number, []).append(revision)
        if revision.gained:
            self.gains.append(entry)
        if self.named:
            self._by_key[entry.parent, revision.version.key] = (entry,)
        elif revision.version.key != entry.version.key:
            self._retire(entry)

    def _add_decision(self, record: Record) -> None:
        match record:
            case Block():
                self.blocks[record.number] = record
                self._gains_before[record.number] = len(self.gains)
            case Plan():
                self.plans.append(record)
            case Trim():
                self.trims.setdefault(record.entry, []).append(record)
            case Notice() | PartialExchange():
                self.asides.setdefault(record.after, []).append(record)
            case Exchange():
                self.exchanges[record.first] = record
            case EngineState():
                self.states.setdefault(record.kind, []).append(record)

    def _retire(self, entry: Entry) -> None:
        """Match the entry no more, because what follows it may mix two people's text.

        Stores can hold unnamed sessions whose histories were joined by likeness.
        """
        key = (entry.parent, entry.version.key)
        self._by_key[key] = tuple(twin for twin in self._by_key[key] if twin is not entry)

    def scratch(self) -> "Log":
        """A copy that takes records without changing this log."""
        twin = Log()
        for name, index in vars(self).items():
            setattr(twin, name, copy(index))
        indexes: list[dict[Any, list[Any]]]
        indexes = [twin.children, twin.revisions, twin.trims, twin.asides, twin.states]
        for lists in indexes:
            for key, records in lists.items():
                lists[key] = records[:]
        return twin

    def take_over(self, other: "Log") -> None:
        """Hold the records of a log that was indexed elsewhere, in place of these."""
        vars(self).update(vars(other), unsaved=self.unsaved)

    def rewind(self, length: int) -> None:
        """Forget records that could not be stored."""
        self._index(self.records[:length])

    def matches(self, parent: int, key: bytes) -> Sequence[Entry]:
        """The entries of a message that follows `parent`: one at most, or one for each prompt."""
        return self._by_key.get((parent, key), ())

    def has(self, entry: Entry) -> bool:
        """False once a rewind has taken the entry, or given its number to another."""
        found = self.entries.get(entry.number)
        return found is not None and found.chain == entry.chain and found.prompt == entry.prompt

    def version(self, entry: Entry) -> Version:
        revisions = self.revisions.get(entry.number)
        return revisions[-1].version if revisions else entry.version

    def original(self, entry: Entry) -> Version:
        """The fullest version since the entry last changed its meaning, as the client sent it."""
        fullest = entry.version
        for revision in self.revisions.get(entry.number, ()):
            if revision.gained or revision.version.key == fullest.key:
                fullest = revision.version
        return fullest

    def path(self, tip: int) -> list[Entry]:
        entries = []
        while tip:
            entry = self.entries[tip]
            entries.append(entry)
            tip = entry.parent
        return entries[::-1]

    def on(self, branch: Branch, number: int) -> bool:
        """Whether what was written at this entry applies to the branch."""
        anchor = self.entries[number]
        return branch.holds(anchor) and self.seals.shows(anchor, branch.tip)

    def plan(self, branch: Branch) -> Plan | None:
        for plan in reversed(self.plans):
            if self.on(branch, plan.at):
                return plan
        return None

    def eligible(self, branch: Branch) -> Iterator[Block]:
        """The blocks whose authors read only this branch, newest first."""
        return (block for block in reversed(self.blocks.values()) if self.on(branch, block.read))

    def gained(self, branch: Branch, since: int) -> set[int]:
        """Positions that have gained content since `gains` had this length."""
        return {entry.position for entry in islice(self.gains, since, None) if branch.holds(entry)}

    def outdated(self, branch: Branch, block: Block, spared: Iterable[int] = ()) -> bool:
        """Whether the block's span has gained content that its author did not read."""
        if block.kind == "handoff":
            return False
        gained = self.gained(branch, self._gains_before[block.number]).difference(spared)
        return any(block.start <= position < block.stop for position in gained)

    def continued(self, branch: Branch) -> set[int]:
        """The entries, off this branch, of the histories that it continues."""
        reached: set[int] = set()
        for sequel in reversed(self.sequels):
            if sequel.entry in reached or self.on(branch, sequel.entry):
                number = sequel.after
                while number and number not in reached and not self.on(branch, number):
                    reached.add(number)
                    number = self.entries[number].parent
        return reached

    def settled(self, branch: Branch) -> int:
        """How many of the branch's entries the client's next request is likely to hold too.

        Some clients edit as they go: they blank the result of five turns ago, say. In an unnamed
        session each edit starts a branch, so whatever is written past the newest one is lost.
        """
        if self.named:
            return len(branch)
        forks = list(islice(filter(branch.holds, reversed(self._forks)), 2))
        if len(forks) == 2 and _are_running_edits(branch, forks[1], forks[0]):
            return branch.unit_start(forks[0].position)
        return len(branch)

    def lasting(self, branch: Branch) -> bool:
        """Whether what a model wrote now could likely be used in the client's next request."""
        if self.named:
            return True
        if self.settled(branch) < len(branch):
            return False
        previous = last_reply(branch.messages)
        return not previous or self.seals.carries(branch.entries[previous - 1], branch.tip.prompt)


def _are_running_edits(branch: Branch, older: Entry, newer: Entry) -> bool:
    if older.time == newer.time or newer.position - older.position > EDIT_STEP:
        return False
    if len(branch) - newer.position > EDIT_DEPTH:
        return False
    sent = [entry for entry in branch.entries[newer.position :] if not entry.relayed]
    # An edit keeps the replies after it. A client that only goes another way gets new ones.
    kept_a_reply = any(entry.role == "assistant" for entry in sent)
    return kept_a_reply and len({entry.time for entry in sent}) <= EDIT_AGE
