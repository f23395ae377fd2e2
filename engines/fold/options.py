"""The `fold` section of the configuration."""

from pydantic import Field

from foldline.engines.core.engine import Options

SMALLEST_CHECKPOINT = 300


class FoldOptions(Options):
    share: float | None = Field(default=None, exclude=True, description="It has no effect.")
    lead_turns: int = Field(
        default=12, ge=0, description="With no digest, start this many requests before a rewrite."
    )
    trigger_tokens: int | None = Field(
        default=None,
        gt=0,
        description="Fold and rewrite whenever this many tokens are new.",
    )
    keep_tokens: int = Field(
        default=2000, ge=0, description="The newest tokens, which a fold leaves."
    )
    checkpoint_tokens: int = Field(
        default=3000, ge=SMALLEST_CHECKPOINT, description="The most that a checkpoint takes."
    )
    requests: int = Field(
        default=8, ge=1, le=16, description="Carriers written in one fold, at most."
    )
    seconds: float = Field(default=120.0, gt=0, description="How long to wait for one role call.")
    workspace_root: str = Field(
        default="", description="Files under this folder are named from it."
    )

    def tail(self, window: int) -> int:
        return min(self.keep_tokens, window // 6)

    def budget(self, window: int) -> int:
        return min(self.checkpoint_tokens, max(window // 16, SMALLEST_CHECKPOINT))
