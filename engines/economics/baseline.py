"""What a request would have cost without the proxy.

The baseline is the same client with the same replies. Before a request that would pass its limit,
it has the model write a summary, and carries on from that alone. Real clients carry more than the
summary and read files again, so this errs towards a smaller saving.
"""

from bisect import bisect_right
from dataclasses import dataclass

from foldline.engines.core.branch import Branch
from foldline.engines.economics.prices import Prices, Usage

SUMMARY_TOKENS = 3000
SUMMARY_SHARE = 0.1  # the most of the client's room that a summary takes
LEAST_ROOM = 4000  # a client with less than this would not work at all


@dataclass(frozen=True, slots=True)
class Direct:
    """A request as the client would have sent it. Sizes are in the upstream's tokens."""

    branch: Branch
    head: int  # the system prompt and tools
    density: float  # the upstream's tokens for each estimated token of the history
    limit: int  # the size of prompt at which the client compacts
    head_is_cached: bool
    uncached: int | None  # of the history; None if the cache holds none of it
    pays_for_writes: bool

    def cost(self, output: int, prices: Prices) -> float:
        room = max(self.limit - self.head, LEAST_ROOM)
        summary = min(SUMMARY_TOKENS, int(room * SUMMARY_SHARE))
        starts = self._starts(room, summary)
        history = self._history(starts[-1], summary)
        if starts[-1] < len(self.branch):
            return prices.bill(self._usage(history, self.uncached, output))
        # The client compacts just now. That reads the old history once more, and is not kept.
        old_history = self._history(starts[-2], summary)
        compaction = self._usage(old_history, self.uncached, summary)
        return prices.bill(compaction) + prices.bill(self._usage(history, None, output))

    def _starts(self, room: int, summary: int) -> list[int]:
        """The positions from which the client has carried on: 0, then one for each compaction."""
        totals = self.branch.totals
        starts = [0]
        while self._history(starts[-1], summary) > room:
            carried = summary if starts[-1] else 0
            full = totals[starts[-1]] + (room - carried) / self.density
            starts.append(self._request_end(bisect_right(totals, full)))
        return starts

    def _request_end(self, position: int) -> int:
        """Where the first request that reaches this position ends."""
        messages = self.branch.messages
        while position < len(messages):
            if messages[position].role == "assistant" and self.branch.starts_unit(position):
                return position
            position += 1
        return len(messages)

    def _history(self, start: int, summary: int) -> int:
        carried = summary if start else 0
        return carried + int(self.branch.tokens(start) * self.density)

    def _usage(self, history: int, uncached: int | None, output: int) -> Usage:
        prompt = self.head + history
        fresh = history if uncached is None else min(uncached, history)
        if not self.head_is_cached:
            fresh = prompt
        return Usage(prompt, prompt - fresh, output, written=fresh if self.pays_for_writes else 0)
