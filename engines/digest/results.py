"""The telling part of a result that is too long to keep, from a tool that is not understood.

A record keeps its short fields, and a page keeps its opening and the sentences that give figures.
"""

import re

import orjson

from foldline.engines.core.message import count_tokens
from foldline.engines.digest.quoting import SENTENCE_END
from foldline.engines.reduction.truncation import opening
from foldline.engines.toolcalls import telling

SCANNED_CHARACTERS = 60_000
LONGEST_JSON = 400_000  # characters
CUTS = ((160, 8), (60, 3), (40, 1))  # the characters of a string and the items of a list that stay
DEEPEST = 6
OPENING_SHARE = 0.35
SENTENCE_TOKENS = 100
NUMBER = re.compile(r"\d+")
GAP = "[…]"


def abridged(text: str, tokens: int) -> str:
    text = text.strip()
    if count_tokens(text) <= tokens:
        return text
    if text.startswith(("{", "[")) and len(text) <= LONGEST_JSON:
        try:
            return _abridged_json(orjson.loads(text), tokens)
        except orjson.JSONDecodeError:
            pass
    if failure := telling.failed_tests(telling.lines_of(text)):
        # The opening of a test run lists what passed, which would mislead.
        others = [line for line in text.splitlines() if not telling.SUCCESS.match(line.strip())]
        rest = _abridged_prose("\n".join(others), max(tokens - count_tokens(failure), tokens // 3))
        return f"{failure}\n{GAP}\n{rest}"
    return _abridged_prose(text, tokens)


def _abridged_json(value: object, tokens: int) -> str:
    for characters, items in CUTS:
        text = orjson.dumps(_pruned(value, characters, items, DEEPEST)).decode()
        if count_tokens(text) <= tokens:
            return text
    return f"{opening(text, tokens).rpartition(',')[0]} {GAP}"


def _pruned(value: object, characters: int, items: int, depth: int) -> object:
    if isinstance(value, str) and len(value) > characters:
        return f"{value[:characters].rpartition(' ')[0]} {GAP}".strip()
    if isinstance(value, dict | list) and not depth:
        return GAP
    if isinstance(value, dict):
        return {key: _pruned(field, characters, items, depth - 1) for key, field in value.items()}
    if isinstance(value, list):
        kept = [_pruned(item, characters, items, depth - 1) for item in value[:items]]
        if len(value) > items:
            kept.append(f"[… {len(value) - items} more]")
        return kept
    return value


def _abridged_prose(text: str, tokens: int) -> str:
    sentences = _sentences(text)
    chosen: set[int] = set()
    room = tokens
    for at, sentence in enumerate(sentences):
        size = count_tokens(sentence) + 1
        if tokens - room + size > tokens * OPENING_SHARE:
            break
        chosen.add(at)
        room -= size
    for at in _with_figures(sentences):
        size = count_tokens(sentences[at]) + 3
        if at not in chosen and size <= min(room, SENTENCE_TOKENS):
            chosen.add(at)
            room -= size
    if not chosen:
        return f"{opening(text, int(tokens * OPENING_SHARE))} {GAP}"
    pieces: list[str] = []
    for at in sorted(chosen):
        if at and not pieces:
            pieces.append(GAP)
        pieces.append(sentences[at] if at + 1 in chosen else f"{sentences[at]} {GAP}")
    return "\n".join(pieces)


def _sentences(text: str) -> list[str]:
    half = SCANNED_CHARACTERS // 2
    lines = text.splitlines()
    if len(text) > SCANNED_CHARACTERS:
        lines = [*text[:half].splitlines(), GAP, *text[-half:].splitlines()]
    sentences: list[str] = []
    for line in lines:
        sentences += filter(None, map(str.strip, SENTENCE_END.split(line)))
    return sentences


def _with_figures(sentences: list[str]) -> list[int]:
    """Their indexes. Those that differ from others only in their figures, as rows do, come last."""
    by_shape: dict[str, list[int]] = {}
    for at, sentence in enumerate(sentences):
        shape, figures = NUMBER.subn("", sentence)
        if figures:
            by_shape.setdefault(shape, []).append(at)
    ordered: list[int] = []
    for group in sorted(by_shape.values(), key=len):
        ordered += group
    return ordered
