"""Windows and prices: from configuration, then from the upstream, then from `genai-prices`."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache

from genai_prices import Usage, calc_price
from yarl import URL

from foldline.engines.economics.prices import Prices
from foldline.proxy.config import MIN_WINDOW, ModelOptions, Settings
from foldline.proxy.upstream.client import Headers, Upstream, is_local
from foldline.proxy.wire import catalogue
from foldline.proxy.wire.protocol import Envelope

LOOK_AGAIN_SECONDS = 86_400  # limits change with an account's tier and a server's flags
CACHE_SECONDS = {"anthropic": 300.0, "openai": 1800.0, "deepseek": 6 * 3600.0}
DEFAULT_CACHE_SECONDS = 3600.0
LONG_CONTEXT_BETA, LONG_CONTEXT = "context-1m", 1_000_000
MAX_MODELS = 10_000
OLLAMA_LOOKS = 3


@dataclass(slots=True)
class Model:
    """One model on one upstream, as one credential sees it."""

    name: str
    base: str  # the upstream's URL, up to the endpoint
    sources: list[ModelOptions]  # in order of trust
    since: float
    largest_prompt: int = 0  # that the upstream has accepted
    one_slot: bool = False
    discovery: asyncio.Task[None] | None = None
    looks: int = 0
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
        bundled("")  # loads the price list now, rather than under the first request

    def get(self, base: str, name: str, headers: Mapping[str, str], owner: str = "") -> Model:
        """An upstream may tell each credential something else, so each has a `Model` of its own."""
        long_context = LONG_CONTEXT_BETA in headers.get("anthropic-beta", "")
        key = (owner, base, name, long_context)
        now = self._clock()
        model = self._models.get(key)
        if model is None or now - model.since > LOOK_AGAIN_SECONDS:
            if len(self._models) >= MAX_MODELS:
                del self._models[next(iter(self._models))]
            model = Model(name, base, self._sources(base, name, long_context), now)
            self._models[key] = model
        return model

    def _sources(self, base: str, name: str, long_context: bool) -> list[ModelOptions]:
        sources = []
        for pattern, options in self._settings.models.items():
            if fnmatchcase(name.lower(), pattern.lower()):
                sources.append(options)
        window = self._settings.window or (LONG_CONTEXT if long_context else None)
        sources.append(ModelOptions(window=window))
        sources.append(bundled(name or base.rpartition("/")[2]))  # Azure names it in the path
        return sources


async def discover(model: Model, headers: Headers, upstream: Upstream) -> None:
    base = model.base
    found = catalogue.listed(await upstream.look(f"{base}/models", headers), model.name)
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
