"""The files and pages in use: their latest known text, in pieces that can be kept or left out."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from engines.actions import Action, Change, same_path
from engines.digest.quoting import tagged
from engines.digest.scope import Scope
from engines.message import count_tokens

NUMBERED = re.compile(r" *\d+(?:→|\t|: |\| )")
LINE_NUMBERS = re.compile(r"^ *\d+(?:→|\t|: ?|\| ?)", re.MULTILINE)
MOST_PASSAGES = 120
PASSAGE_CHARACTERS = 64_000
PIECE_CHARACTERS = 400
TELLING_CHARACTERS = 12  # a shorter line, such as a lone brace, says nothing of where it is from

# The chance per request that a piece is needed, just after it was seen in each way.
WEIGHTS = {"read": 0.03, "edit": 0.03, "write": 0.01, "fetch": 0.01}
PATIENCE = 8.0
FADE = 1.3
CROWD = 4.0
CROWDING = 0.7
GAIN = 1.0


@dataclass(slots=True)
class Piece:
    text: str  # whole lines; empty where a write has outdated it
    position: int
    request: int
    way: str  # a key of WEIGHTS


@dataclass(slots=True)
class Passage:
    """Consecutive lines of a file, or of several that one command printed."""

    paths: tuple[str, ...]
    position: int
    pieces: list[Piece] = field(default_factory=list)

    def of(self, path: str) -> bool:
        return any(same_path(path, own) or own.startswith(path + "/") for own in self.paths)


class Files:
    def __init__(self) -> None:
        self.passages: deque[Passage] = deque(maxlen=MOST_PASSAGES)
        self.swept = -1  # the position of the last command that changed files without naming them

    def note(self, action: Action, output: str, failed: bool, position: int, request: int) -> None:
        spelled = {change.path for change in action.changes}
        # A command that failed may still have done part of its work.
        if action.command or not failed:
            for path in (*action.deletes, *(p for p in action.writes if p not in spelled)):
                self._forget(path)
            if action.sweeping:
                self.swept = position
        if failed:
            return
        for change in action.changes:
            self._change(change, position, request)
        if action.kind in ("read", "fetch") and len(output) > 200:
            text = output[:PASSAGE_CHARACTERS]
            if any(map(NUMBERED.match, text[:600].split("\n", 5))) and action.kind == "read":
                text = LINE_NUMBERS.sub("", text)
            paths = action.reads or (action.target,)
            self._supersede(paths, text, action.partial)
            pieces = list(_split(text, position, request, action.kind))
            self.passages.append(Passage(paths, position, pieces))

    def _forget(self, path: str) -> None:
        for passage in [passage for passage in self.passages if passage.of(path)]:
            self.passages.remove(passage)

    def _supersede(self, paths: tuple[str, ...], text: str, partial: bool) -> None:
        if not partial:
            for path in paths:
                self._forget(path)
        earlier = [passage for passage in self.passages if any(map(passage.of, paths))]
        lines = set(text.split("\n")) if earlier else set()
        for piece in (piece for passage in earlier for piece in passage.pieces if piece.text):
            own = [line for line in piece.text.split("\n") if len(line) >= TELLING_CHARACTERS]
            if 2 * sum(line in lines for line in own) > len(own):
                piece.text = ""

    def _change(self, change: Change, position: int, request: int) -> None:
        path, old, new = change
        placed = False
        if old is None or not old.strip():
            self._forget(path)
        else:
            for passage in self.passages:
                if passage.of(path):
                    placed |= _edit(passage, old, new, position, request, placed)
        if not placed and new.strip():
            way = "write" if old is None else "edit"
            pieces = list(_split(new[:PASSAGE_CHARACTERS], position, request, way))
            self.passages.append(Passage((path,), position, pieces))

    def chance(self, passage: Passage, piece: Piece, request: int) -> float:
        fresh = GAIN * WEIGHTS[piece.way] * (1 + (request - piece.request) / PATIENCE) ** -FADE
        crowd = 1 if piece.way == "edit" else len(passage.pieces)
        return float(fresh * (1 + crowd / CROWD) ** -CROWDING)

    def render(self, scope: Scope, request: int, break_even: float, tokens: int) -> str:
        worth = [
            (value, piece)
            for passage in self.passages
            if scope.tells(passage.position)
            for piece in passage.pieces
            if piece.text
            and not scope.dropped(piece.position)
            and (value := self.chance(passage, piece, request) / (count_tokens(piece.text) + 8))
            > break_even
        ]
        chosen = set()
        for _, piece in sorted(worth, key=lambda pair: -pair[0]):
            tokens -= count_tokens(piece.text) + 15
            if tokens < 0:
                break
            chosen.add(id(piece))
        files: dict[tuple[str, ...], list[str]] = {}
        for passage in self.passages:
            if any(id(piece) in chosen for piece in passage.pieces):
                files.setdefault(passage.paths, []).append(self._excerpt(passage, chosen, scope))
        return "\n".join(
            tagged("tool-text", "\n".join(excerpts), " ".join(paths))
            for paths, excerpts in files.items()
        )

    def _excerpt(self, passage: Passage, chosen: set[int], scope: Scope) -> str:
        edited = any(piece.position != passage.position for piece in passage.pieces)
        notes = [scope.label(passage.position, "with later edits" if edited else "excerpt")]
        if passage.position < self.swept:
            notes.append("a later command may have changed it")
        lines = [f"[{'; '.join(notes)}]"]
        for shown, run in groupby(passage.pieces, lambda piece: id(piece) in chosen):
            text = "".join(piece.text for piece in run)
            count = text.count("\n")
            lines.append(text.strip("\n") if shown else f"[… {count} lines]" if count else "[…]")
        return "\n".join(lines)


def _split(text: str, position: int, request: int, way: str) -> Iterator[Piece]:
    start = 0
    while start < len(text):
        low, high = start + PIECE_CHARACTERS // 2, start + PIECE_CHARACTERS * 3 // 2
        stop = (
            text.find("\n\n", low, high) + 1 or text.find("\n", start + PIECE_CHARACTERS, high) + 1
        )
        stop = stop or text.find("\n", high, high + 2 * PIECE_CHARACTERS) + 1 or high
        yield Piece(text[start:stop], position, request, way)
        start = stop


def _edit(passage: Passage, old: str, new: str, position: int, request: int, placed: bool) -> bool:
    """Apply an edit where it plainly falls. Otherwise blank every piece that it may touch."""
    pieces = passage.pieces
    texts = [piece.text or "\0" for piece in pieces]
    whole = "".join(texts)
    at = whole.find(old)
    if at >= 0 and not placed and whole.find(old, at + 1) < 0:
        first = start = 0
        while start + len(texts[first]) <= at:
            first, start = first + 1, start + len(texts[first])
        last, stop = first, start
        while stop < at + len(old):
            last, stop = last + 1, stop + len(texts[last])
        text = whole[start:at] + new + whole[at + len(old) : stop]
        pieces[first:last] = _split(text[:PASSAGE_CHARACTERS], position, request, "edit")
        return True
    lines = sorted((line.strip() for line in old.split("\n")), key=len, reverse=True)
    telling = [line for line in lines if len(line) >= TELLING_CHARACTERS] or lines[:1]
    for line in telling[:200]:
        if line in whole:
            for piece in pieces:
                if line in piece.text:
                    piece.text = ""
    return False
