"""Finding a request's history in the log, and logging what is new.

A message that is already logged adds nothing. An edited one followed by logged replies is a
revision, unless so much differs that it is another conversation. Anything else starts a fork.
"""

import re
from collections.abc import Sequence

from foldline.engines.core.branch import Branch
from foldline.engines.core.log import Log
from foldline.engines.core.message import Message, fingerprint
from foldline.engines.core.records import Entry, Head, Record, Revision, Sequel, Version

DISTINCTIVE_CHARACTERS = 40
REVISION_CANDIDATES = 4
REVISION_LOOKAHEAD = 24
MOST_GAINS = 2  # within the lookahead
PLACEHOLDER_TOKENS = 50
OPENING_CHARACTERS = 64
OMISSION = re.compile(
    r"pruned|truncated|omitted|cleared|elided|masked|removed|compacted|\[(?:image|screenshot)", re.I
)


def match(
    log: Log, messages: list[Message], now: float, known: Branch | None = None, same: int = 0
) -> Branch:
    """The branch of `messages`, of which the first `same` are those of `known`."""
    known = known or Branch()
    entries, totals = known.entries[:same], known.totals[: same + 1]
    new = messages[len(entries) :]
    entries += follow(log, entries[-1] if entries else None, new, now)
    for message in new:
        totals.append(totals[-1] + message.tokens)
    return Branch(entries, messages, totals)


def follow(
    log: Log, last: Entry | None, messages: list[Message], now: float, *, relayed: bool = False
) -> list[Entry]:
    """The entries of the messages that come after `last`."""
    entries = []
    for at, message in enumerate(messages):
        parent = last.number if last else 0
        entry = log.child(parent, message.key) or _revised(log, parent, messages, at)
        if entry is None:
            forks = parent in log.children
            entry = _append(log, last, message, now, relayed)
            if forks and (moved := _last_shared(log, messages[at + 1 :], entry.position + 1)):
                log.add(Sequel(entry.number, moved.number))
        elif not relayed:
            _revise(log, entry, message)
        entries.append(last := entry)
    return entries


def relog(log: Log, lost: Sequence[Record], uncontested: bool) -> None:
    """Log again what lost a race with another process, under new numbers where need be.

    What engines decided stands only if the winner decided nothing and no entry is renumbered.
    """
    numbers: dict[int, int] = {}

    def now(number: int) -> int:
        return numbers.get(number, number)

    for record in lost:
        if isinstance(record, Entry):
            parent, message = now(record.parent), log.unsaved[record.version.content]
            entry = log.child(parent, message.key) or _append(
                log, log.entries.get(parent), message, record.time, record.relayed
            )
            numbers[record.number] = entry.number
    uncontested &= all(old == new for old, new in numbers.items())
    for record in lost:
        match record:
            case Entry():
                pass
            case Revision():
                revised = Revision(now(record.entry), record.version, record.gained)
                if revised not in log.revisions.get(revised.entry, ()):
                    log.add(revised)
            case Sequel():
                log.add(Sequel(now(record.entry), now(record.after)))
            case Head():
                if not log.heads or log.heads[-1].contents != record.contents:
                    log.add(Head(now(record.at), record.contents))
            case _ if uncontested:
                log.add(record)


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
    if message.role in ("user", "system"):
        return fingerprint(message.prose.encode())[:8]
    first = next((part.text for part in message.parts if part.kind != "reasoning"), "")
    return fingerprint(first[:OPENING_CHARACTERS].encode())[:8]


def _revise(log: Log, entry: Entry, message: Message) -> None:
    current = log.version(entry)
    if current.key != message.key:
        version = _keep(log, message)
        log.add(Revision(entry.number, version, _gains(current, message)))
    elif entry.relayed and entry.number not in log.revisions:
        # The original is what the client sends, not what the proxy pieced together from a stream.
        log.add(Revision(entry.number, _keep(log, message), gained=False))


def _gains(current: Version, message: Message) -> bool:
    """False where the client has only left something out, such as a screenshot or a result."""
    shed, same_words = current.tokens - message.tokens, current.words == _words(message)
    shorter, tiny = shed >= current.tokens * 0.1, message.tokens <= PLACEHOLDER_TOKENS
    if message.role in ("user", "system"):
        prose = message.prose  # in place of an image, clients put a few words to say so, or none
        shed_image = shed > 1000 and len(prose) < 1000 and (not prose or OMISSION.search(prose))
        return not ((same_words or shed_image) and (shorter or tiny))
    if (shorter and same_words) or (tiny and shed >= message.tokens):
        return False
    return not ((shorter or tiny) and OMISSION.search(message.text))


def _revised(log: Log, parent: int, messages: list[Message], position: int) -> Entry | None:
    candidates = log.children.get(parent, ())[-REVISION_CANDIDATES:]
    if not candidates:
        return None
    following = messages[position : position + REVISION_LOOKAHEAD]
    return next((c for c in reversed(candidates) if _lines_up(log, c, following)), None)


def _lines_up(log: Log, entry: Entry, messages: Sequence[Message]) -> bool:
    found = reworded = diverged = False
    agreed = gains = 0
    for index, message in enumerate(messages):
        if index:
            later = log.children.get(entry.number)
            if not later:
                break
            entry = log.child(entry.number, message.key) or later[-1]
        if (entry.role, entry.call_ids) != (message.role, message.call_ids):
            break
        version = log.version(entry)
        if version.key != message.key:
            gained = _gains(version, message)
            reworded |= gained and message.role != "tool"
            diverged |= found and message.role == "assistant"
            gains += gained
        elif message.role == "assistant":
            if gains > MOST_GAINS and not diverged:
                return False  # the same steps with other findings, as in a second run of a task
            agreed += 1
            found |= not reworded or distinctive(message) or agreed >= 3
    return found


def _last_shared(log: Log, messages: Sequence[Message], start: int) -> Entry | None:
    """The newest logged reply that a new branch has moved, as a compacting client does its tail.

    `messages` are the branch's from the position `start` on.
    """
    replies = {
        (message.key, message.call_ids): at
        for at, message in enumerate(messages)
        if distinctive(message)
    }
    for entry in reversed(log.entries.values()) if replies else ():
        at = replies.get((entry.version.key, entry.call_ids))
        if at is None or start + at == entry.position:
            continue
        following = messages[at + 1 : at + 2]
        if entry.number not in log.children or all(
            log.child(entry.number, after.key) for after in following
        ):
            return entry
    return None
