"""The files and pages in use: their latest known text, in pieces that can be kept or left out."""

import posixpath
import re
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import chain, groupby
from typing import NamedTuple

from msgspec import Struct

from foldline.engines.core.message import count_tokens
from foldline.engines.digest.names import names_in
from foldline.engines.digest.quoting import tagged
from foldline.engines.digest.scope import Scope
from foldline.engines.toolcalls.actions import Action, Change, same_path

LINE_NUMBER = re.compile(r"^ {0,8}(\d{1,7})(?:→|\t|: ?|\| ?)", re.MULTILINE)
WRITING_SCRIPT = re.compile(r"write(?:_text|_bytes|File|FileSync)?\(|Set-Content")
MOST_PASSAGES = 120
PASSAGE_CHARACTERS = 64_000
PIECE_CHARACTERS = 500
MARKER_TOKENS = 15
MOST_LINES = 200
GAP = "[… since changed]\n"
TELLING_CHARACTERS = 12  # a shorter line, such as a lone brace, says nothing of where it is from

# The chance per request that a token of a file just touched is needed, and what scales it.
CHANCE = 9e-7
PATIENCE = 8.0  # requests
FADE = 1.5
FORGOTTEN_AFTER = 80  # requests
ATTENTION = 3.0
FOCUS = 1.5
EDITING = 0.6  # an agent that is editing a lot quotes a lot
USUAL_PIECES = 20
SHORTNESS = 0.3  # a short read was aimed at something
LEFT_ALONE = 0.6  # the agent edited other parts of the passage
PENDING = 7.0  # the brief names the file, and the agent has yet to edit it
CHECKLIST = 20.0  # what is left of a plan that the agent ticks off in a file
OPENING = 2.0
PAGE_OPENING = 40.0


class Interest(NamedTuple):
    request: int
    brief: str  # the user's latest words and the agent's plan
    attention: Mapping[str, float]  # by name


class Piece(Struct, eq=False, gc=False):
    """Whole lines, or no text where a later read or write has outdated it."""

    source: str  # usually a message's own text, so that a piece takes no memory for a copy
    start: int
    stop: int
    position: int
    edited: bool
    names: tuple[str, ...]

    @property
    def text(self) -> str:
        return self.source[self.start : self.stop]

    def hold(self, text: str) -> None:
        self.source, self.start, self.stop, self.names = text, 0, len(text), names_in(text)


@dataclass(slots=True, eq=False)
class Passage:
    """Consecutive lines of a file, or of several that one command printed."""

    paths: tuple[str, ...]
    position: int
    touched: int  # the last request that read or changed its file
    pieces: list[Piece]
    opening: float = 1.0  # how much more its first piece tells than the others
    title: str = field(init=False)

    def __post_init__(self) -> None:
        self.title = " ".join(self.paths)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(chain(*[piece.names for piece in self.pieces])))

    def of(self, path: str) -> bool:
        if "*" in path:
            return any(fnmatchcase(own, "*" + path.replace("[", "?")) for own in self.paths)
        return any(
            same_path(path, own) or f"/{path.lstrip('/')}/" in f"/{own}" for own in self.paths
        )


class Files:
    def __init__(self) -> None:
        self.passages: deque[Passage] = deque(maxlen=MOST_PASSAGES)
        self._edits: deque[int] = deque(maxlen=30)  # the requests that made the latest ones
        self.swept = -1  # the position of the last command that changed files without naming them

    def note(
        self, action: Action, output: str, failed: bool, position: int, request: int
    ) -> Passage | None:
        """Follow a call. Returns the passage that it read, if any."""
        # A command that failed may still have done part of its work.
        if action.may_write and (action.command or not failed):
            self._outdate(action, position)
        if failed:
            return None
        earlier = self._of(*action.reads, *action.writes)
        for passage in earlier:
            passage.touched = request
        while self.passages and request - self.passages[0].touched >= FORGOTTEN_AFTER:
            self.passages.popleft()
        self._edits += [request] * len(action.writes)
        for change in action.changes:
            self._change(change, position, request)
        if action.kind in ("read", "fetch") and len(output) > 200:
            text = unnumbered(output[:PASSAGE_CHARACTERS])
            paths = action.reads or (action.target,)
            earlier = earlier if action.reads else self._of(action.target)
            if action.partial:
                _supersede(earlier, text)
            else:
                self._forget(earlier)
            opening = OPENING if action.reads else PAGE_OPENING
            pieces = list(_split(text, position))
            self.passages.append(Passage(paths, position, request, pieces, opening))
            return self.passages[-1]
        return None

    def _of(self, *paths: str) -> list[Passage]:
        found: list[Passage] = []
        for path in paths:
            name = "" if "*" in path else posixpath.basename(path)  # a quick test that most fail
            found += [seen for seen in self.passages if name in seen.title and seen.of(path)]
        return list(dict.fromkeys(found))

    def _outdate(self, action: Action, position: int) -> None:
        """Forget what a call has changed, or may have, without spelling out how."""
        spelled = {change.path for change in action.changes}
        paths = [*action.deletes, *(path for path in action.writes if path not in spelled)]
        if action.kind == "unknown" and action.target:
            paths.append(action.target)
        if action.sweeping or WRITING_SCRIPT.search(action.command):
            known = (path for passage in self.passages for path in passage.paths)
            paths += (path for path in known if posixpath.basename(path) in action.command)
        self._forget(self._of(*paths))
        if action.sweeping:
            self.swept = position

    def _forget(self, passages: list[Passage]) -> None:
        for passage in passages:
            self.passages.remove(passage)

    def _change(self, change: Change, position: int, request: int) -> None:
        path, old, new = change
        placed = False
        if old is None:
            self._forget(self._of(path))
        elif old.strip():
            for passage in self._of(path):
                placed |= _edit(passage, old, new, position, placed)
        if not placed and new.strip():
            pieces = list(_split(new[:PASSAGE_CHARACTERS], position, edited=old is not None))
            opening = OPENING if old is None else 1.0
            self.passages.append(Passage((path,), position, request, pieces, opening))

    def _worth(self, scope: Scope, interest: Interest, least: float) -> list[tuple[float, Piece]]:
        """The pieces whose tokens have over this chance of use, each with that chance."""
        request, brief, attention = interest
        live = [
            passage
            for passage in self.passages
            if request - passage.touched < FORGOTTEN_AFTER and scope.tells(passage.position)
        ]
        names = chain.from_iterable([piece.names for passage in live for piece in passage.pieces])
        spread = Counter(filter(attention.__contains__, names))
        # A name that is all over the files says little about any one piece.
        pull = {name: attention[name] / count**0.5 for name, count in spread.items()}.get
        editing = (1 + sum(1 / (1 + (request - at) / PATIENCE) for at in self._edits)) ** EDITING
        worth = []
        for passage in live:
            chance = CHANCE * editing * (1 + (request - passage.touched) / PATIENCE) ** -FADE
            chance *= (len(passage.pieces) / USUAL_PIECES) ** -SHORTNESS
            edited = any(piece.edited for piece in passage.pieces)
            named = posixpath.basename(passage.paths[0]) in brief
            rest = LEFT_ALONE if edited else PENDING if named else 1.0
            for at, piece in enumerate(passage.pieces):
                if edited and "- [ ]" in piece.text:
                    rest = CHECKLIST
                drawn = sum(filter(None, map(pull, piece.names)))
                value = chance * (1 + ATTENTION * drawn) ** FOCUS if drawn else chance
                value *= max(rest, 1.0) if piece.edited else rest
                value *= 1.0 if at else passage.opening
                if value > least and piece.text and not scope.dropped(piece.position):
                    worth.append((value, piece))
        return worth

    def choose(
        self, scope: Scope, interest: Interest, break_even: float, tokens: int
    ) -> set[Piece]:
        worth, chosen = self._worth(scope, interest, break_even), set()
        for _, piece in sorted(worth, key=lambda pair: -pair[0]):
            tokens -= count_tokens(piece.text) + MARKER_TOKENS
            if tokens < 0:
                break
            chosen.add(piece)
        return chosen

    def render(self, chosen: set[Piece], scope: Scope) -> str:
        files: dict[str, list[str]] = {}
        for passage in self.passages:
            if not chosen.isdisjoint(passage.pieces):
                files.setdefault(passage.title, []).append(self._excerpt(passage, chosen, scope))
        return "\n".join(
            tagged("tool-text", "\n".join(excerpts), title) for title, excerpts in files.items()
        )

    def _excerpt(self, passage: Passage, chosen: set[Piece], scope: Scope) -> str:
        edited = any(piece.position != passage.position for piece in passage.pieces)
        notes = [scope.label(passage.position, "with later edits" if edited else "excerpt")]
        if passage.position < self.swept:
            notes.append("a later command may have changed it")
        lines = [f"[{'; '.join(notes)}]"]
        for shown, run in groupby(passage.pieces, chosen.__contains__):
            text = "".join(piece.text for piece in run)
            count = text.count("\n")
            lines.append(text.strip("\n") if shown else f"[… {count} lines]" if count else "[…]")
        return "\n".join(lines)


def unnumbered(output: str) -> str:
    """A file's own text, without the line numbers that a reading tool put before it."""
    numbers = [int(found[1]) for found in LINE_NUMBER.finditer(output[:1000])]
    counted = len(numbers) > 1 and numbers[1] == numbers[0] + 1
    return LINE_NUMBER.sub("", output) if counted else output


def _supersede(earlier: list[Passage], text: str) -> None:
    """Empty the pieces that a later, partial read has mostly shown again."""
    lines = set(_telling(text)) if earlier else set()
    for piece in (piece for passage in earlier for piece in passage.pieces):
        if not lines.isdisjoint(piece.text.split("\n")):
            own = _telling(piece.text)
            if 2 * sum(map(lines.__contains__, own)) > len(own):
                piece.hold("")


def _telling(text: str) -> list[str]:
    return [line for line in text.split("\n") if len(line) >= TELLING_CHARACTERS]


def _split(text: str, position: int, *, edited: bool = False) -> Iterator[Piece]:
    start = 0
    while start < len(text):
        low, high = start + PIECE_CHARACTERS // 2, start + PIECE_CHARACTERS * 3 // 2
        stop = (
            text.find("\n\n", low, high) + 1 or text.find("\n", start + PIECE_CHARACTERS, high) + 1
        )
        stop = stop or text.find("\n", high, high + 2 * PIECE_CHARACTERS) + 1 or high
        yield Piece(text, start, stop, position, edited, names_in(text[start:stop]))
        start = stop


def _edit(passage: Passage, old: str, new: str, position: int, placed: bool) -> bool:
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
        pieces[first:last] = _split(text[:PASSAGE_CHARACTERS], position, edited=True)
        return True
    _blank(pieces, whole, old)
    return False


def _blank(pieces: list[Piece], whole: str, old: str) -> None:
    """Take out each run of lines that may be part of `old`."""
    lines = {line.strip() for line in old.split("\n")}
    longest = sorted(lines, key=lambda line: (-len(line), line))[:MOST_LINES]
    telling = [line for line in longest if len(line) >= TELLING_CHARACTERS] or longest[:1]
    telling = [line for line in telling if line in whole]

    def tells(text: str) -> bool:
        return any(line in text for line in telling)

    touched = [at for at, piece in enumerate(pieces) if tells(piece.text)] if telling else []
    for at in {at + step for at in touched for step in (-1, 0, 1)} & {*range(len(pieces))}:
        own = pieces[at].text.splitlines(keepends=True)
        grouped = groupby(own, lambda line: line.strip() in lines or tells(line))
        runs = [(hit, "".join(run)) for hit, run in grouped]
        text = "".join(
            GAP if hit and run.strip() and (tells(run) or index in (0, len(runs) - 1)) else run
            for index, (hit, run) in enumerate(runs)
        )
        pieces[at].hold(text)
