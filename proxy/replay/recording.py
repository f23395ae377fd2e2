"""A recorded session, whichever agent wrote it."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from foldline.engines.core.errors import FoldlineError
from foldline.proxy.wire.values import Json, string


class BadRecording(FoldlineError):
    """The message follows the file's name, and says what the file is instead."""


@dataclass(slots=True)
class Said:
    """One message, as its protocol spells it."""

    value: Json
    time: float | None = None
    model: str = ""
    prompt: int = 0  # the provider's count of the request that it answered, if recorded
    inherited: bool = False  # a sub-agent's copy of its parent's history, so no turn of its own


@dataclass(slots=True)
class Recording:
    wire: str
    messages: list[Said] = field(default_factory=list)
    fields: Json = field(default_factory=dict)  # the rest of a request body, as far as recorded
    window: int | None = None
    cache_seconds: float | None = None
    notes: list[str] = field(default_factory=list)  # what was left out, and why


def time_of(line: Json) -> float | None:
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(string(line.get("timestamp"))).timestamp()
        return time if 0 < time < 2**33 else None  # the years 1 and 9999 stand for "unknown"
    return None
