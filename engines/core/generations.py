"""What other engines may ask of the one that offers `Feature.GENERATIONS`."""

from typing import Protocol, cast

from foldline.engines.core.features import Feature, Features
from foldline.engines.core.turn import Turn


class Timeline(Protocol):
    """The generations of one branch."""

    def generation_at(self, position: int) -> int: ...

    def whereabouts(self, position: int) -> str:
        """For the model: a message's generation, and a checkpoint that brings it back."""


class Generations(Protocol):
    searches_sessions: bool  # whether the model may search its credential's other sessions

    def timeline(self, turn: Turn) -> Timeline: ...

    def handoff_at(self, turn: Turn) -> int | None:
        """The size from which the model should make room. None while the window is unknown."""

    def report(self, turn: Turn, limit: int) -> str:
        """For the model: the budgets, and up to `limit` checkpoints."""


def generations(features: Features) -> Generations | None:
    return cast(Generations | None, features.get(Feature.GENERATIONS))
