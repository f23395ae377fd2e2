"""Telling a client's edit of its history from another conversation that looks like it.

These are guesses from likeness, so they serve named sessions only. An edited message followed by
logged replies is a revision, unless so much differs that it is another run of the same task.
"""

import re
from collections.abc import Sequence

from foldline.engines.core.log import Log
from foldline.engines.core.message import Message, fingerprint
from foldline.engines.core.records import Entry, Version

DISTINCTIVE_CHARACTERS = 40
CANDIDATES = 4
LOOKAHEAD = 24
MOST_GAINS = 2  # within the lookahead
AGREEING_REPLIES = 3  # so many short replies count as one distinctive reply
PLACEHOLDER_TOKENS = 50
OPENING_CHARACTERS = 64
NOTICE_CHARACTERS = 120
OMISSION = re.compile(
    r"pruned|truncated|omitted|cleared|elided|masked|removed|compacted|\[(?:image|screenshot)", re.I
)


def distinctive(message: Message) -> bool:
    """Whether two conversations are unlikely to hold this message by chance."""
    if message.role != "assistant":
        return False
    return bool(message.calls) or len(message.prose) >= DISTINCTIVE_CHARACTERS


def words_of(message: Message) -> bytes:
    """See `Version.words`."""
    if message.role in ("user", "system"):
        return fingerprint(message.prose.encode())[:8]
    opening = ""
    for part in message.parts:
        if part.kind != "reasoning":
            opening = part.text[:OPENING_CHARACTERS]
            break
    return fingerprint(opening.encode())[:8]


def gains(current: Version, message: Message) -> bool:
    """False where the client has only left something out, such as a screenshot or a result."""
    shed = current.tokens - message.tokens
    same_words = current.words == words_of(message)
    shorter = shed >= current.tokens * 0.1
    tiny = message.tokens <= PLACEHOLDER_TOKENS
    if message.role in ("user", "system"):
        prose = message.prose  # in place of an image, clients put a few words to say so, or none
        shed_image = shed > 1000 and len(prose) < 1000 and (not prose or OMISSION.search(prose))
        return not ((same_words or shed_image) and (shorter or tiny))
    if (shorter and same_words) or (tiny and shed >= message.tokens):
        return False
    if same_words and shed >= 0 and OMISSION.search(message.text[-NOTICE_CHARACTERS:]):
        return False  # Gemini CLI cuts a result again, which changes only its notice of the cut
    return not ((shorter or tiny) and OMISSION.search(message.text))


def revised_entry(log: Log, parent: int, messages: list[Message], index: int) -> Entry | None:
    """The child of `parent` of which `messages[index]` is another version, if any."""
    for candidate in reversed(log.children.get(parent, ())[-CANDIDATES:]):
        if _lines_up(log, candidate, messages[index : index + LOOKAHEAD]):
            return candidate
    return None


def _lines_up(log: Log, entry: Entry, messages: Sequence[Message]) -> bool:
    """Whether the messages go on as the log does from `entry`."""
    found = False  # a reply that shows it
    reworded = False  # something other than a result has changed
    diverged = False  # a reply has changed after that one was found
    agreed = gained = 0
    for index, message in enumerate(messages):
        if index:
            later = log.matches(entry.number, message.key) or log.children.get(entry.number)
            if not later:
                break
            entry = later[-1]
        if entry.role != message.role or entry.call_ids != message.call_ids:
            break
        version = log.version(entry)
        if version.key != message.key:
            diverged |= found and message.role == "assistant"
            if gains(version, message):
                gained += 1
                reworded |= message.role != "tool"
        elif message.role == "assistant":
            if gained > MOST_GAINS and not diverged:
                return False  # the same steps with other findings, as in a second run of a task
            agreed += 1
            found |= not reworded or distinctive(message) or agreed >= AGREEING_REPLIES
    return found


def moved_reply(log: Log, messages: Sequence[Message], start: int) -> Entry | None:
    """The newest logged reply that a new branch has moved, as a compacting client does its tail.

    `messages` are the branch's from the position `start` on.
    """
    replies = {}
    for index, message in enumerate(messages):
        if distinctive(message):
            replies[message.key, message.call_ids] = index
    if not replies:
        return None
    for entry in reversed(log.entries.values()):
        found = replies.get((entry.version.key, entry.call_ids))
        if found is None or start + found == entry.position:
            continue
        ends = entry.number not in log.children or found + 1 == len(messages)
        if ends or log.matches(entry.number, messages[found + 1].key):
            return entry
    return None
