"""The names in play, exactly spelled, grouped by where they were seen."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from engines.digest.names import names_in, spelled_by
from engines.digest.quoting import one_line
from engines.digest.scope import Scope
from engines.message import CHARACTERS_PER_TOKEN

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
CROWD = 40.0  # names
CROWDING = 0.65
FILE = 3.0
UNLIKELY = 0.4
FILE_PATH = re.compile(r"/.*\.[a-z]{1,4}$")
INCIDENTAL = re.compile(r"\d[^/]*$|^[A-Za-z-]*/[A-Za-z-]+$")  # a hash, a version, "either/or"
ATTENDED = {"used": 1.0, "said": 1.0, "user": 1.0, "wrote": 0.5}
ATTENTION_SPAN = 30  # requests
BRIEF = 0.5


class Sighting(NamedTuple):
    position: int
    request: int
    way: str  # a key of WEIGHTS
    source: str  # the file or tool, for a reader
    names: tuple[str, ...]


class Ranking(NamedTuple):
    chances: dict[str, float]
    origins: dict[str, Sighting]


def rank(sightings: Iterable[Sighting], request: int, scope: Scope) -> Ranking:
    chances: dict[str, float] = {}
    origins: dict[str, Sighting] = {}
    for seen in sightings:
        if scope.dropped(seen.position):
            continue
        weight = WEIGHTS[seen.way] * (1 + (request - seen.request) / PATIENCE) ** -FADE
        weight *= (1 + len(seen.names) / CROWD) ** -CROWDING
        for name in seen.names:
            chances[name] = chances.get(name, 0.0) + weight
        origins.update(dict.fromkeys(seen.names, seen))
    return Ranking(chances, origins)


def attention(sightings: Iterable[Sighting], request: int, brief: str) -> dict[str, float]:
    """How much the agent has each name in mind: it used it lately, or its `brief` has it."""
    drawn = {piece: BRIEF for name in names_in(brief) for piece in spelled_by(name)}
    for seen in sightings:
        if seen.way in ATTENDED and (age := request - seen.request) < ATTENTION_SPAN:
            weight = ATTENDED[seen.way] / (1 + age / PATIENCE) / (1 + len(seen.names) / CROWD)
            for name in seen.names:
                drawn[name] = drawn.get(name, 0.0) + weight
    return drawn


def ledger(ranking: Ranking, shown: str, scope: Scope, break_even: float, tokens: int) -> str:
    """The names worth their tokens that `shown`, the rest of the view, does not already spell."""
    known = {piece for name in names_in(shown) for piece in spelled_by(name)}
    least = break_even / CHARACTERS_PER_TOKEN
    worth = [
        (value, name)
        for name, chance in ranking.chances.items()
        if chance * FILE > least * len(name)
        and name not in known
        and (value := chance * _kind(name) / (len(name) + 1)) > least
    ]
    room = tokens * CHARACTERS_PER_TOKEN
    chosen = []
    for _, name in sorted(worth, reverse=True):
        if ranking.origins[name].position < scope.cut and name not in known:
            room -= len(name) + 4
            if room < 0:
                break
            chosen.append(name)
    groups: dict[str, list[str]] = {}
    newest: dict[str, int] = {}
    for name in sorted(chosen, key=len, reverse=True):
        if name not in known:
            known.update(spelled_by(name))
            origin = ranking.origins[name]
            groups.setdefault(origin.source, []).append(name)
            newest[origin.source] = max(newest.get(origin.source, 0), origin.position)
    lines = []
    for source in sorted(groups, key=newest.__getitem__):
        names = " ".join(sorted(groups[source]))
        told = names if source in names else f"{one_line(source, 40)}: {names}"
        lines.append(scope.label(newest[source], told))
    return "\n".join(lines)


def _kind(name: str) -> float:
    """Files are asked for again more than other names, and hashes and versions less."""
    return FILE if FILE_PATH.search(name) else UNLIKELY if INCIDENTAL.search(name) else 1.0
