"""The words of a text as search sees them, and where a query matches best.

Texts and queries are split alike, so a path or an identifier is a phrase of its pieces. In scripts
written without spaces each character is a word, so a longer word is a phrase too. The database
does the stemming.
"""

import re
import unicodedata
from collections import Counter, deque
from difflib import get_close_matches
from functools import lru_cache
from itertools import filterfalse, groupby, pairwise

import orjson

Phrase = tuple[str, ...]

LONGEST_NAME = 64  # anything longer is data, such as base64
PREVIEW = 160

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\uf900-\ufaff\U00020000-\U0003ffff]"
)
ACCENT = re.compile("[\u0300-\u036f\ufe00-\ufe0f]")
NON_ASCII = re.compile("[^\0-\x7f][^\0-\x7f]*")
ESCAPED_CHARACTERS = re.compile(r"\\u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})*")
# What a terminal takes as a command: a colour or a movement, or else a title or a link.
TERMINAL_CODE = re.compile(
    r"\x1b(?:\[[0-9;:?]{0,60}[A-Za-z]|\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\{1,2}))"
)
ESCAPE_OR_FOLDER = re.compile(r"\\([nrt][a-z][a-zA-Z0-9]*)")
PIECE = re.compile(r"[A-Z]?[^A-Z0-9]+|[A-Z]+(?![^A-Z0-9])|[0-9]+")
WORD = re.compile(r"[^\W_]+")
PUNCTUATION_TO_SPACE = bytes(b if b > 127 or chr(b).isalnum() else 32 for b in range(256))


def words(text: str) -> list[str]:
    """In order, without accents. ASCII keeps its case, which `pieces` needs."""
    return _spaced(text).split()


def terms(text: str) -> str:
    """What to index: the words in order, then the pieces of those that have any."""
    spaced = _spaced(text)
    names = dict.fromkeys(filterfalse(str.islower, spaced.split()))
    # In `src\tests` the backslash starts no escape, and only a reader could tell.
    return " ".join([spaced, *map(_joined_pieces, names), *ESCAPE_OR_FOLDER.findall(text)])


def pieces(word: str) -> Phrase:
    """`parseHTTPReply` has the pieces `parse`, `HTTP` and `Reply`."""
    return tuple(PIECE.findall(word)) if len(word) <= LONGEST_NAME else (word,)


def keywords(query: str) -> list[Phrase]:
    """What a match may hold in any order: words, and pairs of unspaced characters."""
    found: list[Phrase] = []
    for unspaced, group in groupby(words(query), lambda word: bool(UNSPACED.match(word))):
        run = list(group)
        found += pairwise(run) if unspaced and len(run) > 1 else [(word,) for word in run]
    telling = [phrase for phrase in found if len(phrase[0]) > 1 or not phrase[0].isascii()]
    return list(dict.fromkeys(telling or found))


def near_misses(word: str) -> list[str]:
    """The spellings one slip away, in the word's own alphabet."""
    word = word.lower()
    block = ord(max(word)) & ~127
    alphabet = [letter for letter in map(chr, range(block, block + 128)) if _fold(letter) == letter]
    alphabet = [letter for letter in alphabet if letter.isalpha() and not letter.isupper()]
    found = set()
    for at in range(len(word) + 1):
        left = word[:at]
        right = word[at:]
        found |= {left + right[1:], left + right[1:2] + right[:1] + right[2:]}
        found |= {left + letter + rest for letter in alphabet for rest in (right, right[1:])}
    return sorted(found - {word})


def verbatim(text: str, query: str) -> int:
    """Where the text holds the query as it is, or as a call's JSON spells it; -1 if nowhere."""
    query = query.strip().encode(errors="replace").decode()
    at = text.find(query)
    return at if at >= 0 else text.find(orjson.dumps(query).decode()[1:-1])


def locate(text: str, query: str) -> int:
    """The offset of the best match: the query itself, else most of its words close together."""
    if (at := verbatim(text, query)) >= 0:
        return at
    # Lowering a dotted capital I would move every later offset.
    lowered = text.replace("\u0130", "i").lower()
    if (at := verbatim(lowered, query.lower())) >= 0:
        return at
    wanted = ["".join(phrase) for phrase in keywords(query)] + WORD.findall(query)
    wanted = [piece for word in wanted[:32] for piece in (word, *pieces(word)) if len(piece) > 1]
    stems = {word.lower()[: max(4, len(word) - 3)] for word in wanted}
    if present := [stem for stem in stems if stem in lowered]:
        return _densest(lowered, present)
    vocabulary = list(dict.fromkeys(WORD.findall(lowered)))[:5000]
    close = (
        match for word in wanted[:4] for match in get_close_matches(word.lower(), vocabulary, 1)
    )
    return lowered.find(next(close, ""))


def _densest(text: str, stems: list[str]) -> int:
    pattern = "|".join(map(re.escape, sorted(stems, key=len, reverse=True)))
    window: deque[re.Match[str]] = deque()
    held: Counter[str] = Counter()
    best = offset = 0
    for match in re.finditer(pattern, text):
        window.append(match)
        held[match[0]] += 1
        while window[0].start() < match.start() - PREVIEW or held[window[0][0]] > 1:
            held[window.popleft()[0]] -= 1
        weight = sum(len(stem) for stem, count in held.items() if count)
        if weight > best:
            best = weight
            offset = window[0].start()
    return offset


def _spaced(text: str) -> str:
    if "\\" in text:
        # A call's arguments are JSON, where an escape would stick to the next word.
        text = ESCAPED_CHARACTERS.sub(_unescape, text)
    if "\x1b" in text:
        text = TERMINAL_CODE.sub("", text)
    if "\\" in text:
        text = text.replace("\\n", " ").replace("\\t", " ").replace("\\r", " ")
    if not text.isascii():
        text = NON_ASCII.sub(_fold_run, text)
    return text.encode().translate(PUNCTUATION_TO_SPACE).decode()


def _unescape(escapes: re.Match[str]) -> str:
    return bytes.fromhex(escapes[0].replace("\\u", "")).decode("utf-16-be", "replace")


def _fold_run(run: re.Match[str]) -> str:
    return "".join(map(_fold, unicodedata.normalize("NFC", run[0])))


@lru_cache(maxsize=16384)
def _fold(character: str) -> str:
    if unicodedata.category(character)[0] not in "LMN":
        return " "
    bare = ACCENT.sub("", unicodedata.normalize("NFKD", character.casefold()))
    bare = unicodedata.normalize("NFC", bare)
    return f" {bare} " if UNSPACED.match(bare) else bare


def _joined_pieces(word: str) -> str:
    return "" if word.isdigit() or word.istitle() or word.isupper() else " ".join(pieces(word))
