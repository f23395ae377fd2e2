"""Windows and prices: from configuration, then from the upstream, then from `genai-prices`."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache

from genai_prices import Usage, calc_price
from yarl import URL

from foldline.engines.core.turn import ASSUMED_WINDOW
from foldline.engines.economics.prices import Prices
from foldline.proxy.config import MIN_WINDOW, ModelOptions, Settings
from foldline.proxy.upstream.client import Headers, Upstream, is_local
from foldline.proxy.wire import catalogue
from foldline.proxy.wire.protocol import Envelope

RESERVED_SHARE = 0.25
LEARNED_SECONDS = 86_400  # limits change with an account's tier and a server's flags
CACHE_SECONDS = {"anthropic": 300.0, "openai": 1800.0, "deepseek": 6 * 3600.0}
DEFAULT_CACHE_SECONDS = 3600.0
LONG_CONTEXT_BETA, LONG_CONTEXT = "context-1m", 1_000_000
MAX_MODELS = 1000
SMALLEST_CONTEXT = 2000
DENSEST = 1.7  # the most tokens that a server counts for each estimated one
OLLAMA_LOOKS = 3


@dataclass(slots=True)
class Model:
    """One model on one upstream."""

    name: str
    sources: list[ModelOptions]  # in order of trust
    since: float
    learned: int | None = None  # a limit that the upstream has enforced
    counts_output: bool = False  # all of the requested output counts against that limit
    one_slot: bool = False
    refuses_usage: bool = False
    refuses_binding: bool = False
    binds_signatures: bool = False
    discovery: asyncio.Task[None] | None = None
    looks: int = 0
    figures: dict[int, int] = field(default_factory=dict)  # reported size: the least estimate
    window: int | None = field(init=False)
    prices: Prices = field(init=False)
    cache_seconds: float = field(init=False)

    def __post_init__(self) -> None:
        self.settle()

    def settle(self) -> None:
        self.window = next((source.window for source in self.sources if source.window), None)
        lifetimes = (source.cache_seconds for source in self.sources)
        self.cache_seconds = next((s for s in lifetimes if s is not None), DEFAULT_CACHE_SECONDS)
        self.prices = _prices(self.sources)

    def prices_for(self, lifetime: float, envelope: Envelope) -> Prices:
        if not lifetime:
            return replace(self.prices, cache_read=1, cache_write=1)
        # A server that charges nothing extra for a write has no dearer kind of write either.
        dearer = envelope.cache_write > self.prices.cache_write > 1
        return replace(self.prices, cache_write=envelope.cache_write) if dearer else self.prices

    def limit(self, chosen: int | None) -> int | None:
        """A configured window wins, unless the upstream has refused less."""
        return min(filter(None, (chosen or self.window, self.learned)), default=None)

    def room(self, chosen: int | None, output_tokens: int) -> int:
        window = self.limit(chosen) or ASSUMED_WINDOW
        reserved = min(output_tokens, int(window * RESERVED_SHARE))
        if self.counts_output and self.learned and output_tokens < self.learned:
            return min(window - reserved, self.learned - output_tokens)
        return window - reserved

    def learn(self, window: int) -> None:
        self.learned = max(min(window, self.learned or window), MIN_WINDOW)

    def invents(self, estimate: int, reported: int) -> bool:
        """Whether this is the only size that it has reported, and no cut prompt explains that."""
        if len(self.figures) < 2:
            self.figures[reported] = min(self.figures.get(reported, estimate), estimate)
        return len(self.figures) == 1 and (
            reported < SMALLEST_CONTEXT or reported > self.figures[reported] * DENSEST
        )


class Models:
    def __init__(self, settings: Settings, clock: Callable[[], float]) -> None:
        self._settings, self._clock = settings, clock
        self._models: dict[tuple[str, str, bool], Model] = {}
        bundled("")  # loads the price list now, rather than under the first request

    def get(self, base: str, name: str, headers: Mapping[str, str]) -> Model:
        long = LONG_CONTEXT_BETA in headers.get("anthropic-beta", "")
        key, now = (base, name, long), self._clock()
        model = self._models.get(key)
        if model is None or now - model.since > LEARNED_SECONDS:
            if len(self._models) >= MAX_MODELS:
                self._models.clear()
            patterns = self._settings.models.items()
            sources = [
                *(
                    given
                    for pattern, given in patterns
                    if fnmatchcase(name.lower(), pattern.lower())
                ),
                ModelOptions(window=self._settings.window or (LONG_CONTEXT if long else None)),
                bundled(name or base.rpartition("/")[2]),  # Azure names the model in the path
            ]
            model = self._models[key] = Model(name, sources, now)
        return model


async def discover(model: Model, base: str, headers: Headers, upstream: Upstream) -> None:
    found = catalogue.listed(await upstream.look(f"{base}/models", headers), model.name)
    if is_local(URL(base).host or ""):
        root = base.removesuffix("/v1")
        running, properties = await asyncio.gather(
            upstream.look(f"{root}/api/ps", headers), upstream.look(f"{root}/props", headers)
        )
        ollama = catalogue.listed(running, model.name)
        found = ollama if ollama.window else found
        model.one_slot = bool(ollama.window) or catalogue.one_slot(properties)
        model.looks += 1
        if catalogue.loads_on_demand(running) and not found.window and model.looks < OLLAMA_LOOKS:
            model.discovery = None  # the request under way loads the model, so the next asks again
    model.sources.insert(-1, found)
    model.settle()


@lru_cache(maxsize=MAX_MODELS)
def bundled(name: str) -> ModelOptions:
    short = name.rpartition("/")[2][:200]
    for spelling in (short, short.replace(".", "-")):
        try:
            found = calc_price(Usage(input_tokens=1), spelling)
        except LookupError:
            continue
        price = found.model_price

        def dollars(unit: str, price: object = price) -> float | None:
            value = getattr(price, f"{unit}_mtok", None)
            return float(getattr(value, "base", value) or 0) or None

        window = found.model.context_window
        return ModelOptions(
            window=window if window and window >= MIN_WINDOW else None,
            input=dollars("input"),
            cache_read=dollars("cache_read") or dollars("input"),
            cache_write=dollars("cache_write"),
            output=dollars("output"),
            cache_seconds=CACHE_SECONDS.get(found.provider.id),
        )
    return ModelOptions()


def _prices(sources: list[ModelOptions]) -> Prices:
    plain = next((source.input for source in sources if source.input), None)

    def ratio(name: str) -> float:
        for source in sources:
            if (price := getattr(source, name)) is not None and (unit := source.input or plain):
                return float(price / unit)
        return float(getattr(Prices(), name))

    return Prices(ratio("cache_read"), ratio("cache_write"), ratio("output"), plain)
