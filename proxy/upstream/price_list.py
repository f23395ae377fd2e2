"""A model's prices and window from the `genai-prices` list, under any name that it goes by."""

import re
from functools import lru_cache

from genai_prices import Usage, calc_price
from genai_prices.types import PriceCalculation, TieredPrices

from foldline.engines.economics.prices import Tier
from foldline.proxy.config import MIN_WINDOW, ModelOptions

CACHE_SECONDS = {"anthropic": 300.0, "openai": 1800.0, "deepseek": 6 * 3600.0}
# From this window up, OpenAI sets a fixed part aside for the reply, whatever the request asks.
OPENAI_DIVIDED_FROM = 400_000
OPENAI_REPLY_TOKENS = 128_000
MAX_NAME = 200
VARIANT = re.compile(r"(?:\[1m\]|:(?:nitro|floor|online|exacto|thinking|extended))$", re.IGNORECASE)
BEDROCK = re.compile(r"(?:[a-z-]{2,8}\.)?(?:anthropic|openai|deepseek)\.(.+?)(?:-v\d(?::\d)?)?")


class Listed(ModelOptions):
    long_write: float | None = None
    tier: Tier | None = None


def without_variant(name: str) -> str:
    """Less OpenRouter's choice of route, or Claude Code's mark for the long window."""
    return VARIANT.sub("", name)


def plain_name(name: str) -> str:
    """The vendor's own name, less what a gateway or a cloud has put around it."""
    short = without_variant(name.rpartition("/")[2][:MAX_NAME])
    on_bedrock = BEDROCK.fullmatch(short)
    return on_bedrock[1] if on_bedrock else short


@lru_cache(maxsize=1000)
def listed_prices(name: str) -> ModelOptions:
    """Empty if the list does not know the model."""
    plain = plain_name(name)
    for spelling in (plain, plain.replace(".", "-")):
        try:
            return _read(calc_price(Usage(input_tokens=1), spelling))
        except LookupError:
            continue
    return ModelOptions()


def _read(found: PriceCalculation) -> Listed:
    def dollars(category: str) -> float | None:
        price = getattr(found.model_price, f"{category}_mtok", None)
        base = price.base if isinstance(price, TieredPrices) else price
        return float(base) if base else None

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
    )


def _tier(input_price: object, output_price: object) -> Tier | None:
    if not isinstance(input_price, TieredPrices) or not (input_price.tiers and input_price.base):
        return None
    return Tier(input_price.tiers[0].start, _rise(input_price), _rise(output_price))


def _rise(price: object) -> float:
    if isinstance(price, TieredPrices) and price.tiers and price.base:
        return float(price.tiers[0].price / price.base)
    return 1
