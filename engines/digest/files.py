"""The text of the files in use, as far as the conversation shows it.

A passage follows the edits whose text a call spells out, and is forgotten when a call names its
file and changes it in any other way. Any command that is not known to be read-only puts the rest in
doubt, and the record says so once.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import accumulate

from foldline.engines.core.message import count_tokens
from foldline.engines.digest.names import names_in
from foldline.engines.digest.quoting import tagged
from foldline.engines.digest.scope import Scope
from foldline.engines.toolcalls.facts import Action, Change, Use
from foldline.engines.toolcalls.paths import same_path
from foldline.engines.toolcalls.reads import file_shown

MOST_PASSAGES = 120
RANKED_CHARACTERS = 250_000  # of the newest passages
PASSAGE_CHARACTERS = 40_000
PIECE_CHARACTERS = 400
TELLING_CHARACTERS = 12  # a shorter line, such as a lone brace, says nothing of where it is from
PATIENCE = 16  # messages, after which a file is half as likely to be needed
READ = 0.3  # what a piece is worth beyond the attention that its names draw
WRITTEN = 0.8  # likewise, if the agent wrote it
NAMED = 2.0  # how much the attention that its own name draws does for a file
FRAME_TOKENS = 12
TITLE = "Parts of the files in use, as last known."
DOUBT = "Later commands may have changed them: read a file before relying on it."


@dataclass(slots=True, eq=False)
class Passage:
    """Consecutive lines of a file."""

    path: str
    text: str
    position: int
    written: bool = False  # it is what an edit put in
    edited: bool = False


class Files:
    def __init__(self) -> None:
        self._passages: list[Passage] = []
        self._swept = -1  # the position of the last call that may have changed any file

    def follow(self, use: Use, position: int) -> None:
        action = use.action
        # A command that failed may still have done part of its work.
        if use.outcome.status != "refused" and (action.command or not use.outcome.failed):
            self._outdate(action, position, spelled=not use.outcome.failed)
        if use.outcome.failed:
            return
        for change in action.changes:
            self._change(change, position)
        if file := file_shown(action, use.outcome):
            if file.whole:
                self._forget(file.path)
            else:
                self._forget_overlaps(file.path, file.text)
            self._add(Passage(file.path, file.text, position))

    def excerpts(
        self, scope: Scope, oldest: int, attention: Mapping[str, float], tokens: int
    ) -> str:
        """The pieces that are newest and hold the most names that the agent has in mind."""
        passages = [p for p in self._passages if p.position >= oldest and scope.tells(p.position)]
        sizes = accumulate(len(passage.text) for passage in reversed(passages))
        passages = passages[sum(size > RANKED_CHARACTERS for size in sizes) :]
        pieces = {passage: list(_pieces(passage.text)) for passage in passages}
        touched = {passage.path: passage.position for passage in self._passages}
        named: defaultdict[str, float] = defaultdict(float)
        for name, weight in attention.items():
            named[posixpath.basename(name)] += weight
        ranked = []
        for number, passage in enumerate(passages):
            freshness = 1 / (1 + (len(scope.branch) - touched[passage.path]) / PATIENCE)
            freshness *= 1 + NAMED * named[posixpath.basename(passage.path)]
            for at, piece in enumerate(pieces[passage]):
                drawn = sum([attention[name] for name in names_in(piece) if name in attention])
                ranked.append(
                    (freshness * (drawn + (WRITTEN if passage.written else READ)), number, at)
                )
        tokens -= count_tokens(TITLE + DOUBT)
        chosen: dict[int, set[int]] = {}
        for _, number, at in sorted(ranked, reverse=True):
            passage = passages[number]
            tokens -= count_tokens(pieces[passage][at]) + 2
            if number not in chosen:
                tokens -= FRAME_TOKENS + count_tokens(passage.path)
            if tokens < 0:
                break
            chosen.setdefault(number, set()).add(at)
        if not chosen:
            return ""
        doubtful = passages[min(chosen)].position < self._swept
        sections = [f"{TITLE} {DOUBT}" if doubtful else TITLE]
        for number in sorted(chosen):
            passage = passages[number]
            source = f"{passage.path} (with later edits)" if passage.edited else passage.path
            text = _excerpt(pieces[passage], chosen[number])
            sections.append(tagged("tool-text", text, scope.label(passage.position, source)))
        return "\n".join(sections)

    def _outdate(self, action: Action, position: int, spelled: bool) -> None:
        known = {change.path for change in action.changes} if spelled else set()
        for path in (*action.deletes, *action.writes):
            if path not in known:
                self._forget(path)
        if action.sweeping:
            self._swept = position
            named = " ".join(action.texts)
            self._passages = [p for p in self._passages if posixpath.basename(p.path) not in named]

    def _change(self, change: Change, position: int) -> None:
        if change.old is None:
            self._forget(change.path)
            self._add(Passage(change.path, change.new, position))
            return
        text = change.new
        for passage in self._named_by(change.path):
            before, found, after = passage.text.partition(change.old or "\0")
            if found and change.old not in after:
                # The new text becomes a passage of its own, between what is left on either side.
                at = self._passages.index(passage)
                above, _, line_start = before.rpartition("\n")
                line_end, _, below = after.partition("\n")
                text = line_start + change.new + line_end
                self._passages[at : at + 1] = [
                    Passage(passage.path, side, passage.position, passage.written, True)
                    for side in (above, below)
                    if side.strip()
                ]
            elif found or _overlaps(passage.text, change.old):
                self._passages.remove(passage)
        self._add(Passage(change.path, text, position, written=True))

    def _add(self, passage: Passage) -> None:
        if len(passage.text) > PASSAGE_CHARACTERS:
            passage.text = passage.text[:PASSAGE_CHARACTERS].rpartition("\n")[0]
        if passage.text.strip():
            self._passages.append(passage)
            del self._passages[:-MOST_PASSAGES]

    def _forget(self, path: str) -> None:
        for passage in self._named_by(path):
            self._passages.remove(passage)

    def _forget_overlaps(self, path: str, text: str) -> None:
        for passage in self._named_by(path):
            if _overlaps(passage.text, text):
                self._passages.remove(passage)

    def _named_by(self, path: str) -> list[Passage]:
        # Most passages are of other files, and the path's last name is enough to tell.
        name = "" if "*" in path else posixpath.basename(path)
        return [p for p in self._passages if name in p.path and _names(path, p.path)]


def _names(path: str, file: str) -> bool:
    """Whether a path, a pattern or a folder takes in this file."""
    if "*" in path:
        return fnmatchcase(file, "*" + path.replace("[", "?"))
    return same_path(path, file) or f"/{path.strip('/')}/" in f"/{file}"


def _overlaps(one: str, other: str) -> bool:
    lines = {line.strip() for line in other.split("\n")}
    shared = lines.intersection(map(str.strip, one.split("\n")))
    return any(len(line) >= TELLING_CHARACTERS for line in shared)


def _pieces(text: str) -> Iterator[str]:
    """Runs of whole lines."""
    start = 0
    while start < len(text):
        stop = text.find("\n", start + PIECE_CHARACTERS) + 1 or len(text)
        yield text[start:stop]
        start = stop


def _excerpt(pieces: list[str], chosen: set[int]) -> str:
    text = ""
    for at, piece in enumerate(pieces):
        if at in chosen:
            text += piece
        elif not text.endswith("[…]\n"):
            text += "[…]\n"
    return text.strip("\n")
