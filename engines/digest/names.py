"""Finding the words that a model cannot guess: paths, symbols, addresses and ids."""

import re
from functools import lru_cache

SCANNED_CHARACTERS = 48_000
LONGEST = 200
BREAKS = bytes(b if b > 127 or chr(b).isalnum() or chr(b) in "_./-@~" else 32 for b in range(256))
ADDRESS = re.compile(r"https?://[^\s\"'<>()\[\]\\`]{4,200}(?<![.,;:])")
WORD = re.compile(r"[~./@]{0,6}\w[\w./@-]*\w")
DISTINCTIVE = re.compile(r"[_./]\w|[a-z][A-Z]|[a-zA-Z]-?\d|\d[a-zA-Z]")
LETTERS = re.compile(r"[^\W\d]{2}|[a-f]\d+[a-f]")
MEASURE = re.compile(r"[\d.]+[a-zA-Z]{1,3}|\d{4}-\d\d-\d\dT.*")
JOINT = re.compile(r"[./]")


def names_in(text: str) -> tuple[str, ...]:
    if len(text) > SCANNED_CHARACTERS:
        text = f"{text[: SCANNED_CHARACTERS * 3 // 4]} {text[-SCANNED_CHARACTERS // 4 :]}"
    addresses = ADDRESS.findall(text) if "://" in text else ()
    if addresses:
        text = ADDRESS.sub(" ", text)
    words = dict.fromkeys(text.encode().translate(BREAKS).split())
    found = [name for word in words if 5 < len(word) < LONGEST and (name := _name(word))]
    return tuple(dict.fromkeys([*found, *addresses]))


@lru_cache(maxsize=4096)
def spelled_by(name: str) -> tuple[str, ...]:
    """The names that a reader of this one has seen too: `b.py` in `a/b.py`, `f` in `self.f`."""
    joints = [found.start() for found in JOINT.finditer(name)]
    ends = (name[at + 1 :] for at in joints)
    return (name, *ends, *(name[:at] for at in joints), *JOINT.split(name))


@lru_cache(maxsize=16_384)
def _name(word: bytes) -> str:
    for found in WORD.findall(word.decode()):
        name: str = found if "/" in found else found.lstrip(".")
        if len(name) > 5 and DISTINCTIVE.search(name) and LETTERS.search(name):
            return "" if MEASURE.fullmatch(name) else name
    return ""
