"""Cutting parts of messages to make room. Each cut leaves a marker with its size and its ref.

The model's own messages are never cut, because it would imitate the marker. The results of the
proxy's tools are cut like the client's, but have no ref: the call can be made again.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import NonNegativeInt

from foldline.engines.core.engine import Options
from foldline.engines.core.message import Message, Part, count_tokens
from foldline.engines.core.records import Trim
from foldline.engines.core.turn import Turn

MARKER_TOKENS = 40
LEAST_TOKENS = 100


class Pruning(Options):
    """Which tool results count as old and large, and how much of each is kept."""

    spare_messages: NonNegativeInt = 5
    min_tokens: NonNegativeInt = 1000
    over_characters: NonNegativeInt = 4000
    head_characters: NonNegativeInt = 2000
    tail_characters: NonNegativeInt = 2000


USUAL = Pruning()


@dataclass(slots=True)
class _Piece:
    position: int  # the branch's length, for this request's own rounds
    key: bytes  # of its message
    index: int
    part: Part  # before any cut
    tokens: int  # as it is sent
    ref: str
    cut: str | None = None

    def saving(self, text: str) -> int:
        return self.tokens - count_tokens(text)

    def replace(self, text: str) -> int:
        saving = self.saving(text)
        if saving <= 0:
            return 0
        self.cut = text
        self.tokens -= saving
        return saving


def truncate(turn: Turn, tokens: int, reason: str, rule: Pruning = USUAL) -> bool:
    """Cut until the request is down to `tokens`, or as near as it gets. True if anything was cut.

    Old large results go first, then old images, then recent results. What people wrote and the
    newest images are touched only if that is enough to reach `tokens`, or else the window.
    """
    pieces = list(_pieces(turn))
    excess = _apply(_old_results(turn, pieces, rule), _excess(turn, tokens))
    recent = len(turn.branch) - rule.spare_messages
    images = [(piece, _image_marker(piece)) for piece in pieces if piece.part.kind == "image"]
    excess = _apply([image for image in images if image[0].position < recent], excess)
    results = [piece for piece in pieces if piece.part.kind == "result"]
    excess = _level(results, excess, max(rule.min_tokens, LEAST_TOKENS))

    texts = [piece for piece in pieces if piece.part.kind != "image"]
    in_texts = _above(texts, LEAST_TOKENS)
    possible = in_texts + sum(piece.saving(marker) for piece, marker in images)
    if excess > possible:
        excess -= _excess(turn, tokens) - _excess(turn, max(tokens, turn.terms.window))
    if excess <= possible:
        excess = in_texts + _apply(images, excess - in_texts)
        _level(texts, excess, LEAST_TOKENS)
    return _commit(turn, pieces, reason)


def prune(turn: Turn, tokens: int, reason: str, rule: Pruning = USUAL) -> bool:
    """The first step of `truncate` alone: old large results, largest first."""
    pieces = list(_pieces(turn))
    _apply(_old_results(turn, pieces, rule), _excess(turn, tokens))
    return _commit(turn, pieces, reason)


def prunable(turn: Turn, rule: Pruning) -> int:
    """The most that `prune` could take off `turn.estimate`."""
    cuts = _old_results(turn, list(_pieces(turn)), rule)
    return sum(max(piece.saving(text), 0) for piece, text in cuts)


def shed_images(turn: Turn, keep: int, reason: str) -> bool:
    """Drop all but the newest `keep` images. True if any was dropped."""
    images = [piece for piece in _pieces(turn) if piece.part.kind == "image"]
    for piece in images[: max(len(images) - keep, 0)]:
        piece.cut = _image_marker(piece)
    return _commit(turn, images, reason)


def opening(text: str, tokens: int) -> str:
    """As much of the start of a text as fits."""
    longest = min(len(text), (tokens + 1) * 4)
    fitting = bisect_right(range(longest + 1), tokens, key=lambda stop: count_tokens(text[:stop]))
    return text[: max(fitting - 1, 0)]


def ends(text: str, tokens: int, ref: str) -> str:
    """A text that fits, or else as much of its two ends as does, around a marker."""
    if count_tokens(text) <= tokens:
        return text
    half = max(tokens - MARKER_TOKENS, 0) // 2
    tail = opening(text[: -4 * half - 1 : -1], half)
    return around_marker(text, len(opening(text, half)), len(tail), ref)


def around_marker(text: str, head: int, tail: int, ref: str) -> str:
    where = f"; retrieve {ref} from offset {head}" if ref else ""
    marker = f"[… {len(text) - head - tail:,} of {len(text):,} characters cut here{where} …]"
    return f"{text[:head]}\n{marker}\n{text[len(text) - tail :]}"


def _image_marker(piece: _Piece) -> str:
    where = f"; retrieve {piece.ref} to see it" if piece.ref else ""
    return f"[An image of about {piece.part.tokens:,} tokens was removed here{where}]"


def _pieces(turn: Turn) -> Iterator[_Piece]:
    view = turn.view
    branch = turn.branch
    trims = view.plan.trims if view.plan else ()
    planned = {(trim.entry, trim.key, trim.part): trim.text for trim in trims}
    for position in dict.fromkeys(view.positions):
        message = branch.messages[position]
        number = branch.entries[position].number
        if message.role == "assistant" or view.cover(position):
            continue
        amended = {t.part: t.text for t in turn.log.trims.get(number, ()) if t.key == message.key}
        for index, part in enumerate(message.parts):
            cut = planned.get((number, message.key, index))
            if part.kind in ("text", "result") or (part.kind == "image" and cut is None):
                sent = amended.get(index) if cut is None else cut
                tokens = part.tokens if sent is None else count_tokens(sent)
                ref = branch.ref(position, index if len(message.parts) > 1 else None)
                if index in amended:
                    part = Part(part.kind, amended[index])
                yield _Piece(
                    position, message.key, index, part, tokens, ref if turn.durable else ""
                )
    rounds = [(len(branch), sent) for sent in turn.rounds]
    for position, message in (*view.hidden, *rounds):
        number = branch.entries[position].number if position < len(branch) else 0
        for index, part in enumerate(message.parts):
            if part.kind == "result":
                cut = planned.get((number, message.key, index))
                tokens = part.tokens if cut is None else count_tokens(cut)
                yield _Piece(position, message.key, index, part, tokens, "")


def _old_results(turn: Turn, pieces: list[_Piece], rule: Pruning) -> list[tuple[_Piece, str]]:
    head = rule.head_characters
    tail = rule.tail_characters
    large = (
        piece
        for piece in pieces
        if piece.part.kind == "result"
        and piece.position < len(turn.branch) - rule.spare_messages
        and piece.tokens >= rule.min_tokens
        and len(piece.part.text) > max(rule.over_characters, head + tail)
    )
    return [
        (piece, around_marker(piece.part.text, head, tail, piece.ref))
        for piece in sorted(large, key=lambda piece: -piece.tokens)
    ]


def _excess(turn: Turn, tokens: int) -> int:
    return turn.estimate - turn.terms.gauge.estimate(tokens)


def _apply(cuts: list[tuple[_Piece, str]], excess: int) -> int:
    for piece, text in cuts:
        if excess > 0:
            excess -= piece.replace(text)
    return excess


def _above(pieces: list[_Piece], level: int) -> int:
    return sum(max(piece.tokens - level, 0) for piece in pieces)


def _level(pieces: list[_Piece], excess: int, floor: int) -> int:
    """Cut the largest pieces down to one size: the greatest that removes the excess."""
    if excess <= 0:
        return excess
    levels = range(floor, max((piece.tokens for piece in pieces), default=0))
    enough = bisect_right(levels, -excess, key=lambda level: -_above(pieces, level))
    level = floor + max(enough - 1, 0)
    for piece in pieces:
        if piece.tokens > level:
            excess -= piece.replace(ends(piece.part.text, level, piece.ref))
    return excess


def _commit(turn: Turn, pieces: list[_Piece], reason: str) -> bool:
    trims = []
    in_rounds: dict[bytes, dict[int, str]] = {}
    for piece in pieces:
        if piece.cut is None:
            continue
        if piece.position < len(turn.branch):
            entry = turn.branch.entries[piece.position]
            trims.append(Trim(entry.number, piece.key, piece.index, piece.cut))
        else:
            in_rounds.setdefault(piece.key, {})[piece.index] = piece.cut
    if trims:
        turn.rewrite(reason, trims=trims)
    # This request's rounds are not in the log yet, so they need no plan.
    turn.rounds = [_edited(turn, sent, in_rounds.get(sent.key)) for sent in turn.rounds]
    return bool(trims or in_rounds)


def _edited(turn: Turn, message: Message, texts: dict[int, str] | None) -> Message:
    return turn.viewer.writer.edit(message, texts) if texts else message
