"""What an upstream's token counts say of a branch's prompts.

A count always bills. It steers decisions only if it is near what was sent: gateways report
running totals, constants, or only the part that was not cached.

Some servers cut a long prompt without a word. One low count proves nothing, since text differs
widely in density. Counts that stay level while the prompt grows do.
"""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from foldline.engines.core.message import Message, count_tokens
from foldline.engines.core.turn import Gauge

DENSEST = 2.8  # the most tokens that a server counts for each estimated one
USUAL_DENSITY = 1.7  # beyond this, a count steers only once another has come near it
NEAR_DENSITY = 1.25
SPARSEST = 0.3
UNSEEN_TOKENS = 1000  # servers add text of their own, such as rules for calling tools
SMALLEST_WINDOW = 2000  # servers that count nothing report tiny constants
LEVEL_SHARE = 0.1  # of the prompt's growth
LEVEL_COUNTS = 2
FALLEN_SHARE = 0.6
LOST_TOKENS = 1500
SETTLING_TOKENS = 2000  # of growth, before it says more than the first count did
RECOUNT_FROM = 0.3  # of the window; further from it, a rough estimate does no harm
DRIFT = 0.15
PADDING = re.compile(r"[\W_]{8,}")  # blanks, rules and boxes, which tokenizers pack tightly


class Counts(Struct, frozen=True, gc=False):
    gauge: Gauge = Gauge()  # the last count that was fit to steer by
    density: float = 0.0  # the most tokens reported for each estimated one
    peak: Gauge = Gauge()  # the last count that grew with its prompt
    level: int = 0  # how many counts since then have not
    growth: Gauge = Gauge()  # sums, over the requests that only added to the one before
    largest: int = 0  # of the counts that were fit to steer by
    invented: int = 0  # a count that was far too high for its prompt

    def after(self, estimate: int, reported: int, new_tokens: int) -> "Counts":
        """Take in one count. `new_tokens` is how much of the estimate was never sent before."""
        if reported == self.invented or _only_new(estimate, reported, new_tokens):
            return self
        uncounted = abs(estimate - self.gauge.estimated)
        highest = self.gauge.tokens(estimate) + uncounted * (DENSEST - 1) + UNSEEN_TOKENS
        if reported > min(highest, estimate * DENSEST + UNSEEN_TOKENS):
            return replace(self, invented=reported)

        growth = estimate - self.peak.estimated
        is_level = growth > 0 and reported - self.peak.reported < growth * LEVEL_SHARE
        if is_level and self.peak.estimated:
            counts = replace(self, level=self.level + 1)
        else:
            counts = replace(self, peak=Gauge(estimate, reported), level=0)

        density = reported / estimate
        if density < SPARSEST:
            return counts
        if density > max(USUAL_DENSITY, self.density * NEAR_DENSITY):
            return replace(counts, density=density)
        if 0 < self.gauge.estimated < estimate:
            grown = Gauge(
                self.growth.estimated + estimate - self.gauge.estimated,
                self.growth.reported + reported - self.gauge.reported,
            )
            counts = replace(counts, growth=grown)
        return replace(
            counts,
            gauge=Gauge(estimate, reported),
            density=max(self.density, density),
            largest=max(self.largest, reported),
        )

    @property
    def history_density(self) -> float:
        """The upstream's tokens for each estimated token of messages, apart from the head's."""
        overall = self.gauge.reported / self.gauge.estimated if self.gauge.estimated else 1
        reported = self.growth.reported + overall * SETTLING_TOKENS
        return max(reported / (self.growth.estimated + SETTLING_TOKENS), SPARSEST)

    def have_drifted(self, estimate: int, window: int) -> bool:
        """Whether the gauge is too old to judge a prompt of this size by."""
        last = self.gauge.estimated
        return estimate > window * RECOUNT_FROM and abs(estimate - last) > last * DRIFT

    def show_a_cut(self, estimate: int, sent: Sequence[Message]) -> bool:
        """Whether the server is reading no more than `peak.reported` tokens of each prompt."""
        reported = self.peak.reported
        if self.level < LEVEL_COUNTS or reported < SMALLEST_WINDOW:
            return False
        text = estimate - _unsure_tokens(sent)
        least_density = max(min(self.density, 1) * FALLEN_SHARE, SPARSEST)
        return reported < text * least_density and text - reported > LOST_TOKENS


def _only_new(estimate: int, reported: int, new_tokens: int) -> bool:
    """Whether the server seems to have left out what it read from its cache."""
    if max(reported, new_tokens) >= estimate * FALLEN_SHARE:
        return False
    return new_tokens * 0.5 < reported < new_tokens * 1.5


def _unsure_tokens(sent: Sequence[Message]) -> int:
    """Providers may drop old reasoning, and count images and padding in their own way."""
    unsure = 0
    for message in sent:
        for part in message.parts:
            if part.kind in ("reasoning", "image", "other"):
                unsure += part.tokens
            else:
                unsure += count_tokens("".join(PADDING.findall(part.text)))
    return unsure
