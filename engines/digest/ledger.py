"""The names in play, exactly spelled, grouped by where they were seen."""

from collections.abc import Iterable
from typing import NamedTuple

from engines.digest.names import names_in, spelled_by
from engines.digest.quoting import one_line
from engines.digest.scope import Scope
from engines.message import CHARACTERS_PER_TOKEN

# The chance per request that a name is needed, just after it was seen in each way.
WEIGHTS = {
    "used": 0.02, "wrote": 0.02, "said": 0.02, "user": 0.02,
    "read": 0.006, "search": 0.003, "other": 0.001,
}  # fmt: skip
PATIENCE = 6.0
FADE = 1.3
CROWD = 40.0
CROWDING = 0.5
REPEAT = 0.5
GAIN = 1.0


class Sighting(NamedTuple):
    position: int
    request: int
    way: str  # a key of WEIGHTS
    source: str  # the file or tool, for a reader
    names: dict[str, int]


class Ranking(NamedTuple):
    chances: dict[str, float]
    origins: dict[str, Sighting]


def rank(sightings: Iterable[Sighting], request: int, scope: Scope) -> Ranking:
    chances: dict[str, float] = {}
    origins: dict[str, Sighting] = {}
    for seen in sightings:
        if scope.dropped(seen.position):
            continue
        weight = GAIN * WEIGHTS[seen.way] * (1 + (request - seen.request) / PATIENCE) ** -FADE
        weight *= (1 + len(seen.names) / CROWD) ** -CROWDING
        for name, count in seen.names.items():
            chances[name] = chances.get(name, 0.0) + weight * count**REPEAT
        origins.update(dict.fromkeys(seen.names, seen))
    return Ranking(chances, origins)


def ledger(ranking: Ranking, shown: str, scope: Scope, break_even: float, tokens: int) -> str:
    """The names worth their tokens that `shown`, the rest of the view, does not already spell."""
    known = {piece for name in names_in(shown) for piece in spelled_by(name)}
    least = break_even / CHARACTERS_PER_TOKEN
    worth = [
        (value, name)
        for name, chance in ranking.chances.items()
        if (value := chance / (len(name) + 1)) > least and name not in known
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
    return "\n".join(
        f"{scope.label(newest[source], one_line(source, 40))}: {' '.join(sorted(groups[source]))}"
        for source in sorted(groups, key=newest.__getitem__)
    )
