"""When a rewrite pays for itself. Costs are in plain input tokens.

Rent is what the removable tokens have cost in cache reads since the last rewrite. Price is what a
rewrite would add. Both follow from the log and the branch alone, so a restart decides alike.
"""

import math
from dataclasses import dataclass
from typing import Literal

from engines.turn import Turn

Profile = Literal["lean", "balanced", "careful"]

FACT_COST: dict[Profile, float] = {"lean": 8_000, "balanced": 30_000, "careful": 90_000}
SHORT_TOKENS = 32_000
NEAR_WINDOW = 0.9
OFFER_TOKENS = 900  # the proxy's tools and guidance, which join at the first rewrite
FIRST_DIGEST_TOKENS = 6_000
LOSSES_PER_REWRITE = 0.2
TAIL_PER_FACT_COST = 0.04
TURNS_PER_REWRITE = 15
FORESIGHT = 0.0


@dataclass(frozen=True, slots=True)
class Account:
    rent: float
    price: float
    removable: int
    growth: float  # tokens per request


@dataclass(frozen=True, slots=True)
class Scheduler:
    profile: Profile = "balanced"

    @property
    def fact_cost(self) -> float:
        """What it is taken to cost when the model needs a fact that the view has lost."""
        return FACT_COST[self.profile]

    def floor(self, turn: Turn) -> int:
        """A conversation with fewer tokens than this is never rewritten."""
        return min(SHORT_TOKENS, turn.terms.window // 2)

    def tail(self, turn: Turn) -> int:
        """Tokens of the newest messages that a rewrite leaves as they are."""
        room = max(turn.terms.window - turn.head_tokens, 0)
        if not turn.terms.takes_tools:
            return room // 3  # this model cannot fetch anything back
        return min(int(self.fact_cost * TAIL_PER_FACT_COST), room // 8)

    def break_even(self, turn: Turn) -> float:
        """The chance of use per request above which one token is worth keeping in a digest."""
        prices = turn.terms.prices
        rewriting = (prices.cache_write - prices.cache_read) / TURNS_PER_REWRITE
        return (prices.cache_read + rewriting) / self.fact_cost

    def crowded(self, turn: Turn) -> bool:
        return turn.tokens > turn.terms.window * NEAR_WINDOW

    def due(self, turn: Turn) -> str:
        """Why a voluntary rewrite pays now; empty if it does not."""
        if not turn.terms.takes_tools or _history(turn) < self.floor(turn):
            return ""
        account, prices = self._account(turn), turn.terms.prices
        if account.removable <= 0:
            return ""
        if account.rent + FORESIGHT * account.removable * prices.cache_read >= account.price:
            return "rent reached price"
        expired = turn.terms.cache_cold and prices.cache_write > prices.cache_read
        saved = account.rent + account.removable * prices.cache_write
        return "cache expired" if expired and saved >= self._losses() else ""

    def turns_left(self, turn: Turn) -> float:
        """About how many requests remain before a rewrite; infinite for a short conversation."""
        short_by = self.floor(turn) - _history(turn)
        if short_by > self.floor(turn) / 4:
            return math.inf
        account = self._account(turn)
        to_window = (turn.terms.window * NEAR_WINDOW - turn.tokens) / account.growth
        if not turn.terms.takes_tools:
            return max(to_window, 0.0)
        # Each request adds `growth` to what is removable, so rent grows with the square of time.
        owed = max(account.price - account.rent, 0) / max(turn.terms.prices.cache_read, 1e-3)
        reached = math.sqrt(max(account.removable, 0) ** 2 + 2 * account.growth * owed)
        to_price = (reached - account.removable) / account.growth - FORESIGHT
        return max(min(max(to_price, short_by / account.growth), to_window), 0.0)

    def _losses(self) -> float:
        return self.fact_cost * LOSSES_PER_REWRITE

    def _account(self, turn: Turn) -> Account:
        view, branch, prices = turn.view, turn.branch, turn.terms.prices
        since, in_front, written = 0, 0, FIRST_DIGEST_TOKENS + OFFER_TOKENS
        if view.plan:
            since = turn.log.entries[view.plan.at].position
        if view.covers and turn.log.blocks[view.covers[0].block].kind == "digest":
            cover = view.covers[0]
            in_front = branch.tokens(0, cover.start)
            written = view.messages[view.positions.index(cover.start)].tokens
            written += sum(branch.messages[at].tokens for at in cover.kept)
        written = min(written + self.tail(turn), turn.terms.window // 3)
        # What lay before the newest unit of each request, and a digest would not have replaced.
        base = view.tokens - branch.tokens() - in_front - written
        replies = [
            base + branch.totals[at]
            for at in range(since, len(branch))
            if branch.messages[at].role == "assistant" and branch.starts_unit(at)
        ]
        rent = sum([tokens for tokens in replies if tokens > 0]) * prices.cache_read
        rewritten = written if view.plan else written + turn.head_tokens
        price = rewritten * max(prices.cache_write - prices.cache_read, 0) + self._losses()
        growth = branch.tokens(since) / len(replies) if len(replies) > 3 else 0
        growth = growth or 2 * branch.tokens() / len(branch)
        return Account(rent, price, replies[-1] if replies else 0, max(growth, 1))


def _history(turn: Turn) -> int:
    return turn.head_tokens + turn.branch.tokens()
