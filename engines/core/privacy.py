"""What a request may be given of a log that other people may share.

One key can serve many people, and nothing but a session header tells them apart. So there is one
rule for a session without a name:

    A request is given a stored text only if it holds everything that the text was made from.

Every stored text hangs on an entry, its anchor, and was made from the branch that ends there. What
a model wrote was also made from the prompt: the system prompt, the tools and the like. Hence:

- A message matches an entry only if it says the same. An edit starts a branch, and no branch is
  taken to continue another. To hold an anchor is therefore to hold all that came before it.
- The last entry of a request, and its reply, carry that request's prompt. If they are logged under
  another prompt, they are logged again. An anchor therefore names the prompt of whoever wrote.
- An anchor is sealed, which shows it under its own prompt alone, once anything hangs on it that a
  model may have written. So is all that is written under that prompt later, since it may quote.

Engines need not know any of this: `Log.on` applies the rule. A client that names its session
vouches that all of its requests are one person's, and the rule is not used.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from foldline.engines.core.message import Message, fingerprint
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
)

HALF = 8  # bytes: a prompt's fingerprint has one half for the system prompt and one for the rest
UNKNOWN = b"unknown prompt"


def prompt_of(system: Iterable[Message], others: Iterable[bytes]) -> bytes:
    """The fingerprint of all that a model reads beside the history."""
    contents = [fingerprint(message.raw) for message in system]
    return _half(contents) + _half(others)


def _half(pieces: Iterable[bytes]) -> bytes:
    return fingerprint(b"".join(pieces))[:HALF]


@dataclass
class Seals:
    """Which anchors of an unnamed session's log are shown under one prompt alone."""

    _sealed: set[int] = field(default_factory=set)
    _writers: set[bytes] = field(default_factory=set)  # the prompts under which a model has written
    # Older stores hold entries without a prompt. If their log knew one system prompt, it is theirs.
    _implied: bytes = _half(())
    _implied_is_open: bool = True  # no entry has carried a prompt yet
    _prompt_was_used: bool = False  # a system prompt is logged, or a request was answered

    def __copy__(self) -> "Seals":
        return replace(self, _sealed=self._sealed.copy(), _writers=self._writers.copy())

    def note(self, record: Record, entries: Mapping[int, Entry]) -> None:
        if self._implied_is_open:
            self._imply(record)
        number = _anchor(record)
        if not number:
            return
        anchor = entries[number]
        if not _written_by_code(record):
            self._writers.add(anchor.prompt)
        if self.model_wrote_under(anchor):
            self._sealed.add(number)

    def shows(self, anchor: Entry, tip: Entry) -> bool:
        """Whether what hangs on `anchor` may go to the request that ends at `tip`."""
        return anchor.number not in self._sealed or self.carries(anchor, tip.prompt)

    def carries(self, entry: Entry, prompt: bytes) -> bool:
        if entry.prompt == prompt:
            return True
        return not entry.prompt and prompt[:HALF] == self._implied

    def model_wrote_under(self, entry: Entry) -> bool:
        """Whether a request with this entry's prompt can be given anything that is sealed."""
        if entry.prompt in self._writers:
            return True
        return b"" in self._writers and entry.prompt[:HALF] == self._implied

    def _imply(self, record: Record) -> None:
        if isinstance(record, Head):
            self._implied = UNKNOWN if self._prompt_was_used else _half(record.contents)
        if not isinstance(record, Entry) or record.relayed:
            self._prompt_was_used = True
        if isinstance(record, Entry) and record.prompt:
            self._implied_is_open = False


def _anchor(record: Record) -> int:
    """0 for the client's own text, and for a `Trim`, which only repeats the branch."""
    match record:
        case Block():
            return record.read
        case Plan() | EngineState():
            return record.at
        case Notice() | PartialExchange():
            return record.after
        case Exchange():
            return record.first
    return 0


def _written_by_code(record: Record) -> bool:
    """Any kind of block or state that is not known here is taken for a model's."""
    if isinstance(record, Block):
        return record.only_quotes
    return isinstance(record, (Plan, Notice))
