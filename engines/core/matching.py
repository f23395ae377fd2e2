"""Finding a request's history in the log, and logging what is new.

A message that is already logged adds nothing. In a named session, an edited one may be a revision
of its entry (`revisions.py`). Anything else starts a branch. In an unnamed session, the last entry
of a request and the entries of its reply carry the request's prompt (`privacy.py`).
"""

from collections.abc import Sequence

from foldline.engines.core.branch import Branch, last_reply
from foldline.engines.core.log import Log
from foldline.engines.core.message import Message, fingerprint
from foldline.engines.core.records import Entry, Head, Record, Revision, Sequel, Version
from foldline.engines.core.revisions import gains, moved_reply, revised_entry, words_of


def match(
    log: Log,
    messages: list[Message],
    now: float,
    known: Branch | None = None,
    same: int = 0,
    *,
    prompt: bytes | None = None,
) -> Branch:
    """The branch of `messages`, of which the first `same` are those of `known`.

    An unnamed session needs the request's `prompt`.
    """
    known = known or Branch()
    same = min(same, len(known))
    if log.named:
        entries = known.entries[:same]
        _extend_named(log, entries, messages, now)
    elif prompt is None:
        raise ValueError("a request of an unnamed session cannot be matched without its prompt")
    else:
        # `known` may be another caller's, and so end with or pass through another prompt's twin.
        same = min(same, len(messages) - 1, *log.twinned)
        entries = known.entries[:same]
        _extend_unnamed(log, entries, messages, now, prompt)
    totals = known.totals[: same + 1]
    for message in messages[same:]:
        totals.append(totals[-1] + message.tokens)
    return Branch(entries, messages, totals)


def rematch(log: Log, branch: Branch, now: float) -> Branch:
    """The same request's branch, after records have been taken back."""
    return match(log, branch.messages, now, prompt=branch.tip.prompt)


def log_reply(log: Log, tip: Entry, reply: Sequence[Message], now: float) -> list[Entry]:
    """The entries of the reply to the request that ends at `tip`."""
    entries = []
    last = tip
    for message in reply:
        logged = _carrying(log, last.number, message.key, tip.prompt)
        last = logged or _append(log, last, message, now, tip.prompt, relayed=True)
        entries.append(last)
    return entries


def _extend_named(log: Log, entries: list[Entry], messages: list[Message], now: float) -> None:
    for position in range(len(entries), len(messages)):
        message = messages[position]
        last = entries[-1] if entries else None
        parent = last.number if last else 0
        if parent not in log.children:
            entries.append(_append(log, last, message, now))
            continue
        logged = log.matches(parent, message.key)
        entry = logged[-1] if logged else revised_entry(log, parent, messages, position)
        if entry:
            _revise(log, entry, message)
        else:
            entry = _append(log, last, message, now)
            if moved := moved_reply(log, messages[position + 1 :], position + 1):
                log.add(Sequel(entry.number, moved.number))
        entries.append(entry)


def _extend_unnamed(
    log: Log, entries: list[Entry], messages: list[Message], now: float, prompt: bytes
) -> None:
    for entry in _walk(log, entries[-1] if entries else None, messages, prompt):
        _revise(log, entry, messages[entry.position])
        entries.append(entry)
    if len(entries) == len(messages) and not log.seals.carries(entries[-1], prompt):
        entries.pop()
    for message in messages[len(entries) :]:
        entries.append(_append(log, entries[-1] if entries else None, message, now, prompt))


def _walk(log: Log, last: Entry | None, messages: Sequence[Message], prompt: bytes) -> list[Entry]:
    """The entries after `last` that say the same as the messages at their positions.

    Where twins give a choice, any would be safe. The client's own is likeliest to be the one that
    holds its previous request and, of those, carries its prompt.
    """
    start = last.position + 1 if last else 0
    previous_request = last_reply(messages)
    best = None
    parents = [last.number if last else 0]
    for position in range(start, len(messages)):
        key = messages[position].key
        found: list[Entry] = []
        for parent in parents:
            found += log.matches(parent, key)
        if not found:
            break
        own = [entry for entry in found if log.seals.carries(entry, prompt)]
        if own:
            best = own[-1]
        elif best is None or position < previous_request or not log.seals.carries(best, prompt):
            best = found[-1]
        parents = [entry.number for entry in found]
    entries = []
    while best and best.position >= start:
        entries.append(best)
        best = log.entries.get(best.parent)
    return entries[::-1]


def _carrying(log: Log, parent: int, key: bytes, prompt: bytes) -> Entry | None:
    for entry in reversed(log.matches(parent, key)):
        if log.seals.carries(entry, prompt):
            return entry
    return None


def relog(log: Log, lost: Sequence[Record], uncontested: bool) -> None:
    """Log again what lost a race with another process, under new numbers where need be.

    What engines decided stands only if the winner decided nothing and no entry is renumbered.
    """
    numbers: dict[int, int] = {}

    def renumbered(number: int) -> int:
        return numbers.get(number, number)

    for record in lost:
        if isinstance(record, Entry):
            parent = renumbered(record.parent)
            message = log.unsaved[record.version.content]
            entry = _carrying(log, parent, message.key, record.prompt) or _append(
                log, log.entries.get(parent), message, record.time, record.prompt, record.relayed
            )
            numbers[record.number] = entry.number
    uncontested &= all(old == new for old, new in numbers.items())
    for record in lost:
        match record:
            case Entry():
                pass
            case Revision():
                revised = Revision(renumbered(record.entry), record.version, record.gained)
                if revised not in log.revisions.get(revised.entry, ()):
                    log.add(revised)
            case Sequel():
                log.add(Sequel(renumbered(record.entry), renumbered(record.after)))
            case Head():
                if not log.heads or log.heads[-1].contents != record.contents:
                    log.add(Head(renumbered(record.at), record.contents))
            case _ if uncontested:
                log.add(record)


def note_head(log: Log, branch: Branch, head: Sequence[Message]) -> None:
    """Log the system prompt, if it is not the one logged last."""
    contents = tuple(fingerprint(message.raw) for message in head)
    logged = log.heads[-1].contents if log.heads else ()
    if contents != logged:
        log.unsaved.update(zip(contents, head, strict=True))
        log.add(Head(branch.tip.number, contents))


def presents_whole(log: Log, messages: Sequence[Message], prompt: bytes) -> bool:
    """Whether a history holds all of a logged branch, but for a reply that it may have missed."""
    entries = _walk(log, None, messages, prompt)
    if not entries:
        return False
    rest = log.children.get(entries[-1].number)
    while rest and rest[-1].relayed and rest[-1].number not in log.revisions:
        rest = log.children.get(rest[-1].number)
    return not rest


def _append(
    log: Log,
    parent: Entry | None,
    message: Message,
    now: float,
    prompt: bytes = b"",
    relayed: bool = False,
) -> Entry:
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
        prompt=prompt,
    )
    log.add(entry)
    return entry


def _keep(log: Log, message: Message) -> Version:
    content = fingerprint(message.raw)
    log.unsaved[content] = message
    return Version(message.key, content, message.tokens, words_of(message))


def _revise(log: Log, entry: Entry, message: Message) -> None:
    current = log.version(entry)
    if current.key != message.key:
        log.add(Revision(entry.number, _keep(log, message), gains(current, message)))
    elif entry.relayed and entry.number not in log.revisions:
        # The original is what the client sends, not what the proxy pieced together from a stream.
        log.add(Revision(entry.number, _keep(log, message), gained=False))
