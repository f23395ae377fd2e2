"""Finding a request's history in the log, and logging what is new.

A message that is already logged adds nothing. An edited one followed by logged replies is a
revision. Anything else starts a fork.
"""

from collections.abc import Sequence

from engines.branch import Branch
from engines.log import Log
from engines.message import Message, fingerprint
from engines.records import Entry, Head, Record, Revision, Sequel, Version

DISTINCTIVE_CHARACTERS = 40
REVISION_CANDIDATES = 4
REVISION_LOOKAHEAD = 24


def match(
    log: Log,
    messages: list[Message],
    now: float,
    known: Branch | None = None,
    same: int = 0,
    *,
    relayed: bool = False,
) -> Branch:
    """The branch of `messages`, of which the first `same` are those of `known`."""
    entries, totals = (known.entries[:same], known.totals[: same + 1]) if known else ([], [0])
    for position in range(len(entries), len(messages)):
        message = messages[position]
        parent = entries[-1].number if entries else 0
        entry = log.child(parent, message.key) or _revised(log, parent, messages, position)
        if entry is None:
            forks = parent in log.children
            entry = _append(log, entries[-1] if entries else None, message, now, relayed)
            if forks and (last := _last_shared(log, messages[position + 1 :])):
                log.add(Sequel(entry.number, last.number))
        elif not relayed:
            _revise(log, entry, message)
        entries.append(entry)
        totals.append(totals[-1] + message.tokens)
    return Branch(entries, messages, totals)


def relog(log: Log, lost: Sequence[Record]) -> None:
    """Log again the entries that lost a race with another process, under new numbers."""
    numbers: dict[int, int] = {}
    for record in lost:
        if isinstance(record, Entry):
            parent = numbers.get(record.parent, record.parent)
            message = log.unsaved[record.version.content]
            entry = log.child(parent, message.key) or _append(
                log, log.entries.get(parent), message, record.time, record.relayed
            )
            numbers[record.number] = entry.number


def note_head(log: Log, branch: Branch, head: Sequence[Message]) -> None:
    contents = tuple(fingerprint(message.raw) for message in head)
    if contents != (log.heads[-1].contents if log.heads else ()):
        log.unsaved.update(zip(contents, head, strict=True))
        log.add(Head(branch.tip.number, contents))


def presents_whole(log: Log, messages: Sequence[Message]) -> bool:
    """Whether a history holds all of a logged branch, but for a reply that it may have missed."""
    number = 0
    for message in messages:
        entry = log.child(number, message.key)
        if entry is None:
            break
        number = entry.number
    rest = log.children.get(number)
    while rest and rest[-1].relayed and rest[-1].number not in log.revisions:
        rest = log.children.get(rest[-1].number)
    return bool(number) and not rest


def distinctive(message: Message) -> bool:
    """Whether two conversations are unlikely to hold this message by chance."""
    return message.role == "assistant" and (
        bool(message.calls) or len(message.prose) >= DISTINCTIVE_CHARACTERS
    )


def _append(log: Log, parent: Entry | None, message: Message, now: float, relayed: bool) -> Entry:
    entry = Entry(
        number=len(log.entries) + 1,
        parent=parent.number if parent else 0,
        position=parent.position + 1 if parent else 0,
        chain=fingerprint((parent.chain if parent else b"") + message.key),
        role=message.role,
        call_ids=message.call_ids,
        version=_keep(log, message),
        time=now,
        relayed=relayed,
    )
    log.add(entry)
    return entry


def _keep(log: Log, message: Message) -> Version:
    content = fingerprint(message.raw)
    log.unsaved[content] = message
    return Version(message.key, content, message.tokens, _words(message))


def _words(message: Message) -> bytes:
    spoken = message.role in ("user", "system")
    return fingerprint(message.prose.encode())[:8] if spoken else b""


def _revise(log: Log, entry: Entry, message: Message) -> None:
    current = log.version(entry)
    if current.key != message.key:
        version = _keep(log, message)
        log.add(Revision(entry.number, version, _gains(current, message)))
    elif entry.relayed and entry.number not in log.revisions:
        # The original is what the client sends, not what the proxy pieced together from a stream.
        log.add(Revision(entry.number, _keep(log, message), gained=False))


def _gains(current: Version, message: Message) -> bool:
    # Clients put a short placeholder where they drop a screenshot or prune a result.
    shed_image = current.tokens - message.tokens > 1000 and len(message.prose) < 1000
    if current.words != _words(message) and not shed_image:
        return True
    return message.tokens > 50 and message.tokens > current.tokens * 0.9


def _revised(log: Log, parent: int, messages: list[Message], position: int) -> Entry | None:
    candidates = log.children.get(parent, ())[-REVISION_CANDIDATES:]
    following = messages[position : position + REVISION_LOOKAHEAD]
    return next((c for c in reversed(candidates) if _lines_up(log, c, following)), None)


def _lines_up(log: Log, entry: Entry, messages: Sequence[Message]) -> bool:
    reworded, agreed = False, 0
    for index, message in enumerate(messages):
        if index:
            later = log.children.get(entry.number)
            if not later:
                return False
            entry = log.child(entry.number, message.key) or later[-1]
        if (entry.role, entry.call_ids) != (message.role, message.call_ids):
            return False
        version = log.version(entry)
        if version.key != message.key:
            reworded |= message.role != "tool" and _gains(version, message)
        elif message.role == "assistant":
            agreed += 1
            if not reworded or distinctive(message) or agreed >= 3:
                return True
    return False


def _last_shared(log: Log, messages: Sequence[Message]) -> Entry | None:
    """The newest logged reply that a new branch repeats, as a compacting client's tail does."""
    replies = {(message.key, message.call_ids) for message in messages if distinctive(message)}
    if not replies:
        return None
    entries = reversed(log.entries.values())
    return next((e for e in entries if (e.version.key, e.call_ids) in replies), None)
