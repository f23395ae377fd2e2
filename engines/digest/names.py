"""Finding the words that a model cannot guess: paths, symbols, addresses and ids."""

import re
from collections.abc import Iterable

SCANNED_CHARACTERS = 48_000
LONGEST = 200
REMEMBERED_WORDS = 60_000
BREAKS = bytes(b if b > 127 or chr(b).isalnum() or chr(b) in "_./-@~" else 32 for b in range(256))
ADDRESS = re.compile(r"https?://[^\s\"'<>()\[\]\\`]{4,200}(?<![.,;:])")
WORD = re.compile(r"[~./@]{0,6}\w[\w./@-]*\w")
DISTINCTIVE = re.compile(r"[_./]\w|[a-z][A-Z]|[a-zA-Z]-?\d|\d[a-zA-Z]")
LETTERS = re.compile(r"[^\W\d]{2}|[a-f]\d+[a-f]")
MEASURE = re.compile(r"[\d.]+[a-zA-Z]{1,3}|\d{4}-\d\d-\d\dT.*")


class _Names(dict[bytes, str]):
    """The name in each word, or "". Every word of a session is looked up, so no call is made."""

    def __missing__(self, word: bytes) -> str:
        if len(word) >= LONGEST:
            return ""
        if len(self) >= REMEMBERED_WORDS:
            self.clear()
        plain = len(word) <= 5 or (word.isalpha() and word[1:].islower())
        name = self[word] = "" if plain else _name(word)
        return name


_name_of = _Names().__getitem__


def names_in(text: str) -> tuple[str, ...]:
    if len(text) > SCANNED_CHARACTERS:
        text = f"{text[: SCANNED_CHARACTERS * 3 // 4]} {text[-SCANNED_CHARACTERS // 4 :]}"
    addresses = ADDRESS.findall(text) if "://" in text else []
    if addresses:
        text = ADDRESS.sub(" ", text)
    found = filter(None, map(_name_of, text.encode().translate(BREAKS).split()))
    return tuple(dict.fromkeys([*found, *addresses]))


def compounds(names: Iterable[str]) -> list[str]:
    return [name for name in names if "." in name or "/" in name]


def spelled_within(name: str) -> list[str]:
    """The names that a reader of this one has seen too: `b.py` in `a/b.py`, `f` in `self.f`."""
    parts = name.replace("/", ".").split(".")
    if len(parts) > 2:
        at = -1
        for part in parts[:-1]:
            at += len(part) + 1
            parts += (name[:at], name[at + 1 :])
    return parts


def spelled_by(names: Iterable[str]) -> set[str]:
    spelled = set(names)
    spelled.update(*map(spelled_within, compounds(spelled)))
    return spelled


def _name(word: bytes) -> str:
    for found in WORD.findall(word.decode()):
        name: str = found if "/" in found else found.lstrip(".")
        if len(name) > 5 and DISTINCTIVE.search(name) and LETTERS.search(name):
            return "" if MEASURE.fullmatch(name) else name
    return ""
