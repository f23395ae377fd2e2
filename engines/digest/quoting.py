"""Putting other people's text inside a record, so that it stays what it is.

Quoted text cannot open or close the record's own tags. A text is cut between paragraphs where it
has any, and inside a list or a sentence only where nothing else is near.
"""

import re

from foldline.engines.core.message import count_tokens
from foldline.engines.reduction.summary import excerpt
from foldline.engines.reduction.truncation import MARKER_TOKENS, around_marker, opening

TAGS = "digest|user-said|agent-said|client-said|system-said|tool-text|agent-plan"
CHECKPOINT = r"\w{0,12}checkpoint"
OPENING = r"<(?=\s{{0,9}}/?\s{{0,9}}(?:{})(?![\w-]))"
OWN_TAG = re.compile(OPENING.format(TAGS), re.IGNORECASE)
ANY_FRAME = re.compile(OPENING.format(f"{TAGS}|{CHECKPOINT}"), re.IGNORECASE)

NO_LIST_ITEM = r"(?![ \t\n]|[-*+•|] |\d{1,3}[.)、])"
SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?]) |(?<=[\u3002\uff01\uff1f])")
BREAKS = (  # where a text may be cut, the best places first
    re.compile(rf"\n\n{NO_LIST_ITEM}"),
    re.compile(rf"\n{NO_LIST_ITEM}"),
    re.compile(r"\n"),
    SENTENCE_END,
    re.compile(" "),
)


def escaped(text: str) -> str:
    return ANY_FRAME.sub("&lt;", text)


def contained(text: str) -> str:
    """Another engine's text, which keeps its own frame and cannot touch the record's."""
    return OWN_TAG.sub("&lt;", text)


def tagged(tag: str, text: str, source: str = "") -> str:
    label = escaped(" ".join(source.split())).replace('"', "'").replace(">", "&gt;")
    start = f'{tag} from="{label}"' if label else tag
    gap = "\n" if "\n" in text else ""
    return f"<{start}>{gap}{escaped(text)}{gap}</{tag}>"


def one_line(text: str, characters: int) -> str:
    return escaped(excerpt(text, characters))


def shortened(text: str, tokens: int, ref: str) -> str:
    """A text that fits, or else its two ends around a marker that says how to get the rest."""
    if count_tokens(text) <= tokens:
        return text
    room = max(tokens - MARKER_TOKENS, 0)
    head = _last_break(text, len(opening(text, room * 3 // 5)))
    tail = len(opening(text[: -4 * room - 1 : -1], room * 2 // 5))
    tail = len(text) - _first_break(text, len(text) - tail)
    return around_marker(text, head, tail, ref)


def _last_break(text: str, stop: int) -> int:
    for pattern in BREAKS:
        found = [match.start() for match in pattern.finditer(text, stop // 8, stop + 8)]
        found = [at for at in found if at <= stop]
        if found:
            return found[-1]
    return stop


def _first_break(text: str, start: int) -> int:
    for pattern in BREAKS:
        if match := pattern.search(text, start):
            return match.end()
    return start
