"""The continuity engine's settings, and the limits that they give for one window."""

from typing import NamedTuple

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from foldline.engines.core.engine import Options
from foldline.engines.reduction.truncation import Pruning


class ContinuityLimits(NamedTuple):
    hard_limit: int
    handoff_at: int
    tail_tokens: int
    gate_tokens: int


class Results(Pruning):
    spare_messages: NonNegativeInt = 1
    min_tokens: NonNegativeInt = 0
    over_characters: NonNegativeInt = 8192
    head_characters: NonNegativeInt = 4096
    tail_characters: NonNegativeInt = 1024


class ContinuityOptions(Options):
    hard_limit: PositiveInt = 256_000
    hard_reserve: NonNegativeInt = 16_000
    handoff_at: PositiveInt = 200_000
    handoff_reserve: NonNegativeInt = 8_000
    tail_tokens: NonNegativeInt = 32_768
    max_ancestors: NonNegativeInt = 8
    pruning: Results = Results()
    search_sessions: bool = False
    gate: bool = False
    gate_tokens: NonNegativeInt = 128_000
    gate_seconds: NonNegativeFloat = 1800
    gate_unrelated: float = Field(default=0.4, ge=0, le=1)
    gate_related: float = Field(default=0.6, ge=0, le=1)
    judge_seconds: PositiveFloat = 5

    def limits(self, window: int) -> ContinuityLimits:
        """The reserves are sized for large windows, and shrink with small ones."""
        hard = min(self.hard_limit, window - min(self.hard_reserve, window // 8))
        handoff = min(self.handoff_at, hard - min(self.handoff_reserve, hard // 16))
        tail = min(self.tail_tokens, handoff // 5)
        return ContinuityLimits(hard, handoff, tail, min(self.gate_tokens, handoff * 3 // 4))
