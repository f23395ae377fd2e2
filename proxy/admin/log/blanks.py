"""A stored branch with blanks for messages, made from the last one so that length costs little."""

from typing import get_args
from weakref import WeakKeyDictionary

from foldline.engines.core.branch import Branch
from foldline.engines.core.message import Message, Role
from foldline.engines.core.records import Revision
from foldline.proxy.sessions.session import Session

BLANKS = {role: Message.of(b"", role, ()) for role in get_args(Role)}

# With the session's epoch and its number of records at the time.
_last: WeakKeyDictionary[Session, tuple[int, int, Branch]] = WeakKeyDictionary()


def blank_branch(session: Session, tip: int) -> Branch:
    """The caller may fill in its messages."""
    log = session.log
    epoch, length, known = _last.get(session, (-1, 0, Branch()))
    valid = 0  # how many of the known entries still have the sizes that were noted
    if epoch == session.epoch:
        revisions = (record for record in log.records[length:] if isinstance(record, Revision))
        positions = (log.entries[revision.entry].position for revision in revisions)
        valid = min([len(known), *positions])
    new = []
    while tip and not (log.entries[tip].position < valid and known.holds(log.entries[tip])):
        new.append(log.entries[tip])
        tip = new[-1].parent
    same = log.entries[tip].position + 1 if tip else 0
    entries = known.entries[:same]
    blanks = known.messages[:same]
    totals = known.totals[: same + 1]
    for entry in reversed(new):
        entries.append(entry)
        blanks.append(BLANKS[entry.role])
        totals.append(totals[-1] + log.version(entry).tokens)
    if new:  # otherwise the known branch is the longer one, and the more useful
        _last[session] = (session.epoch, len(log.records), Branch(entries, blanks, totals))
    return Branch(entries, blanks[:], totals)
