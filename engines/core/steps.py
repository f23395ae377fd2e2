"""What an engine may ask of the world. It yields a request; the proxy sends back the answer."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, cast

from foldline.engines.core.log import Log
from foldline.engines.core.message import Message
from foldline.engines.core.refs import Ref

RoleName = Literal["tracker", "compiler", "summary", "judge"]


@dataclass(frozen=True, slots=True)
class Ask:
    """A role call: the agent's system prompt and tools, `prefix`, then the instruction.

    A prefix that repeats the view is read from cache. With none, only the instruction is sent.
    """

    role: RoleName
    instruction: str
    prefix: Sequence[Message] = ()
    seconds: float = 120.0


@dataclass(frozen=True, slots=True)
class Answer:
    text: str = ""
    arguments: tuple[str, ...] = ()  # of any tools that the model called instead of answering
    truncated: bool = False
    error: str = ""  # why no answer came
    cost: float = 0.0  # in plain input tokens


@dataclass(frozen=True, slots=True)
class Hit:
    session: str
    ref: Ref
    offset: int  # where the best passage starts in the message's or block's text
    time: float
    loose: bool = False  # it holds only some of the query's words, or near misses of them


@dataclass(frozen=True, slots=True)
class Find:
    """A full-text search of this session or, if `wide`, of its credential's other sessions."""

    query: str
    limit: int
    accept: Callable[[Hit], bool]
    wide: bool = False


@dataclass(frozen=True, slots=True)
class Fetch:
    """Stored originals by fingerprint, from this session or another of the same credential."""

    contents: Sequence[bytes]
    session: str | None = None


@dataclass(frozen=True, slots=True)
class Open:
    """The log of another session of the same credential."""

    session: str


@dataclass(frozen=True, slots=True)
class Compute:
    """Pure work that grows with the session. In the background, the session goes on meanwhile."""

    work: Callable[[], object]


T = TypeVar("T")
Request = Ask | Find | Fetch | Open | Compute
Steps = Generator[Request, Any, T]


def ask(request: Ask) -> Steps[Answer]:
    return cast(Answer, (yield request))


def find(request: Find) -> Steps[list[Hit] | None]:
    """Hits, best first; None if the index cannot be reached."""
    return cast(list[Hit] | None, (yield request))


def fetch(request: Fetch) -> Steps[dict[bytes, Message]]:
    """Those of the originals that can be had."""
    return cast(dict[bytes, Message], (yield request))


def open_log(request: Open) -> Steps[Log | None]:
    return cast(Log | None, (yield request))


def compute(work: Callable[[], T]) -> Steps[T]:
    return cast(T, (yield Compute(work)))
