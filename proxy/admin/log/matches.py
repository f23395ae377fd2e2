"""Whether a text holds some words, and where, as a person who searches for them means it."""

import re

from foldline.engines.core.words import TERMINAL_CODE, locate, words

ESCAPED_SPACE = re.compile(r"\\[nrt]")  # as a call's arguments spell it
WORD = re.compile(r"\w{1,80}")


def without_colour(text: str) -> str:
    return TERMINAL_CODE.sub("", text)


def holds(text: str, query: str) -> bool:
    """In that order, whatever their letter case, spacing or colour."""
    wanted = _plain(query)
    if wanted in _plain(text):
        return True
    unescaped = ESCAPED_SPACE.sub(" ", text).replace('\\"', '"').replace("\\\\", "\\")
    return unescaped != text and wanted in _plain(unescaped)


def lacks_a_short_word(text: str, query: str) -> bool:
    """The index passes over words of one character, so it takes `step_4` for a `step_3`."""
    wanted = words(query.lower())
    if not any(len(word) == 1 and word.isascii() for word in wanted):
        return False
    return f" {' '.join(wanted)} " not in f" {' '.join(words(text)).lower()} "


def best_match(text: str, query: str) -> range:
    """The query where the text holds it, or else the word that comes closest."""
    query = query.strip()
    start = max(locate(text, query), 0)
    if text[start : start + len(query)].lower() == query.lower():
        return range(start, start + len(query))
    word = WORD.match(text, start)
    return range(start, word.end() if word else start)


def _plain(text: str) -> str:
    return " ".join(without_colour(text).casefold().split())
