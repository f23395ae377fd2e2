"""Windows and prices: from configuration, then from the upstream, then from `genai-prices`."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from urllib.parse import quote

from yarl import URL

from foldline.engines.economics.prices import Prices
from foldline.proxy.config import ModelOptions, Settings
from foldline.proxy.upstream.client import Headers, Upstream, is_local
from foldline.proxy.upstream.price_list import Listed, listed_prices, without_variant
from foldline.proxy.wire import catalogue
from foldline.proxy.wire.caching.lifetimes import LONG
from foldline.proxy.wire.protocol import Envelope

LOOK_AGAIN_SECONDS = 86_400  # limits change with an account's tier and a server's flags
DEFAULT_CACHE_SECONDS = 3600.0
LONG_CONTEXT_BETA = "context-1m"
LONG_CONTEXT = 1_000_000
MAX_MODELS = 10_000
OLLAMA_LOOKS = 3


@dataclass(slots=True)
class Model:
    """One model on one upstream, as one credential sees it."""

    name: str
    base: str  # the upstream's URL, up to the endpoint
    sources: list[ModelOptions]  # in order of trust, with the price list last
    since: float
    largest_prompt: int = 0  # that the upstream has accepted
    one_slot: bool = False
    discovery: asyncio.Task[None] | None = None
    looks: int = 0
    window: int | None = field(init=False)
    input_limit: int | None = field(init=False)
    prices: Prices = field(init=False)
    cache_seconds: float = field(init=False)

    def __post_init__(self) -> None:
        self.settle()

    def settle(self) -> None:
        """Take each fact from the most trusted source that has it."""
        sized = (source for source in self.sources if source.window or source.input_limit)
        size = next(sized, ModelOptions())
        self.window = size.window
        self.input_limit = size.input_limit
        lifetimes = (source.cache_seconds for source in self.sources)
        self.cache_seconds = next((s for s in lifetimes if s is not None), DEFAULT_CACHE_SECONDS)
        self.prices = _prices(self.sources)

    def prices_for(self, envelope: Envelope) -> Prices:
        """With the price of a cache write for the lifetime that the request asks for."""
        # A server that charges nothing extra for a write has no dearer kind of write either.
        is_long = (envelope.cache_seconds or 0) >= LONG and self.prices.cache_write > 1
        return replace(self.prices, cache_write=self.prices.long_write) if is_long else self.prices

    @property
    def is_local(self) -> bool:
        return is_local(URL(self.base).host or "")

    def note_accepted(self, tokens: int) -> None:
        self.largest_prompt = max(self.largest_prompt, tokens)


class Models:
    def __init__(self, settings: Settings, clock: Callable[[], float]) -> None:
        self._settings = settings
        self._clock = clock
        self._models: dict[tuple[str, str, str, bool], Model] = {}
        listed_prices("", clock())  # loads the price list now, rather than under the first request

    def get(self, base: str, name: str, headers: Mapping[str, str], owner: str = "") -> Model:
        """An upstream may tell each credential something else, so each has a `Model` of its own."""
        long_context = (
            LONG_CONTEXT_BETA in headers.get("anthropic-beta", "") or "[1m]" in name.lower()
        )
        key = (owner, base, name, long_context)
        now = self._clock()
        listed = listed_prices(name or base.rpartition("/")[2], now)  # Azure names it in the path
        model = self._models.get(key)
        if model is None or now - model.since > LOOK_AGAIN_SECONDS:
            if len(self._models) >= MAX_MODELS:
                del self._models[next(iter(self._models))]
            model = Model(name, base, [*self._configured(name, long_context), listed], now)
            self._models[key] = model
        elif model.sources[-1] is not listed:
            model.sources[-1] = listed
            model.settle()
        return model

    def _configured(self, name: str, long_context: bool) -> list[ModelOptions]:
        sources = []
        for pattern, options in self._settings.models.items():
            if fnmatchcase(name.lower(), pattern.lower()):
                sources.append(options)
        window = self._settings.window or (LONG_CONTEXT if long_context else None)
        sources.append(ModelOptions(window=window))
        return sources


async def discover(model: Model, headers: Headers, upstream: Upstream, query: str = "") -> None:
    """`query` is for a client whose key is there, and starts with its question mark."""
    base = model.base
    offered = await upstream.look(f"{base}/models{query}", headers)
    found = catalogue.listed(offered, model.name)
    if found == ModelOptions():
        found = catalogue.listed(offered, without_variant(model.name))
    if found == ModelOptions() and catalogue.is_first_page(offered):
        name = quote(model.name, safe="")
        described = await upstream.look(f"{base}/models/{name}{query}", headers)
        found = catalogue.listed({"models": [described]}, model.name)
    if model.is_local:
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


def _prices(sources: list[ModelOptions]) -> Prices:
    plain = next((source.input for source in sources if source.input), None)

    def ratio(name: str, default: float) -> float:
        for source in sources:
            price = getattr(source, name, None)
            unit = source.input or plain
            if price is not None and unit:
                return float(price / unit)
        return default

    usual = Prices()
    cache_write = ratio("cache_write", usual.cache_write)
    priced = next((source for source in sources if source.input), None)
    return Prices(
        cache_read=ratio("cache_read", usual.cache_read),
        cache_write=cache_write,
        output=ratio("output", usual.output),
        dollars_per_million=plain,
        short_write=ratio("cache_write", usual.short_write),
        long_write=ratio("long_write", usual.long_write),
        tier=priced.tier if isinstance(priced, Listed) else None,
        services=priced.services if isinstance(priced, Listed) else {},
    )
