"""A session's records, indexed. Messages are not held here: clients resend them."""

from collections.abc import Iterable, Iterator
from copy import copy
from itertools import islice
from typing import Any

from foldline.engines.core.branch import Branch
from foldline.engines.core.message import Message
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


class Log:
    def __init__(self, records: Iterable[Record] = ()) -> None:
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
        self._by_key: dict[tuple[int, bytes], Entry] = {}
        self._gains_before: dict[int, int] = {}
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        self.records.append(record)
        match record:
            case Entry():
                self.entries[record.number] = record
                self.children.setdefault(record.parent, []).append(record)
                self._by_key[record.parent, record.version.key] = record
            case Revision():
                entry = self.entries[record.entry]
                self.revisions.setdefault(entry.number, []).append(record)
                self._by_key[entry.parent, record.version.key] = entry
                if record.gained:
                    self.gains.append(entry)
            case Sequel():
                self.sequels.append(record)
            case Head():
                self.heads.append(record)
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
        if not isinstance(record, (Entry, Revision, Sequel, Head)):
            self.decided = len(self.records)

    def scratch(self) -> "Log":
        """A copy that takes records without changing this log."""
        twin = Log()
        vars(twin).update({name: copy(index) for name, index in vars(self).items()})
        filed: list[dict[Any, list[Any]]]
        filed = [twin.children, twin.revisions, twin.trims, twin.asides, twin.states]
        for lists in filed:
            lists.update({key: records[:] for key, records in lists.items()})
        return twin

    def rewind(self, length: int) -> None:
        """Forget records that could not be stored."""
        self._index(self.records[:length])

    def child(self, parent: int, key: bytes) -> Entry | None:
        return self._by_key.get((parent, key))

    def has(self, entry: Entry) -> bool:
        """False once a rewind has taken the entry, or given its number to another."""
        found = self.entries.get(entry.number)
        return found is not None and found.chain == entry.chain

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
            entries.append(self.entries[tip])
            tip = entries[-1].parent
        return entries[::-1]

    def on(self, branch: Branch, number: int) -> bool:
        return branch.holds(self.entries[number])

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
        gained = self.gained(branch, self._gains_before[block.number]).difference(spared)
        return block.kind != "handoff" and any(block.start <= at < block.stop for at in gained)

    def continued(self, branch: Branch) -> set[int]:
        """The entries, off this branch, of the histories that it provably continues."""
        reached: set[int] = set()
        for sequel in reversed(self.sequels):
            if sequel.entry in reached or self.on(branch, sequel.entry):
                number = sequel.after
                while number and number not in reached and not self.on(branch, number):
                    reached.add(number)
                    number = self.entries[number].parent
        return reached
