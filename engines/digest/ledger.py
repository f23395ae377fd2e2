"""The names in play, exactly spelled, grouped by where they were seen."""

import re
from collections.abc import Iterable

from msgspec import Struct

from foldline.engines.core.message import CHARACTERS_PER_TOKEN
from foldline.engines.digest.names import compounds, names_in, spelled_by, spelled_within
from foldline.engines.digest.quoting import one_line
from foldline.engines.digest.scope import Scope

# The chance per request that a name is needed, just after it was seen in each way.
WEIGHTS = {
    "used": 0.0053,
    "wrote": 0.004,
    "user": 0.004,
    "said": 0.0024,
    "read": 0.0011,
    "search": 0.0008,
    "other": 0.00035,
}
PATIENCE = 6.0  # requests
FADE = 1.4
OWN_FADE = 1.0  # an agent comes back to the names in its own calls
CROWD = 40.0  # names
CROWDING = 0.65
FILE = 3.0
UNLIKELY = 0.4
FILE_PATH = re.compile(r"/.*\.[a-z]{1,4}$")
DIGIT = re.compile(r"\d")  # as in a hash or a version
EITHER_OR = re.compile(r"[A-Za-z-]*/[A-Za-z-]+")
ATTENDED = {"used": 1.0, "said": 1.0, "user": 1.0, "wrote": 0.5}
ATTENTION_SPAN = 30  # requests
LABELLED_OVER = 2  # names; a smaller group has only its ref
NEGLIGIBLE = 4.0  # characters; a sighting that would not pay for these is left out
BRIEF = 0.5
SEPARATION = 4  # characters that a name takes beyond its own, with its share of a label


class Sighting(Struct, gc=False):
    position: int
    request: int
    way: str  # a key of WEIGHTS
    source: str  # the file or tool, for a reader
    names: tuple[str, ...]


def attention(sightings: Iterable[Sighting], request: int, brief: str) -> dict[str, float]:
    """How much the agent has each name in mind: it used it lately, or its `brief` has it."""
    drawn = dict.fromkeys(spelled_by(names_in(brief)), BRIEF)
    for seen in sightings:
        if seen.way in ATTENDED and (age := request - seen.request) < ATTENTION_SPAN:
            weight = ATTENDED[seen.way] / (1 + age / PATIENCE) / (1 + len(seen.names) / CROWD)
            for name in seen.names:
                drawn[name] = drawn.get(name, 0.0) + weight
    return drawn


def ledger(
    sightings: Iterable[Sighting],
    request: int,
    shown: Iterable[str],
    scope: Scope,
    break_even: float,
    tokens: int,
) -> str:
    """The names worth their tokens that `shown`, those in the rest of the view, do not spell."""
    least = break_even / CHARACTERS_PER_TOKEN
    known = spelled_by(shown)
    weighed = []
    for seen in sightings:
        if seen.position >= scope.cut:
            known.update(seen.names)
        elif not scope.dropped(seen.position):
            fade = OWN_FADE if seen.way in ("used", "wrote") else FADE
            weight = WEIGHTS[seen.way] * (1 + (request - seen.request) / PATIENCE) ** -fade
            weight *= (1 + len(seen.names) / CROWD) ** -CROWDING
            if weight > least * NEGLIGIBLE:
                weighed.append((weight, seen))
    wanted = _chosen(weighed, known, least, tokens * CHARACTERS_PER_TOKEN)
    for name in sorted(compounds(wanted), key=len, reverse=True):
        if name in wanted:
            wanted.difference_update(spelled_within(name))
    groups: dict[tuple[int, str], list[str]] = {}
    for _, sighting in reversed(weighed):
        if here := wanted.intersection(sighting.names):
            wanted -= here
            groups.setdefault((sighting.position, sighting.source), []).extend(here)
    lines = []
    for (position, source), names in sorted(groups.items()):
        told = " ".join(sorted(names))
        told = f"{one_line(source, 40)}: {told}" if len(names) > LABELLED_OVER else told
        lines.append(scope.label(position, told))
    return "\n".join(lines)


def _chosen(
    weighed: list[tuple[float, Sighting]], known: set[str], least: float, room: float
) -> set[str]:
    """The names whose chance of use per character is over `least`, as many of the best as fit."""
    chances: dict[str, float] = {}
    for weight, seen in weighed:
        for name in seen.names:
            chances[name] = chances.get(name, 0.0) + weight
    for name in known.intersection(chances):
        del chances[name]
    # Telling a name's kind takes time, and seldom changes the answer.
    chosen = {
        name
        for name, chance in chances.items()
        if chance * UNLIKELY > (price := least * (len(name) + 1))
        or ((chance > price or "/" in name) and chance * _kind(name) > price)
    }
    excess = sum(map(len, chosen)) + len(chosen) * SEPARATION - room
    if excess > 0:
        for _, name in sorted((chances[n] * _kind(n) / (len(n) + 1), n) for n in chosen):
            chosen.remove(name)
            if (excess := excess - len(name) - SEPARATION) <= 0:
                break
    return chosen


def _kind(name: str) -> float:
    """Files are asked for again more than other names, and hashes and versions less."""
    if "/" not in name:
        return UNLIKELY if DIGIT.search(name) else 1.0
    if FILE_PATH.search(name):
        return FILE
    return UNLIKELY if DIGIT.search(name, name.rfind("/")) or EITHER_OR.fullmatch(name) else 1.0
