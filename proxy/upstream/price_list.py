"""A model's prices and window from the `genai-prices` list, under any name that it goes by.

Prices change on set dates, and some with the time of day, so they are looked up for a time.
"""

import re
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache

from genai_prices import Usage, calc_price
from genai_prices.types import PriceCalculation, TieredPrices

from foldline.engines.economics.prices import SERVICES, Tier
from foldline.proxy.config import MIN_WINDOW, ModelOptions

CACHE_SECONDS = {"anthropic": 300.0, "openai": 1800.0, "deepseek": 6 * 3600.0}
# From this window up, OpenAI sets a fixed part aside for the reply, whatever the request asks.
OPENAI_DIVIDED_FROM = 400_000
OPENAI_REPLY_TOKENS = 128_000
MAX_NAME = 200
STEADY_SECONDS = 1800  # prices change only on the hour or the half hour
VARIANT = re.compile(r"(?:\[1m\]|:(?:nitro|floor|online|exacto|thinking|extended))$", re.IGNORECASE)
# OpenRouter's free routes and Ollama's builds have neither the vendor's prices nor its window.
NOT_THE_VENDORS = re.compile(r":(?:free|latest|[\d.]{1,6}b)", re.IGNORECASE)
BEDROCK = re.compile(r"(?:[a-z-]{2,8}\.)?(?:anthropic|openai|deepseek)\.(.+?)(?:-v\d(?::\d)?)?")


class Listed(ModelOptions):
    long_write: float | None = None
    tier: Tier | None = None
    services: dict[str, float]


def without_variant(name: str) -> str:
    """Less OpenRouter's choice of route, or Claude Code's mark for the long window."""
    return VARIANT.sub("", name)


def plain_name(name: str) -> str:
    """The vendor's own name, less what a gateway or a cloud has put around it."""
    short = without_variant(name.rpartition("/")[2][:MAX_NAME])
    on_bedrock = BEDROCK.fullmatch(short)
    return on_bedrock[1] if on_bedrock else short


def listed_prices(name: str, time: float) -> ModelOptions:
    """Empty if the list does not know the model."""
    return _listed_in(name, time // STEADY_SECONDS)


@lru_cache(maxsize=1000)
def _listed_in(name: str, period: float) -> ModelOptions:
    plain = plain_name(name)
    if NOT_THE_VENDORS.search(plain):
        return ModelOptions()
    when = datetime.fromtimestamp(period * STEADY_SECONDS, UTC)
    for spelling in (plain, plain.replace(".", "-")):
        try:
            found = calc_price(Usage(input_tokens=1), spelling, genai_request_timestamp=when)
        except LookupError:
            continue
        return _read(found, when)
    return ModelOptions()


def _read(found: PriceCalculation, when: datetime) -> Listed:
    def dollars(category: str) -> float | None:
        return _base(getattr(found.model_price, f"{category}_mtok", None))

    window = found.model.context_window or 0
    is_divided = found.provider.id == "openai" and window >= OPENAI_DIVIDED_FROM
    return Listed(
        window=window if window >= MIN_WINDOW else None,
        input_limit=window - OPENAI_REPLY_TOKENS if is_divided else None,
        input=dollars("input"),
        cache_read=dollars("cache_read") or dollars("input"),
        cache_write=dollars("cache_write"),
        long_write=dollars("cache_write_1h"),
        output=dollars("output"),
        cache_seconds=CACHE_SECONDS.get(found.provider.id),
        tier=_tier(found.model_price.input_mtok, found.model_price.output_mtok),
        services=_services(found, when),
    )


def _base(price: Decimal | TieredPrices | None) -> float | None:
    base = price.base if isinstance(price, TieredPrices) else price
    return float(base) if base else None


def _services(found: PriceCalculation, when: datetime) -> dict[str, float]:
    """A service raises or lowers all of a model's prices alike, so the input's stands for them."""
    usual = _base(found.model_price.input_mtok)
    rates = {}
    for service in SERVICES:
        served = found.model.get_prices(when, {"service_tier": service, "speed": service})
        price = _base(served.input_mtok)
        if price and usual:
            rates[service] = price / usual
    return rates


def _tier(input_price: object, output_price: object) -> Tier | None:
    if not isinstance(input_price, TieredPrices) or not (input_price.tiers and input_price.base):
        return None
    return Tier(input_price.tiers[0].start, _rise(input_price), _rise(output_price))


def _rise(price: object) -> float:
    if isinstance(price, TieredPrices) and price.tiers and price.base:
        return float(price.tiers[0].price / price.base)
    return 1
