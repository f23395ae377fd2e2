"""What tokens cost, and what a call used."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import Struct

SERVICES = ("flex", "priority", "fast", "ultrafast")  # slower or faster, at another price


class Usage(Struct, frozen=True, gc=False):
    """The tokens that a call is billed for, in each category that its upstream reports."""

    input: int = 0  # all of the input: plain, read from the cache or written to it
    cached: int = 0  # of the input, read from the cache
    output: int = 0
    written: int = 0  # of the input, written to the cache
    written_long: int = 0  # of those written, said to be kept for an hour or more
    written_short: int = 0  # of those written, said to be kept for five minutes
    dollars: float | None = None  # the cost, where the upstream states it
    last_prompt: int = 0  # where `input` is a sum over the server's own steps, the last one's
    service: str = ""  # one of `SERVICES`, if the upstream says that it served the call so

    @property
    def plain(self) -> int:
        return self.input - self.cached - self.written

    @property
    def prompt(self) -> int:
        """How much of the window the prompt took. Bills use `input`; decisions use this."""
        return self.last_prompt or self.input

    def __add__(self, other: "Usage") -> "Usage":
        """The sum has a stated cost only if both sides have. Its prompt is the later one."""
        if self == Usage():
            return other
        dollars = None
        if self.dollars is not None and other.dollars is not None:
            dollars = self.dollars + other.dollars
        return Usage(
            input=self.input + other.input,
            cached=self.cached + other.cached,
            output=self.output + other.output,
            written=self.written + other.written,
            written_long=self.written_long + other.written_long,
            written_short=self.written_short + other.written_short,
            dollars=dollars,
            last_prompt=other.prompt,
            service=other.service or self.service,
        )


@dataclass(frozen=True, slots=True)
class Tier:
    """Dearer prices for all of a call whose prompt is longer than `start` tokens."""

    start: int
    input: float  # times the usual prices, those of the cache included
    output: float


@dataclass(frozen=True, slots=True)
class Prices:
    """Multiples of the plain input price. A provider with no cache has `cache_read` 1."""

    cache_read: float = 0.1
    cache_write: float = 1.0  # for the lifetime that the request asks for
    output: float = 5.0
    dollars_per_million: float | None = None  # the plain input price, where it is known
    short_write: float = 1.25  # these two bill the writes whose lifetime the upstream states
    long_write: float = 2.0
    tier: Tier | None = None
    services: Mapping[str, float] = field(default_factory=dict)  # times all the usual prices

    def dollars_for(self, cost: float, usage: Usage) -> float | None:
        """The price of a million plain tokens. A cost that the upstream states wins."""
        if usage.dollars is not None and cost:
            return usage.dollars / cost * 1e6
        if self.dollars_per_million is None:
            return None
        return self.dollars_per_million * self.services.get(usage.service, 1)

    def bill(self, usage: Usage) -> float:
        """What one call costs, in plain input tokens."""
        other_writes = max(usage.written - usage.written_long - usage.written_short, 0)
        writes = other_writes * self.cache_write
        writes += usage.written_short * self.short_write
        writes += usage.written_long * self.long_write
        input_cost = usage.plain + usage.cached * self.cache_read + writes
        output_cost = usage.output * self.output
        if self.tier and usage.prompt > self.tier.start:
            return input_cost * self.tier.input + output_cost * self.tier.output
        return input_cost + output_cost
