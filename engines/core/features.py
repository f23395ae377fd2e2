"""What engines offer one another.

An engine never imports another, or asks whether another is on. It declares the features that it
offers and needs, and asks whether a feature is on: `Feature.SCHEDULE in turn.terms.features`.
"""

from collections.abc import Mapping
from enum import Enum


class Feature(Enum):
    SCHEDULE = "routine rewrites, whenever the scheduler finds that one pays"
    RECORD = "a record of older messages, written without a model"
    CHECKPOINTS = "checkpoints that models write in the background"
    LANDING = "putting those checkpoints into the view"
    COMPRESSION = "tools and nudges with which the model shortens its own context"
    GENERATIONS = "rollovers, which divide a branch into generations"
    RETRIEVAL = "tools that search for and read what has left the view"


# The features that are on, each with the engine that provides it.
Features = Mapping[Feature, object]


def lookup_names(features: Features) -> tuple[str, str]:
    """The names of the tools that search and read, to match the other tools that are offered."""
    if Feature.GENERATIONS in features and Feature.COMPRESSION not in features:
        return "context_search", "context_read"
    return "search_context", "decompress"
