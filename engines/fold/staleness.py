"""Whether a write to a file bears on a claim about that file.

A claim is stale only if the write alters text that it copied, or removes a name or a figure that it
gives. If it copied text and that is left alone, the write is nothing to it. In every other case the
log cannot tell, and all that may be said is that the file has changed.
"""

import re
from typing import NamedTuple

from foldline.engines.fold.carriers import Effect
from foldline.engines.fold.deeds import Deed
from foldline.engines.fold.literals import Literals
from foldline.engines.fold.spelling import FIGURE, quotes, squeezed
from foldline.engines.toolcalls.facts import Change
from foldline.engines.toolcalls.paths import same_path

NAME = re.compile(r"[\w.:#]+(?:\(\))?")


class Footing(NamedTuple):
    """What a claim takes from the messages that it cites."""

    lines: list[str]
    names: list[str]  # each stands for more than its text, such as a function's body
    figures: list[str]


def footing(literals: Literals, cited_text: str) -> Footing:
    found = Footing([], [], [])
    for text in dict.fromkeys([*literals.quotes, *literals.values]):
        bare = text.removesuffix("()")
        if not quotes(cited_text, bare):
            continue
        if FIGURE.fullmatch(text):
            found.figures.append(text)
        elif NAME.fullmatch(text):
            found.names.append(bare)
        else:
            found.lines.extend(filter(str.strip, text.splitlines()))
    # The 0 of `start = 0` says nothing of the file's other zeros.
    figures = [figure for figure in found.figures if not quotes("\n".join(found.lines), figure)]
    return found._replace(figures=figures)


def effect_of(deed: Deed, path: str, rests_on: Footing) -> Effect | None:
    """None if the write leaves the claim alone."""
    if any(same_path(path, deleted) for deleted in deed.action.deletes):
        return "stale"
    changes = [change for change in deed.action.changes if same_path(path, change.path)]
    if any(_alters(change, rests_on) for change in changes):
        return "stale"
    if not changes or not (rests_on.lines or rests_on.figures):
        return "changed"
    for change in changes:
        if change.old is not None and any(quotes(change.new, name) for name in rests_on.names):
            return "changed"
    return None


def _alters(change: Change, rests_on: Footing) -> bool:
    if change.old is None:
        texts = [*rests_on.lines, *rests_on.names, *rests_on.figures]
        return not all(quotes(change.new, text) for text in texts)
    for word in (*rests_on.names, *rests_on.figures):
        if quotes(change.old, word) and not quotes(change.new, word):
            return True
    # An edit repeats unchanged lines to find its place.
    kept = set(map(squeezed, change.new.splitlines()))
    removed = [text for text in change.old.splitlines() if squeezed(text) not in kept]
    fragment = squeezed(change.old)
    for line in rests_on.lines:
        if quotes("\n".join(removed), line):
            return True
        if removed and fragment and fragment in squeezed(line):
            return True
    return False
