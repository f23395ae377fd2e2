"""The text of a chapter. It names no tool, so it stays true whichever tools are on offer."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import groupby

from foldline.engines.digest.lines import Claim, Line
from foldline.engines.digest.quoting import contained, escaped, tagged
from foldline.engines.digest.scope import Scope

HEADER = files(__package__).joinpath("header.txt").read_text(encoding="utf-8").strip()
ENDING = "The record ends here. Carry on from the messages after it."
LISTED_FILES = 12
LONG_PATH_SLASHES = 4


def chapter_text(*sections: str) -> str:
    return "\n".join(["<digest>", *filter(None, sections), "</digest>"])


def bare_header(scope: Scope, start: int, stop: int) -> str:
    span = f" ({scope.span(start, stop)})" if scope.refs else ""
    return f"History, not a new request: {stop - start} messages{span} are hidden to save space."


def told(lines: Sequence[Line | int], scope: Scope) -> str:
    """These lines in print. A number is the position of a line that is left out."""
    return "\n".join(_printed(lines, scope))


def _printed(lines: Sequence[Line | int], scope: Scope) -> Iterator[str]:
    paths: set[str] = set()
    for _, group in groupby(lines, _run_of):
        run = list(group)
        positions = [line if isinstance(line, int) else line.position for line in run]
        span = scope.span(positions[0], positions[-1] + 1)
        kept = [line for line in run if isinstance(line, Line)]
        if not kept:
            yield f"[… {span}]" if span else "[…]"
        elif kept[0].claim == Claim.LOOK:
            yield f"{span} {_looks(kept)}".strip()
        elif kept[0].tag or kept[0].block:
            yield printed(kept[0], scope)
        else:
            times = f"{len(kept)}× " if len(kept) > 1 else ""
            yield f"{span} {times}{_abbreviated(kept[0].text, paths)}".strip()


def _abbreviated(deed: str, paths: set[str]) -> str:
    """A chapter spells out a long path once. Paths that end alike are always spelled out."""
    words = deed.split(" ")
    for at, word in enumerate(words):
        if word.count("/") < LONG_PATH_SLASHES or "://" in word:
            continue
        ending = "/" + "/".join(word.split("/")[-2:])
        if word in paths and sum(path.endswith(ending) for path in paths) == 1:
            words[at] = f"…{ending}"
        paths.add(word)
    return " ".join(words)


def _run_of(line: Line | int) -> object:
    """Neighbours with equal values are printed as one."""
    if isinstance(line, int):
        return None
    if line.claim == Claim.LOOK:
        return Claim.LOOK
    return line if line.tag or line.block else line.text


def _looks(lines: list[Line]) -> str:
    names = list(dict.fromkeys(line.text for line in lines if line.text))
    searches = sum(not line.text for line in lines)
    parts = []
    if names:
        more = f" and {len(names) - LISTED_FILES} more" if len(names) > LISTED_FILES else ""
        parts.append(f"read {' '.join(names[:LISTED_FILES])}{more}")
    if searches:
        parts.append("1 search" if searches == 1 else f"{searches} searches")
    return "; ".join(parts)


def printed(line: Line, scope: Scope) -> str:
    if line.block:
        return contained(line.text)
    if not line.tag:
        return scope.label(line.position, line.text)
    if line.tag == "agent-said" and not line.source and len(line.text.splitlines()) == 1:
        return scope.label(line.position, f"agent: {escaped(line.text)}")
    if line.lead and line.tag == "tool-text":
        return scope.label(line.position, f"{line.lead} → {tagged(line.tag, line.text)}")
    quote = tagged(line.tag, line.text, scope.label(line.position, line.source))
    return f"{line.lead}\n{quote}" if line.lead else quote
