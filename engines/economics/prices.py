"""What tokens cost, and what a call used."""

from dataclasses import dataclass

from msgspec import Struct


class Usage(Struct, frozen=True, gc=False):
    input: int = 0  # the whole prompt, cached or not
    cached: int = 0
    output: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input, self.cached + other.cached, self.output + other.output
        )


@dataclass(frozen=True, slots=True)
class Prices:
    """Multiples of the plain input price. A provider with no cache has `cache_read` 1."""

    cache_read: float = 0.1
    cache_write: float = 1.0
    output: float = 5.0
    dollars_per_million: float | None = None  # the plain input price, where it is known

    def bill(self, usage: Usage) -> float:
        """In plain input tokens."""
        fresh = (usage.input - usage.cached) * self.cache_write
        return fresh + usage.cached * self.cache_read + usage.output * self.output
