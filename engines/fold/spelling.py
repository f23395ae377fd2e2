"""Whether a text shows a quote, a figure or a path, however it is spaced or punctuated.

Tool output can be huge and odd, so every pattern here takes time in proportion to its text.
"""

import posixpath
import re

from foldline.engines.toolcalls.telling import COLOUR

WORD = re.compile(r"[A-Za-z0-9_]+")
LETTERS = re.compile(r"[^\W\d_]+")
PATH_CHARACTERS = re.compile(r"[\w./@~+-]*")
LINE_NUMBER = re.compile(r"^(?:[ \t]*+|[^\s:]{1,300}[:-])\d++[→\t:|-]", re.MULTILINE)
# A short unit may follow, as in `30ms`. The digits in a name or a hash are no figure.
FIGURE = re.compile(r"(?<![A-Za-z0-9_.])\d++(?:[.,]\d++)*+(?=[A-Za-z]{0,3}(?![A-Za-z0-9_]))")
THOUSANDS = re.compile(r"\d{1,3}(?:,\d{3})++(?:\.\d++)?")
SETTING = re.compile(r"([\"']?[A-Za-z_][\w.-]{1,80}[\"']?) ?(?:=|: ) ?(\d[\d.,]{0,30})")
LINE_CHARACTERS = 300
EDGE_LETTERS = 40


def plain(text: str) -> str:
    return COLOUR.sub("", text)


def squeezed(text: str) -> str:
    return "".join(text.split())


def probes(text: str) -> list[str]:
    """Pieces that survive escaping and respacing, to rule most of the log out quickly."""
    return sorted(WORD.findall(plain(text)), key=len, reverse=True)[:6]


def quotes(text: str, quote: str) -> bool:
    """Tools number the lines that they print, so each line of a quote is sought by itself."""
    text = plain(text)
    if quote.isdecimal():
        text = LINE_NUMBER.sub("", text)
    letters = squeezed(text)
    lines = [squeezed(line) for line in plain(quote).splitlines() if line.strip()]
    return bool(lines) and all(line in letters and _stands_alone(line, text) for line in lines)


def _stands_alone(letters: str, text: str) -> bool:
    """Whether they occur other than as part of a longer word or number: 12 is not in 120."""
    start = r"\s*+".join(map(re.escape, letters[:EDGE_LETTERS]))
    end = r"\s*+".join(map(re.escape, letters[-EDGE_LETTERS:]))
    before = r"(?<![A-Za-z0-9_])(?<!\d[.,](?=\d))" if WORD.match(letters[0]) else ""
    after = r"(?![A-Za-z0-9_])(?!(?<=\d)[.,]\d)" if WORD.match(letters[-1]) else ""
    if len(letters) <= EDGE_LETTERS:
        return bool(re.search(before + start + after, text))
    return bool(re.search(before + start, text) and re.search(end + after, text))


def figures(text: str) -> set[str]:
    """The numbers in a text, each spelled one way: `1,200.50` is `1200.5`."""
    found = set()
    for figure in set(FIGURE.findall(text)):
        numbers = [figure.replace(",", "")] if THOUSANDS.fullmatch(figure) else figure.split(",")
        for number in numbers:
            is_decimal = number.count(".") == 1
            found.add(number.rstrip("0").rstrip(".") if is_decimal else number)
    return found


def restates(text: str, value: str) -> bool:
    """Whether the text has all the figures and words of a value such as `18 files, +178/-137`."""
    wanted = figures(value)
    rest = FIGURE.sub(" ", value)
    if not wanted or any(character.isdigit() for character in rest):
        return False
    text = LINE_NUMBER.sub("", plain(text)).lower()
    words = [word.removesuffix("s") for word in LETTERS.findall(rest.lower())]
    return all(word in text for word in words) and wanted <= figures(text)


def other_setting(text: str, quote: str) -> str:
    """For a quote such as `limit = 500`, the one other figure that the text gives that name."""
    setting = SETTING.fullmatch(quote)
    if not setting:
        return ""
    name, claimed = setting.groups()
    pattern = rf"(?<![\w.-]){re.escape(name)} *+[=:] *+(\d(?:[\d.,]{{0,30}}\d)?)(?![\w.,]?\w)"
    given = {found[1]: found[0] for found in re.finditer(pattern, plain(text))}
    if len(given) != 1:
        return ""
    [(figure, spelled)] = given.items()
    rounded = "." in figure  # a decimal is often quoted with fewer places
    return "" if rounded or figures(figure) == figures(claimed) else spelled


def within(path: str, seen: str) -> bool:
    return seen == path or seen.endswith("/" + path)


def line_naming(path: str, text: str) -> str | None:
    """The last line of the text that spells the path out."""
    name = posixpath.basename(path) or path
    text = text.replace("\\", "/")
    has_odd_characters = not PATH_CHARACTERS.fullmatch(path)
    for found in reversed(list(re.finditer(rf"{re.escape(name)}(?![\w-]|\.\w)", text))):
        start = found.start()
        before = text[max(start - LINE_CHARACTERS, 0) : start].rpartition("\n")[2]
        folder = PATH_CHARACTERS.match(before[::-1])
        seen = posixpath.normpath((folder[0][::-1] if folder else "") + name)
        if within(path, seen) or (has_odd_characters and (before + name).endswith(path)):
            return before + text[start : found.end() + LINE_CHARACTERS].partition("\n")[0]
    return None
