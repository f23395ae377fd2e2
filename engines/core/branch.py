"""One path through a log, with the messages as the client last sent them."""

from array import array
from collections.abc import MutableSequence, Sequence
from dataclasses import dataclass, field

from foldline.engines.core.message import Message, Part
from foldline.engines.core.records import Entry
from foldline.engines.core.refs import Ref


@dataclass(frozen=True, slots=True)
class Branch:
    """Never changed once made, so background work can keep one while the session goes on.

    A unit is what no cut may divide: a reply with its reasoning and all of its results, or any
    other single message.
    """

    entries: list[Entry] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    # Tokens before each position. Every request copies them, which an array does in one move.
    totals: MutableSequence[int] = field(default_factory=lambda: array("q", [0]))

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def tip(self) -> Entry:
        return self.entries[-1]

    def holds(self, entry: Entry) -> bool:
        position = entry.position
        return position < len(self.entries) and self.entries[position].number == entry.number

    def prefix(self, stop: int) -> "Branch":
        return Branch(self.entries[:stop], self.messages[:stop], self.totals[: stop + 1])

    def tokens(self, start: int = 0, stop: int | None = None) -> int:
        return self.totals[-1 if stop is None else stop] - self.totals[start]

    def ref(self, position: int, part: int | None = None) -> str:
        return str(Ref("m", self.entries[position].number, 0 if part is None else part + 1))

    def span(self, start: int, stop: int) -> str:
        last = self.ref(stop - 1)
        return last if stop - start == 1 else f"{self.ref(start)}–{last}"

    def starts_unit(self, position: int) -> bool:
        if not 0 < position < len(self.messages):
            return True
        role = self.messages[position].role
        before = self.messages[position - 1]
        return not (role == "tool" or before.calls or role == before.role == "assistant")

    def unit_start(self, position: int) -> int:
        while not self.starts_unit(position):
            position -= 1
        return position

    def unit_stop(self, position: int) -> int:
        position += 1
        while not self.starts_unit(position):
            position += 1
        return position

    def latest_user(self) -> int | None:
        for position in reversed(range(len(self.messages))):
            if self.messages[position].role == "user":
                return position
        return None

    def call_of(self, position: int, result: Part) -> Part | None:
        """Providers reuse call ids, so a result is matched within its own unit."""
        for message in self.messages[self.unit_start(position) : position]:
            for call in message.calls:
                if call.call_id == result.call_id:
                    return call
        return None


def last_reply(messages: Sequence[Message]) -> int:
    """Where the newest reply starts, which is where the previous request ended. 0 if none."""
    position = len(messages)
    while position and messages[position - 1].role != "assistant":
        position -= 1
    while position and messages[position - 1].role == "assistant":
        position -= 1
    return position


def last_asked_at(branch: Branch) -> float:
    """When the previous request came, going by the time at which its last message was logged."""
    return branch.entries[max(last_reply(branch.messages) - 1, 0)].time
