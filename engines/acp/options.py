"""The ACP engine's settings, and the thresholds that they give for one window."""

from typing import Annotated, NamedTuple, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from foldline.engines.core.engine import Options
from foldline.engines.reduction.truncation import Pruning

Share = Annotated[float, Field(gt=0, le=1)]  # of the window


class Thresholds(NamedTuple):
    growth: int  # what must be compressible for an advisory nudge
    interval: int  # how much the view must grow between advisory nudges
    benefit: int  # what must be compressible for a nudge under pressure
    recent_tokens: int


class AcpOptions(Options):
    preserve_recent_messages: NonNegativeInt = 5
    preserve_recent_tokens: NonNegativeInt = 5000
    never_recent_tools: tuple[str, ...] = ("decompress", "search_context", "read", "bash")
    protected_tools: tuple[str, ...] = ()
    protected_latest_tools: tuple[str, ...] = ()

    min_compress_characters: NonNegativeInt = 5000
    min_range_tokens: NonNegativeInt = 200
    min_summary_characters: PositiveInt = 50
    max_summary_characters: PositiveInt = 20_000
    max_refusals: PositiveInt = 3

    min_context_limit: Share = 0.45
    max_context_limit: Share = 0.75
    emergency_threshold: Share = 0.95
    emergency_target: Share = 0.855
    pruning: Pruning = Pruning()

    growth_share: Share = 0.05
    growth_floor: PositiveInt = 50_000
    growth_cap: PositiveInt = 50_000
    interval_floor: NonNegativeInt = 20_000
    interval_factor: NonNegativeFloat = 0.45
    benefit_floor: PositiveInt = 5000
    benefit_share: Share = 0.01
    tier_factor: NonNegativeFloat = 1.5
    tier2_trigger: PositiveInt = 1000
    tier3_trigger: PositiveInt = 2000

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        for low, high in (
            ("min_summary_characters", "max_summary_characters"),
            ("min_context_limit", "max_context_limit"),
            ("max_context_limit", "emergency_threshold"),
            ("emergency_target", "emergency_threshold"),
            ("growth_floor", "growth_cap"),
        ):
            if getattr(self, low) > getattr(self, high):
                raise ValueError(f"{low} must not be above {high}")
        return self

    def thresholds(self, window: int) -> Thresholds:
        wanted = min(max(int(window * self.growth_share), self.growth_floor), self.growth_cap)
        growth = min(wanted, window * 2 // 5)
        interval = int(growth * self.interval_factor)
        benefit = max(self.benefit_floor, int(window * self.benefit_share))
        if growth == wanted:  # the floor is sized for a window that did not cap the amount
            interval = max(interval, self.interval_floor)
        return Thresholds(
            growth=growth,
            interval=interval,
            benefit=min(benefit, window // 10),
            recent_tokens=min(self.preserve_recent_tokens, window // 10),
        )
