"""The words that a model cannot guess and may need again: paths, symbols, addresses and ids."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from foldline.engines.core.branch import Branch
from foldline.engines.core.message import CHARACTERS_PER_TOKEN, Message, count_tokens
from foldline.engines.digest.quoting import tagged
from foldline.engines.digest.scope import Scope

SCANNED_CHARACTERS = 48_000
LONGEST = 200
REMEMBERED_WORDS = 60_000
BREAKS = bytes(b if b > 127 or chr(b).isalnum() or chr(b) in "_./-@~" else 32 for b in range(256))
ADDRESS = re.compile(r"https?://[^\s\"'<>()\[\]\\`]{4,200}(?<![.,;:])")
WORD = re.compile(r"[~./@]{0,6}\w[\w./@-]*\w")
DISTINCTIVE = re.compile(r"[_./]\w|[a-z][A-Z]|[a-zA-Z]-?\d|\d[a-zA-Z]")
LETTERS = re.compile(r"[^\W\d]{2}|[a-f]\d+[a-f]")
MEASURE = re.compile(r"[\d.]+[a-zA-Z]{1,3}|\d{4}-\d\d-\d\dT.*")
GREP_LINE = re.compile(r"(?<=\.[a-z]{2})-\d.*")  # as in `main.go-12-text`
ESCAPE = re.compile(r"\\[nrt]")
DIGIT = re.compile(r"\d")
FILE_PATH = re.compile(r"/[^/]{1,200}\.[a-z]{1,4}$")

SEEN_MESSAGES = 600
SEEN_TOKENS = 150_000  # further back, only short messages such as calls are searched
SHORT_TOKENS = 200
LEAST_WORTH = 0.002  # for each character; a less likely name would cost more than it saves
PATIENCE = 12  # messages, over which the chance that a name is needed fades
CROWD = 40  # names; among more than these, each counts for much less
FADE = 0.8
CROWDING = 0.65
UNLIKELY = 0.4
OWN = 2.0  # an agent comes back to the names that it has used itself
FILE = 3.0  # and to files more than to other names
ATTENTION_MESSAGES = 40
TITLE = "Names seen lately:"
FRAME_TOKENS = 20


class _NameOfWord(dict[bytes, str]):
    """The name in each word, or "". Every word of a session is looked up, so no call is made."""

    def __missing__(self, word: bytes) -> str:
        if len(word) >= LONGEST:
            return ""
        if len(self) >= REMEMBERED_WORDS:
            self.clear()
        plain = len(word) <= 5 or (word.isalpha() and word[1:].islower())
        name = self[word] = "" if plain else _name(word)
        return name


_name_of = _NameOfWord().__getitem__


def names_in(text: str, characters: int = SCANNED_CHARACTERS) -> tuple[str, ...]:
    """Those of a longer text come from its two ends."""
    if len(text) > characters:
        text = f"{text[: characters * 3 // 4]} {text[-characters // 4 :]}"
    addresses = ADDRESS.findall(text) if "://" in text else []
    if addresses:
        text = ADDRESS.sub(" ", text)
    found = filter(None, map(_name_of, text.encode().translate(BREAKS).split()))
    return tuple(dict.fromkeys([*found, *addresses]))


def _name(word: bytes) -> str:
    for found in WORD.findall(word.decode()):
        name: str = GREP_LINE.sub("", found if "/" in found else found.lstrip("."))
        if len(name) > 5 and DISTINCTIVE.search(name) and LETTERS.search(name):
            return "" if MEASURE.fullmatch(name) else name
    return ""


class Sighting(NamedTuple):
    position: int
    own: bool  # in a call or in the conversation, and not in a result
    names: tuple[str, ...]

    def weight(self, now: int) -> float:
        age = now - self.position
        weight: float = 1 / (1 + age / PATIENCE) ** FADE / (1 + len(self.names) / CROWD) ** CROWDING
        return weight * OWN if self.own else weight


class Names:
    def __init__(self) -> None:
        self._found: dict[bytes, tuple[str, ...]] = {}  # by the key of the message

    def sightings(self, branch: Branch) -> list[Sighting]:
        """Those of the newest messages, newest first. Each message is searched once."""
        found = {}
        sightings = []
        for position in _newest(branch):
            message = branch.messages[position]
            names = self._found.get(message.key)
            found[message.key] = names = _names_of(message) if names is None else names
            sightings.append(Sighting(position, not message.results, names))
        self._found = found
        return sightings

    def read_ahead(self, branch: Branch, tokens: int) -> None:
        """Search about so many tokens of new messages now, so that `sightings` need not."""
        for position in _newest(branch):
            message = branch.messages[position]
            if tokens > 0 and message.key not in self._found:
                self._found[message.key] = _names_of(message)
                tokens -= message.tokens


def _newest(branch: Branch) -> Iterator[int]:
    """The positions in which names are looked for, newest first."""
    within_tokens = bisect_left(branch.totals, branch.tokens() - SEEN_TOKENS) - 1
    for position in reversed(range(len(branch))[-SEEN_MESSAGES:]):
        if position >= within_tokens or branch.messages[position].tokens < SHORT_TOKENS:
            yield position


def _names_of(message: Message) -> tuple[str, ...]:
    texts = [part.text for part in message.parts]
    return names_in(ESCAPE.sub(" ", "\n".join(texts)))


def attention(sightings: list[Sighting], now: int) -> dict[str, float]:
    """How much the agent has each name in mind."""
    drawn: dict[str, float] = {}
    for seen in sightings[:ATTENTION_MESSAGES]:
        if seen.own:
            weight = seen.weight(now) / OWN
            for name in seen.names:
                drawn[name] = drawn.get(name, 0.0) + weight
    return drawn


def likely_names(sightings: list[Sighting], scope: Scope, shown: str, tokens: int) -> str:
    """The names with the best chance of use for their length, less those that are in view."""
    chances: dict[str, float] = {}
    in_view = set(names_in(shown, len(shown)))
    for seen in sightings:
        if scope.tells(seen.position):
            weight = seen.weight(len(scope.branch))
            for name in seen.names:
                chances[name] = chances.get(name, 0.0) + weight
        elif not scope.dropped(seen.position):
            in_view.update(seen.names)
    in_view = _spelled_by(in_view)
    worth = {
        name: chance * _kind(name) / (len(name) + 1)
        for name, chance in chances.items()
        if name not in in_view
    }
    room = (tokens - FRAME_TOKENS) * CHARACTERS_PER_TOKEN
    chosen: set[str] = set()
    for name in sorted(worth, key=worth.__getitem__, reverse=True):
        if worth[name] < LEAST_WORTH:
            break
        if name in in_view:
            continue
        within = _spelled_by({name})
        room += sum(map(_width, chosen & within)) - _width(name)
        if room < 0:
            break
        chosen -= within
        chosen.add(name)
        in_view |= within
    return f"{TITLE} {tagged('tool-text', ' '.join(sorted(chosen)))}" if chosen else ""


def _width(name: str) -> float:
    """In characters of plain text."""
    return len(name) + 1 if name.isascii() else (count_tokens(name) + 1) * CHARACTERS_PER_TOKEN


def _kind(name: str) -> float:
    """Files are asked for again more than other names, and hashes and versions less."""
    if "/" in name and FILE_PATH.search(name):
        return FILE
    return UNLIKELY if DIGIT.search(name, name.rfind("/") + 1) else 1.0


def _spelled_by(names: set[str]) -> set[str]:
    """With the names that a reader of these has seen too: `b.py` in `a/b.py`, `f` in `self.f`."""
    spelled = set(names)
    for name in names:
        if "." in name or "/" in name:
            pieces = name.replace("/", ".").split(".")
            spelled.update(pieces)
            at = -1
            for piece in pieces[:-1]:
                at += len(piece) + 1
                spelled.update((name[:at], name[at + 1 :]))
    return spelled
