"""Reading a branch once, however many turns it lasts.

A scan goes on from where it stopped only if all that it read is still on the branch, and it can
take in each message that the client has since revised. Otherwise a new scan starts from the top.
"""

from dataclasses import dataclass
from typing import TypeVar

from foldline.engines.core.branch import Branch
from foldline.engines.core.log import Log
from foldline.engines.core.records import Entry
from foldline.engines.core.turn import Turn


@dataclass(frozen=True, slots=True)
class Bookmark:
    """How far a branch has been read."""

    last: Entry | None = None
    gains: int = 0  # the length of `Log.gains` at the time

    @property
    def stop(self) -> int:
        """The first position that has not been read."""
        return self.last.position + 1 if self.last else 0

    def lies_on(self, branch: Branch) -> bool:
        if self.last is None:
            return True
        # After a rewind, another message may have taken the entry's number.
        position = self.last.position
        return branch.holds(self.last) and branch.entries[position].chain == self.last.chain

    def revised(self, log: Log, branch: Branch) -> list[int]:
        """The positions that have gained content since they were read."""
        return sorted(at for at in log.gained(branch, self.gains) if at < self.stop)


class Scan:
    """Whatever is gathered message by message. A subclass is made without arguments."""

    bookmark = Bookmark()

    def read(self, branch: Branch, position: int) -> None:
        """Take in the next message."""
        raise NotImplementedError

    def reread(self, branch: Branch, position: int) -> bool:
        """Take in a revised message. False if that needs a new scan."""
        return False

    def advance(self, log: Log, branch: Branch, stop: int) -> bool:
        """Read on, up to `stop`. False if this scan cannot, and must be thrown away."""
        if not self.bookmark.lies_on(branch):
            return False
        if not all(self.reread(branch, at) for at in self.bookmark.revised(log, branch)):
            return False
        last = self.bookmark.last
        for position in range(self.bookmark.stop, stop):
            self.read(branch, position)
            last = branch.entries[position]
        self.bookmark = Bookmark(last, len(log.gains))
        return True


S = TypeVar("S", bound=Scan)


def resume(earlier: object, kind: type[S], log: Log, branch: Branch, stop: int) -> S:
    """`earlier` read on to `stop` if it can be, or else a new scan. It touches no turn."""
    if isinstance(earlier, kind) and earlier.advance(log, branch, stop):
        return earlier
    scan = kind()
    scan.advance(log, branch, stop)
    return scan


def scanned(turn: Turn, kind: type[S], stop: int | None = None) -> S:
    """The branch's scan of this kind, read at least as far as `stop`, or else to the end."""
    if stop is None:
        stop = len(turn.branch)
    if turn.side:
        # Its messages are thrown away, so they must not reach the scan that later turns share.
        return resume(None, kind, turn.log, turn.branch, stop)
    # It leaves the memo while it reads, so that an exception leaves no half-read scan there.
    key = f"{kind.__module__}.{kind.__qualname__}"
    scan = resume(turn.memo.pop(key, None), kind, turn.log, turn.branch, stop)
    turn.memo[key] = scan
    return scan
