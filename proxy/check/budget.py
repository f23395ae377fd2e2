"""The most that a check may spend.

A call is made only if the limits would hold even at its worst: all of its prompt written to the
cache, and its reply as long as the request allows.
"""

from dataclasses import dataclass
from math import ceil

from foldline.engines.economics.prices import Prices, Usage
from foldline.proxy.config import ConfigError

MOST_INPUT = 150_000
MOST_OUTPUT = 24_000
USUAL_LIMIT = 1.0  # dollars


@dataclass(slots=True)
class Budget:
    prices: Prices
    limit: float | None  # dollars; None where the price is unknown
    input: int = 0  # these three are what has been spent
    output: int = 0
    dollars: float = 0.0

    @classmethod
    def of(cls, prices: Prices, max_cost: float | None) -> "Budget":
        if prices.dollars_per_million is None:
            if max_cost is not None:
                raise ConfigError(
                    "--max-cost cannot be kept, because this model's price is unknown. Give its "
                    "prices under `models` in a --config file, or leave --max-cost out."
                )
            return cls(prices, None)
        return cls(prices, min(_enough(prices), USUAL_LIMIT if max_cost is None else max_cost))

    def objection(self, prompt: int, reply: int) -> str:
        """Why a call of at most these sizes may not be made; empty if it may."""
        if self.input + prompt > MOST_INPUT or self.output + reply > MOST_OUTPUT:
            return (
                f"The next call could pass the limit of {MOST_INPUT:,} input and {MOST_OUTPUT:,} "
                "output tokens. Try a model that writes less."
            )
        needed = self.dollars + _worst(self.prices, prompt, reply)
        if self.limit is not None and needed > self.limit:
            return f"The next call could bring the cost to ${needed:.4f}. {self._advice(needed)}"
        return ""

    def _advice(self, needed: float) -> str:
        enough = _enough(self.prices)
        if needed > enough:
            return "The upstream charges more than its prices on record. Set them under `models`."
        return f"Raise --max-cost. At {enough:.2f}, it never stops a check of this model."

    def spend(self, usage: Usage) -> None:
        self.input += usage.input
        self.output += usage.output
        if usage.dollars is None:
            self.dollars += in_dollars(self.prices, self.prices.bill(usage))
        else:
            self.dollars += usage.dollars


def in_dollars(prices: Prices, plain_tokens: float) -> float:
    """0 where the price is unknown."""
    return plain_tokens * (prices.dollars_per_million or 0) / 1e6


def _enough(prices: Prices) -> float:
    """What the limits on tokens can cost, in dollars and whole cents."""
    return ceil(100 * _worst(prices, MOST_INPUT, MOST_OUTPUT)) / 100


def _worst(prices: Prices, prompt: int, reply: int) -> float:
    dearest = max(1, prices.cache_write, prices.short_write)
    return in_dollars(prices, prompt * dearest + reply * prices.output)
