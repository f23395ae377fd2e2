"""What every engine is to the loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from foldline.engines.core.features import Feature, Features
from foldline.engines.core.message import Part
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Turn


class Options(BaseModel):
    """A section of the configuration."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class Offer(NamedTuple):
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: Mapping[str, object]


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, object]  # JSON Schema
    run: Callable[[Turn, Part], Steps[str]]  # a refusal is a result like any other


class Engine:
    """One instance serves every session, so its state lives in the log or the turn's memo."""

    offers: tuple[Feature, ...] = ()  # on whenever this engine is chosen
    needs: tuple[Feature, ...] = ()  # an engine that offers one is added, if none was chosen

    def tools(self, features: Features) -> Sequence[Tool]:
        """What the model is offered when these features are on."""
        return ()

    def from_start(self, features: Features) -> bool:
        """Whether tools and guidance join at the first request, not at the first rewrite."""
        return False

    def guidance(self, features: Features, name: Callable[[str], str]) -> str:
        """Text for the system prompt. `name` gives the name under which a tool is offered."""
        return ""

    def before(self, turn: Turn) -> Steps[None]:
        """Runs before a request goes upstream, while the agent waits."""
        yield from ()

    def after(self, turn: Turn) -> Steps[None]:
        """Runs once the reply has gone, on the turn as it was sent. The agent does not wait.

        The session goes on whenever this yields, and no other `after` of this engine starts on
        that session until it returns.
        """
        yield from ()
