"""A recorded session, whichever program wrote it."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from foldline.engines.core.errors import FoldlineError
from foldline.engines.economics.prices import Usage
from foldline.proxy.wire.values import Json, string

LAST_TIME = 2**33  # the years 1 and 9999 stand for "unknown"


class BadRecording(FoldlineError):
    """The message follows the file's name, and says what the file is instead."""


@dataclass(slots=True)
class Said:
    """One message, as its protocol spells it."""

    value: Json
    time: float | None = None
    model: str = ""
    usage: Usage | None = None  # of the call that ended with this message, if it was recorded
    inherited: bool = False  # copied from another session, so no turn of this one
    is_summary: bool = False  # the client compacted here, and carried on from this message


@dataclass(slots=True)
class Recording:
    wire: str
    agent: str = ""  # the product that the client's User-Agent header names
    messages: list[Said] = field(default_factory=list)
    fields: Json = field(default_factory=dict)  # the rest of a request body, as far as recorded
    headers: dict[str, str] = field(default_factory=dict)  # those that its requests must have had
    window: int | None = None
    cache_seconds: float | None = None
    side_calls: list[Said] = field(default_factory=list)  # billed, but no part of the history
    notes: list[str] = field(default_factory=list)  # what was left out, and why

    def take_back(self, length: int) -> None:
        """The user went back to where the history had this length."""
        self.abandon(self.messages[length:])
        del self.messages[length:]

    def abandon(self, messages: list[Said]) -> None:
        """What was paid for these messages stays paid."""
        billed = [said for said in messages if said.usage and not said.inherited]
        if billed:
            self.side_calls += billed
            self.notes.append("Turns that the user took back cost the same on both sides.")


def time_of(line: Json) -> float | None:
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(string(line.get("timestamp"))).timestamp()
        return time if 0 < time < LAST_TIME else None
    return None
